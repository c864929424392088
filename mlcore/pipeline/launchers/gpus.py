"""Decides, at the start of a stage's own process, whether it may use GPUs."""

import logging
import os

from mlcore.environment import heavy_imports
from mlcore.errors import ConfigError
from mlcore.pipeline.launchers.launcher import TRAINING_STAGES
from mlcore.runs.run import BaseRun

log = logging.getLogger(__name__)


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
