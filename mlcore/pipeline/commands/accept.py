"""Accepts a day that validation stopped."""

import datetime as dt

from mlcore.config import Pipeline
from mlcore.data.sources.partitions import partitions_on
from mlcore.environment import user_name
from mlcore.errors import ConfigError
from mlcore.pipeline.stages.plan import resolve_date
from mlcore.storage.workspace import Workspace
from mlcore.validation.acceptances import Acceptance, accept


def accept_day(config: Pipeline, date: dt.date | str, *, reason: str = "", by: str | None = None) -> Acceptance:
    """Accept the day's rows as they are now. Runs that are planned afterwards use them."""
    day = resolve_date(config, date)
    partitions = partitions_on(config, day)
    if not partitions:
        raise ConfigError(
            "The data does not come by day, so there is no day to accept. "
            "Change the schema or the limits under `validate`."
        )
    accepted = [accept(Workspace.of(config), each, by or user_name(), reason) for each in partitions]
    return accepted[0]
