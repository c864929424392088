"""Starts and supervises the processes of `train.workers`. The training itself is tf.distribute's."""

import json
import os
import socket
import sys
from contextlib import ExitStack

from mlcore.config import Pipeline
from mlcore.pipeline.launchers.job import stage_error
from mlcore.pipeline.launchers.launcher import stage_command
from mlcore.processes import OnLine, Process, describe_exit, labelled
from mlcore.runs.run import Run

_POLL_SECONDS = 0.1


def is_worker() -> bool:
    """Whether a cluster launcher, or `supervise`, started this process as one of a training's workers."""
    return bool(os.environ.get("TF_CONFIG"))


def needs_supervisor(config: Pipeline, stage: str) -> bool:
    return stage == "train" and config.train.workers > 1 and not is_worker()


def supervise(run: Run, on_line: OnLine) -> None:
    """Run the train stage in `train.workers` processes. The first to fail ends the others, and its error is raised."""
    addresses = free_addresses(run.config.train.workers)
    ports = ", ".join(address.rpartition(":")[2] for address in addresses)
    on_line(f"train: starting {len(addresses)} workers. TensorFlow opens ports {ports} on every network interface.")
    run.forget_failure()
    with ExitStack() as stack:
        running: dict[int, Process] = {}
        for index in range(len(addresses)):
            tf_config = {"cluster": {"worker": addresses}, "task": {"type": "worker", "index": index}}
            running[index] = Process(
                stage_command(sys.executable, run, "train"),
                on_line=labelled(on_line, index),
                env={"TF_CONFIG": json.dumps(tf_config)},
            )
            stack.callback(running[index].close)
        # Worker 0 is the chief. Once it has committed, the exit status of the others does not matter.
        while 0 in running:
            for index, worker in list(running.items()):
                status = worker.poll(_POLL_SECONDS / len(addresses))
                if status == 0:
                    del running[index]
                elif status is not None and 0 in running:
                    cure = "Run again to resume from the last checkpoint."
                    raise stage_error(run, f"Training worker {index} {describe_exit(status)}. {cure}")


def free_addresses(count: int) -> list[str]:
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{listener.getsockname()[1]}" for listener in listeners]
