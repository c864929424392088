"""Runs a trainer module's code in an interpreter of its own, because a process can have only one Keras."""

import logging
import pickle
import pkgutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from mlcore.config import Pipeline
from mlcore.environment import exit_process, set_up_process
from mlcore.errors import MlcoreError
from mlcore.processes import Process, describe_exit
from mlcore.records.run import Failure

log = logging.getLogger(__name__)


def in_own_interpreter(config: Pipeline, function: str, *arguments: Any) -> Any:
    """What this function of `calls.py` returns. Its error is raised here."""
    with tempfile.TemporaryDirectory(prefix="mlcore-") as exchange:
        Path(exchange, "request").write_bytes(pickle.dumps((function, arguments)))
        env = {"TF_USE_LEGACY_KERAS": "0" if config.model.keras == 3 else "1"}
        process = Process(
            [sys.executable, "-c", f"import {__name__} as it; it.serve()", exchange], on_line=_relay, env=env
        )
        status = process.wait()
        if not Path(exchange, "reply").exists():
            last = f" Its last line: {process.last_line}" if status > 0 else ""
            raise MlcoreError(f"The interpreter that ran {config.module_file} {describe_exit(status)}.{last}")
        reply = pickle.loads(Path(exchange, "reply").read_bytes())
    if isinstance(reply, Failure):
        raise reply.as_error()
    return reply


def _relay(line: str) -> None:
    # Keras redraws its progress bar within a line, of which a log needs only the last state.
    if shown := line.rpartition("\r")[2].replace("\b", "").rstrip():
        log.info("%s", shown)


def serve() -> None:
    """The other interpreter's side."""
    set_up_process()
    function, arguments = pickle.loads(Path(sys.argv[1], "request").read_bytes())
    try:
        reply = pkgutil.resolve_name(f"mlcore.learners.tfx.calls:{function}")(*arguments)
    except MlcoreError as error:
        reply = Failure.of(error)
    Path(sys.argv[1], "reply").write_bytes(pickle.dumps(reply))
    exit_process(0)
