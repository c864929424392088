"""A run from its plan to its end: the stages, where they run, and the commands built on them."""
