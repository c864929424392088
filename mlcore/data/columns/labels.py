"""Moved to `mlcore.tasks.binary`."""

from mlcore.tasks.binary import is_positive

__all__ = ["is_positive"]
