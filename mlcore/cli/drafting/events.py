"""Drafts a pipeline from a log of events: will each recent customer be back soon?"""

import datetime as dt
import difflib
import re
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from mlcore.cli.drafting.draft_text import csv_lines, project_name, yaml_scalar
from mlcore.cli.drafting.layout import find_layout
from mlcore.cli.drafting.project import write_pipeline
from mlcore.cli.drafting.sample import guess_columns
from mlcore.data.columns.timestamp.timestamps import days_of, parse_times
from mlcore.data.columns.values import Guess
from mlcore.errors import ConfigError, DataError

_ENTITY = re.compile(r"cust|client|user|member|account|household|player|patient|visitor|subscriber|buyer|device", re.I)
_ID = re.compile(r"(\b|_|[a-z])(id|Id|ID|no|number|key|code)$")
_FEWEST_DAYS = 14
_WINDOW_DAYS = (7, 28, 90)
_LONGEST_OUTCOME_DAYS = 14
_MOST_COLUMNS = 5


def write_events_draft(path: str, by: str | None, folder: Path, encoding: str | None) -> tuple[Path, dt.date]:
    """Write a project for the log at `path`. Returns its pipeline file, and the log's last day."""
    layout = find_layout(path, encoding)
    columns = guess_columns(layout)
    times = [each for each in columns if each.type == "timestamp"]
    if not times:
        raise DataError(f"{layout.pattern} has no column of dates or times. A log needs one, for when each event was.")
    time = min(times, key=lambda each: (each.text.null_count, -each.distinct))
    if time.unfit:
        raise DataError(f"The column {time.name!r} {time.unfit}.")
    key = _key([each for each in columns if each.type != "timestamp"], by, layout.pattern)
    seen = pc.min_max(days_of(parse_times(time.text, None, lambda _: time.day_first), "UTC")).as_py()
    last_day = layout.last_day or seen["max"]
    days = (last_day - seen["min"]).days + 1
    if days < _FEWEST_DAYS:
        raise DataError(
            f"{layout.pattern} covers {days} days, too few for a history, an outcome and the days to test on. "
            f"Name a log of {_FEWEST_DAYS} days or more."
        )
    others = [each for each in columns if each is not key and not each.unfit and not _ID.search(each.name)]
    lines = [
        "# Drafted by `mlcore init` from a sample of the log. Check the key, the time and the periods.",
        f"name: {yaml_scalar(project_name(folder))}",
        "task: binary",
        "label: returns",
        "",
        "events:",
        "  log:",
        f"    path: {yaml_scalar(layout.path_in(folder))}",
        f"    time_column: {yaml_scalar(time.name)}",
        *(f"  {line}" for line in csv_lines([time, *others], encoding)),
        "",
        *_question_lines(key, others, days),
    ]
    return write_pipeline(folder, lines), last_day


def _key(columns: list[Guess], by: str | None, pattern: str) -> Guess:
    """Whose events they are: by its name, or else the column of codes that has the most values and repeats them."""
    if by is not None:
        if named := next((each for each in columns if each.name == by), None):
            return named
        nearest = difflib.get_close_matches(by, [each.name for each in columns], 1, cutoff=0)
        raise ConfigError(f"--by: {pattern} has no key {by!r}." + "".join(f" Did you mean {n!r}?" for n in nearest))
    codes = [
        each
        for each in columns
        if 1 < each.distinct < len(each.text) - each.text.null_count
        and (each.numbers is None or not np.any(np.nan_to_num(each.numbers) % 1))
    ]
    if not codes:
        raise DataError(f"No column of {pattern} seems to say whose event each row is. Name it with --by COLUMN.")
    return max(codes, key=lambda each: (bool(_ENTITY.search(each.name)), bool(_ID.search(each.name)), each.distinct))


def _question_lines(key: Guess, others: list[Guess], days: int) -> list[str]:
    """The periods fit into the log: an outcome, the gap that it needs, and days to train on."""
    within = min(days // 5, _LONGEST_OUTCOME_DAYS)
    windows = [f"{length}d" for length in _WINDOW_DAYS if length <= days // 2]
    same, over = f"events: log, by: {yaml_scalar(key.name)}", f"over: [{', '.join(windows)}]"
    numbers = [each.name for each in others if each.type == "number" and not each.width][:_MOST_COLUMNS]
    kinds = [each.name for each in others if each.type == "category"][:_MOST_COLUMNS]
    takes = dict.fromkeys(numbers, "sum, mean") | dict.fromkeys(kinds, "distinct")
    counted = next(name for name in ("events", "events_seen") if name not in takes)
    return [
        f"# A row for each day and each key with an event in the {windows[-1]} before it.",
        "data:",
        f"  each: {{{same}, active: {windows[-1]}}}",
        "",
        "# The label is 1 if another event follows in time. For churn, add `positive_label: 0`.",
        f"outcome: {{{same}, within: {within}d, take: any}}",
        "",
        "features:",
        f"  {counted}: {{type: history, {same}, take: [count, since_last], {over}}}",
        *(
            f"  {yaml_scalar(name)}: {{type: history, {same}, of: {yaml_scalar(name)}, take: [{take}], {over}}}"
            for name, take in takes.items()
        ),
        "",
        '# schedule: {cron: "0 0 * * *", timezone: UTC}  # days begin in this zone',
    ]
