"""Keeps a KerasTuner oracle's progress in the store, one record for each trial that has ended.

KerasTuner's own files are rewritten in place, so a kill can leave them cut short, and they may lie on a disk that the
retry does not have.
"""

import json
import logging
import math
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from mlcore.environment import heavy_imports
from mlcore.errors import TrainingError
from mlcore.records.base import Record
from mlcore.records.training import Search, Trial
from mlcore.storage import Location

with heavy_imports():
    from keras_tuner.engine import trial as tuner_trial

log = logging.getLogger(__name__)


class _Ended(Record):
    """The states are KerasTuner's JSON, kept as text because they may hold NaN."""

    trial: str
    oracle: str
    files: str | None = None
    """The folder of the trial's weights, where a later trial may continue from them."""


class TrialLog:
    """`decode` turns the oracle's values into those that training takes. `trial_folder` gives a trial's local folder,
    and is for tuners that read an earlier trial's files."""

    def __init__(
        self,
        folder: Location,
        oracle: Any,
        decode: Callable[[Mapping[str, Any]], dict[str, Any]] = dict,
        trial_folder: Callable[[str], str] | None = None,
    ) -> None:
        self._folder, self._oracle, self._decode, self._trial_folder = folder, oracle, decode, trial_folder
        self._count = 0

    def restore(self) -> None:
        """Bring the oracle to where it was after the last stored trial."""
        ended = [_Ended.read(self._folder / name) for name in self._folder.children() if name.endswith(".json")]
        if not ended:
            return
        self._count = len(ended)
        self._oracle.trials = {}
        for each in ended:
            trial = tuner_trial.Trial.from_state(json.loads(each.trial))
            self._oracle.trials[trial.trial_id] = trial
            if each.files and self._trial_folder:
                self._fetch(self._folder / each.files, Path(self._trial_folder(trial.trial_id)))
        self._oracle.set_state(json.loads(ended[-1].oracle))
        log.info("tune: resuming after %d trials", len(self._oracle.trials))

    def record(self, trial_id: str) -> None:
        """Store a trial that the oracle has ended. If another attempt has stored one in its place, follow that."""
        trial, files = self._oracle.trials[trial_id], None
        if self._trial_folder:
            files, local = uuid.uuid4().hex[:12], Path(self._trial_folder(trial_id))
            for file in filter(Path.is_file, local.rglob("*")):
                (self._folder / files / file.relative_to(local).as_posix()).write_bytes(file.read_bytes())
        ended = _Ended(trial=json.dumps(trial.get_state()), oracle=json.dumps(self._oracle.get_state()), files=files)
        if not ended.create(self._folder / f"{self._count:06}.json"):
            self.restore()
            return
        self._count += 1
        result = self._summary(trial)
        score = "no finite score" if result.score is None else f"{self._oracle.objective.name} {result.score:.4g}"
        log.info("tune: trial %d, %s, with %s", len(self._oracle.trials), score, result.values)

    def outcome(self) -> Search:
        """The best trial is chosen here, because KerasTuner ranks an infinite score, and failed trials too."""
        objective, ended = self._oracle.objective, list(self._oracle.trials.values())
        trials = [self._summary(each) for each in ended]
        scored = [(each.score, each) for each in trials if each.score is not None]
        if not scored:
            cause = next((each.message for each in reversed(ended) if each.message), "")
            raise TrainingError(
                f"{cause}None of the {len(trials)} trials gave a finite {objective.name} on the eval split. "
                "Narrow the search space, and check that the eval split defines that metric."
            )
        score, best = (max if objective.direction == "max" else min)(scored, key=lambda pair: pair[0])
        return Search(values=best.values, metric=objective.name, score=score, trials=trials)

    def _summary(self, trial: Any) -> Trial:
        sound = trial.status == tuner_trial.TrialStatus.COMPLETED and math.isfinite(trial.score)
        return Trial(values=self._decode(trial.hyperparameters.values), score=trial.score if sound else None)

    @staticmethod
    def _fetch(stored: Location, local: Path) -> None:
        for entry in stored.files():
            file = local / stored.relative(entry)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes((stored / stored.relative(entry)).read_bytes())
