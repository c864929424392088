"""How files are read for a pipeline that uses events."""

from collections.abc import Mapping, Sequence

from mlcore.config import Pipeline
from mlcore.config.history import HistoryColumn
from mlcore.data.columns.declared import Column
from mlcore.data.events.needs import key_columns
from mlcore.data.readers.settings import ParseSettings, parse_settings
from mlcore.runs.usercode import UserCode

Code = Mapping[str, UserCode]


def parsing_of_rows(config: Pipeline, code: Code, more: Sequence[Column] = ()) -> ParseSettings:
    """The rows as the files have them: without the columns that events give, and with the keys and `more`."""
    parsing = parse_settings(config, code, more)
    if not config.uses_events:
        return parsing
    made = {name for name, each in config.features.items() if isinstance(each, HistoryColumn)}
    made |= set(config.label if config.outcome else [])
    columns = {name: Column(name=name, type="category", role="other") for name in key_columns(config)}
    columns |= {each.name: each for each in parsing.columns if each.name not in made}
    return with_moments(parsing, config).model_copy(update={"columns": list(columns.values())})


def with_moments(parsing: ParseSettings, config: Pipeline) -> ParseSettings:
    needed = {"adds_moments": True, "requires_time": True, "timezone": config.schedule.timezone}
    return parsing.model_copy(update=needed)
