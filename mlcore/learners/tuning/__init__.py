"""Hyperparameter search on KerasTuner, with its trials kept in the store."""
