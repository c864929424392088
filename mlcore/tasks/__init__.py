"""What a model predicts. Each task is a module with one subclass of `Task`, listed in `config/tasks.py`.

Importing a task loads nothing heavy, so the settings' checks and Airflow can ask it questions too.
"""

from typing import cast

from mlcore.config.tasks import load_task
from mlcore.records.model import LabelSpec
from mlcore.tasks.base import Task

__all__ = ["Task", "task_class", "task_of"]


def task_class(name: str) -> type[Task]:
    """For what is known before the label has been seen."""
    return cast(type[Task], load_task(name))


def task_of(label: LabelSpec) -> Task:
    return task_class(label.task)(label)
