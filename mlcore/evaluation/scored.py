"""Moved to `mlcore.tasks.scored`."""

from mlcore.tasks.scored import Scored, UserMetric

__all__ = ["Scored", "UserMetric"]
