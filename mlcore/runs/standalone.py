"""A run of one step that needs only settings and a date, such as the monitor. It has no plan and no stages."""

import datetime as dt
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from mlcore.config import Pipeline
from mlcore.records.base import Record
from mlcore.runs.lookup import run_folder
from mlcore.runs.run import BaseRun
from mlcore.runs.usercode import UserCode
from mlcore.storage.workspace import Workspace

REQUEST_FILE = "request.json"


class StepRequest(Record):
    config: Pipeline
    date: dt.date
    created: dt.datetime
    code: dict[str, UserCode]
    is_backfill: bool = False


@dataclass(frozen=True)
class StandaloneRun(BaseRun):
    request: StepRequest

    @property
    def config(self) -> Pipeline:
        return self.request.config

    @property
    def date(self) -> dt.date:
        return self.request.date


@contextmanager
def standalone_run(
    run_id: str,
    config: Pipeline,
    date: dt.date,
    code: Mapping[str, UserCode] | None = None,
    *,
    is_backfill: bool = False,
) -> Iterator[StandaloneRun]:
    """Stored for the length of the block, so that a launcher can start it and retention spares what it uses."""
    request = StepRequest(
        config=config, date=date, created=dt.datetime.now(dt.UTC), code=dict(code or {}), is_backfill=is_backfill
    )
    run = StandaloneRun(run_folder(Workspace.of(config), run_id) / "request", request)
    request.write(run.folder / REQUEST_FILE)
    try:
        yield run
    finally:
        # A job that is still running is left for the retry to follow.
        if not (run.folder / "launches").children():
            run.folder.parent.delete()
