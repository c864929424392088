"""The report's charts, as SVG that takes its colours and its font from the page, and a backtest's plot."""

import io
import re
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from mlcore.records.evaluation import BinaryCurves, Curves, ForecastSample, Line, Residuals
from mlcore.records.monitoring import Backtest
from mlcore.records.report import Chart
from mlcore.records.training import Checkpoint

_MAX_MARKERS = 40
# Stand-ins, each replaced in the SVG by the page's variable of that name, so one drawing suits both themes.
INK, MUTED, GRID, CANDIDATE, BASELINE = "#000001", "#000002", "#000003", "#000004", "#000005"
_VARIABLES = {INK: "ink", MUTED: "muted", GRID: "line", CANDIDATE: "candidate", BASELINE: "baseline"}
_COLOUR = re.compile(rf"(fill|stroke): ({'|'.join(_VARIABLES)})")
_TAG = re.compile(r"<[^>]*>")

_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    # A label may be called `cost in $`.
    "text.parse_math": False,
    "text.usetex": False,
    "text.color": INK,
    "font.size": 9,
    "axes.facecolor": "none",
    "axes.edgecolor": GRID,
    "axes.labelcolor": MUTED,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-4, 5),
    "grid.color": GRID,
    "grid.linewidth": 0.6,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "lines.linewidth": 1.6,
    "lines.markersize": 4,
    "legend.frameon": False,
    "legend.handlelength": 1.4,
    "legend.columnspacing": 1.2,
}
_LONGEST_LABEL = 40


def training_charts(checkpoints: Sequence[Checkpoint], metric: str, chosen: Checkpoint | None) -> list[Chart]:
    """Learning curves: the metric that chose the checkpoint, and the loss."""
    steps = [each.step for each in checkpoints]

    def curve(title: str, y: str, series: dict[str, tuple[str, list[float | None]]]) -> list[Chart]:
        drawn = {name: line for name, line in series.items() if any(value is not None for value in line[1])}

        def draw(axes: Axes) -> None:
            marker = "o" if len(steps) <= _MAX_MARKERS else None
            for name, (colour, values) in drawn.items():
                axes.plot(steps, np.array(values, float), color=colour, marker=marker, markersize=3, label=name)
            if chosen:
                axes.axvline(chosen.step, color=INK, linestyle=":", linewidth=1.2, label="chosen")
            axes.locator_params("x", integer=True)
            axes.set_xlim(left=0)

        return [chart(title, "step", y, draw)] if drawn else []

    def on_eval(name: str) -> tuple[str, list[float | None]]:
        return CANDIDATE, [each.scores.get(name) for each in checkpoints]

    losses = {"train": (MUTED, [each.loss for each in checkpoints]), "eval": on_eval("loss")}
    selection = [] if metric == "loss" else curve(f"{metric} at each checkpoint", metric, {"eval": on_eval(metric)})
    return [*selection, *curve("Loss", "loss", losses)]


def evaluation_charts(curves: Curves) -> list[Chart]:
    return [
        *(_binary(curves.candidate, curves.baseline) if curves.candidate else []),
        *(each for residuals in curves.residuals for each in _residuals(residuals)),
        *map(_forecast, curves.forecasts),
        *([_grades(curves.grades)] if curves.grades else []),
    ]


def _binary(candidate: BinaryCurves, baseline: BinaryCurves | None) -> list[Chart]:
    def curve(field: str, title: str, x: str, y: str, caption: str) -> Chart:
        def draw(axes: Axes) -> None:
            if field != "precision_recall":
                _reference(axes, [0, 1], [0, 1])
            marker = "o" if field == "calibration" else None
            for name, colour, curves in (("baseline", BASELINE, baseline), ("candidate", CANDIDATE, candidate)):
                if curves:
                    line = getattr(curves, field)
                    axes.plot(line.x, line.y, color=colour, marker=marker, label=name)
            axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))

        return chart(title, x, y, draw, caption)

    return [
        curve("roc", "ROC", "false positive rate", "true positive rate", "Guessing follows the diagonal."),
        curve("precision_recall", "Precision and recall", "recall", "precision", "One point for each threshold."),
        curve("calibration", "Calibration", "predicted probability", "share positive", "The diagonal is ideal."),
    ]


def _residuals(sample: Residuals) -> list[Chart]:
    actual, predicted = np.array(sample.actual), np.array(sample.predicted)
    if not len(actual):
        return []
    span = [predicted.min(), predicted.max()]
    caption = f"A sample of {len(actual):,} test rows."

    def scatter(title: str, y: str, values: np.ndarray, ideal: Sequence[float]) -> Chart:
        def draw(axes: Axes) -> None:
            axes.plot(predicted, values, "o", color=CANDIDATE, alpha=0.4, markersize=3, markeredgewidth=0)
            _reference(axes, span, ideal)

        return chart(f"{title}: {sample.label}", f"predicted {sample.label}", y, draw, caption)

    return [
        scatter("Actual and predicted", f"actual {sample.label}", actual, span),
        scatter("Residuals", "actual minus predicted", actual - predicted, [0, 0]),
    ]


def _forecast(sample: ForecastSample) -> Chart:
    def draw(axes: Axes) -> None:
        for low, high in bands:
            lower, upper = (np.array(sample.quantiles[name], float) for name in (low, high))
            axes.fill_between(steps, lower, upper, color=CANDIDATE, alpha=0.3 / (len(bands) + 1), linewidth=0)
        lines = (
            ("", MUTED, ":", sample.naive),
            ("statistical", BASELINE, "-", sample.statistical),
            ("actual", INK, "-", sample.actual),
            ("model", CANDIDATE, "-", sample.predicted),
            *(("", CANDIDATE, "--", sample.quantiles[name]) for name in lone),
        )
        for name, colour, style, values in lines:
            if values:
                marker = "o" if len(values) <= _MAX_MARKERS else None
                axes.plot(steps, np.array(values, float), style, color=colour, marker=marker, markersize=2, label=name)
        axes.locator_params("x", integer=True)

    steps, names = np.arange(1, len(sample.actual) + 1), list(sample.quantiles)
    bands = list(zip(names[: len(names) // 2], reversed(names), strict=False))
    lone = names if len(names) == 1 else []
    notes = ["Dotted: seasonal naive."] * bool(sample.naive) + [f"Dashed: {name}." for name in lone]
    notes += [f"Shaded: {names[0]} to {names[-1]}."] if bands else []
    return chart(f"{sample.label}: {sample.rank}", "steps ahead", sample.label, draw, " ".join(notes))


def _grades(line: Line) -> Chart:
    def draw(axes: Axes) -> None:
        axes.plot(line.x, line.y, color=CANDIDATE, marker="o")
        axes.locator_params("x", integer=True)

    return chart("Grade by position", "position in the list", "mean grade", draw, "A good order falls steeply.")


def _reference(axes: Axes, x: Sequence[float], y: Sequence[float]) -> None:
    axes.plot(x, y, color=MUTED, linestyle="--", linewidth=0.8)


def chart(title: str, x: str, y: str, draw: Callable[[Axes], object], caption: str = "") -> Chart:
    """`x` and `y` name the axes. Whatever `draw` gives a label is listed in a legend above them."""
    # The salt keeps the ids in a drawing the same from run to run.
    with mpl.rc_context({**_STYLE, "svg.hashsalt": title}), warnings.catch_warnings():
        # The browser sets the text, so it does not matter that matplotlib's font lacks a script.
        warnings.filterwarnings("ignore", r"Glyph \d+|Matplotlib currently does not support")
        figure = Figure(figsize=(3.6, 2.8))
        # Fixed margins, because a layout engine draws everything twice.
        axes = figure.add_axes((0.18, 0.15, 0.79, 0.73))
        axes.set(xlabel=_shortened(x), ylabel=_shortened(y))
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        draw(axes)
        if axes.get_legend_handles_labels()[0]:
            axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, borderaxespad=0.2)
        stream = io.StringIO()
        FigureCanvasSVG(figure).print_figure(stream, format="svg", facecolor="none")
    return Chart(title=title, caption=caption, svg=_for_page(stream.getvalue()))


def _shortened(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= _LONGEST_LABEL else f"{text[: _LONGEST_LABEL - 1]}…"


def _for_page(document: str) -> str:
    view_box = document.partition('viewBox="')[2].partition('"')[0]
    body = document.partition("</metadata>")[2]
    return f'<svg viewBox="{view_box}">{_TAG.sub(_themed, body)}'


def _themed(tag: re.Match[str]) -> str:
    # Every drawing numbers its groups from 1, and ids have to be unique in the page.
    text = re.sub(r'^<g id="[^"]*"', "<g", " ".join(tag[0].split()))
    return _COLOUR.sub(lambda found: f"{found[1]}: var(--{_VARIABLES[found[2]]})", text)


def plot_backtest(result: Backtest, path: Path) -> None:
    """Draws each variant's daily score, and its difference from the best, into a file."""
    variants = [each for each in result.variants if each.daily]
    below = 0.8 + 0.3 * len(variants)
    figure = Figure(figsize=(9, 3.5 + below), layout="constrained")
    daily, gaps = figure.subplots(2, 1, height_ratios=[3.5, below])
    for place, each in enumerate(variants):
        (line,) = daily.plot(result.dates, each.daily, marker=".", linewidth=1.2)
        gaps.errorbar(each.difference, place, xerr=each.margin, fmt="o", capsize=3, color=line.get_color())
    locator = AutoDateLocator(minticks=2, maxticks=8)
    daily.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))
    daily.set_title(f"Next-day {result.metric} of the served model", parse_math=False)
    names = [f"{each.name} ({each.seconds:.0f} s)".replace(", ", "\n") for each in variants]
    gaps.set_yticks(range(len(variants)), names, parse_math=False)
    gaps.set_ylim(len(variants) - 0.5, -0.5)
    gaps.axvline(0, color="grey", linewidth=0.8)
    gaps.set_title("Difference from the best, with its 95% interval")
    figure.savefig(path, dpi=130)
