"""Where a day's rows come from."""

import datetime as dt

from mlcore.config import Pipeline
from mlcore.config.history import OWN_ROWS
from mlcore.data.events.needs import DAY, Span, config_of, log_of, logs_read, role_of, window_of
from mlcore.data.sources.files import FileSource
from mlcore.data.sources.logs import LogSource
from mlcore.data.sources.query import QuerySource
from mlcore.data.sources.source import Source
from mlcore.records.data import Role

SOURCES: list[type[Source]] = [QuerySource, FileSource]
"""The first that reads the settings is taken."""


def sources_for(config: Pipeline, date: dt.date, *, looking: bool = False) -> dict[Role, Source]:
    """The sources of a run: of its logs of events, its data, and each ready-made split."""
    window = window_of(config, date)
    # One day more, whose files may hold events of the day after.
    spans = {
        role_of(log): Span(days.first - DAY, window.last if log == OWN_ROWS else date)
        for log, days in logs_read(config, window, labelled=True).items()
    }
    spans |= dict.fromkeys([] if config.data.each else ["data", *config.data.paths], window)
    return {role: source_of_days(config, role, days, looking=looking) for role, days in spans.items()}


def source_of_days(config: Pipeline, role: Role, days: Span, *, looking: bool = False) -> Source:
    if log := log_of(role):
        inner = source_of_days(config_of(config, log), "data", days, looking=looking)
        return LogSource(config, days.last, role, looking, inner=inner)
    data = config.data.model_copy(update={"window_days": (days.last - days.first).days + 1})
    kind = next(each for each in SOURCES if each.reads(config, role))
    return kind(config.model_copy(update={"data": data}), days.last, role, looking)


def takes_snapshots(config: Pipeline, date: dt.date) -> bool:
    return any(source.takes_snapshots for source in sources_for(config, date).values())
