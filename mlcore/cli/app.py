"""The list of commands."""

import typer

from mlcore.cli import (
    backfill,
    check,
    explain,
    init,
    intervene,
    monitor,
    predict,
    registry,
    run,
    score,
    transform,
    validation,
)
from mlcore.config.execution import STAGE_ORDER
from mlcore.pipeline.stages.table import STAGES

app = typer.Typer(
    help="Retrain TensorFlow models from one pipeline file.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

app.command()(init.init)
app.command()(check.check)
app.command()(check.describe)
app.command()(run.run)
app.command()(backfill.backfill)
app.command()(predict.predict)
app.command()(score.score)
app.command()(explain.explain)
app.command()(monitor.monitor)
app.command()(monitor.backtest)
app.command()(registry.versions)
app.command()(intervene.rollback)
app.command()(intervene.undo_rollback)
app.command()(intervene.pin)
app.command()(intervene.unpin)
app.command()(registry.gc)
app.command()(registry.stale)
app.command()(validation.accept)
app.command()(validation.schema)

app.command("plan", help="Settle a run's date, files and baseline.")(run.stage_command("plan"))
for _name in STAGE_ORDER:
    _command = transform.transform if _name == "transform" else run.stage_command(_name)
    app.command(_name, help=STAGES[_name].summary)(_command)
