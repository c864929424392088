"""Processes that take one call at a time and keep their imports. One that dies fails its own call and no other."""

import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from mlcore.environment import exit_process, set_up_process
from mlcore.errors import MlcoreError
from mlcore.pipeline.launchers import describe_exit
from mlcore.records.run import Failure

# Long enough for an interrupted call to cancel a remote job.
_GRACE_SECONDS = 10


@dataclass(frozen=True)
class _Worker:
    process: BaseProcess
    pipe: Connection

    def end(self) -> None:
        self.pipe.close()
        self.process.join(_GRACE_SECONDS)
        self.process.kill()
        self.process.join()


class Workers:
    """At most `count` processes, started when they are needed. `variables` are added to their environment."""

    def __init__(self, count: int, variables: Mapping[str, str], set_up: Callable[[], None] | None = None) -> None:
        self._count, self._set_up = count, set_up
        # OpenMP's idle threads would otherwise spin on the cores that the other workers need.
        self._variables = {"OMP_WAIT_POLICY": os.environ.get("OMP_WAIT_POLICY", "passive"), **variables}
        self._idle: list[_Worker] = []
        self.running: dict[Any, _Worker] = {}

    def __len__(self) -> int:
        return self._count

    def start(self, key: Hashable, label: str, function: Callable[..., object], *arguments: object) -> None:
        """`label` starts each line that the call logs."""
        self._idle = [each for each in self._idle if each.process.is_alive()]
        worker = self.running[key] = self._idle.pop() if self._idle else self._new_worker()
        worker.pipe.send((label, function, arguments))

    def next_answer(self) -> tuple[Any, Any]:
        """The key of a call that has ended, and what it returned, or its `Failure`."""
        ready = wait([each.pipe for each in self.running.values()])
        key = next(key for key, each in self.running.items() if each.pipe in ready)
        worker = self.running.pop(key)
        try:
            answer = worker.pipe.recv()
        except (EOFError, ConnectionError):
            worker.end()
            ending = describe_exit(worker.process.exitcode or 0)
            return key, Failure.of(MlcoreError(f"Its process {ending}. Run the day again, perhaps with fewer --jobs."))
        self._idle.append(worker)
        return key, answer

    def stop_running(self) -> None:
        stopped, self.running = list(self.running.values()), {}
        for worker in stopped:
            worker.process.terminate()
        for worker in stopped:
            worker.end()

    def close(self) -> None:
        self.stop_running()
        while self._idle:
            self._idle.pop().end()

    def _new_worker(self) -> _Worker:
        # Not a fork, since this process may have used TensorFlow.
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        process = context.Process(target=_work, args=(theirs, self._variables, self._set_up))
        process.start()
        theirs.close()
        return _Worker(process, ours)


@contextmanager
def workers_for(
    jobs: int, variables: Mapping[str, str], set_up: Callable[[], None] | None = None
) -> Iterator[Workers | None]:
    """None for one job, which this process does itself."""
    workers = Workers(jobs, variables, set_up)
    try:
        yield workers if jobs > 1 else None
    finally:
        workers.close()


def _work(pipe: Connection, variables: Mapping[str, str], set_up: Callable[[], None] | None) -> None:
    os.environ.update(variables)
    # Ctrl-C reaches the whole process group. The parent passes it on as SIGTERM, so that it comes only once.
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    set_up_process()
    with suppress(EOFError, ConnectionError, KeyboardInterrupt):
        if set_up:
            set_up()
        while True:
            label, function, arguments = pipe.recv()
            logging.getLogger("mlcore").handlers[0].setFormatter(logging.Formatter(f"[{label}] %(message)s"))
            try:
                pipe.send(function(*arguments))
            except MlcoreError as error:
                pipe.send(Failure.of(error))
    exit_process(0)


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)
