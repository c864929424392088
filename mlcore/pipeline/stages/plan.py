"""The plan stage: settles the date, the files, the user's code, the baseline, the base model and the analysis."""

import datetime as dt
import logging
import subprocess
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mlcore.config import Pipeline
from mlcore.config.events import last_labelled_day
from mlcore.data.sources.partitions import find_partitions, takes_snapshots
from mlcore.environment import user_name
from mlcore.errors import ConfigError
from mlcore.evaluation.metric_names import check_metric_names
from mlcore.features.pretrained.weights import pin_encoders
from mlcore.pipeline.stages.train import base_for
from mlcore.pipeline.stages.transform import analysis_for
from mlcore.pipeline.stages.tune import search_to_reuse
from mlcore.records.data import Partition
from mlcore.records.run import StageRecord
from mlcore.registry.lineage import refresh_for_run
from mlcore.registry.log import Registry
from mlcore.registry.state import State
from mlcore.runs.plan import Plan
from mlcore.runs.run import BaseRun, Run, run_folder, standalone_run
from mlcore.runs.usercode import UserCode
from mlcore.storage import locate
from mlcore.storage.durable_root import require_durable_root
from mlcore.storage.workspace import Workspace
from mlcore.validation import acceptances

log = logging.getLogger(__name__)


def plan(
    config: Pipeline,
    date: dt.date | str | None = None,
    *,
    run_id: str | None = None,
    promote: bool = True,
    skip_gate: bool = False,
    accept: bool | dt.date = False,
    by: str | None = None,
    reason: str = "",
    refresh: bool = True,
    looking: bool = False,
    form: dict[str, Any] | None = None,
) -> Run:
    """Store a new plan under the run's id. It can first `accept` its newest day or a given one, with `by` and `reason`.

    `refresh` is off where another process has just taken the snapshots of a query. A command that trains nothing is
    `looking`, and leaves the snapshots that runs use as they are.
    """
    started = time.perf_counter()
    require_durable_root(config.root)
    workspace = Workspace.of(config)
    day = resolve_date(config, date)
    if accept:
        days = (day, last_labelled_day(config, day)) if accept is True else (accept,)
        accepted = [each for each in _partitions(config, day, refresh, looking)[0] if each.date in days]
        if not accepted and accept is not True:
            raise ConfigError(f"The run for {day} reads no data of {accept}. Accept a day of its window.")
        for partition in accepted:
            acceptances.accept(workspace, partition, by or (f"run {run_id}" if run_id else user_name()), reason)
    drafted = draft_plan(
        config,
        day,
        run_id=run_id,
        promote=promote,
        skip_gate=skip_gate,
        refresh=refresh and not accept,
        looking=looking,
    ).model_copy(update={"form": form})
    folder = run_folder(workspace, drafted.run_id)
    number = len(folder.children()) + 1
    while not drafted.create(folder / f"{number:03}/plan.json"):
        number += 1
    run = Run(folder / f"{number:03}", drafted)
    run.record_stage("plan", StageRecord(key=run.folder.name, seconds=time.perf_counter() - started, cached=False))
    absent = f", {len(drafted.missing)} days absent" if drafted.missing else ""
    found = sum(bool(each.files) for each in drafted.partitions)
    log.info("plan: %s for %s, from %d partitions%s", config.name, day, found, absent)
    return run


def draft_plan(
    config: Pipeline,
    date: dt.date,
    *,
    run_id: str | None = None,
    promote: bool = True,
    skip_gate: bool = False,
    refresh: bool = True,
    looking: bool = False,
    after: str | None = None,
) -> Plan:
    """The plan that a run would have now. `after` is the transform key of an earlier, unpublished day."""
    workspace = Workspace.of(config)
    code = code_of(config)
    check_metric_names(config, config.module_file is not None)
    partitions, missing = _partitions(config, date, refresh, looking)
    state = Registry(workspace).state()
    promote = promote and state.may_go_live(date)
    now = dt.datetime.now(dt.UTC)
    drafted = Plan(
        run_id=run_id or f"local-{now:%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:6]}",
        date=date,
        created=now,
        config=_with_hash_version(config, state),
        promote=promote,
        skip_gate=skip_gate,
        partitions=partitions,
        missing=missing,
        accepted=acceptances.accepted_in(workspace, partitions),
        baseline=state.baseline_for(date, promote),
        search=search_to_reuse(config, date),
        code=code,
        attachments=_attachments_of(config),
        encoders=pin_encoders(config),
        arguments=config.origin.arguments,
        revision=revision_of(config.origin.file) if config.origin.file else None,
    )
    analysis, reason = analysis_for(drafted, state, after)
    drafted = drafted.model_copy(update={"analysis": analysis, "analysis_reason": reason})
    base_model, reason = base_for(drafted, state)
    return drafted.model_copy(update={"base_model": base_model, "base_reason": reason})


def _with_hash_version(config: Pipeline, state: State) -> Pipeline:
    """Rows keep the split that the pipeline's models had. In a plan, version 1 is written as no version."""
    earlier = [each.split for each in state.versions.values() if each.split.kind == "hash" and not each.split.key]
    version = config.split.hash_version or (earlier[-1].hash_version if earlier else 2)
    applies = version > 1 and config.splits_by_hash and not config.split.key
    split = config.split.model_copy(update={"hash_version": version if applies else None})
    return config.model_copy(update={"split": split})


def _partitions(config: Pipeline, date: dt.date, refresh: bool, looking: bool) -> tuple[list[Partition], list[dt.date]]:
    if refresh:
        refresh_for_run(config, date, looking=looking)
    return find_partitions(config, date, refresh=False, looking=looking)


def parse_date(date: dt.date | str) -> dt.date:
    try:
        return dt.date.fromisoformat(date) if isinstance(date, str) else dt.date(date.year, date.month, date.day)
    except (ValueError, TypeError, AttributeError):
        raise ConfigError(f"{date!r} is not a date. Write it as YYYY-MM-DD.") from None


def resolve_date(config: Pipeline, date: dt.date | str | None) -> dt.date:
    if date is None:
        return config.schedule.default_date()
    day = parse_date(date)
    today = config.schedule.local_day()
    if day > today:
        raise ConfigError(f"{day} is in the future: today is {today} in {config.schedule.timezone}. Give a past date.")
    return day


def code_of(config: Pipeline) -> dict[str, UserCode]:
    functions = (config.data.reader, *(log.reader for log in config.events.values()), config.train.strategy)
    modules = [config.module_file, *(function.rpartition(":")[0] for function in functions if function)]
    return {module: UserCode.capture(module) for module in modules if module}


def _attachments_of(config: Pipeline) -> dict[str, str]:
    named = {
        "validate.schema": config.validation.schema_file,
        **{f"features.{name}.vocabulary": feature.vocabulary for name, feature in config.features.items()},
    }
    attachments = {}
    for key, address in named.items():
        try:
            if address:
                attachments[address] = locate(address).read_bytes().decode("utf-8-sig")
        except FileNotFoundError:
            raise ConfigError(f"{key}: {address} does not exist. Correct the path, or remove the setting.") from None
        except UnicodeDecodeError:
            raise ConfigError(f"{key}: {address} is not UTF-8. Save it in that encoding.") from None
    return attachments


def revision_of(file: Path) -> str | None:
    """The git commit of a pipeline file. None outside a checkout, or without git."""
    try:
        done = subprocess.run(["git", "rev-parse", "HEAD"], cwd=file.parent, capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return done.stdout.strip()


def snapshot(run: BaseRun) -> None:
    """Takes the snapshots that a plan will name, in a process that has pyarrow. Airflow's own may not."""
    refresh_for_run(run.config, run.date)


def take_snapshots(config: Pipeline, date: dt.date, run_id: str, launch: Callable[[BaseRun, str], None]) -> None:
    """Does nothing for a source that takes no snapshots."""
    if not takes_snapshots(config, date):
        return
    if not config.placement("snapshot").launcher_settings.takes_secrets:
        config = config.model_copy(update={"stages": {}})
    with standalone_run(f"snapshot-{run_id}", config, date) as run:
        launch(run, "snapshot")
