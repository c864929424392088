"""One module and one typed function for each stage of a run."""
