"""One stage or step of a stored run, as the whole work of a process."""

import argparse
import logging
import os
import sys
from collections.abc import Callable
from contextlib import suppress

from mlcore.environment import exit_process, expect_small_operations, heavy_imports, set_up_process
from mlcore.errors import ConfigError, MlcoreError
from mlcore.pipeline.launchers.launcher import TRAINING_STAGES
from mlcore.pipeline.stages.runner import failure_recorded, run_here
from mlcore.pipeline.stages.table import STAGES, STEPS, stored_key
from mlcore.runs.run import REQUEST_FILE, BaseRun, Run, StandaloneRun, StepRequest
from mlcore.storage import locate

log = logging.getLogger(__name__)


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
    if run.config.has_small_operations:
        expect_small_operations()
    with failure_recorded(run, name):
        claim_gpus(run, name)
    run_here(run, name)


def _needs_tensorflow(run: Run, name: str) -> bool:
    # The stage itself will meet the error again, and record it.
    with suppress(Exception):
        return name not in ("select", "publish", *STEPS) and stored_key(run, name) is None
    return False


def claim_gpus(run: BaseRun, stage: str) -> None:
    """Hide them from a stage that does not need them. Fail one that asked for them and would run on the CPU."""
    if not run.config.placement(stage).launcher_settings.wants_gpu:
        if stage not in ("tune", *TRAINING_STAGES):
            os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
        return
    with heavy_imports():
        import tensorflow as tf

    if found := tf.config.list_physical_devices("GPU"):
        log.info("%s: TensorFlow sees %s", stage, ", ".join(device.name for device in found))
        return
    raise ConfigError(
        f"stages.{stage} asks for a GPU, and TensorFlow sees none. Install `tensorflow[and-cuda]` where the stage "
        "runs, with the driver and CUDA on LD_LIBRARY_PATH. With MLCORE_DEBUG=1, TensorFlow says what it cannot load."
    )
