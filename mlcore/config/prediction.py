"""Settings for batch prediction."""

from typing import Literal

from pydantic import Field

from mlcore.config.base import Names, Section


class Prediction(Section):
    key: Names = []
    """The columns that say whose score it is, by which the monitor finds its outcome. `date` stands for the day that
    is scored. Default: the `by` columns of `data.each`, and `date`."""
    reasons: int = Field(default=0, ge=0, le=500)
    """How many features to name for each row, as `reason_1`, `reason_1_effect` and so on: those that moved it most."""
    on_anomaly: Literal["stop", "warn"] = "stop"
    """With `warn`, rows are scored although a column looks broken, such as a category that is nearly all unknown."""
