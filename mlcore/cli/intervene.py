"""The commands by which a person decides what is live: rollback, undo-rollback, pin and unpin."""

from typing import Annotated

from typer import Option

from mlcore.cli.command import Invocation
from mlcore.cli.options import Reason
from mlcore.pipeline.commands import pin as pinning
from mlcore.pipeline.commands import rollback as rolling_back

To = Annotated[int | None, Option(metavar="VERSION", help="The version to serve. Default: the one served before.")]


def rollback(cli: Invocation, to: To = None, reason: Reason = "") -> None:
    """Withdraw the live version, and serve an earlier one."""
    _show(cli, rolling_back.rollback(cli.config, to, reason=reason))


def undo_rollback(cli: Invocation, reason: Reason) -> None:
    """Give back the versions that the last rollback withdrew."""
    _show(cli, rolling_back.undo_rollback(cli.config, reason=reason))


def _show(cli: Invocation, done: rolling_back.RolledBack) -> None:
    text = f"Version {done.live} is live already."
    if changed := ", ".join(map(str, done.withdrawn or done.restored)):
        resumed = " This only finished the earlier command, which was interrupted." if done.resumed else ""
        text = f"Version {done.live} is live. {'Withdrawn' if done.withdrawn else 'Restored'}: {changed}.{resumed}"
    cli.show(done, text)


def pin(cli: Invocation, reason: Reason) -> None:
    """Keep the live version live. Runs go on, and only record their models."""
    done = pinning.pin(cli.config, reason=reason)
    cli.show(done, f"Version {done.live} is pinned. No run will replace it until `mlcore unpin`.")


def unpin(cli: Invocation, reason: Reason = "") -> None:
    """Let the next run that passes the gate go live."""
    done = pinning.unpin(cli.config, reason=reason)
    status = "stays live until a run replaces it" if done.changed else "was not pinned"
    cli.show(done, f"Version {done.live} {status}.")
