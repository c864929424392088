"""Which rows are for training, eval and test, and which rows a model has seen."""

import datetime as dt
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from mlcore.config import Pipeline
from mlcore.config.events import last_labelled_day, outcome_gap_days
from mlcore.data.columns.declared import BUCKET, DAY, LAST_DAY
from mlcore.data.hashing import row_hashes, unit_interval
from mlcore.data.ingest.cadence import horizon_days, windowing_of
from mlcore.errors import DataError
from mlcore.records.data import Grouping, ParsedPartition, SplitName, SplitRule, TrainedRows

_DAY = dt.timedelta(days=1)


def split_rule(
    config: Pipeline, date: dt.date, partitions: Sequence[ParsedPartition], grouping: Grouping | None = None
) -> SplitRule:
    """Resolve the split settings against the days that have rows."""
    paths: dict[SplitName, str | None] = {"eval": config.data.eval_path, "test": config.data.test_path}
    ready_made = [name for name, path in paths.items() if path]
    date = last_labelled_day(config, date)
    first = config.data.first_day(date) if config.has_days else None
    rule = SplitRule(kind="hash", first_day=first, last_day=first and date, key=config.split.key, ready_made=ready_made)
    days = days_with_rows(rule, partitions)
    if config.has_days and not days:
        raise DataError(
            f"No row with a label is dated from {first} to {date}. Run for another --date, or widen data.window_days."
        )
    if config.splits_by_hash:
        if config.group and not config.split.key:
            grouping = Grouping(kind="entities", columns=[config.group])
        shares = {f"{name}_share": 0 if name in ready_made else share for name, share in config.split.shares.items()}
        rule = rule.model_copy(update={"hash_version": config.split.hash_version or 1, "grouping": grouping})
        return rule.model_copy(update={**shares, "has_eval": "eval" in ready_made or shares["eval_share"] > 0})

    if config.forecast:
        rule = rule.model_copy(update={"windowing": windowing_of(config, partitions, days)})
    default = _default_days(rule, days)
    eval_days = 0 if "eval" in ready_made else default if config.split.eval_days is None else config.split.eval_days
    test_days = 0 if "test" in ready_made else config.split.test_days or default
    if len(days) <= eval_days + test_days:
        by_share = "split by share with `split: {eval: 0.1, test: 0.1}`"
        raise DataError(
            f"The split holds out {eval_days} eval and {test_days} test days, and only {len(days)} days from {first} "
            f"to {date} have rows. Add days, or {'widen data.window_days' if config.forecast else by_share}."
        )
    starts = [*days, date + _DAY]
    bounds = {"eval_from": starts[-1 - test_days - eval_days], "test_from": starts[-1 - test_days]}
    # A training row's outcome has to be over before the first held-out day begins.
    gap, cause = max((config.split.gap_days, "split.gap_days"), (outcome_gap_days(config), "outcome.within"))
    if (bounds["eval_from"] - days[0]).days <= gap:
        raise DataError(
            f"{cause} leaves the {gap} days before {bounds['eval_from']} unused, and the rows of the window "
            f"start on {days[0]}, so none is left to train on. Widen data.window_days, or shorten the gap."
        )
    rule = rule.model_copy(update={"gap_days": gap})
    return rule.model_copy(update={"kind": "days", **bounds, "has_eval": "eval" in ready_made or eval_days > 0})


def days_with_rows(rule: SplitRule, partitions: Sequence[ParsedPartition]) -> list[dt.date]:
    days = {day for each in partitions if each.role == "data" for day, rows in each.days.items() if rows}
    return sorted(day for day in days if rule.first_day and rule.last_day and rule.first_day <= day <= rule.last_day)


def day_range(rule: SplitRule, split: SplitName) -> tuple[dt.date, dt.date] | None:
    """The first and the last day that can hold the split's rows, if rows have days."""
    if rule.first_day is None or rule.last_day is None:
        return None
    if rule.eval_from is None or rule.test_from is None:
        return rule.first_day, rule.last_day
    return {
        "train": (rule.first_day, rule.eval_from - (1 + rule.gap_days) * _DAY),
        "eval": (rule.eval_from, rule.test_from - _DAY),
        "test": (rule.test_from, rule.last_day),
    }[split]


def regrouped(shard: pa.Table, grouping: Grouping | None) -> pa.Table:
    """With the hash of each row's group as BUCKET, or, for a row in no group, a hash that no equal row shares."""
    if grouping is None or BUCKET not in shard.column_names:
        return shard
    buckets = shard[BUCKET].to_numpy()
    repeats = pd.Series(buckets).groupby(buckets).cumcount().to_numpy()
    spread = unit_interval(row_hashes([shard[BUCKET], shard[DAY], pa.array(repeats)]))
    if grouping.columns:
        groups = row_hashes(shard[name] for name in grouping.columns)
        spread = np.where(np.isin(groups, np.array(grouping.common, np.uint64)), spread, unit_interval(groups))
    return shard.set_column(shard.column_names.index(BUCKET), BUCKET, pa.array(spread))


def in_split(table: pa.Table, rule: SplitRule, split: SplitName) -> np.ndarray:
    """For each row that `data.path` gave, whether it is in the split."""
    days = day_range(rule, split)
    chosen = on_days(table, [days]) if days else np.ones(table.num_rows, bool)
    if rule.kind == "hash":
        edges = [0, 1 - rule.test_share - rule.eval_share, 1 - rule.test_share, 1]
        position = ("train", "eval", "test").index(split)
        buckets = table[BUCKET].to_numpy()
        chosen &= (edges[position] <= buckets) & (buckets < edges[position + 1])
    return chosen


def trained_rows_of(
    rule: SplitRule, partitions: Sequence[ParsedPartition], splits: Sequence[SplitName] = ("train",)
) -> TrainedRows:
    """The rows of these splits, of which the first is `train`."""
    spans = [span for split in splits if (span := day_range(rule, split))]
    days = (day for day in days_with_rows(rule, partitions) if any(first <= day <= last for first, last in spans))
    left_out = rule.test_share * ("test" not in splits), rule.eval_share * ("eval" not in splits)
    merged = _merged((day, day) for day in days) if spans else None
    return rule.hashed_rows.model_copy(update={"days": merged, "below": 1 - left_out[0] - left_out[1]})


def joined_rows(trained_rows: Iterable[TrainedRows]) -> list[TrainedRows]:
    """The same rows in few records, so that a long line of warm starts stays small."""
    joined: dict[object, TrainedRows] = {}
    for each in trained_rows:
        kind = (each.split_by, each.below, each.days is None)
        before = joined.get(kind, each).days
        joined[kind] = each.model_copy(update={"days": each.days and _merged([*each.days, *(before or [])])})
    return list(joined.values())


def covers(trained_rows: Iterable[TrainedRows], days: Iterable[dt.date]) -> bool:
    """Whether a model has trained on rows of each of these days."""
    spans = [span for each in trained_rows for span in each.days or []]
    return all(any(first <= day <= last for first, last in spans) for day in days)


def was_trained_on(table: pa.Table, trained_rows: Iterable[TrainedRows], rule: SplitRule) -> np.ndarray:
    """For each test row under `rule`, whether it may be among these."""
    seen = np.zeros(table.num_rows, bool)
    if "test" in rule.ready_made:
        return seen
    for each in trained_rows:
        rows = np.ones(table.num_rows, bool)
        if each.days is not None and rule.first_day is not None:
            rows = on_days(table, each.days)
        # Under another hash there is no telling which rows of those days it was, so all of them count.
        if rule.kind == "hash" and rule.hashed_rows.split_by == each.split_by:
            rows &= table[BUCKET].to_numpy() < each.below
        seen |= rows
    return seen


def on_days(table: pa.Table, ranges: Iterable[tuple[dt.date, dt.date]]) -> np.ndarray:
    """For each row, whether its day is in one of the inclusive ranges; for a window, whether any of its days is."""
    starts, ends = (
        table[name].cast(pa.int32()).fill_null(np.iinfo(np.int32).min).to_numpy().astype("datetime64[D]")
        for name in (DAY, LAST_DAY if LAST_DAY in table.column_names else DAY)
    )
    chosen = np.zeros(table.num_rows, bool)
    for first, last in ranges:
        chosen |= (np.datetime64(first) <= ends) & (starts <= np.datetime64(last))
    return chosen


def _default_days(rule: SplitRule, days: Sequence[dt.date]) -> int:
    fewest = 2 if len(days) >= 10 else 1
    if rule.windowing is None:
        return fewest
    # One horizon gives one window of each series. Where days are plentiful, take a week or three horizons.
    horizon = horizon_days(rule.windowing, days)
    return max(fewest, horizon, min(len(days) // 8, max(7, 3 * horizon)))


def _merged(ranges: Iterable[tuple[dt.date, dt.date]]) -> list[tuple[dt.date, dt.date]]:
    merged: list[tuple[dt.date, dt.date]] = []
    for first, last in sorted(ranges):
        if merged and first <= merged[-1][1] + _DAY:
            merged[-1] = (merged[-1][0], max(last, merged[-1][1]))
        else:
            merged.append((first, last))
    return merged
