"""`mlcore run`, and a command for each stage."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from mlcore.cli.options import (
    AsJson,
    ConfigFile,
    Date,
    Overrides,
    Root,
    load,
    metrics_text,
    print_fields,
    print_json,
)
from mlcore.errors import REJECTED_EXIT_STATUS, ConfigError
from mlcore.evaluation.wording import rows_text

if TYPE_CHECKING:
    from mlcore.config import Pipeline
    from mlcore.records.run import RunResult
    from mlcore.runs.run import Run

NoPromote = Annotated[bool, typer.Option("--no-promote", help="Record the version, and leave the live model alone.")]
SkipGate = Annotated[bool, typer.Option("--skip-gate", help="Pass the model whatever it scores. This is recorded.")]
RunId = Annotated[
    str | None, typer.Option("--run-id", help="Store the plan under this id. A worker with TF_CONFIG joins it.")
]


def run(
    config: ConfigFile,
    date: Date = None,
    no_promote: NoPromote = False,
    skip_gate: SkipGate = False,
    overrides: Overrides = None,
    root: Root = None,
    as_json: AsJson = False,
) -> None:
    """Retrain for one day, from the files to a published version."""
    from mlcore import api

    _print_result(api.run(load(config, overrides, root), date, promote=not no_promote, skip_gate=skip_gate), as_json)


def stage_command(stage: str) -> Callable[..., None]:
    def command(
        config: ConfigFile,
        date: Date = None,
        no_promote: NoPromote = False,
        skip_gate: SkipGate = False,
        run_id: RunId = None,
        overrides: Overrides = None,
        root: Root = None,
        as_json: AsJson = False,
    ) -> None:
        settings = load(config, overrides, root)
        done = run_through(settings, stage, date, run_id=run_id, promote=not no_promote, skip_gate=skip_gate)
        print_stage(done, stage, as_json)

    return command


def run_through(
    config: "Pipeline",
    stage: str,
    date: str | None,
    *,
    run_id: str | None = None,
    promote: bool = True,
    skip_gate: bool = False,
) -> "Run":
    """Plan a run, or join a stored one as a training worker, and take it as far as `stage`."""
    from mlcore.pipeline.launchers.launcher import TRAINING_STAGES, is_worker
    from mlcore.pipeline.stages.plan import plan, resolve_date
    from mlcore.pipeline.stages.runner import run_night, run_stage
    from mlcore.runs.lookup import latest_run

    if stage == "tune" and config.tune is None:
        raise ConfigError("tune: the pipeline file has no such section. Add one to search hyperparameters.")
    if stage in TRAINING_STAGES and is_worker():
        planned = latest_run(config, None if run_id and not date else resolve_date(config, date), run_id)
    else:
        planned = plan(config, date, run_id=run_id, promote=promote, skip_gate=skip_gate)
    if stage == "publish":
        run_night(planned)
    elif stage != "plan":
        run_stage(planned, stage)
    return planned


def print_stage(done: "Run", stage: str, as_json: bool) -> None:
    from mlcore.cli.stage_results import stage_result

    if result := done.result():
        _print_result(result, as_json)
        return
    stage_result(done, stage, as_json)


def _print_result(result: "RunResult", as_json: bool) -> None:
    if as_json:
        print_json(result)
    else:
        print_fields(
            {
                "version": f"{result.version} ({result.status})",
                "reason": result.reason,
                "metrics": metrics_text(result.metrics),
                "rows": rows_text(result.rows) if result.rows else None,
                "trained through": result.trained_through and str(result.trained_through),
                "left out": ", ".join(map(str, result.left_out)) or None,
                "model": result.model_path,
                "report": result.report_path,
            }
        )
    if result.status == "rejected":
        raise typer.Exit(REJECTED_EXIT_STATUS)
