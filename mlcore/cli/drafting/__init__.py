"""Starts a project: from an example, or drafted from the user's own data."""

from mlcore.cli.drafting.examples import example_names, write_example

__all__ = ["example_names", "write_example"]
