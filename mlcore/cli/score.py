"""`mlcore score`."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

import typer

from mlcore.cli import options
from mlcore.cli.options import AsJson, ConfigFile, Overrides, Root, metrics_text
from mlcore.errors import ConfigError
from mlcore.pipeline.stages.plan import resolve_date
from mlcore.storage import locate_given

if TYPE_CHECKING:
    from mlcore.pipeline.commands.continuous_eval import Watched


def score(
    config: ConfigFile,
    version: Annotated[int | None, typer.Option("--version", help="Score this version. Default: the live one.")] = None,
    checkpoint: Annotated[
        int | None, typer.Option("--checkpoint", metavar="STEP", help="Score this checkpoint of the newest training.")
    ] = None,
    watch: Annotated[bool, typer.Option("--watch", help="Follow a training, and score each checkpoint.")] = False,
    on: Annotated[
        list[str] | None, typer.Option("--on", metavar="NAME", help="A split, or a set of data.eval_sets. Repeatable.")
    ] = None,
    date: Annotated[
        str | None, typer.Option("--date", metavar="YYYY-MM-DD", help="Use this day's run. Default: the model's own.")
    ] = None,
    run_id: Annotated[str | None, typer.Option("--run-id", help="With --watch: the run to wait for.")] = None,
    output: Annotated[
        str | None, typer.Option("--output", metavar="FOLDER", help="With --watch: where to keep best/ and latest/.")
    ] = None,
    timeout: Annotated[
        float, typer.Option("--timeout", min=0, help="With --watch: give up after this many seconds of no progress.")
    ] = 3600,
    overrides: Overrides = None,
    root: Root = None,
    as_json: AsJson = False,
) -> None:
    """Score a version, a checkpoint, or a training as it goes. Nothing is published."""
    settings = options.load(config, overrides, root)
    day = resolve_date(settings, date) if date else None
    if watch + (version is not None) + (checkpoint is not None) > 1:
        raise ConfigError("Give only one of --version, --checkpoint and --watch.")
    if not watch and (run_id or output):
        raise ConfigError("--run-id and --output belong to --watch. Add that, or leave them out.")
    if watch:
        from mlcore.pipeline.commands import continuous_eval

        folder = locate_given(output) if output else None
        _follow(
            continuous_eval.watch(settings, date=day, run_id=run_id, names=on or (), output=folder, patience=timeout),
            as_json,
        )
        return

    from mlcore.pipeline.commands.score import score_model

    scores = score_model(settings, version, checkpoint, day, on or ())
    if as_json:
        options.print_json(scores)
    else:
        options.print_fields({"version": scores.version, "checkpoint": scores.checkpoint, "date": scores.date})
        rows = ([name, f"{each.examples:,}", metrics_text(each.metrics)] for name, each in scores.sets.items())
        options.print_table(["set", "examples", "metrics"], rows)


def _follow(checkpoints: Iterable["Watched"], as_json: bool) -> None:
    """Each checkpoint is printed as it comes, so JSON is one object a line."""
    watched = None
    for watched in checkpoints:
        if as_json:
            print(watched.model_dump_json(), flush=True)
        else:
            sets = (f"{name}: {metrics_text(each.metrics)}" for name, each in watched.sets.items())
            print(f"step {watched.step}", *sets, sep="  ", flush=True)
    if watched and not as_json:
        options.print_fields({"best": watched.best_path, "latest": watched.latest_path})
