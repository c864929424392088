"""Takes the snapshots that a plan will name, in a process that has pyarrow. Airflow's own may not."""

import datetime as dt
from collections.abc import Callable

from mlcore.config import Pipeline
from mlcore.data.sources import sources_for
from mlcore.data.sources.partitions import refresh_window
from mlcore.errors import MlcoreError
from mlcore.pipeline import launchers
from mlcore.runs.lookup import run_folder
from mlcore.runs.plan import Plan
from mlcore.runs.run import Run
from mlcore.storage.workspace import Workspace

SNAPSHOT = "snapshot"


def snapshot(run: Run) -> None:
    """What the started process does."""
    try:
        refresh_window(run.config, run.plan.date)
    except MlcoreError as error:
        run.record_failure(error, SNAPSHOT)
        raise


def take_snapshots(config: Pipeline, date: dt.date, run_id: str, start: Callable[[Run, str], launchers.Job]) -> None:
    """Have `start` launch the process, and wait for it. Does nothing for a source that takes no snapshots."""
    if not any(source.takes_snapshots for source in sources_for(config, date).values()):
        return
    if not config.placement(SNAPSHOT).launcher_settings.takes_secrets:
        config = config.model_copy(update={"stages": {}})
    # A launcher starts only stored plans, so this one gets a plan without partitions.
    now = dt.datetime.now(dt.UTC)
    request = Plan(run_id=run_id, date=date, created=now, config=config, promote=False, partitions=[])
    folder = run_folder(Workspace.of(config), f"{SNAPSHOT}-{run_id}")
    request.write(folder / "request/plan.json")
    start(Run(folder / "request", request), SNAPSHOT).wait()
    folder.delete()
