"""Counts what a forecast's windows leave out or bridge, and explains a split that has no window."""

import calendar
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from mlcore.config import Pipeline
from mlcore.data.beam import run_each
from mlcore.data.ingest.pieces import Piece
from mlcore.data.ingest.series_keys import check_conflicts
from mlcore.data.ingest.split_rules import day_range
from mlcore.data.ingest.windows import Windows
from mlcore.errors import DataError
from mlcore.features.transform.precision import lost_steps
from mlcore.records.data import SplitName, SplitRule
from mlcore.storage import Location


def take_census(
    config: Pipeline, rule: SplitRule, pieces: Mapping[SplitName, Sequence[Piece]], exchange: Location
) -> tuple[list[str], int]:
    """Notes for the log and the report, and the number of rows that are no target of any window."""
    windowing = rule.windowing
    assert windowing
    groups = [each for split in pieces.values() for each in split if isinstance(each, Windows) and each.part == 0]
    counts: dict[SplitName, Counter[str]] = {group.split: Counter() for group in groups}
    off_step: list[str] = []
    for group, (counted, note) in zip(groups, run_each(_count, groups, config.beam.args, exchange), strict=True):
        counts[group.split].update(counted)
        off_step += [note] if note and group.split == "test" else []
    # The test split reads every row, as history.
    total = counts["test"]
    check_conflicts(total, total["labelled"] + total["duplicates"], windowing)
    remarks = {
        "duplicates": "Rows that repeat a step of their series, and gave way to a later row: {:,}."
        + ("" if windowing.series_key else " If they belong to different series, set forecast.series_key."),
        "unlabelled": "Rows without a label: {:,}.",
        "short_gaps": f"Gaps of up to {windowing.max_gap} steps, which windows cross as missing values: {{:,}}.",
        "long_gaps": "Longer gaps, which no window crosses: {:,}.",
        "short_series": "Series with too little history for a window, which were left out: {:,}.",
    }
    cadence = f"a step of {windowing.step} and a season of {windowing.season} steps"
    notes = [f"The rows are {total['series']:,} series with {cadence}."]
    if windowing.weekdays:
        days = ", ".join(calendar.day_abbr[day] for day in windowing.weekdays)
        notes.append(f"Steps fall only on {days}. Other weekdays have next to no labels, and are left out.")
    notes += off_step + [text.format(total[name]) for name, text in remarks.items() if total[name]]
    for split, counted in counts.items():
        if not counted["windows"]:
            raise DataError(f"{_why_empty(rule, split)} {' '.join(notes)}")
        if counted["sampled"] < counted["windows"]:
            notes.append(
                f"{counted['sampled']:,} of the {counted['windows']:,} {split} windows were sampled. "
                "forecast.max_windows sets how many."
            )
    return notes, total["duplicates"] + total["unlabelled"] + total["short_rows"]


def _count(group: Windows) -> tuple[dict[str, int], str]:
    """The counts, and a note if some series have another step."""
    timeline, is_target, _ = group.load()
    if lost := lost_steps(timeline):
        raise DataError(lost)
    gaps = timeline.gaps[~timeline.off_step[timeline.labelled]]
    origins, longest = group.origins(timeline, is_target), group.windowing.max_gap
    usable = np.unique(timeline.series[timeline.origins(np.ones_like(is_target), bool(group.rule.partial_horizons))])
    counts = {
        "windows": len(origins),
        "sampled": len(group.sampled(origins)),
        "series": len(np.unique(timeline.series)),
        "labelled": len(timeline.labelled),
        "unlabelled": timeline.table.num_rows - len(timeline.labelled),
        "short_gaps": np.count_nonzero((gaps > 0) & (gaps <= longest)),
        "long_gaps": np.count_nonzero(gaps > longest),
        "short_series": len(np.setdiff1d(timeline.series[~timeline.off_step], usable)),
        "short_rows": np.count_nonzero(~np.isin(timeline.series[timeline.labelled], usable)),
    }
    note = timeline.off_step_note() if timeline.off_step.any() else ""
    return {name: int(count) for name, count in (counts | timeline.repeats).items()}, note


def _why_empty(rule: SplitRule, split: SplitName) -> str:
    windowing, days = rule.windowing, day_range(rule, split)
    assert windowing and days
    where, cure = (
        f"{days[0]} to {days[1]}",
        "Widen data.window_days, hold out fewer days in `split`" if split == "train" else f"Raise split.{split}_days",
    )
    if split in rule.ready_made:
        where, cure = f"data.{split}_path", "Add rows there"
    steps = "a step" if rule.partial_horizons == split else f"{windowing.horizon} steps"
    return (
        f"The {split} split ({where}) has no window. One needs {steps} inside the split, after "
        f"{windowing.min_history} steps of history, with no gap of over {windowing.max_gap} steps. "
        f"{cure}, or change forecast.horizon, min_history, max_gap or step."
    )
