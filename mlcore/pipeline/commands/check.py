"""What a run would do, found without doing it and without TensorFlow."""

import datetime as dt
import uuid
from typing import Literal

from mlcore.config import Pipeline
from mlcore.config.history import OWN_ROWS
from mlcore.data.events.needs import config_of, errors_of, log_of
from mlcore.data.events.reading import parsing_of_rows
from mlcore.data.ingest.eval_sets import files_of_set
from mlcore.data.ingest.split_rules import day_range, days_with_rows, split_rule
from mlcore.data.readers.reading import read_piece
from mlcore.data.readers.rows import FilePiece
from mlcore.data.readers.settings import parse_settings
from mlcore.errors import DataError
from mlcore.learners import learner_of
from mlcore.pipeline.stages.plan import draft_plan
from mlcore.pipeline.stages.table import STAGES, stages_before, stages_of, stored_key
from mlcore.records.base import Record
from mlcore.records.data import SPLITS, ParsedPartition
from mlcore.records.run import StageRecord
from mlcore.records.validation import Validated
from mlcore.runs.plan import Plan
from mlcore.runs.run import DraftRun
from mlcore.storage.workspace import Workspace


class DryRun(Record):
    """What `mlcore check` prints."""

    date: dt.date
    model: str
    partitions: list[dt.date]
    missing: list[dt.date]
    files: int
    size: int
    """Of all the files, in bytes."""
    splits: dict[str, str]
    """The days or the share of each split. Empty until validation has found out which days have rows."""
    may_go_live: bool
    baseline: int | None
    base_model: int | None
    stages: dict[str, Literal["cached", "would run"]]
    store: str


def dry_run(config: Pipeline, date: dt.date) -> DryRun:
    """Raises the error that would stop a run, if it lies in the settings, the store or the newest rows."""
    workspace = Workspace.of(config)
    probe = workspace.home / f"check-{uuid.uuid4().hex}"
    probe.create(b"")
    probe.delete()
    plan = draft_plan(config, date, looking=True)
    run = cached_stages(plan)
    if run.stage("validate") is None:
        _read_first_rows(plan)
    for name in config.data.eval_sets:
        files_of_set(config, name, date)
    files = [file for partition in plan.partitions for file in partition.files]
    return DryRun(
        date=date,
        model=plan.model_type,
        partitions=[each.date for each in plan.partitions if each.date and each.role == "data"],
        missing=plan.missing,
        files=len(files),
        size=sum(file.size for file in files),
        splits=_splits(run),
        may_go_live=plan.promote,
        baseline=plan.baseline,
        base_model=plan.base_model,
        stages={name: "cached" if run.stage(name) else "would run" for name in stages_of(config)},
        store=workspace.home.url,
    )


def cached_stages(plan: Plan) -> DraftRun:
    """The plan's run, as far as its outputs are stored."""
    learner_of(plan).check()
    run = DraftRun.of(plan)
    for name in stages_of(plan.config):
        if not (key := stored_key(run, name)):
            break
        run.record_stage(name, StageRecord(key=key, seconds=0, cached=True))
    return run


def drafted_through(plan: Plan, stage: str) -> DraftRun:
    """Like `cached_stages`, and the stages up to this one are run here if they have to be."""
    run = cached_stages(plan)
    for name in [*stages_before(plan.config, stage), stage]:
        if run.stage(name) is None and (output := STAGES[name].function(run)):
            run.record_stage(name, StageRecord(key=output.key, seconds=0, cached=output.cached))
    return run


def _read_first_rows(plan: Plan) -> None:
    """Of the newest partition of each path. An older one that cannot be read would only be left out."""
    for partition in {each.role: each for each in plan.partitions if each.files}.values():
        log = log_of(partition.role)
        settings = (
            parse_settings(config_of(plan.config, log), plan.code) if log else parsing_of_rows(plan.config, plan.code)
        )
        absent = {column.name for column in settings.columns}
        for file in partition.files:
            with errors_of(log or OWN_ROWS):
                batch = next(read_piece(FilePiece(file), settings, partition.date), None)
            if batch:
                absent &= set(batch.absent)
            if not absent:
                break
        else:
            raise DataError(
                f"{partition.files[0].url} has no rows with {', '.join(map(repr, sorted(absent)))}. "
                "Correct the file, or the names under `features` and `label`."
            )


def _splits(run: DraftRun) -> dict[str, str]:
    config, plan = run.config, run.plan
    if validated := run.find("validate", Validated):
        partitions = validated.value.partitions
    elif config.data.time_column is None and not config.data.each:
        # Each partition that has a date is that day, whatever rows it turns out to hold.
        partitions = [
            ParsedPartition(
                key="", date=each.date, role=each.role, shards=[], rows=1, days={each.date: 1} if each.date else {}
            )
            for each in plan.partitions
            if not log_of(each.role)
        ]
    else:
        return {}
    rule = split_rule(config, plan.date, partitions)
    shares = {"train": 1 - rule.eval_share - rule.test_share, "eval": rule.eval_share, "test": rule.test_share}
    texts: dict[str, str] = {}
    for split in SPLITS:
        days = day_range(rule, split)
        if days and config.data.time_column:
            # The window may reach far beyond the rows.
            held = [day for day in days_with_rows(rule, partitions) if days[0] <= day <= days[1]]
            days = (held[0], held[-1]) if held else days
        if split in rule.ready_made:
            texts[split] = f"data.{split}_path"
        elif split == "eval" and not rule.has_eval:
            texts[split] = "switched off"
        else:
            texts[split] = f"{days[0]} to {days[1]}" if days and rule.kind == "days" else f"{shares[split]:.0%} of rows"
    return texts
