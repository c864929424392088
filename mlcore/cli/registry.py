"""The commands on the registry: they list its versions, decide which is live, and tidy it."""

import shlex
import sys
from collections import Counter
from typing import Annotated, Any

from rich.filesize import decimal
from typer import Option

from mlcore.cli.command import Invocation, Reason
from mlcore.cli.text import metrics_text, table_text, yaml_text
from mlcore.errors import ConfigError
from mlcore.pipeline.commands import intervene
from mlcore.pipeline.commands.gc import collect
from mlcore.pipeline.commands.versions import describe_version
from mlcore.pipeline.targets import targets_behind
from mlcore.registry.lineage import Backfill, StaleVersion, find_stale
from mlcore.registry.log import Registry
from mlcore.registry.state import State
from mlcore.storage.workspace import Workspace

To = Annotated[int | None, Option(metavar="VERSION", help="The version to serve. Default: the one served before.")]


def versions(
    cli: Invocation,
    version: Annotated[int | None, Option(help="Show this version in full, with its data and settings.")] = None,
    everything: Annotated[bool, Option("--all", help="List removed versions too.")] = False,
) -> None:
    """List the versions, newest first."""
    workspace = Workspace.of(cli.config)
    state = Registry(workspace).state()
    for name in targets_behind(cli.config, Registry(workspace), state):
        print(f"{name} may not serve version {state.live} yet. Repeat the run or the rollback.", file=sys.stderr)
    if version is None:
        numbers = sorted(state.versions.keys() - (set() if everything else state.removed), reverse=True)
        # Each description reads a plan, which the table does not need.
        listed = [describe_version(workspace, state, number) for number in numbers if cli.as_json]
        header = ["version", "date", "status", "metrics", "data", "baseline", "notes"]
        table = table_text(header, (_row(state, number) for number in numbers))
        cli.show(listed, table or f"There are no versions in {workspace.home}. `mlcore run` makes one.")
    elif version in state.versions:
        shown = describe_version(workspace, state, version)
        cli.show(shown, yaml_text(shown, width=10_000))
    else:
        raise ConfigError(f"There is no version {version}. Leave out --version to list them.")


def _row(state: State, number: int) -> list[Any]:
    version, trial = state.versions[number], state.trial
    first, last = version.split.first_day, version.split.last_day
    notes = {
        f"pinned: {state.pin and state.pin.reason}": state.is_pinned(number),
        "canary" if trial and trial.traffic else "shadow": trial and number == trial.version,
        "fallback": number == state.fallback,
        "removed": number in state.removed,
        "gate skipped": version.gate_skipped,
        f"continues {version.base_model}": version.base_model,
    }
    return [
        number,
        version.date,
        state.status(number),
        metrics_text({version.metric: version.metrics.get(version.metric)}),
        f"{first} to {last}" if first else None,
        version.baseline,
        ", ".join(note for note, holds in notes.items() if holds),
    ]


def gc(
    cli: Invocation,
    dry_run: Annotated[bool, Option("--dry-run", help="List what would go, and remove nothing.")] = False,
) -> None:
    """Remove old versions, runs and work files, by the `retention` settings."""
    done = collect(cli.config, dry_run)
    rows = [(each.kind, decimal(each.size), each.path) for each in done.removals if dry_run]
    counts = Counter(each.kind for each in done.removals if each.kind != "version")
    parts = [f"versions {', '.join(map(str, done.versions))}"] if done.versions else []
    parts += [f"{kind}: {count}" for kind, count in counts.items()]
    total = f"{'Would free' if dry_run else 'Freed'} {decimal(done.size)} ({'; '.join(parts)})."
    cli.show(done, table_text(["kind", "size", "path"], rows), total if parts else "Nothing to remove.")


def stale(cli: Invocation) -> None:
    """List the versions built on files that have changed since, and print the backfills that rebuild them."""
    found = find_stale(cli.config)
    commands = [_command_line(cli, "backfill", *_range(each)) for each in found.backfills]
    rows = [(each.version, each.date, each.status, _cause(each)) for each in found.stale]
    lines = [table_text(["version", "date", "status", "changed"], rows) or "No version is stale."]
    if commands:
        lines += ["\nTo rebuild them:", *(f"  {each}" for each in commands)]
    if first := found.replace_live_from:
        commands.append(_command_line(cli, "run", "--date", str(first)))
        lines.append(
            f"\nA version of {first} was live before a rollback, so no earlier date can replace the live version.\n"
            f"The next night that passes the gate will. To replace it sooner:\n  {commands[-1]}\n"
            "If that arrives at the withdrawn model again, add `--set train.seed=N` with another seed."
        )
    cli.show({**found.model_dump(mode="json"), "commands": commands}, *lines)


def _command_line(cli: Invocation, name: str, *words: str) -> str:
    """Another command, on the same settings and store."""
    changes = [word for each in cli.overrides or [] for word in ("--set", each)]
    return shlex.join(["mlcore", name, str(cli.file), *words, *(["--root", cli.root] if cli.root else []), *changes])


def _cause(version: StaleVersion) -> str:
    days = ", ".join(str(day or "undated files") for day in version.changed)
    inherited = " (through its base model or its analysis)" if version.inherited else ""
    return days + inherited + (f"; {version.rebuilt_as} replaces it but is not served" if version.rebuilt_as else "")


def _range(backfill: Backfill) -> list[str]:
    return ["--from", str(backfill.first), "--to", str(backfill.last), *(["--promote"] if backfill.promote else [])]


def promote(
    cli: Invocation,
    version: Annotated[int, Option(help="A version that has passed the gate.")],
    reason: Reason,
    traffic: Annotated[float | None, Option(metavar="SHARE", help="Only give it this share, such as 0.1.")] = None,
    shadow: Annotated[bool, Option("--shadow", help="Only score with it too, and answer with the live one.")] = False,
) -> None:
    """Make a version live, or try it on the traffic of `mlcore serve`."""
    done = intervene.promote(cli.config, version, reason=reason, traffic=traffic, shadow=shadow)
    trial = Registry(Workspace.of(cli.config)).state().trial
    ending = trial and f"{trial}. No run goes live until `mlcore promote` or `mlcore rollback` ends that."
    cli.show(done, f"Version {done.live} is live.", ending or "")


def rollback(cli: Invocation, to: To = None, reason: Reason = "") -> None:
    """Withdraw the live version, and serve an earlier one. During a trial, only end that."""
    _show_rollback(cli, intervene.rollback(cli.config, to, reason=reason))


def undo_rollback(cli: Invocation, reason: Reason) -> None:
    """Give back the versions that the last rollback withdrew."""
    _show_rollback(cli, intervene.undo_rollback(cli.config, reason=reason))


def _show_rollback(cli: Invocation, done: intervene.RolledBack) -> None:
    text = f"Version {done.live} {'stays live' if done.ended_trial else 'is live already'}."
    if changed := ", ".join(map(str, done.withdrawn or done.restored)):
        resumed = " This only finished the earlier command, which was interrupted." if done.resumed else ""
        text = f"Version {done.live} is live. {'Withdrawn' if done.withdrawn else 'Restored'}: {changed}.{resumed}"
    cli.show(done, "The trial has ended." if done.ended_trial else "", text)


def pin(cli: Invocation, reason: Reason) -> None:
    """Keep the live version live. Runs go on, and only record their models."""
    done = intervene.pin(cli.config, reason=reason)
    cli.show(done, f"Version {done.live} is pinned. No run will replace it until `mlcore unpin`.")


def unpin(cli: Invocation, reason: Reason = "") -> None:
    """Let the next run that passes the gate go live."""
    done = intervene.unpin(cli.config, reason=reason)
    status = "stays live until a run replaces it" if done.changed else "was not pinned"
    cli.show(done, f"Version {done.live} {status}.")
