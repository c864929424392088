"""The list of commands."""

import typer

from mlcore.cli import backfill, check, init, monitor, predict, registry, run, score, serve, validation
from mlcore.cli.command import pipeline_command
from mlcore.config.execution import STAGE_ORDER
from mlcore.pipeline.stages.table import STAGES

app = typer.Typer(
    help="Retrain TensorFlow models from one pipeline file.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_COMMANDS = (
    check.check,
    check.describe,
    backfill.backfill,
    check.rows,
    predict.predict,
    serve.serve,
    score.score,
    score.explain,
    monitor.monitor,
    monitor.backtest,
    registry.versions,
    registry.promote,
    registry.rollback,
    registry.undo_rollback,
    registry.pin,
    registry.unpin,
    registry.gc,
    registry.stale,
    validation.accept,
    validation.schema,
)


def _add_stage(name: str, stage: str, summary: str) -> None:
    function = run.transform if stage == "transform" else run.stage_command(stage)
    app.command(name, help=summary)(pipeline_command(function))


app.command()(init.init)
_add_stage("run", "publish", "Retrain for one day, from the files to a published version.")
for _function in _COMMANDS:
    app.command()(pipeline_command(_function))
_add_stage("plan", "plan", "Settle a run's date, files and baseline.")
for _name in STAGE_ORDER:
    _add_stage(_name, _name, STAGES[_name].summary)
