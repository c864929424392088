"""Where a day's rows come from."""

import datetime as dt

from mlcore.config import Pipeline
from mlcore.data.sources.files import FileSource
from mlcore.data.sources.query import QuerySource
from mlcore.data.sources.source import Source
from mlcore.records.data import Role

SOURCES: list[type[Source]] = [QuerySource, FileSource]
"""The first that reads the settings is taken."""


def sources_for(config: Pipeline, date: dt.date) -> dict[Role, Source]:
    """The source of the data, and of each ready-made split."""
    roles: list[Role] = ["data", *(role for role in config.data.paths if role != "data")]
    return {role: next(each for each in SOURCES if each.reads(config, role))(config, date, role) for role in roles}
