"""A pool of interpreters for the days of a range. One that dies fails its own call and no other."""

import itertools
import os
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

from mlcore.errors import MlcoreError
from mlcore.processes import Interpreter
from mlcore.records.run import Failure

_POLL_SECONDS = 0.02


class Workers:
    """At most `count` processes, started when they are needed. `variables` are added to their environment."""

    def __init__(self, count: int, variables: Mapping[str, str]) -> None:
        self.count = count
        # OpenMP's idle threads would otherwise spin on the cores that the other workers need.
        self._variables = {"OMP_WAIT_POLICY": os.environ.get("OMP_WAIT_POLICY", "passive"), **variables}
        self._idle: list[Interpreter] = []
        self.running: dict[Any, Interpreter] = {}

    def start(self, key: Hashable, label: str, function: Callable[..., object], *arguments: object) -> None:
        """`label` starts each line that the call logs."""
        worker = self.running[key] = self._idle.pop() if self._idle else Interpreter(self._variables)
        worker.call(lambda line: print(f"[{label}] {line}", file=sys.stderr), function, *arguments)

    def next_answer(self) -> tuple[Any, Any]:
        """The key of a call that has ended, and what it returned, or its `Failure`."""
        key = next(key for key in itertools.cycle(self.running) if self.running[key].is_done(_POLL_SECONDS))
        try:
            answer = self.running[key].result("Its process")
        except MlcoreError as error:
            self.running.pop(key).close()
            cure = "Run the day again, perhaps with fewer --jobs."
            return key, Failure.of(MlcoreError(f"{error} {cure}") if error.retryable else error)
        self._idle.append(self.running.pop(key))
        return key, answer

    def stop_running(self) -> None:
        while self.running:
            self.running.popitem()[1].close()

    def close(self) -> None:
        self.stop_running()
        while self._idle:
            self._idle.pop().close()


@contextmanager
def workers_for(jobs: int, variables: Mapping[str, str]) -> Iterator[Workers | None]:
    """None for one job, which this process does itself."""
    with closing(Workers(jobs, variables)) as workers:
        yield workers if jobs > 1 else None
