"""An earlier version is scored by its own histories, whatever the pipeline file says today."""

import datetime as dt
from collections.abc import Sequence

from mlcore.config import Pipeline
from mlcore.config.events import event_faults
from mlcore.config.features import Feature
from mlcore.config.history import HistoryColumn
from mlcore.data.columns.declared import Column, name_in_file
from mlcore.data.events.needs import Span, as_found_today
from mlcore.data.events.rows import EventRows, Look
from mlcore.data.ingest.split_rules import day_range
from mlcore.data.ingest.splits import Splits
from mlcore.errors import ConfigError, DataError
from mlcore.records.data import ParsedPartition


def with_histories_of(trained: Pipeline, today: Pipeline, prefix: str) -> Pipeline:
    """Today's settings, and under `prefix` the version's histories that they do not give in the same way."""
    then = as_found_today(trained, today)
    if then.histories and then.schedule.timezone != today.schedule.timezone:
        raise DataError(f"its histories count the days of {then.schedule.timezone}, and the pipeline no longer does")
    features, events = dict(today.features), dict(today.events)
    for name, history in then.histories.items():
        columns, log = history.columns(name), then.events.get(history.log)
        is_same_log = log == events.get(history.log, log)
        if is_same_log and all(_meaning(then.features[each]) == _meaning(features.get(each)) for each in columns):
            continue
        if log:
            history = history.model_copy(update={"events": history.log if is_same_log else prefix + history.log})
            events[history.log] = log
        column = HistoryColumn.of(prefix + name, history)
        features |= {prefix + each: column for each in columns}
    if features == today.features:
        return today
    joined = today.model_copy(update={"features": features, "events": events})
    require_buildable(joined)
    return joined


def rebuilt_test_days(config: Pipeline, splits: Splits, look: Look, more: Sequence[Column]) -> list[ParsedPartition]:
    """The test days under `with_histories_of`, and with `more` columns of the files. Raises DataError unless they have
    the same rows as before."""
    window = Span(*day_range(splits.rule, "test") or (dt.date.max, dt.date.min))
    before = {day: rows for each in splits.partitions for day, rows in each.days.items() if window.holds(day)}
    try:
        built = EventRows.of_days(config, Span(min(before), max(before)), look).build(sorted(before), more=more)
    except ConfigError as error:  # Such as a database that only the version's settings named.
        raise DataError(f"its events cannot be read ({error})") from None
    readings = [each.reading for each in built.partitions]
    if absent := [name for each in readings for name in each.absent]:
        raise DataError(f"it needs the column {name_in_file(absent[0])!r}, which the files no longer have")
    if {each.parsed.date: each.parsed.rows for each in readings} != before:
        raise DataError("the files and the events no longer give its inputs for every test row")
    return [each.parsed for each in readings]


def require_buildable(config: Pipeline) -> None:
    """A version's histories may ask for something that today's rows lack, such as a time."""
    if config.uses_events and (fault := next(event_faults(config), None)):
        raise DataError(f"its rows cannot be built from today's data ({fault.partition(';')[0]})")


def _meaning(feature: Feature | None) -> object:
    """A column's name has its `take` and `over`, and the history's other columns do not matter to it."""
    return isinstance(feature, HistoryColumn) and feature.history.model_dump(exclude={"take", "over"})
