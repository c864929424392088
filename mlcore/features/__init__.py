"""What turns typed rows into the tensors that a model reads."""
