"""Settings for logs of events and for a label that comes from one, and their checks against the other settings."""

import datetime as dt
import re
import zoneinfo
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, PlainValidator, model_validator

from mlcore.config.base import Name, Section, listed
from mlcore.config.data import Feed
from mlcore.config.durations import Duration, Period
from mlcore.config.history import NUMERIC_TAKES, OWN_ROWS, History, HistoryColumn, Keys
from mlcore.config.messages import choices_hint
from mlcore.config.tasks import load_task

if TYPE_CHECKING:
    from mlcore.config.pipeline import Pipeline


def _log_name(name: str) -> str:
    if not re.fullmatch(r"\w{1,50}", name, re.ASCII):
        raise ValueError("a log's name has only letters, digits and `_`")
    if name == OWN_ROWS:
        raise ValueError("that name stands for the pipeline's own rows; give the log another")
    return name


DATE = "date"
"""The column that holds the day of a row of `data.each`, or of a row to predict that has no time."""
LogName = Annotated[str, AfterValidator(_log_name)]
_Weekday = Literal["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
_DAY = dt.timedelta(days=1)


def _quiet_day(given: Any) -> str:
    try:
        text = str(given).lower()
        return text if text in (*get_args(_Weekday), "any") else dt.date.fromisoformat(text).isoformat()
    except ValueError:
        raise ValueError(f"{given!r} is not a date such as 2024-12-25, a weekday such as sunday, or `any`") from None


class Events(Feed):
    """A log with a row for each event. It also takes the keys of `data` from `path` to `reader`, and `csv`."""

    time_column: Name
    """When each event happened. A time without a zone is in `schedule.timezone`."""
    quiet_days: Annotated[
        list[Annotated[str, PlainValidator(_quiet_day, json_schema_input_type=str)]],
        BeforeValidator(listed, json_schema_input_type=str | list[str]),
    ] = []
    """Days that may have no events: dates, weekdays such as `sunday`, or `any`. Another such day stops the run."""

    def may_be_empty(self, day: dt.date) -> bool:
        return not {"any", day.isoformat(), get_args(_Weekday)[day.weekday()]}.isdisjoint(self.quiet_days)


class Outcome(Section):
    """Makes the label from the events that follow each row."""

    events: Name
    """The log, by its name under `events`."""
    by: Keys
    """The column, or columns, that a row and its events have in common."""
    within: Period
    """How long the window stays open, such as `14d`. It opens at the row's time or, without one, as its day starts."""
    take: Literal["any", "count", "sum"] = "any"
    """`any` is 1 if there is an event and otherwise 0, for a binary task. The other two are for a regression."""
    of: Name | None = None
    """The events' column to sum."""

    @model_validator(mode="after")
    def _sums_a_column(self) -> Self:
        if (self.take == "sum") != bool(self.of):
            raise ValueError("`take: sum` and `of`, the column to sum, go together; give both or neither")
        return self


def start_of(day: dt.date, timezone: str) -> dt.datetime:
    return dt.datetime.combine(day, dt.time(), zoneinfo.ZoneInfo(timezone))


def day_before(moment: dt.datetime) -> dt.date:
    """The day of the last instant before `moment`."""
    return (moment.astimezone(dt.UTC) - dt.timedelta.resolution).astimezone(moment.tzinfo).date()


def closing_day(config: "Pipeline", day: dt.date) -> dt.date:
    """The day by whose end the labels of all of this day's rows are known."""
    if config.outcome is None:
        return day
    latest_start = start_of(day + _DAY if config.data.time_column else day, config.schedule.timezone)
    return day_before(config.outcome.within.added_to(latest_start))


def last_labelled_day(config: "Pipeline", date: dt.date) -> dt.date:
    """The day on which the window of a run for `date` ends."""
    day = date - outcome_gap_days(config) * _DAY
    return day + _DAY if closing_day(config, day + _DAY) <= date else day


def outcome_gap_days(config: "Pipeline") -> int:
    """How many days after its own a row's outcome may still be open."""
    if config.outcome is None:
        return 0
    return config.outcome.within.most_days(config.schedule.timezone) - (not config.data.time_column)


def label_lag_days(config: "Pipeline") -> int:
    """In a table that has its labels, those of a day are known from the start of the day this much later."""
    lag, gap = config.schedule.lag_days, config.split.gap_days
    return max(lag if lag >= gap else gap + 1, 1)


def has_two_classes(config: "Pipeline") -> bool:
    return "positive_label" in load_task(config.task).settings


def is_of_label(config: "Pipeline", history: History) -> bool:
    return history.log == OWN_ROWS and history.of in config.label


def event_faults(config: "Pipeline") -> Iterator[str]:
    """What is wrong with the settings of a pipeline that uses events."""
    if config.has_windows:
        yield "task: a forecast reads its own past, and takes no history, outcome or data.each; use regression"
    if not config.has_days:
        yield "data: a history or an outcome needs each row's day; put `{date}` in the path, or set data.time_column"
    if config.data.eval_path or config.data.test_path:
        yield "data: rows that are built from events are split by their days; remove eval_path and test_path"
    histories = {f"features.{name}": each for name, each in config.histories.items()}
    for setting, use in {"data.each": config.data.each, "outcome": config.outcome, **histories}.items():
        if use and use.events and use.events not in config.events:
            hint = choices_hint(use.events, config.events)[:-1] if config.events else "Describe it under `events`"
            yield f"{setting}.events: there is no log {use.events!r}. {hint}"
        for key in use.by if use else []:
            yield from (f"{setting}.by: {fault}" for fault in _key_faults(config, key))
    for setting, history in histories.items():
        yield from (f"{setting}: {fault}" for fault in _history_faults(config, history))
    yield from _each_faults(config)
    yield from _outcome_faults(config)


def _key_faults(config: "Pipeline", key: str) -> Iterator[str]:
    if key in config.label:
        yield f"{key!r} is the label, so the history would give it away; group by something that is known beforehand"
    if key in config.features and (declared := config.features[key].type) != "category":
        yield f"a key is matched as a category, and `features` has {key!r} as a {declared}; declare it a category"
    if key in (config.data.time_column, config.weight, *(log.time_column for log in config.events.values())):
        yield f"{key!r} is a time or a weight, and a key is a category; name the column that says whose event it is"
    if config.data.each and key not in config.data.each.by:
        yield f"the rows of data.each have no column {key!r}; choose among {', '.join(config.data.each.by)}"


def _history_faults(config: "Pipeline", history: History) -> Iterator[str]:
    data, log = config.data, config.events.get(history.log)
    is_numeric = not NUMERIC_TAKES.isdisjoint(history.take)
    if history.delay is not None and not data.time_column:
        yield "`delay` counts back from the row's own time; set data.time_column, or remove the delay"
    if history.of and history.of == (log or data).time_column:
        yield f"{history.of!r} is the events' time; `take: since_last` gives the days since the last one"
    keys = {key for each in config.histories.values() if each.log == history.log for key in each.by}
    if is_numeric and history.of in keys:
        yield f"{history.of!r} is a key, which is no number; take its `distinct` values"
    is_own_table = log and (log.path, log.query) == (data.path, data.query)
    if log and is_own_table and history.of in config.label and data.time_column in (None, log.time_column):
        yield (
            f"it would read the label {history.of!r} from the pipeline's own rows before that is known. "
            "Leave out `events`, and each label counts from when it was known"
        )
    if not is_of_label(config, history):
        if not log and data.each and history.of not in (None, *data.each.by):
            yield f"the rows of data.each have no column {history.of!r}; name the log that has it in `events`"
        return
    if is_numeric and config.classifies and not has_two_classes(config):
        yield f"the label {history.of!r} is no number; take its `distinct` values"
    if config.splits_by_hash:
        yield "a split by shares would put held-out labels in the history of training rows; split by days"
    unknown = config.outcome.within if config.outcome else Duration(f"{label_lag_days(config) - 1}d")
    for over in history.over:
        if over.seconds + (history.delay.seconds if history.delay else 0) <= unknown.seconds:
            yield f"the labels of the last {unknown} are not known yet, so none is within {over}; lengthen `over`"


def _each_faults(config: "Pipeline") -> Iterator[str]:
    if (each := config.data.each) is None:
        return
    if config.outcome is None:
        yield "outcome: missing; the rows of data.each get their label from it"
    if DATE in config.features and config.features[DATE].type != "timestamp":
        yield f"features.{DATE}: it is the row's day; declare it a timestamp"
    given = [name for name, feature in config.features.items() if not isinstance(feature, HistoryColumn)]
    for name in filter(None, [*given, config.weight, *config.gate.slices]):
        if name not in (*each.by, DATE, *config.features.keys() - given):
            yield f"the rows of data.each have only {', '.join(each.by)} and {DATE}; make {name!r} a history"


def _outcome_faults(config: "Pipeline") -> Iterator[str]:
    if (outcome := config.outcome) is None:
        return
    takes_any = has_two_classes(config) or config.group
    if not takes_any if outcome.take == "any" else config.classifies:
        yield "outcome.take: `any` is for a binary task or a ranking, and `count` and `sum` for a regression; change it"
    if len(config.label) > 1 or config.derives_label:
        yield "outcome: it gives one label; name one, and remove label_inputs"
    if config.schedule.lag_days == 0:
        yield "schedule.lag_days: an outcome needs the whole of the run's day; remove the setting"
    if config.splits_by_hash:
        yield "split: neighbouring rows share their outcome, so shares would flatter the test score; split by days"
    held_out = (1 if config.split.eval_days is None else config.split.eval_days) + (config.split.test_days or 1)
    if config.data.window_days <= (unused := outcome_gap_days(config) + held_out):
        yield (
            f"data.window_days: the held-out days and the gap that `within: {outcome.within}` needs before them take "
            f"{unused} days or more, so none is left to train on; raise it, or leave it out"
        )
