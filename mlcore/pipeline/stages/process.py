"""One stage or step of a stored run, as the whole work of a process."""

import argparse
import sys
from collections.abc import Callable
from contextlib import suppress

from mlcore.environment import exit_process, set_up_process
from mlcore.errors import MlcoreError
from mlcore.pipeline.launchers.gpus import claim_gpus
from mlcore.pipeline.stages.runner import failure_recorded, run_here
from mlcore.pipeline.stages.table import STAGES, STEPS, stored_key
from mlcore.runs.run import Run
from mlcore.runs.standalone import REQUEST_FILE, StandaloneRun, StepRequest
from mlcore.storage import locate


def main(before_imports: Callable[[], None] | None = None) -> None:
    """`before_imports` is called if the stage is going to need TensorFlow."""
    parser = argparse.ArgumentParser(prog="python -m mlcore.pipeline.stages", description=__doc__)
    parser.add_argument("stage", choices=[*STAGES, *STEPS])
    parser.add_argument("--plan", required=True, help=f"the folder that holds plan.json or {REQUEST_FILE}")
    arguments = parser.parse_args()
    set_up_process()
    try:
        _run(arguments.stage, arguments.plan, before_imports)
    except MlcoreError as error:
        print(error, file=sys.stderr)
        exit_process(error.exit_status)
    exit_process(0)


def _run(name: str, folder: str, before_imports: Callable[[], None] | None) -> None:
    request = StepRequest.read_if_present(locate(folder) / REQUEST_FILE)
    run = StandaloneRun(locate(folder), request) if request else Run.open(folder)
    if before_imports and isinstance(run, Run) and _needs_tensorflow(run, name):
        before_imports()
    with failure_recorded(run, name):
        claim_gpus(run, name)
    run_here(run, name)


def _needs_tensorflow(run: Run, name: str) -> bool:
    # The stage itself will meet the error again, and record it.
    with suppress(Exception):
        return name not in ("select", "publish", *STEPS) and stored_key(run, name) is None
    return False
