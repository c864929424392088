"""Settings for batch prediction."""

from typing import Literal

from mlcore.config.base import Section


class Prediction(Section):
    on_anomaly: Literal["stop", "warn"] = "stop"
    """With `warn`, rows are scored although a column looks broken, such as a category that is nearly all unknown."""
