"""The commands that show and tidy the registry: versions, gc and stale."""

import shlex
import sys
from collections import Counter
from typing import Annotated, Any

import typer
import yaml
from rich.filesize import decimal

from mlcore.cli.options import AsJson, ConfigFile, Overrides, Root, load, metrics_text, print_json, print_table
from mlcore.errors import ConfigError
from mlcore.pipeline.commands.gc import collect
from mlcore.pipeline.commands.versions import described
from mlcore.registry.log import Registry
from mlcore.registry.stale import Backfill, StaleVersion, find_stale
from mlcore.registry.state import State
from mlcore.registry.targets import targets_behind
from mlcore.storage.workspace import Workspace


def versions(
    config: ConfigFile,
    version: Annotated[int | None, typer.Option(help="Show this version in full, with its data and settings.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="List removed versions too.")] = False,
    overrides: Overrides = None,
    root: Root = None,
    as_json: AsJson = False,
) -> None:
    """List the versions, newest first."""

    settings = load(config, overrides, root)
    workspace = Workspace.of(settings)
    state = Registry(workspace).state()
    for name in targets_behind(settings, Registry(workspace), state):
        print(f"{name} may not serve version {state.live} yet. Repeat the run or the rollback.", file=sys.stderr)
    numbers = sorted(state.versions.keys() - (set() if everything else state.removed), reverse=True)
    if version is not None:
        if version not in state.versions:
            raise ConfigError(f"There is no version {version}. Leave out --version to list them.")
        shown = described(workspace, state, version)
        if as_json:
            print_json(shown)
        else:
            print(yaml.safe_dump(shown, sort_keys=False, allow_unicode=True, width=10_000), end="")
    elif as_json:
        print_json([described(workspace, state, number) for number in numbers])
    elif numbers:
        print_table(
            ["version", "date", "status", "metrics", "data", "baseline", "notes"], [_row(state, n) for n in numbers]
        )
    else:
        print(f"There are no versions in {workspace.home}. `mlcore run` makes one.")


def _row(state: State, number: int) -> list[Any]:
    version = state.versions[number]
    first, last = version.split.first_day, version.split.last_day
    notes = {
        f"pinned: {state.pin and state.pin.reason}": state.pin and number == state.live,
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
    config: ConfigFile,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List what would go, and remove nothing.")] = False,
    overrides: Overrides = None,
    root: Root = None,
    as_json: AsJson = False,
) -> None:
    """Remove old versions, runs and work files, by the `retention` settings."""

    done = collect(load(config, overrides, root), dry_run)
    if as_json:
        print_json(done)
        return
    if dry_run and done.removals:
        print_table(["kind", "size", "path"], [(each.kind, decimal(each.size), each.path) for each in done.removals])
    counts = Counter(each.kind for each in done.removals if each.kind != "version")
    parts = [f"versions {', '.join(map(str, done.versions))}"] if done.versions else []
    parts += [f"{kind}: {count}" for kind, count in counts.items()]
    verb = "Would free" if dry_run else "Freed"
    print(f"{verb} {decimal(done.size)} ({'; '.join(parts)})." if parts else "Nothing to remove.")


def stale(config: ConfigFile, overrides: Overrides = None, root: Root = None, as_json: AsJson = False) -> None:
    """List the versions built on files that have changed since, and print the backfills that rebuild them."""
    found = find_stale(load(config, overrides, root))
    options = [*(["--root", root] if root else []), *(word for each in overrides or [] for word in ("--set", each))]
    commands = [shlex.join(["mlcore", "backfill", str(config), *_range(each), *options]) for each in found.backfills]
    first = found.replace_live_from
    rerun = shlex.join(["mlcore", "run", str(config), "--date", str(first), *options]) if first else None
    if as_json:
        print_json({**found.model_dump(mode="json"), "commands": [*commands, rerun] if rerun else commands})
        return
    if not found.stale:
        print("No version is stale.")
        return
    rows = [(each.version, each.date, each.status, _cause(each)) for each in found.stale]
    print_table(["version", "date", "status", "changed"], rows)
    if commands:
        print("\nTo rebuild them:", *commands, sep="\n  ")
    if rerun:
        print(
            f"\nA version of {first} was live before a rollback, so no earlier date can replace the live version.\n"
            f"The next night that passes the gate will. To replace it sooner:\n  {rerun}\n"
            "If that arrives at the withdrawn model again, add `--set train.seed=N` with another seed."
        )


def _cause(version: StaleVersion) -> str:
    days = ", ".join(str(day or "undated files") for day in version.changed)
    inherited = " (through its base model or its analysis)" if version.inherited else ""
    return days + inherited + (f"; {version.rebuilt_as} replaces it but is not served" if version.rebuilt_as else "")


def _range(backfill: Backfill) -> list[str]:
    return ["--from", str(backfill.first), "--to", str(backfill.last), *(["--promote"] if backfill.promote else [])]
