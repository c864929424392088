"""Training that goes on from an earlier model's weights, where they still fit: a warm start or a refit.

Its steps follow the new rows, and old ones are replayed among them.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mlcore.data.columns.vocabulary import read_vocabulary
from mlcore.learners.base import LARGE_TABLE_ROWS, Fitted, Init
from mlcore.learners.network import weights
from mlcore.learners.network.models import architecture
from mlcore.learners.network.models.network import Network
from mlcore.learners.network.recipe import Schedule, TrainingJob, refit_schedule, schedule_of
from mlcore.records.data import SplitRule
from mlcore.records.model import Design, Scaling
from mlcore.records.training import ExampleFile
from mlcore.storage import Location

# Further off than this, the base model's scaling would give inputs that train badly.
_MOST_RESCALING = 5.0
_WARM_MIX, _REFIT_MIX = (2, 8), (1, 1)
"""How often a new row is seen, and how many old rows come with it. No night continues a refit, so it needs fewer."""
_FEWEST_STEPS = 300
"""Adam's moments start at zero, and a new category has to be learned from few rows."""
_FEWEST_OLD_FILES = 8
"""A file holds one day, and days differ."""


def reason_to_start_cold(base: Fitted, job: TrainingJob, user_preprocessing: bool) -> str | None:
    """None if training can continue from `base`."""
    old, design = base.record.design, job.design
    if user_preprocessing:
        return "the ids and scaling of your preprocessing_fn cannot be mapped from one run to the next"
    if old is None or _shape(old) != _shape(design):
        return "the network, its features or its classes changed"
    if _kind(base.train.spec.rule) != _kind(job.train.spec.rule):
        return "the split rule changed"
    for name, now in design.scaling.items():
        before = _expected(old.scaling[name], now)
        scale = np.where(np.array(before.scale) > 0, before.scale, 1)
        ratio = np.where(np.array(now.scale) > 0, np.array(now.scale) / scale, 1)
        shift = np.where(np.array(before.scale) > 0, np.abs(np.array(now.mean) - before.mean) / scale, 0)
        if max(ratio.max(), 1 / ratio.min(), shift.max()) > _MOST_RESCALING:
            return "the scale of a number or of the label changed too much"
    return None


def warm_job(job: TrainingJob, init: Init) -> TrainingJob:
    config, base = job.setup.tuned, init.model
    defaults = architecture(config.task, job.design.type).defaults(config)
    job = replace(_continued(job, base), schedule=schedule_of(config, job.train.rows, defaults, base.record.cold_steps))
    return _replaying(job, init, _WARM_MIX) or job


def refit_job(job: TrainingJob, init: Init, can_continue: bool) -> TrainingJob:
    held_out, record, old_rows = init.model, init.model.record, init.model.train.rows
    # The few steps of a warm start say nothing of how long the weights have trained.
    steps = record.cold_steps if record.base_model else held_out.checkpoint.step
    if held_out.train.graph == job.train.graph and record.design:
        job = replace(
            job,
            design=record.design,
            initialise=lambda it: weights.restore("model", it.model.variables, held_out.arrays),
        )
    elif can_continue:
        job = _continued(job, held_out)
    else:
        return replace(job, schedule=job.schedule.with_steps(steps * job.train.rows / old_rows))
    schedule, repeats = refit_schedule(job.schedule, old_rows, steps * record.settings["batch_size"] / old_rows)
    job = replace(job, schedule=schedule)
    if job.design.forecast:  # Its files are divided by series, so the last ones are not the newest.
        return job
    if old_rows >= LARGE_TABLE_ROWS and (shorter := _replaying(job, init, _REFIT_MIX)):
        return shorter
    old, new = init.divided(job.train)
    return replace(job, train=job.train.with_files(old + new * repeats))


def _continued(job: TrainingJob, base: Fitted) -> TrainingJob:
    """The job with the base model's weights and members, and the scaling that those weights expect."""
    old = base.record.design
    assert old
    scaling = {name: _expected(old.scaling[name], now) for name, now in job.design.scaling.items()}
    design = job.design.model_copy(update={"scaling": scaling, "members": old.members})
    return replace(job, design=design, initialise=functools.partial(load_base, base, job.train.graph))


def _replaying(job: TrainingJob, init: Init, mix: tuple[int, int]) -> TrainingJob | None:
    seed = [job.setup.tuned.train.seed, job.setup.date.toordinal()]
    found = replayed(job.schedule, *init.divided(job.train), seed, mix)
    return replace(job, schedule=found[0], train=job.train.with_files(found[1])) if found else None


def load_base(base: Fitted, graph: Location, network: Network) -> None:
    """Copy the base model's weights. An embedding's rows follow their tokens, and a new token starts as unknown."""
    for index, variable in enumerate(network.model.variables):
        values = base.arrays[f"model_{index}"]
        if spec := network.embedded_by(variable):
            known = read_vocabulary(base.train.graph, spec.vocabulary)
            old = {entry: spec.reserved + row for row, entry in enumerate(known)}
            entries = read_vocabulary(graph, spec.vocabulary)
            rows = [old.get(entry, _unknown_row(entry, spec.buckets)) for entry in entries]
            values = values[[*range(spec.reserved), *rows]]
        variable.assign(values)


def _unknown_row(entry: bytes, buckets: int) -> int:
    prefix = entry.partition(b":")[0]
    return int(prefix) * buckets if prefix.isdigit() else 0


def _expected(old: Scaling, now: Scaling) -> Scaling:
    """A column that was constant for the base model takes today's scaling."""
    varied = np.array(old.scale) > 0
    return Scaling(
        mean=np.where(varied, old.mean, now.mean).tolist(), scale=np.where(varied, old.scale, now.scale).tolist()
    )


def _shape(design: Design) -> object:
    """The design without what the data of each night changes."""
    varying = {"mean", "scale", "edges", "size", "shares", "never_negative", "near_zero"}
    design = design.model_copy(update={"tensors": [each for each in design.tensors if not each.for_head]})
    return design.model_dump(
        exclude={"scaling": True, "examples": True, "members": True, "label": varying, "tensors": {"__all__": varying}}
    )


def _kind(rule: SplitRule) -> object:
    return rule.kind, rule.key, rule.eval_share, rule.test_share, rule.ready_made


def replayed(
    schedule: Schedule,
    old: Sequence[ExampleFile],
    new: Sequence[ExampleFile],
    seed: Sequence[int],
    mix: tuple[int, int] = _WARM_MIX,
) -> tuple[Schedule, list[ExampleFile]] | None:
    """The shorter schedule and its training files, or None where `schedule` is short already.

    The weight decay of a step stays as it is: a shorter training renews less, and so may forget less.
    """
    new_rows, (passes, old_for_new) = sum(file.rows for file in new), mix
    steps = max(_FEWEST_STEPS, math.ceil((passes + old_for_new) * new_rows / schedule.batch_size))
    wanted = steps * schedule.batch_size - passes * new_rows
    if not (old and new) or steps >= schedule.steps:
        return None
    shuffled = [old[index] for index in np.random.default_rng(seed).permutation(len(old))]
    enough = int(np.searchsorted(np.cumsum([file.rows for file in shuffled]), wanted)) + 1
    drawn = shuffled[: max(enough, _FEWEST_OLD_FILES)]
    repeats = max(1, round(passes * sum(file.rows for file in drawn) / wanted))
    return schedule.with_steps(steps), [*drawn, *list(new) * repeats]
