"""Accepts a day that validation stopped."""

import datetime as dt

from mlcore.config import Pipeline
from mlcore.data.sources.partitions import partitions_on
from mlcore.environment import user_name
from mlcore.errors import ConfigError, MissingDataError
from mlcore.pipeline.stages.plan import resolve_date
from mlcore.records.data import Partition
from mlcore.serving.scored_days import ScoredDays
from mlcore.storage.workspace import Workspace
from mlcore.validation.acceptances import Acceptance, accept


def accept_day(config: Pipeline, date: dt.date | str, *, reason: str = "", by: str | None = None) -> Acceptance:
    """Accept the day's rows as they are now. Runs that are planned afterwards use them."""
    day, by = resolve_date(config, date), by or user_name()
    accepted = accept_scored_rows(config, day, by, reason)
    try:
        accepted += [accept(Workspace.of(config), each, by, reason) for each in partitions_on(config, day)]
    except MissingDataError:
        # The rows of a morning are built from the events before it, and the day itself may have none yet.
        if not accepted:
            raise
    if not accepted:
        raise ConfigError(
            "The data does not come by day, so there is no day to accept. "
            "Change the schema or the limits under `validate`."
        )
    return accepted[0]


def accept_scored_rows(config: Pipeline, day: dt.date, by: str, reason: str) -> list[Acceptance]:
    """The day's rows as they were last validated for scoring, if they were."""
    rows = Partition.read_if_present(ScoredDays(Workspace.of(config)).checked_rows(day))
    return [accept(Workspace.of(config), rows, by, reason)] if rows else []
