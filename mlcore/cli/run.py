"""`mlcore run`, and a command for each stage."""

import enum
import itertools
import logging
from collections.abc import Callable
from typing import Annotated, Any

from typer import Option

from mlcore.cli.command import Invocation
from mlcore.cli.options import Date, KeepFormulas, RunId
from mlcore.cli.stage_results import show_stage
from mlcore.config import Pipeline
from mlcore.errors import ConfigError
from mlcore.learners import learner_of
from mlcore.pipeline.launchers.launcher import TRAINING_STAGES, is_worker
from mlcore.pipeline.stages.plan import plan, resolve_date
from mlcore.pipeline.stages.runner import run_night, run_stage
from mlcore.records.data import SPLITS
from mlcore.runs.lookup import latest_run
from mlcore.runs.run import Run
from mlcore.storage import Location, locate_given

log = logging.getLogger(__name__)
NoPromote = Annotated[bool, Option("--no-promote", help="Record the version, and leave the live model alone.")]
SkipGate = Annotated[bool, Option("--skip-gate", help="Pass the model whatever it scores. This is recorded.")]


class Format(enum.StrEnum):
    parquet = "parquet"
    csv = "csv"
    jsonl = "jsonl"


def stage_command(stage: str) -> Callable[..., None]:
    def command(
        cli: Invocation,
        date: Date = None,
        no_promote: NoPromote = False,
        skip_gate: SkipGate = False,
        run_id: RunId = None,
    ) -> None:
        show_stage(
            cli, _run_through(cli.config, stage, date, run_id, promote=not no_promote, skip_gate=skip_gate), stage
        )

    return command


def transform(
    cli: Invocation,
    output: Annotated[str | None, Option(metavar="FOLDER", help="Write each split's transformed rows here.")] = None,
    file_format: Annotated[Format, Option("--format", help="The format of those files.")] = Format.parquet,
    keep_formulas: KeepFormulas = False,
    date: Date = None,
    run_id: RunId = None,
) -> None:
    """Unlike the other stages' commands, it can also write its rows for other tools."""
    folder = locate_given(output) if output else None
    done = _run_through(cli.config, "transform", date, run_id)
    if folder:
        _write_splits(done, folder, file_format, keep_formulas)
    show_stage(cli, done, "transform")


def _run_through(config: Pipeline, stage: str, date: str | None, run_id: str | None, **options: Any) -> Run:
    """Plan a run, or join a stored one as a training worker, and take it as far as `stage`."""
    if stage == "tune" and config.tune is None:
        raise ConfigError("tune: the pipeline file has no such section. Add one to search hyperparameters.")
    if stage in TRAINING_STAGES and is_worker():
        planned = latest_run(config, None if run_id and not date else resolve_date(config, date), run_id)
    else:
        planned = plan(config, date, run_id=run_id, **options)
    if stage == "publish":
        run_night(planned)
    elif stage != "plan":
        run_stage(planned, stage)
    return planned


def _write_splits(run: Run, folder: Location, file_format: str, keep_formulas: bool) -> None:
    from mlcore.data.writers import write_tables

    for split in SPLITS:
        tables, file = learner_of(run.plan).preprocessor.rows(run, split), folder / f"{split}.{file_format}"
        if (first := next(tables, None)) is not None:
            write_tables(file, first.schema, itertools.chain([first], tables), keep_formulas)
            log.info("transform: wrote %s", file)
