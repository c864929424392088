"""Moved to `mlcore.tasks.forecast`."""

from mlcore.tasks.forecast import Forecast as ForecastHead

__all__ = ["ForecastHead"]
