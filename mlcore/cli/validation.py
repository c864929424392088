"""`mlcore accept` and `mlcore schema`."""

from pathlib import Path
from typing import Annotated

import typer

from mlcore.cli.options import AsJson, ConfigFile, Date, Overrides, Reason, Root, load, print_result
from mlcore.errors import ConfigError
from mlcore.pipeline.commands.accept import accept_day
from mlcore.pipeline.stages.plan import plan
from mlcore.pipeline.stages.runner import run_stage
from mlcore.records.validation import SCHEMA, Validated
from mlcore.storage import locate


def accept(
    config: ConfigFile,
    date: Annotated[str, typer.Option("--date", metavar="YYYY-MM-DD", help="The day whose change is real.")],
    reason: Reason = "",
    overrides: Overrides = None,
    root: Root = None,
    as_json: AsJson = False,
) -> None:
    """Accept a day that validation stopped, so that it is trained on and the days after it are judged by it."""
    accepted = accept_day(load(config, overrides, root), date, reason=reason)
    text = f"{accepted.date} is accepted as its files are now. Runs that are planned from now on will use it."
    print_result(accepted, text, as_json)


def schema(
    config: ConfigFile,
    date: Date = None,
    output: Annotated[
        Path | None, typer.Option("--output", help="Where to write it. Default: schema.pbtxt beside CONFIG.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
    overrides: Overrides = None,
    root: Root = None,
    as_json: AsJson = False,
) -> None:
    """Write the TFDV schema that the window's good days suggest, for you to curate."""
    settings = load(config, overrides, root)
    target = locate((output or config.parent / SCHEMA).absolute())
    if target.exists() and not force:
        raise ConfigError(f"{target} exists. Pass --force to replace it, or --output to write elsewhere.")
    inferring = settings.validation.model_copy(update={"schema_file": None})
    run = plan(settings.model_copy(update={"validation": inferring}), date, promote=False, looking=True)
    run_stage(run, "validate")
    target.write_bytes((run.output("validate", Validated).files / SCHEMA).read_bytes())
    print_result({"schema_path": target.url}, target.url, as_json)
