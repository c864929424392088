"""`mlcore monitor` and `mlcore backtest`."""

from pathlib import Path
from typing import Annotated

import typer

from mlcore.cli.options import AsJson, ConfigFile, Date, Jobs, Overrides, Root, load, print_json, print_table
from mlcore.errors import ConfigError


def monitor(
    config: ConfigFile, date: Date = None, overrides: Overrides = None, root: Root = None, as_json: AsJson = False
) -> None:
    """Score the version that served each day, up to a date, and show the alerts that stand."""
    from mlcore.pipeline.commands.monitor import monitor_through
    from mlcore.pipeline.stages.plan import resolve_date

    settings = load(config, overrides, root)
    result = monitor_through(settings, resolve_date(settings, date))
    if as_json:
        print_json(result)
        return
    if not result.days:
        why = "no day with rows follows a live version's date" if settings.has_days else "the rows have no days"
        print(f"Nothing has been scored up to {result.date}: {why}.")
    else:
        rows = [
            [
                day.date,
                day.version,
                f"{day.rows:,}",
                (day.score is not None and f"{day.metric} {_interval(day.score, day.margins.get(day.metric))}") or None,
                None if day.drift is None else f"{day.drift:.2f}",
                day.note,
            ]
            for day in result.days
        ]
        print_table(["date", "version", "rows", "score", "drift", "note"], rows)
    print("\n".join(f"Alert: {each.message}" for each in result.alerts) or "No alerts.")


def backtest(
    config: ConfigFile,
    first: Annotated[str, typer.Option("--from", metavar="YYYY-MM-DD", help="The first night.")],
    last: Annotated[str, typer.Option("--to", metavar="YYYY-MM-DD", help="The last night, which is included.")],
    vary: Annotated[
        list[str] | None, typer.Option("--vary", metavar="KEY.PATH=A,B", help="Try each value. Repeatable.")
    ] = None,
    every: Annotated[
        list[int] | None, typer.Option("--every", metavar="N", min=1, help="Retrain every N days. Repeatable.")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option("--plot", help="A PNG, SVG or PDF file. Default: backtest.png beside CONFIG.")
    ] = None,
    jobs: Jobs = 1,
    overrides: Overrides = None,
    root: Root = None,
    as_json: AsJson = False,
) -> None:
    """Replay a range of nights under several settings or cadences, and say which to choose. Production is untouched."""
    from mlcore import api
    from mlcore.pipeline.commands import backtest as replays
    from mlcore.report.backtest import plot_backtest

    plot = (plot or config.with_name("backtest.png")).absolute()
    if plot.suffix.lower() not in (".png", ".svg", ".pdf") or not plot.parent.is_dir():
        raise ConfigError(f"--plot {plot}: name a .png, .svg or .pdf file in a folder that exists.")
    variants = replays.variants_of(
        lambda more: load(config, [*(overrides or []), *more], root), vary or [], every or []
    )
    result = replays.backtest(variants, api.backfill_days(variants[0].config, first, last), jobs)
    if as_json:
        print_json(dict(result) | {"plot_path": str(plot)})
    else:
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
        print_table(["variant", f"next-day {result.metric}", "difference", "trainings", "failed", "seconds"], rows)
        print(f"{result.advice}\nplot: {plot}")
    plot_backtest(result, plot)


def _interval(value: float | None, margin: float | None, form: str = ".4g") -> str:
    return "" if value is None else f"{value:{form}}" + ("" if margin is None else f" ± {margin:.2g}")
