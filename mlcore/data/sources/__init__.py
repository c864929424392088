"""Where a day's rows come from."""

from mlcore.data.sources.files import FileSource
from mlcore.data.sources.query import QuerySource
from mlcore.data.sources.source import Source

SOURCES: list[type[Source]] = [QuerySource, FileSource]
"""The first that reads the settings is taken."""
