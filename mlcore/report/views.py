"""Shapes a run's records for the page."""

import datetime as dt
import json
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from mlcore.data.events.needs import window_of
from mlcore.records.data import SplitRule
from mlcore.records.evaluation import Comparison
from mlcore.records.validation import Distribution, Validated, ValidationSummary
from mlcore.runs.plan import Plan

_SECRET = re.compile(r"password|passwd|secret|credential|(api|access|private)[_-]?key|token(?!s|iz)", re.IGNORECASE)


@dataclass(frozen=True)
class Day:
    date: dt.date
    use: str
    detail: str


@dataclass(frozen=True)
class Bar:
    name: str
    newest: float
    window: float | None


def days_of(
    plan: Plan, summary: ValidationSummary | None, validated: Validated | None, rule: SplitRule | None
) -> list[Day]:
    """Every day of the window that the run knows of, with what became of it."""
    days = {day: Day(day, "missing", "no files") for day in plan.missing}
    days |= {each.date: Day(each.date, "found", "") for each in plan.partitions if each.date and each.role == "data"}
    rows: dict[dt.date, int] = {}
    for partition in validated.partitions if validated else []:
        if partition.role == "data":
            rows |= {day: rows.get(day, 0) + count for day, count in partition.days.items()}
    first = window_of(plan.config, plan.date).first
    days |= {
        day: Day(day, _use(day, rule), f"{count:,} rows") for day, count in rows.items() if first <= day <= plan.date
    }
    if judged := validated or summary:
        days |= {each.date: Day(each.date, "left out", each.reason) for each in judged.left_out}
    if summary and summary.date and not summary.passed:
        days[summary.date] = Day(summary.date, "anomalous", f"{summary.rows:,} rows")
    return [days[day] for day in sorted(days)]


def _use(day: dt.date, rule: SplitRule | None) -> str:
    if rule is None or rule.eval_from is None or rule.test_from is None:
        return "used"
    if 0 < (rule.eval_from - day).days <= rule.gap_days:
        return "gap"
    return "train" if day < rule.eval_from else "eval" if day < rule.test_from else "test"


def bars_of(distribution: Distribution) -> list[Bar]:
    names = distribution.labels or [f"{edge(low)} to {edge(high)}" for low, high in pairwise(distribution.edges)]
    window: Sequence[float | None] = distribution.window or [None] * len(names)
    return [Bar(*each) for each in zip(names, distribution.newest, window, strict=False)]


def edge(value: float) -> str:
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"


def reach_of(comparisons: Sequence[Comparison]) -> float:
    """How far from zero an axis has to reach to show all these differences with their intervals."""
    return max((abs(each.difference or 0) + each.margin for each in comparisons if each.margin), default=0) or 1


def curl_command(name: str, request: str) -> str:
    return f"curl http://localhost:8501/v1/models/{name}:predict \\\n  -d {shlex.quote(request)}"


def setting_rows(settings: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Nested settings as `key.path` and value. A report gets passed around, so what looks like a secret is hidden."""
    if isinstance(settings, dict):
        for name, value in settings.items():
            yield from setting_rows(value, f"{key}.{name}" if key else name)
    elif settings not in (None, []):
        items = settings if isinstance(settings, list) else [settings]
        yield key, ", ".join(_shown(key, item) for item in items)


def _shown(key: str, value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    name, equals, _ = text.partition("=")
    if equals and _SECRET.search(name):
        return f"{name}=(hidden)"
    is_secret = (_SECRET.search(key) and not key.startswith("features.")) or (
        isinstance(value, dict | list) and _SECRET.search(text)
    )
    return "(hidden)" if is_secret else text
