"""What training shows while it runs: a bar on a terminal, plain lines in a log, and TensorBoard's events."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, TextColumn, TimeRemainingColumn
from rich.progress import Progress as Bar

from mlcore.libraries import tf
from mlcore.records.training import Checkpoint
from mlcore.storage import Location

log = logging.getLogger(__name__)
_SECONDS_BETWEEN_LINES = 30


class Progress:
    def __init__(self, steps: int, metric: str, bar: Bar | None, events: tf.summary.SummaryWriter | None) -> None:
        self._steps, self._metric, self._bar, self._events = steps, metric, bar, events
        self._task = bar.add_task("train", total=steps) if bar else None
        self._last_line = time.monotonic()

    def advance(self, step: int) -> None:
        if self._bar and self._task is not None:
            self._bar.update(self._task, completed=step)
        elif time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            self._line(f"step {step} of {self._steps}")

    def checkpoint(self, checkpoint: Checkpoint) -> None:
        shown = {"loss": checkpoint.loss, f"eval {self._metric}": checkpoint.scores.get(self._metric)}
        text = ", ".join(f"{name} {value:.4g}" for name, value in shown.items() if value is not None)
        if self._bar and self._task is not None:
            self._bar.update(self._task, completed=checkpoint.step, description=f"train: {text}")
        else:
            self._line(f"step {checkpoint.step} of {self._steps}, epoch {checkpoint.epoch:.1f}, {text}")
        if self._events:
            values = {"train/loss": checkpoint.loss, **{f"eval/{name}": v for name, v in checkpoint.scores.items()}}
            with self._events.as_default():
                for name, value in values.items():
                    if value is not None:
                        tf.summary.scalar(name, value, checkpoint.step)
            self._events.flush()

    def _line(self, text: str) -> None:
        self._last_line = time.monotonic()
        log.info("train: %s", text)


@contextmanager
def showing_progress(steps: int, metric: str, logs: Location | None) -> Iterator[Progress]:
    with ExitStack() as stack:
        bar = events = None
        if sys.stderr.isatty() and log.isEnabledFor(logging.INFO):
            columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
            bar = stack.enter_context(Bar(*columns, TimeRemainingColumn(), console=Console(stderr=True)))
        if logs:
            events = tf.summary.create_file_writer(str(stack.enter_context(logs.staged())))
            stack.callback(events.close)
        yield Progress(steps, metric, bar, events)
