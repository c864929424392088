"""How figures are written in verdicts and the report, and the Markdown for an approver. Imports nothing heavy."""

import datetime as dt
import math
import re
from collections.abc import Iterable, Mapping

from mlcore.records.evaluation import Comparison, Evaluation

_MAX_SLICES = 10
_MARKUP = re.compile(r"[\\`*_\[\]<>|&#~!$:@{}]|(?<=www)\.", re.IGNORECASE)


def figure(value: float | None, like: float | None = None, signed: bool = False) -> str:
    """About four significant digits, or as many decimals as `like` gets."""
    if value is None:
        return "undefined"
    sign, size = "+" if signed else "", abs(like or value) or 0.1
    if not 1e-6 <= size < 1e12:
        return f"{value:{sign}.2e}"
    magnitude = math.floor(math.log10(size))
    # Scores keep four decimals from 0.01 up to 1, so that they line up in a table.
    decimals = max(4, 2 - magnitude) if size <= 1 else max(0, 3 - magnitude)
    return f"{value:{sign},.{decimals}f}"


def difference(comparison: Comparison) -> str:
    return figure(comparison.difference, like=comparison.other, signed=True)


def interval(comparison: Comparison) -> str:
    """The bounds of the difference, or nothing if it has none."""
    centre, margin = comparison.difference, comparison.margin
    if centre is None or margin is None:
        return ""
    return " to ".join(figure(end, like=comparison.other, signed=True) for end in (centre - margin, centre + margin))


def against(comparison: Comparison, with_interval: bool = True) -> str:
    """Such as `auc 0.9310 against 0.9290 (a difference of -0.0010 to +0.0050)`."""
    text = f"{comparison.metric} {figure(comparison.candidate)} against {figure(comparison.other)}"
    bounds = interval(comparison)
    return f"{text} (a difference of {bounds})" if bounds and with_interval else text


def interval_level(confidence: float) -> str:
    """The level of the interval between two one-sided bounds."""
    return f"{(2 * confidence - 1) * 100:.4g}%"


def moment(time: dt.datetime) -> str:
    return f"{time.astimezone(dt.UTC):%Y-%m-%d %H:%M} UTC"


def rows_text(rows: Mapping[str, int]) -> str:
    splits = ", ".join(f"{count:,} {name}" for name, count in rows.items() if name != "dropped")
    dropped = rows.get("dropped")
    return f"{splits}; {dropped:,} dropped (no label, unreadable or in no window)" if dropped else splits


def comparison_markdown(evaluation: Evaluation) -> str:
    """The verdict, the metrics beside the baseline's, and the slices where the candidate does worst."""
    compared = evaluation.compared_rows > 0
    heads = ["Candidate"]
    if compared:
        heads += [f"Version {evaluation.baseline}", "Difference", f"{interval_level(evaluation.confidence)} interval"]
    blocks = [f"**{'Passed' if evaluation.passed else 'Rejected'}.** {escaped(evaluation.reason)}"]
    if evaluation.comparisons:
        rows = [[each.metric, *_figures(each, compared)] for each in evaluation.comparisons]
        blocks += [_table(["Metric", *heads], rows), f"On {evaluation.compared_rows or evaluation.rows:,} test rows."]
    judged = [each for each in evaluation.slices if each.outcome != "not judged"]
    if worst := sorted(judged, key=lambda each: (each.outcome != "failed", each.comparison.gain))[:_MAX_SLICES]:
        rows = [[f"{each.column} = {each.value}", *_figures(each.comparison, compared)] for each in worst]
        blocks.append(_table([f"Weakest slices, by {evaluation.metric}", *heads[:-1], "Interval"], rows))
    return "\n\n".join([*blocks, *map(escaped, evaluation.notes)])


def _figures(comparison: Comparison, compared: bool) -> list[str]:
    if not compared or comparison.other is None:
        return [figure(comparison.candidate), *[""] * (3 if compared else 0)]
    return [figure(comparison.candidate), figure(comparison.other), difference(comparison), interval(comparison)]


def _table(heads: list[str], rows: Iterable[list[str]]) -> str:
    head, *body = (f"| {' | '.join(map(escaped, cells))} |" for cells in (heads, *rows))
    return "\n".join([head, "|:--|" + "--:|" * (len(heads) - 1), *body])


def escaped(text: str) -> str:
    """As Markdown that shows the text as it is."""
    return _MARKUP.sub(lambda found: "\\" + found[0], " ".join(text.split()))
