"""Follows a training from another process: scores each checkpoint, and keeps the best and the latest exported."""

import datetime as dt
import functools
import logging
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from mlcore.config import Pipeline
from mlcore.errors import ConfigError, MlcoreError
from mlcore.learners import learner_of
from mlcore.learners.checkpoints import Checkpoints
from mlcore.learners.from_run import dataset_of, tuned_learner, warm_start_of
from mlcore.learners.selection import choose
from mlcore.pipeline.commands.score import SetScores, check_set_names, eval_sets
from mlcore.pipeline.launchers import stage_error
from mlcore.pipeline.stages.export import write_checkpoint
from mlcore.pipeline.stages.table import stages_before
from mlcore.pipeline.stages.train import train_key
from mlcore.records.base import Record
from mlcore.records.model import SPEC_FILE
from mlcore.records.training import Checkpoint, Trained
from mlcore.registry.targets.serving_folder import MARKER
from mlcore.runs.run import Run, latest_run
from mlcore.storage import Location, locate
from mlcore.storage.outputs import Output

log = logging.getLogger(__name__)
T = TypeVar("T")

POLL_SECONDS = 1.0


class Watched(Record):
    """One checkpoint's scores, and the exports as they stand after it."""

    step: int
    sets: dict[str, SetScores]
    best_step: int
    best_path: str
    latest_path: str


def watch(
    config: Pipeline,
    *,
    date: dt.date | None = None,
    run_id: str | None = None,
    names: Sequence[str] = (),
    output: Location | None = None,
    patience: float = 3600,
) -> Iterator[Watched]:
    """Follow the newest run's training to its end. The first set decides which checkpoint is best.

    A training that was killed records no failure, so `patience` bounds the seconds of waiting for any progress.
    """
    check_set_names(config, names)
    run = _awaited(lambda: _planned(config, date, run_id), patience, "No such run has been planned")
    if not learner_of(run.plan).has_checkpoints:
        raise ConfigError("A run_fn keeps its own checkpoints, which mlcore cannot follow. Score its version later.")
    for stage in stages_before(run.config, "train"):
        _awaited(functools.partial(_has_done, run, stage), patience, f"The {stage} stage has not ended")
    exports = output or run.folder / "exports"
    # What `write_checkpoint` takes, before the train stage has committed it.
    learner, train = tuned_learner(run), dataset_of(run, "train")
    training = Output(train_key(run), learner.planned(train, warm_start_of(run)[0]), exports, cached=False)
    judged: list[Checkpoint] = []
    with eval_sets(config, run, names, ("eval",)) as sets:
        if not sets.names:
            raise ConfigError(
                "There is nothing to score: the eval split is switched off, and data.eval_sets names no set. "
                "Name one there, or choose a split with --on."
            )
        for checkpoint in _checkpoints(run, training.key, patience):
            if checkpoint.loss is None or checkpoint.scores.get("loss", 0) is None:
                log.warning("score: the loss at step %d is not finite, so it is not exported", checkpoint.step)
                continue
            with tempfile.TemporaryDirectory(prefix="mlcore-") as folder:
                model = locate(folder) / "model"
                write_checkpoint(run, training, checkpoint, model)
                scores = sets.score(model)
                deciding = next((each.metrics for each in scores.values()), {})
                judged.append(checkpoint.model_copy(update={"scores": {**checkpoint.scores, **deciding}}))
                best = choose(judged, learner.criterion(train.label)).checkpoint
                for name in ["latest", *(["best"] if best.step == checkpoint.step else [])]:
                    _keep_only(exports / name, checkpoint.step, model)
            yield Watched(
                step=checkpoint.step,
                sets=scores,
                best_step=best.step,
                best_path=(exports / f"best/{best.step}").url,
                latest_path=(exports / f"latest/{checkpoint.step}").url,
            )


def _checkpoints(run: Run, key: str, patience: float) -> Iterator[Checkpoint]:
    """Each checkpoint once, as it appears. Raises the training's error, after the last that it wrote."""
    store, step = Checkpoints(run.workspace.checkpoints(key)), 0

    def news() -> tuple[list[Checkpoint], bool] | None:
        # The end is looked for first, so that a checkpoint written just before it is not missed.
        ended = run.workspace.outputs("train", Trained).find_trimmed(key) is not None or _has_failed(run)
        new = [each for each in store.listed() if each.step > step]
        return (new, ended) if new or ended else None

    ended = False
    while not ended:
        new, ended = _awaited(news, patience, "Training has neither written a checkpoint nor ended")
        yield from new
        step = new[-1].step if new else step
    if _has_failed(run):
        raise stage_error(run, "Training failed.")
    if step == 0:
        raise ConfigError(f"The checkpoints of {run.folder} have been removed. Score its version, or train again.")


def _awaited(look: Callable[[], T | None], patience: float, otherwise: str) -> T:
    deadline = time.monotonic() + patience
    while not (found := look()):
        if time.monotonic() > deadline:
            raise MlcoreError(f"{otherwise} within {patience:g} s. Check that the run is alive, or raise --timeout.")
        time.sleep(POLL_SECONDS)
    return found


def _planned(config: Pipeline, date: dt.date | None, run_id: str | None) -> Run | None:
    try:
        return latest_run(config, date, run_id)
    except ConfigError:
        return None


def _has_done(run: Run, stage: str) -> bool:
    if run.stage(stage) is None and _has_failed(run):
        raise stage_error(run, f"The {stage} stage failed.")
    return run.stage(stage) is not None


def _has_failed(run: Run) -> bool:
    failure = run.failure()
    return failure is not None and failure.stage in (*stages_before(run.config, "train"), "train")


def _keep_only(base: Location, step: int, model: Location) -> None:
    """`base` is a TF Serving base path. The new model is whole before the one that it replaces goes."""
    (base / str(step)).delete_whole(MARKER)
    (base / str(step)).copy_whole(model, MARKER)
    for name in base.children():
        if name != str(step) and (base / name / SPEC_FILE).exists():
            (base / name).delete_whole(MARKER)
