"""Where a day's rows come from."""

import datetime as dt

from mlcore.config import Pipeline
from mlcore.data.sources.files import FileSource
from mlcore.data.sources.query import QuerySource
from mlcore.data.sources.source import Source
from mlcore.records.data import Role

SOURCES: list[type[Source]] = [QuerySource, FileSource]
"""The first that reads the settings is taken."""


def sources_for(config: Pipeline, date: dt.date, *, looking: bool = False) -> dict[Role, Source]:
    """The source of the data, and of each ready-made split."""
    roles: list[Role] = ["data", *(role for role in config.data.paths if role != "data")]
    kinds = {role: next(each for each in SOURCES if each.reads(config, role)) for role in roles}
    return {role: kind(config, date, role, looking) for role, kind in kinds.items()}


def takes_snapshots(config: Pipeline, date: dt.date) -> bool:
    return any(source.takes_snapshots for source in sources_for(config, date).values())
