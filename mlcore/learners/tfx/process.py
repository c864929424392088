"""Runs a trainer module's code in an interpreter of its own, because a process can have only one Keras."""

import logging
import sys
import tempfile
from collections.abc import Callable, Mapping
from typing import Any, Literal

from mlcore.environment import exit_process, set_up_process
from mlcore.errors import MlcoreError
from mlcore.processes import Process, describe_exit
from mlcore.records.base import Record
from mlcore.records.run import Failure, StageRecord
from mlcore.runs.plan import Plan
from mlcore.runs.run import DraftRun, Run
from mlcore.storage import Location, locate

log = logging.getLogger(__name__)
Step = Literal["transform", "search", "train"]
_EARLIER_STAGES = ("validate", "transform", "tune")


class _Request(Record):
    """It holds the run itself, which may be a draft that is stored nowhere."""

    step: Step
    run: str
    plan: Plan
    done: dict[str, StageRecord]
    folder: str


class _Reply(Record):
    value: dict[str, Any] | None = None
    failure: Failure | None = None


def in_own_interpreter(run: Run, step: Step, folder: Location) -> dict[str, Any] | None:
    """The fields of the record that the function `step` of `steps` returns. Its error is raised here."""
    done = {name: record for name in _EARLIER_STAGES if (record := run.stage(name))}
    with tempfile.TemporaryDirectory(prefix="mlcore-") as exchange:
        request = _Request(step=step, run=run.folder.url, plan=run.plan, done=done, folder=folder.url)
        request.write(locate(exchange) / "request.json")
        env = {"TF_USE_LEGACY_KERAS": "0" if run.config.model.keras == 3 else "1"}
        process = Process([sys.executable, "-m", "mlcore.learners.tfx.steps", exchange], on_line=_relay, env=env)
        status = process.wait()
        reply = _Reply.read_if_present(locate(exchange) / "reply.json")
    if reply is None:
        last = f" Its last line: {process.last_line}" if status > 0 else ""
        raise MlcoreError(f"The interpreter that ran {run.config.module_file} {describe_exit(status)}.{last}")
    if reply.failure:
        raise reply.failure.as_error()
    return reply.value


def _relay(line: str) -> None:
    # Keras redraws its progress bar within a line, of which a log needs only the last state.
    if shown := line.rpartition("\r")[2].replace("\b", "").rstrip():
        log.info("%s", shown)


def serve(steps: Mapping[Step, Callable[[Run, Location], Record | None]]) -> None:
    """The other interpreter's side."""
    set_up_process()
    exchange = locate(sys.argv[1])
    request = _Request.read(exchange / "request.json")
    run = DraftRun(locate(request.run), request.plan, request.done)
    try:
        record = steps[request.step](run, locate(request.folder))
        reply = _Reply(value=record and record.model_dump(mode="json"))
    except MlcoreError as error:
        reply = _Reply(failure=Failure.of(error))
    reply.write(exchange / "reply.json")
    exit_process(0)
