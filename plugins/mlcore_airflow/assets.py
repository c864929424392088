"""The assets that stand for a pipeline's live model and its scores."""

from typing import Any

from airflow.sdk import Asset

from mlcore.records.registry import Version
from mlcore.registry.targets.serving_folder import model_location
from mlcore.storage.workspace import Workspace


def live_model(pipeline: str) -> Asset:
    """The asset that gets an event whenever Airflow changes the live model of the pipeline with this name.

    The event's `extra` holds `version`, `date` and `model_path`.
    """
    return Asset(name=f"{pipeline}_live_model", uri=f"mlcore://live/{pipeline}", group="model")


def daily_scores(pipeline: str) -> Asset:
    """The asset that gets an event whenever Airflow has written a day to the pipeline's `predict.output`.

    The event's `extra` holds `date`, `version`, `rows` and `output`.
    """
    return Asset(name=f"{pipeline}_scores", uri=f"mlcore://scores/{pipeline}")


def live_event(workspace: Workspace, version: Version) -> dict[str, Any]:
    return {"version": version.number, "date": str(version.date), "model_path": model_location(workspace, version).url}
