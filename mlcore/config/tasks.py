"""The table of tasks. Each is named by its import path, since tasks are built on the settings."""

import pkgutil
from typing import Annotated, Any

from mlcore.config.base import KeyOf

TASKS = {
    "binary": "mlcore.tasks.binary:Binary",
    "multiclass": "mlcore.tasks.multiclass:Multiclass",
    "multilabel": "mlcore.tasks.multilabel:Multilabel",
    "regression": "mlcore.tasks.regression:Regression",
    "ranking": "mlcore.tasks.ranking:Ranking",
    "forecast": "mlcore.tasks.forecast:Forecast",
}
TaskName = Annotated[str, KeyOf(TASKS)]


def load_task(name: str) -> Any:
    """The task's class. Code above the settings has `mlcore.tasks.task_class`, which knows its type."""
    return pkgutil.resolve_name(TASKS[name])
