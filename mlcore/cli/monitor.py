"""`mlcore monitor` and `mlcore backtest`."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from mlcore.cli.command import Date, FirstDay, Invocation, Jobs, LastDay
from mlcore.cli.text import table_text
from mlcore.errors import ALERT_EXIT_STATUS, ConfigError
from mlcore.pipeline.commands.backfill import days_between
from mlcore.pipeline.commands.monitor import monitor_through
from mlcore.pipeline.stages.plan import resolve_date
from mlcore.records.monitoring import MonitoredDay


def monitor(
    cli: Invocation,
    date: Date = None,
    fail_on_alert: Annotated[
        bool, Option("--fail-on-alert", help=f"Exit with status {ALERT_EXIT_STATUS} while an alert stands.")
    ] = False,
) -> None:
    """Judge the scores and the inputs of each day that was served, up to a date, and show the alerts that stand."""
    result = monitor_through(cli.config, resolve_date(cli.config, date))
    heads = ["date", "version", "rows", "scores", "metric", "calibration", "drift", "note"]
    table = table_text(heads, map(_day_row, result.days))
    why = "no day with rows follows a live version's date" if cli.config.has_days else "the rows have no days"
    alerts = "\n".join(f"Alert since {each.since}: {each.message}" for each in result.alerts)
    cli.show(result, table or f"Nothing has been scored up to {result.date}: {why}.", alerts or "No alerts.")
    if fail_on_alert and result.alerts:
        raise Exit(ALERT_EXIT_STATUS)


def _day_row(day: MonitoredDay) -> list[object]:
    scores = "kept" if day.kept else "scored again" if day.predictions else None
    score = None if day.score is None else f"{day.metric} {_interval(day.score, day.margins.get(day.metric))}"
    level = day.level and f"predicted {day.level.predicted:.3g}, observed {day.level.observed:.3g}"
    if slope := day.confidence.get("slope"):
        level = f"{level}, slope {slope.value:.2f}" if level else f"slope {slope.value:.2f}"
    drift = None if day.drift is None else f"{day.drift:.2f}"
    broken = ", ".join(dict.fromkeys(repr(each.column) for each in day.anomalies if each.column))
    note = f"{broken and f'Unusual: {broken}. '}{day.note}"
    return [day.date, day.version, f"{day.rows:,}", scores, score, level, drift, note]


def backtest(
    cli: Invocation,
    first: FirstDay,
    last: LastDay,
    vary: Annotated[list[str] | None, Option(metavar="KEY.PATH=A,B", help="Try each value. Repeatable.")] = None,
    every: Annotated[list[int] | None, Option(metavar="N", min=1, help="Retrain every N days. Repeatable.")] = None,
    plot: Annotated[Path | None, Option(help="A PNG, SVG or PDF file. Default: backtest.png beside CONFIG.")] = None,
    jobs: Jobs = 1,
) -> None:
    """Replay a range of nights under several settings or cadences, and say which to choose. Production is untouched."""
    from mlcore.pipeline.commands import backtest as replays
    from mlcore.report.plots import plot_backtest

    plot = (plot or cli.file.with_name("backtest.png")).absolute()
    if plot.suffix.lower() not in (".png", ".svg", ".pdf") or not plot.parent.is_dir():
        raise ConfigError(f"--plot {plot}: name a .png, .svg or .pdf file in a folder that exists.")
    variants = replays.variants_of(cli.config_with, vary or [], every or [])
    result = replays.backtest(variants, days_between(variants[0].config, first, last), jobs)
    rows = [
        [
            each.name,
            "never live" if each.score is None else f"{each.score:.4g}",
            "best" if each.name == result.best else _interval(each.difference, each.margin, "+.2g"),
            each.trainings,
            len(each.failures),
            f"{each.seconds:.0f}",
        ]
        for each in result.variants
    ]
    table = table_text(["variant", f"next-day {result.metric}", "difference", "trainings", "failed", "seconds"], rows)
    cli.show(dict(result) | {"plot_path": str(plot)}, table, result.advice, f"plot: {plot}")
    plot_backtest(result, plot)


def _interval(value: float | None, margin: float | None, form: str = ".4g") -> str:
    return "" if value is None else f"{value:{form}}" + ("" if margin is None else f" ± {margin:.2g}")
