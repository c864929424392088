"""Keeps the stored reports and model cards in line with the registry: each says how its version stands."""

import logging

from mlcore.config import Pipeline
from mlcore.errors import MlcoreError
from mlcore.records.base import Record
from mlcore.records.run import RunResult
from mlcore.registry.log import Registry
from mlcore.registry.state import State
from mlcore.report.card import write_card
from mlcore.report.header import restated
from mlcore.report.standing import Standings
from mlcore.runs.run import Run
from mlcore.storage import locate
from mlcore.storage.workspace import Workspace

log = logging.getLogger(__name__)


class _Shown(Record):
    """How much of the log the pages show."""

    entries: int = 0


def is_used(config: Pipeline) -> bool:
    return True


def align(config: Pipeline, registry: Registry) -> None:
    """A promotion or a rollback stands even if a page cannot be written. The next one tries again."""
    workspace, state = registry.workspace, registry.state()
    try:
        shown = _Shown.read_if_present(workspace.cards / "shown.json") or _Shown()
        if shown.entries != len(state.history):
            _rewrite(workspace, Standings(State.of(state.history[: shown.entries])), Standings(state))
            _Shown(entries=len(state.history)).write(workspace.cards / "shown.json")
    except (MlcoreError, OSError) as error:
        log.warning("Reports and model cards may show an earlier status: %s", error)


def _rewrite(workspace: Workspace, shown: Standings, now: Standings) -> None:
    numbers = {
        number
        for number in now.state.versions
        if shown.history(number) != now.history(number) or shown.of_version(number) != now.of_version(number)
    }
    for number in numbers & now.state.was_live:
        write_card(workspace, now, number)
    # Reruns report the same version, so it is not enough to rewrite the run that made it.
    for entry in workspace.runs.files() if numbers else []:
        file = locate(entry.url)
        if file.name == "report.html":
            result = RunResult.read_if_present(file.parent / "result.json")
            if result and result.version in numbers:
                file.write_bytes(restated(Run.open(file.parent.url), now).encode(errors="replace"))
