"""Chooses the tf.distribute strategy, and knows this process's place in it."""

import functools
import json
import logging
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TypeVar

from mlcore.config import Pipeline
from mlcore.errors import ConfigError, MlcoreError, UserCodeError
from mlcore.libraries import tf
from mlcore.runs.usercode import UserCode

log = logging.getLogger(__name__)
T = TypeVar("T")
LOST_WORKER = (
    "Another training worker has died or cannot be reached. Look at its log, and run again to resume from the last "
    "checkpoint."
)


@dataclass(frozen=True)
class Cluster:
    strategy: tf.distribute.Strategy
    worker: int = 0
    workers: int = 1

    @property
    def is_chief(self) -> bool:
        return self.worker == 0

    @property
    def devices(self) -> int:
        """Replicas in this process."""
        return int(self.strategy.num_replicas_in_sync) // self.workers

    def any(self, flag: bool) -> bool:
        """Whether any worker says so. Workers that decided apart could wait for each other forever."""
        return flag if self.workers == 1 else any(self.gathered(flag))

    def gathered(self, number: int) -> list[int]:
        """Each worker's small number."""
        own = self.strategy.run(tf.identity, (tf.one_hot(self.worker, self.workers, float(number), 0.0),))
        return [round(each / self.devices) for each in self.strategy.reduce("SUM", own, axis=None).numpy()]

    def chief_first(self, work: Callable[[], T]) -> T:
        """For work that stores its result: the other workers wait for the chief, and then find it done."""
        if self.is_chief:
            result = work()
        self.any(False)
        return result if self.is_chief else work()


@contextmanager
def peers_watched() -> Iterator[None]:
    """Report the loss of another worker as that, and not as the failure of whichever operation met it."""
    try:
        yield
    except tf.errors.OpError as error:
        is_loss = isinstance(error, tf.errors.UnavailableError | tf.errors.DeadlineExceededError)
        if place()[1] == 1 or not (is_loss or "Collective ops is aborted" in error.message):
            raise
        log.debug("%s", error.message)
        raise MlcoreError(LOST_WORKER) from error


def cluster_of(config: Pipeline, code: Mapping[str, UserCode]) -> Cluster:
    """Call this before any other use of TensorFlow: workers have to join first."""
    worker, workers = place()
    _prepare_devices()
    if config.train.strategy:
        module, _, function = config.train.strategy.rpartition(":")
        strategy = code[module].function(function)()
        if not isinstance(strategy, tf.distribute.Strategy):
            raise UserCodeError(f"{config.train.strategy} returned {strategy!r}. Return a tf.distribute.Strategy.")
    elif workers > 1:
        strategy = _joined()
    elif len(devices := _local_devices(config.train.workers)) > 1:
        log.info("train: %d devices of this process train together", len(devices))
        strategy = tf.distribute.MirroredStrategy(devices)
    else:
        strategy = tf.distribute.get_strategy()
    return Cluster(strategy, worker, workers)


def divide_cpu(workers: int) -> None:
    """Make a logical device for each worker. TensorFlow's worker processes would listen on every network interface."""
    if workers > 1:
        # TensorFlow's first use fixes the devices, so a stage that trains on several gets a new process. A search that
        # shares a process with earlier stages trains on the devices that there are.
        with suppress(RuntimeError):
            [cpu] = tf.config.list_physical_devices("CPU")
            tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * workers)


def _local_devices(workers: int) -> list[str]:
    """One for each worker, and GPUs where there are any. Without `train.workers`, every GPU."""
    divide_cpu(workers)
    gpus = [each.name for each in tf.config.list_logical_devices("GPU")]
    cpus = [each.name for each in tf.config.list_logical_devices("CPU")]
    return (gpus or cpus)[:workers] if workers > 1 else gpus


def _prepare_devices() -> None:
    gpus = tf.config.list_physical_devices("GPU")
    log.info("train: running on %s", ", ".join(gpu.name for gpu in gpus) or "the CPU")
    # On a GPU an embedding's gradients are summed in any order, and a withdrawn model is recognised by its weights.
    if gpus and "TF_DETERMINISTIC_OPS" not in os.environ:
        tf.config.experimental.enable_op_determinism()


@functools.cache
def _joined() -> tf.distribute.Strategy:
    return tf.distribute.MultiWorkerMirroredStrategy()


def hosts() -> list[str]:
    """Of the workers, in the order of their numbers."""
    cluster = json.loads(os.environ["TF_CONFIG"])["cluster"]
    return [address.rpartition(":")[0] for job in ("chief", "worker") for address in cluster.get(job, [])]


def place() -> tuple[int, int]:
    """This worker's number and the count of workers. A `chief` is the first of them."""
    try:
        settings = json.loads(os.environ.get("TF_CONFIG") or "{}")
        if not settings.get("cluster"):
            return 0, 1
        chiefs, others = (len(settings["cluster"].get(job, [])) for job in ("chief", "worker"))
        first = {"chief": 0, "worker": chiefs}[settings["task"]["type"]]
        return first + int(settings["task"]["index"]), chiefs + others
    except (ValueError, KeyError, TypeError, AttributeError):
        raise ConfigError(
            'TF_CONFIG should read {"cluster": {"worker": [...]}, "task": {"type": "worker", "index": 0}}, '
            "with tasks of type chief or worker. Correct it, or unset it to train alone."
        ) from None
