"""Replays a range of nights under several settings or cadences, in a store of its own."""

import datetime as dt
import itertools
import logging
import re
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mlcore.config import Pipeline
from mlcore.config.execution import Beam
from mlcore.config.publish import Publish
from mlcore.config.stores import bucket_scheme
from mlcore.data.sources.connections import connection_variables
from mlcore.errors import ConfigError
from mlcore.monitoring.comparison import Replay, compare
from mlcore.monitoring.history import History
from mlcore.pipeline.commands.backfill import Workers, monitor_unplanned, run_days, workers_for
from mlcore.pipeline.stages.preloading import import_libraries
from mlcore.pipeline.stages.table import stages_of
from mlcore.records.monitoring import Backtest
from mlcore.records.run import Failure
from mlcore.storage.workspace import Workspace

log = logging.getLogger(__name__)
_OUTSIDE_BRACKETS = re.compile(r",(?![^\[{]*[\]}])")


@dataclass(frozen=True)
class Variant:
    name: str
    config: Pipeline
    every: int


def variants_of(load: Callable[[list[str]], Pipeline], vary: Sequence[str], every: Sequence[int]) -> list[Variant]:
    """Every combination. `load` gives the settings with some overrides. A lone cadence is compared with nightly."""
    axes = []
    for text in vary:
        key, equals, values = text.partition("=")
        if not (key and equals and values):
            raise ConfigError(f"--vary {text}: write it as key.path=a,b.")
        axes.append([f"{key}={value.strip()}" for value in dict.fromkeys(_OUTSIDE_BRACKETS.split(values))])
    cadences = list(dict.fromkeys([1, *every] if not every or (len(every) == 1 and not vary) else every))
    variants = []
    for overrides, days in itertools.product(itertools.product(*axes), cadences):
        cadence = [] if cadences == [1] and overrides else ["nightly" if days == 1 else f"every {days} days"]
        variants.append(Variant(", ".join([*overrides, *cadence]), load(list(overrides)), days))
    return variants


def backtest(variants: Sequence[Variant], days: Sequence[dt.date], jobs: int = 1) -> Backtest:
    """Variants take turns in one scratch store. They share its outputs, and each starts with an empty registry."""
    if not all(each.config.has_days for each in variants):
        raise ConfigError("A backtest needs rows that have days: put `{date}` in data.path, or set data.time_column.")
    costs: dict[tuple[str, str], float] = {}
    variables = {name: value for each in variants for name, value in connection_variables(each.config).items()}
    with (
        tempfile.TemporaryDirectory(prefix="mlcore-backtest-") as root,
        workers_for(jobs, variables) as workers,
    ):
        _import_ahead(workers)
        return compare([_replay(each, _in_scratch(each.config, root), days, costs, workers) for each in variants])


def _import_ahead(workers: Workers | None) -> None:
    """Or the first variant would be charged for the imports."""
    if workers is None:
        import_libraries()
        return
    for number in range(workers.count):
        workers.start(number, "backtest", import_libraries)
    while workers.running:
        workers.next_answer()


def _in_scratch(config: Pipeline, root: str) -> Pipeline:
    changes: dict[str, object] = {"root": root, "publish": Publish()}
    if bucket_scheme(config.root) or any(config.placement(each).launcher_settings.remote for each in stages_of(config)):
        # Other machines cannot reach the scratch store.
        changes |= {"stages": {}, "beam": Beam()}
    scratch = config.model_copy(update=changes)
    home, accepted = Workspace.of(scratch).home, Workspace.of(config).home / "validation/acceptances"
    for name in ("registry", "serving", "monitor", "runs", "validation"):
        (home / name).delete()
    for name in accepted.children():
        (home / "validation/acceptances" / name).write_bytes((accepted / name).read_bytes())
    return scratch


def _replay(
    variant: Variant,
    config: Pipeline,
    days: Sequence[dt.date],
    costs: dict[tuple[str, str], float],
    workers: Workers | None,
) -> Replay:
    """`costs` holds the seconds that each output took when it was made, which every variant that uses it is charged."""
    used: set[tuple[str, str]] = set()
    trainings, failures = 0, []
    idle = {day for number, day in enumerate(days) if number % variant.every}
    for number, night in enumerate(run_days(config, days, True, workers, idle)):
        log.info("backtest: %s, night %d of %d", variant.name, number + 1, len(days))
        for name, stage in night.stages.items():
            if name not in ("plan", "publish"):
                costs[name, stage.key] = max(stage.seconds, costs.get((name, stage.key), 0))
                used.add((name, stage.key))
        if isinstance(night.outcome, Failure):
            log.warning("backtest: %s failed. %s", night.day, night.outcome.message)
            failures.append(f"{night.day}: {night.outcome.message.splitlines()[-1]}")
        elif night.outcome:
            trainings += night.outcome.status != "skipped"
    # The last night's model serves the day after the range.
    after = min(days[-1] + dt.timedelta(days=max(config.schedule.lag_days, 1)), config.schedule.local_day())
    monitor_unplanned(config, after)
    scored = History(Workspace.of(config)).days(last=after)
    return Replay(variant.name, scored, trainings, failures, sum(costs[each] for each in used))
