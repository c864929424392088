"""One stage of a stored plan, as the whole work of a process."""

import argparse
import sys
from collections.abc import Callable
from contextlib import suppress

from mlcore.environment import exit_process, set_up_process
from mlcore.errors import MlcoreError
from mlcore.pipeline.launchers.gpus import claim_gpus
from mlcore.pipeline.stages.runner import run_stage
from mlcore.pipeline.stages.snapshot import SNAPSHOT, snapshot
from mlcore.pipeline.stages.table import STAGES
from mlcore.runs.run import Run


def main(before_imports: Callable[[], None] | None = None) -> None:
    """`before_imports` is called if the stage is going to need TensorFlow."""
    parser = argparse.ArgumentParser(
        prog="python -m mlcore.pipeline.stages", description="Run one stage of a stored plan."
    )
    parser.add_argument("stage", choices=[*STAGES, SNAPSHOT])
    parser.add_argument("--plan", required=True, help="the folder that holds plan.json")
    arguments = parser.parse_args()
    set_up_process()
    try:
        run = Run.open(arguments.plan)
        if arguments.stage == SNAPSHOT:
            snapshot(run)
            exit_process(0)
        if before_imports and _needs_tensorflow(run, arguments.stage):
            before_imports()
        claim_gpus(run, arguments.stage)
        run_stage(run, arguments.stage, here=True)
    except MlcoreError as error:
        print(error, file=sys.stderr)
        exit_process(error.exit_status)
    exit_process(0)


def _needs_tensorflow(run: Run, name: str) -> bool:
    stage = STAGES[name]
    # The stage itself will meet the error again, and record it.
    with suppress(Exception):
        if stage.key and name != "select":
            return run.workspace.outputs(name, stage.record).find(stage.key(run)) is None
    return False
