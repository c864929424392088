"""`mlcore score` and `mlcore explain`, which look at one model."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

from typer import Option

from mlcore.cli.command import Checkpoint, Invocation, VersionNumber
from mlcore.cli.text import fields_text, metrics_text, table_text
from mlcore.errors import ConfigError
from mlcore.evaluation.wording import figure
from mlcore.pipeline.stages.plan import resolve_date
from mlcore.storage import locate_given

if TYPE_CHECKING:
    from mlcore.pipeline.commands.continuous_eval import Watched


def score(
    cli: Invocation,
    version: VersionNumber = None,
    checkpoint: Checkpoint = None,
    watch: Annotated[bool, Option("--watch", help="Follow a training, and score each checkpoint.")] = False,
    on: Annotated[
        list[str] | None, Option(metavar="NAME", help="A split, or a set of data.eval_sets. Repeatable.")
    ] = None,
    date: Annotated[
        str | None, Option(metavar="YYYY-MM-DD", help="Use this day's run. Default: the model's own.")
    ] = None,
    run_id: Annotated[str | None, Option(help="With --watch: the run to wait for.")] = None,
    output: Annotated[
        str | None, Option(metavar="FOLDER", help="With --watch: where to keep best/ and latest/.")
    ] = None,
    timeout: Annotated[
        float, Option(min=0, help="With --watch: give up after this many seconds of no progress.")
    ] = 3600,
) -> None:
    """Score a version, a checkpoint, or a training as it goes. Nothing is published."""
    day = resolve_date(cli.config, date) if date else None
    if watch + (version is not None) + (checkpoint is not None) > 1:
        raise ConfigError("Give only one of --version, --checkpoint and --watch.")
    if not watch and (run_id or output):
        raise ConfigError("--run-id and --output belong to --watch. Add that, or leave them out.")
    if watch:
        from mlcore.pipeline.commands import continuous_eval

        folder = locate_given(output) if output else None
        steps = continuous_eval.watch(
            cli.config, date=day, run_id=run_id, names=on or (), output=folder, patience=timeout
        )
        _follow(steps, cli.as_json)
        return

    from mlcore.pipeline.commands.score import score_model

    scores = score_model(cli.config, version, checkpoint, day, on or ())
    scored = fields_text({"version": scores.version, "checkpoint": scores.checkpoint, "date": scores.date})
    rows = ([name, f"{each.examples:,}", metrics_text(each.metrics)] for name, each in scores.sets.items())
    cli.show(scores, scored, table_text(["set", "examples", "metrics"], rows))


def _follow(checkpoints: Iterable["Watched"], as_json: bool) -> None:
    """Each checkpoint is printed as it comes, so JSON is one object a line."""
    watched = None
    for watched in checkpoints:
        sets = (f"{name}: {metrics_text(each.metrics)}" for name, each in watched.sets.items())
        print(watched.model_dump_json() if as_json else "  ".join([f"step {watched.step}", *sets]), flush=True)
    if watched and not as_json:
        print(fields_text({"best": watched.best_path, "latest": watched.latest_path}))


def explain(
    cli: Invocation,
    version: VersionNumber = None,
    rows: Annotated[int | None, Option(min=10, help="Measure again, on up to this many test examples.")] = None,
) -> None:
    """Show how much worse a version scores when each feature is shuffled."""
    from mlcore.pipeline.commands.score import explain

    found = explain(cli.config, version, rows)
    columns = [found.importance, *([found.baseline_importance] if found.baseline else [])]
    largest = max(found.importance.values())
    table = table_text(
        ["feature", f"{found.metric} is worse by", "in the baseline"][: len(columns) + 1],
        ([name, *(figure(each[name], like=largest) for each in columns)] for name in found.importance),
    )
    explained = {"version": found.version, "examples": f"{found.rows:,}", "baseline": found.baseline}
    cli.show(found, fields_text(explained), table)
