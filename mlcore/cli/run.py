"""`mlcore run`, a command for each stage, and what they print."""

import enum
import itertools
import logging
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer import Option

from mlcore.cli.command import Date, Invocation, KeepFormulas, RunId
from mlcore.cli.text import fields_text, metrics_text, table_text
from mlcore.config import Pipeline
from mlcore.data.events.needs import log_of
from mlcore.errors import REJECTED_EXIT_STATUS, ConfigError
from mlcore.evaluation.wording import rows_text
from mlcore.learners import learner_of
from mlcore.pipeline.launchers.launcher import TRAINING_STAGES, is_worker
from mlcore.pipeline.stages.plan import plan, resolve_date
from mlcore.pipeline.stages.runner import run_night, run_stage
from mlcore.records.data import SPLITS, last_day_of
from mlcore.records.evaluation import Evaluation
from mlcore.records.run import RunResult
from mlcore.records.training import Exported, Refitted, Selected, Trained, Transformed, Tuned
from mlcore.records.validation import Validated
from mlcore.registry.candidate import served_output
from mlcore.runs.run import Run, latest_run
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


def show_stage(cli: Invocation, run: Run, stage: str) -> None:
    if result := run.result():
        _show_result(cli, result)
        return
    record = run.stage(stage)
    if record is None:  # A training worker other than the chief, or a refit that was not due.
        return
    fields = {"date": run.plan.date, "run_id": run.plan.run_id, "cached": record.cached, **_fields(run, stage)}
    tables = {name: fields.get(name, []) for name in ("checkpoints", "trials")}
    lines = {name.replace("_", " "): _text(name, value) for name, value in fields.items() if name not in tables}
    checkpoints = ([each.step, f"{each.epoch:.1f}", metrics_text(each.scores)] for each in tables["checkpoints"])
    trials = (
        ["none" if each.score is None else f"{each.score:.4g}", _text("", each.values)] for each in tables["trials"]
    )
    cli.show(
        fields,
        fields_text(lines),
        table_text(["step", "epoch", "eval scores"], checkpoints),
        table_text(["score", "trial"], trials),
    )
    if fields.get("passed") is False:
        raise typer.Exit(REJECTED_EXIT_STATUS)


def _show_result(cli: Invocation, result: RunResult) -> None:
    fields = {
        "version": f"{result.version} ({result.status})",
        "reason": result.reason,
        "metrics": metrics_text(result.metrics),
        "rows": rows_text(result.rows) if result.rows else None,
        "trained through": result.trained_through,
        "left out": ", ".join(map(str, result.left_out)) or None,
        "model": result.model_path,
        "report": result.report_path,
    }
    cli.show(result, fields_text(fields))
    if result.status == "rejected":
        raise typer.Exit(REJECTED_EXIT_STATUS)


def _fields(run: Run, stage: str) -> dict[str, Any]:
    match stage:
        case "validate":
            validated = run.output(stage, Validated)
            return {
                "partitions": [each.date for each in validated.value.partitions if each.date],
                "rows": sum(each.rows for each in validated.value.partitions),
                "left_out": [each.date for each in validated.value.left_out],
                "path": validated.files.url,
            }
        case "transform":
            transformed = run.output(stage, Transformed)
            return {"rows": transformed.value.rows, "path": transformed.files.url}
        case "tune":
            tuned = run.output(stage, Tuned).value
            found = {"hyperparameters": tuned.values, "metrics": {tuned.metric: tuned.score}}
            return {**found, "searched": tuned.date, "trials": tuned.trials}
        case "train":
            trained = run.output(stage, Trained)
            return {"checkpoints": trained.value.checkpoints, "logs": (trained.files / "logs").url}
        case "select":
            selected = run.output(stage, Selected).value
            checkpoints = run.output("train", Trained).value.checkpoints
            return {"step": selected.checkpoint.step, "reason": selected.reason, "checkpoints": checkpoints}
        case "export":
            return {"model_path": (run.output(stage, Exported).files / "model").url}
        case "refit":
            served = served_output(run)
            return {
                "model_path": (served.files / "model").url,
                "fault": run.output(stage, Refitted).value.fault,
                "trained_through": last_day_of(served.value.trained_rows),
            }
        case "evaluate":
            evaluation = run.output(stage, Evaluation).value
            return evaluation.model_dump(include={"passed", "reason", "metrics", "baseline"})
        case _:
            dates = [each.date for each in run.plan.partitions if each.date and not log_of(each.role)]
            return {"partitions": dates, "baseline": run.plan.baseline, "base_model": run.plan.base_model}


def _text(name: str, value: Any) -> Any:
    if name == "metrics":
        return metrics_text(value)
    if isinstance(value, dict):
        return ", ".join(f"{key} {item}" for key, item in value.items())
    if isinstance(value, list):
        return f"{len(value)}, from {value[0]} to {value[-1]}" if len(value) > 3 else ", ".join(map(str, value)) or None
    return value
