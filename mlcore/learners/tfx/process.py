"""Runs a trainer module's code in an interpreter of its own, because a process can have only one Keras."""

import logging
import pkgutil
from contextlib import closing
from typing import Any

from mlcore.config import Pipeline
from mlcore.processes import Interpreter

log = logging.getLogger(__name__)


def in_own_interpreter(config: Pipeline, function: str, *arguments: Any) -> Any:
    """What this function of `calls.py` returns. Its error is raised here."""
    with closing(Interpreter({"TF_USE_LEGACY_KERAS": "0" if config.model.keras == 3 else "1"})) as interpreter:
        interpreter.call(_relay, _call_by_name, function, *arguments)
        return interpreter.result(f"The interpreter that ran {config.module_file}")


def _call_by_name(function: str, *arguments: Any) -> Any:
    """So that only the other interpreter imports `calls.py`, and with it a Keras."""
    return pkgutil.resolve_name(f"mlcore.learners.tfx.calls:{function}")(*arguments)


def _relay(line: str) -> None:
    # Keras redraws its progress bar within a line, of which a log needs only the last state.
    if shown := line.rpartition("\r")[2].replace("\b", "").rstrip():
        log.info("%s", shown)
