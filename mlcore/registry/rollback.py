"""What a rollback, or the undoing of one, has to tell the log. Nothing here reads or writes."""

from typing import Any

from mlcore.errors import ConfigError
from mlcore.registry.state import State


def rollback_fields(state: State, to: int | None) -> dict[str, Any]:
    """The fields of the entry that makes `to`, or else the fallback, live."""
    target = _target(state, to)
    # Removed versions too: a rerun could restore one, and it would then be the highest.
    above = sorted(number for number in state.was_live - state.withdrawn if number > target)
    return {"live": target, "withdrawn": above}


def undo_fields(state: State) -> dict[str, Any]:
    """The fields of the entry that takes back the newest rollback which still stands."""
    if not state.rollbacks:
        raise ConfigError("There is no rollback to undo.")
    restored = state.rollbacks[-1].entry.withdrawn
    newest = max(restored)
    if state.live is not None and state.live > newest:
        return {"restored": restored}
    if newest in state.removed:
        raise ConfigError(
            f"Retention has removed version {newest}, so the rollback stands. "
            f"To train another, use `mlcore run --date {state.versions[newest].date}` with a new `train.seed`."
        )
    return {"restored": restored, "live": newest}


def _target(state: State, to: int | None) -> int:
    if state.live is None:
        raise ConfigError("No version is live, so there is nothing to roll back.")
    target = state.fallback if to is None else to
    if target is None:
        raise ConfigError(
            f"Version {state.live} is the only one served, and a rollback would leave none. "
            "Name an earlier passing version with --to; `mlcore versions` lists them."
        )
    if target not in state.versions:
        raise ConfigError(f"There is no version {target}. `mlcore versions` lists them.")
    status = "removed by retention" if target in state.removed else state.status(target)
    if status != "passed":
        raise ConfigError(f"Version {target} was {status}. Choose one that `mlcore versions` lists as passed.")
    if target > state.live:
        raise ConfigError(
            f"Version {target} is newer than the live version {state.live}. "
            f"To have it judged and served, use `mlcore run --date {state.versions[target].date}`."
        )
    return target
