"""Takes the snapshots that a plan will name, in a process that has pyarrow. Airflow's own may not."""

import datetime as dt
from collections.abc import Callable

from mlcore.config import Pipeline
from mlcore.data.sources import sources_for
from mlcore.data.sources.partitions import refresh_window
from mlcore.runs.run import BaseRun
from mlcore.runs.standalone import standalone_run


def snapshot(run: BaseRun) -> None:
    refresh_window(run.config, run.date)


def take_snapshots(config: Pipeline, date: dt.date, run_id: str, launch: Callable[[BaseRun, str], None]) -> None:
    """Does nothing for a source that takes no snapshots."""
    if not any(source.takes_snapshots for source in sources_for(config, date).values()):
        return
    if not config.placement("snapshot").launcher_settings.takes_secrets:
        config = config.model_copy(update={"stages": {}})
    with standalone_run(f"snapshot-{run_id}", config, date) as run:
        launch(run, "snapshot")
