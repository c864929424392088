"""Hyperparameter search on KerasTuner: the space, the trials in the store, and which search a run reuses."""
