"""Retraining for TensorFlow models. Importing this package loads neither TensorFlow nor Airflow."""

import importlib
from typing import TYPE_CHECKING, Any

from mlcore.errors import ConfigError, DataError, MlcoreError

if TYPE_CHECKING:
    from mlcore.api import load_model, predict, run, versions
    from mlcore.config import load_config
    from mlcore.records.run import RunResult

_HOMES = {
    "load_model": "mlcore.api",
    "predict": "mlcore.api",
    "run": "mlcore.api",
    "versions": "mlcore.api",
    "load_config": "mlcore.config",
    "RunResult": "mlcore.records.run",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mlcore' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


__all__ = [
    "ConfigError",
    "DataError",
    "MlcoreError",
    "RunResult",
    "load_config",
    "load_model",
    "predict",
    "run",
    "versions",
]
