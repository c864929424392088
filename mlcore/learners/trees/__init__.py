"""Boosted trees: fitted by LightGBM, stored as arrays, and run by core TensorFlow ops."""
