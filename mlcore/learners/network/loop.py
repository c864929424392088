"""The training loop: resume, step, score, checkpoint, stop."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from mlcore.learners.base import Work
from mlcore.learners.blend.blender import Blended, Blender
from mlcore.learners.checkpoints import Checkpoints
from mlcore.learners.dataset import Dataset
from mlcore.learners.network import weights
from mlcore.learners.network.callbacks import UserCallbacks
from mlcore.learners.network.distribution import Cluster
from mlcore.learners.network.feed import Feed, ListFeed
from mlcore.learners.network.progress import showing_progress
from mlcore.learners.network.recipe import TrainingJob
from mlcore.learners.network.steps import Stepper, stepper_for
from mlcore.learners.scoring import scores_of
from mlcore.learners.selection import last_progress
from mlcore.learners.setup import Setup
from mlcore.records.training import Checkpoint
from mlcore.storage.threads import prefetched

log = logging.getLogger(__name__)

_MOST_STEPS_A_CALL = 200
_MOST_BYTES_A_CALL = 32 * 2**20
_FEWEST_CALLS = 100
"""The learning rate changes, and the weights are averaged, between calls."""
# That costs as much as ten small steps, so a short training makes do with fewer calls.
_STEPS_WORTH_A_CALL, _FEWEST_SHORT_CALLS = 10, 20


def fit(job: TrainingJob, valid: Dataset | None, cluster: Cluster, work: Work) -> tuple[int, str]:
    """Train, or go on from the last whole checkpoint. Returns the last step, and why training ended."""
    job = replace(job, criterion=work.blender.criterion) if work.blender else job
    store, logs = Checkpoints(work.checkpoints), work.output / "logs" if work.output and cluster.is_chief else None
    history, train, schedule = store.resumable(repair=cluster.is_chief), job.setup.tuned.train, job.schedule
    step = history[-1].step if history else 0
    feed = (ListFeed if job.setup.config.group else Feed)(
        job.train,
        batch_size=schedule.batch_size,
        seed=train.seed,
        shuffle_buffer=train.shuffle_buffer,
        step=step,
        worker=cluster.worker,
        workers=cluster.workers,
        devices=cluster.devices,
    )
    with (
        stepper_for(job, cluster, feed.share) as stepper,
        showing_progress(schedule.steps, job.criterion.metric, logs) as progress,
    ):
        network, variables = stepper.network, stepper.network.model.variables
        # A checkpoint's part `model` is the average. These two are needed only to resume.
        state = {"latest": variables, "optimizer": stepper.optimizer.variables}
        arrays = store.load(history[-1]) if history else {}
        if history:
            log.info("train: resuming at step %d", step)
            weights.restore("model", variables, arrays)
        elif job.initialise:
            job.initialise(network)
        average = weights.Average(variables)
        for part in state if history else ():
            weights.restore(part, state[part], arrays)

        callbacks = UserCallbacks(job.code, network.model, stepper.optimizer)
        for checkpoint in history:
            progress.checkpoint(checkpoint)
        reason = _reason_to_stop(job, history)
        callbacks.begin(len(history))
        since, loss_sum = step, 0.0
        calls = pairwise([step, *([] if reason else _call_ends(job, step))])
        for end, chunk in prefetched((stop, feed.take(stop - start)) for start, stop in calls):
            loss_sum += stepper.run(chunk)
            rate = schedule.learning_rate * schedule.decay(step)
            stepper.decay_embeddings((1 - rate * schedule.weight_decay) ** (end - step))
            # As a factor, so that a callback's change to the rate stays in force.
            stepper.optimizer.learning_rate *= schedule.decay(end) / schedule.decay(step)
            average.update(step, end)
            step = end
            loss = loss_sum / (step - since)
            progress.advance(step)
            callbacks.after_steps(step, loss)
            if step % schedule.checkpoint_steps and step < schedule.steps and math.isfinite(loss):
                continue
            with average.applied(), callbacks.evaluating() as scores:
                found, members, arrays = _judged(job.setup, stepper, valid, work.blender)
                scores |= found
                arrays |= weights.saved("model", variables)
            asked_to_stop = callbacks.after_checkpoint(len(history), loss, scores)
            fields: dict[str, Any] = {"epoch": schedule.epoch(step), "loss": _finite(loss), "scores": scores}
            fields["members"] = members
            if cluster.is_chief:
                arrays |= {name: v for part, each in state.items() for name, v in weights.saved(part, each).items()}
                history.append(store.commit(arrays, step, **fields))
            else:
                history.append(Checkpoint(step=step, file="", digest="", **fields))
            progress.checkpoint(history[-1])
            since, loss_sum = step, 0.0
            reason = "A callback stopped it." if asked_to_stop else _reason_to_stop(job, history)
            if cluster.any(bool(reason)):
                break
        callbacks.end()
    return history[-1].step, reason


def _judged(setup: Setup, stepper: Stepper, valid: Dataset | None, blender: Blender | None) -> Blended:
    """A checkpoint's eval scores and, if it is a blend, its members and their arrays."""
    if valid is None:
        return blender.blended_with(None) if blender else ({}, [], {})
    batches = valid.batches(setup.tuned.train.eval_batch_size)
    scored, loss = stepper.score(batches, whole=bool(blender and blender.members), extra=setup.metrics)
    return blender.blended_with(scored) if blender else (scores_of(setup.tuned, scored, loss), [], {})


def _reason_to_stop(job: TrainingJob, history: Sequence[Checkpoint]) -> str:
    if not history:
        return ""
    if history[-1].loss is None:
        return f"The loss was not finite at step {history[-1].step}."
    if history[-1].step >= job.schedule.steps:
        return f"All {job.schedule.steps} steps were done."
    train = job.setup.tuned.train
    if train.early_stopping and any(each.scores.get("loss") is not None for each in history):
        since = last_progress(history, job.criterion)
        if sum(each.step > since for each in history) >= train.patience:
            return f"Stopped early: the {train.patience} checkpoints after step {since} were no better."
    return ""


def _call_ends(job: TrainingJob, step: int) -> list[int]:
    """The step at which each compiled call ends. A resumed training gets the same ones."""
    schedule = job.schedule
    affordable = _MOST_BYTES_A_CALL // (job.train.row_bytes * schedule.batch_size)
    wanted = max(schedule.steps // _FEWEST_CALLS, min(_STEPS_WORTH_A_CALL, schedule.steps // _FEWEST_SHORT_CALLS))
    length = max(1, min(_MOST_STEPS_A_CALL, affordable, wanted))
    ends = {end for each in (length, schedule.checkpoint_steps) for end in range(each, schedule.steps, each)}
    return sorted(end for end in {*ends, schedule.steps} if end > step)


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
