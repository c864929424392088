"""Takes the snapshots that a plan will name, in a process that has pyarrow. Airflow's own may not."""

import datetime as dt
from collections.abc import Callable

from mlcore.config import Pipeline
from mlcore.data.sources import takes_snapshots
from mlcore.registry.lineage import refresh_for_run
from mlcore.runs.run import BaseRun
from mlcore.runs.standalone import standalone_run


def snapshot(run: BaseRun) -> None:
    refresh_for_run(run.config, run.date)


def take_snapshots(config: Pipeline, date: dt.date, run_id: str, launch: Callable[[BaseRun, str], None]) -> None:
    """Does nothing for a source that takes no snapshots."""
    if not takes_snapshots(config, date):
        return
    if not config.placement("snapshot").launcher_settings.takes_secrets:
        config = config.model_copy(update={"stages": {}})
    with standalone_run(f"snapshot-{run_id}", config, date) as run:
        launch(run, "snapshot")
