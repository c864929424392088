"""Blends: weighted means of the outputs of any learners, with the weights fitted on the eval split."""
