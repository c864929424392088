"""`mlcore accept` and `mlcore schema`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from mlcore.cli.command import Date, Invocation, Reason
from mlcore.errors import ConfigError
from mlcore.pipeline.commands.intervene import accept_day
from mlcore.pipeline.stages.plan import plan
from mlcore.pipeline.stages.runner import run_stage
from mlcore.records.validation import SCHEMA, Validated
from mlcore.storage import locate


def accept(
    cli: Invocation,
    date: Annotated[str, Option(metavar="YYYY-MM-DD", help="The day whose change is real.")],
    reason: Reason = "",
) -> None:
    """Accept a day that validation stopped, so that it is trained on and the days after it are judged by it."""
    accepted = accept_day(cli.config, date, reason=reason)
    text = f"{accepted.date} is accepted as its files are now. Runs that are planned from now on will use it."
    cli.show(accepted, text)


def schema(
    cli: Invocation,
    date: Date = None,
    output: Annotated[Path | None, Option(help="Where to write it. Default: schema.pbtxt beside CONFIG.")] = None,
    force: Annotated[bool, Option("--force", help="Replace the file if it exists.")] = False,
) -> None:
    """Write the TFDV schema that the window's good days suggest, for you to curate."""
    target = locate((output or cli.file.parent / SCHEMA).absolute())
    if target.exists() and not force:
        raise ConfigError(f"{target} exists. Pass --force to replace it, or --output to write elsewhere.")
    inferring = cli.config.validation.model_copy(update={"schema_file": None})
    run = plan(cli.config.model_copy(update={"validation": inferring}), date, promote=False, looking=True)
    run_stage(run, "validate")
    target.write_bytes((run.output("validate", Validated).files / SCHEMA).read_bytes())
    cli.show({"schema_path": target.url}, target.url)
