"""The commands by which a person decides what is live: rollback, undo-rollback, pin and unpin."""

from typing import Annotated

import typer

from mlcore.cli.options import AsJson, ConfigFile, Overrides, Reason, Root, load, print_result
from mlcore.pipeline.commands import pin as pinning
from mlcore.pipeline.commands import rollback as rolling_back


def rollback(
    config: ConfigFile,
    to: Annotated[
        int | None, typer.Option(metavar="VERSION", help="The version to serve. Default: the one served before.")
    ] = None,
    reason: Reason = "",
    overrides: Overrides = None,
    root: Root = None,
    as_json: AsJson = False,
) -> None:
    """Withdraw the live version, and serve an earlier one."""
    _print(rolling_back.rollback(load(config, overrides, root), to, reason=reason), as_json)


def undo_rollback(
    config: ConfigFile, reason: Reason, overrides: Overrides = None, root: Root = None, as_json: AsJson = False
) -> None:
    """Give back the versions that the last rollback withdrew."""
    _print(rolling_back.undo_rollback(load(config, overrides, root), reason=reason), as_json)


def _print(done: rolling_back.RolledBack, as_json: bool) -> None:
    text = f"Version {done.live} is live already."
    if changed := ", ".join(map(str, done.withdrawn or done.restored)):
        resumed = " This only finished the earlier command, which was interrupted." if done.resumed else ""
        text = f"Version {done.live} is live. {'Withdrawn' if done.withdrawn else 'Restored'}: {changed}.{resumed}"
    print_result(done, text, as_json)


def pin(
    config: ConfigFile, reason: Reason, overrides: Overrides = None, root: Root = None, as_json: AsJson = False
) -> None:
    """Keep the live version live. Runs go on, and only record their models."""
    done = pinning.pin(load(config, overrides, root), reason=reason)
    print_result(done, f"Version {done.live} is pinned. No run will replace it until `mlcore unpin`.", as_json)


def unpin(
    config: ConfigFile, reason: Reason = "", overrides: Overrides = None, root: Root = None, as_json: AsJson = False
) -> None:
    """Let the next run that passes the gate go live."""
    done = pinning.unpin(load(config, overrides, root), reason=reason)
    status = "stays live until a run replaces it" if done.changed else "was not pinned"
    print_result(done, f"Version {done.live} {status}.", as_json)
