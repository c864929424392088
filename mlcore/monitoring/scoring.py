"""Judges one version on one day: by the scores that it gave or, where none were kept, by scoring the rows again."""

import bisect
import datetime as dt
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from mlcore.data.columns.declared import columns_of
from mlcore.data.ingest.splits import Splits
from mlcore.evaluation.piece_scores import score_candidate
from mlcore.evaluation.seen_rows import RowDigests, SeenRows
from mlcore.evaluation.user_metrics import user_metrics
from mlcore.features.pretrained.cache import Cache
from mlcore.features.pretrained.embedding import embedded
from mlcore.learners.labelled import labelled
from mlcore.learners.trained_on import version_digests
from mlcore.monitoring.day_rows import DayReader, DayRows
from mlcore.monitoring.figures import labelled_figures, prediction_quantiles
from mlcore.monitoring.kept_scores import KeptScores, answered, keys_of
from mlcore.records.model import SPEC_FILE, ModelSpec
from mlcore.records.registry import Version
from mlcore.registry.targets.serving_folder import model_location
from mlcore.runs.run import StandaloneRun
from mlcore.serving.predictor import Predictor, load_model
from mlcore.tasks import task_of
from mlcore.validation.repeats import repeats

Fields = dict[str, Any]
"""Of a `MonitoredDay`."""


@dataclass
class _Recording:
    """A model that keeps one number for each row that it scores."""

    spec: ModelSpec
    answer: Callable[[pa.Table], dict[str, np.ndarray]]
    seen: list[np.ndarray] = field(default_factory=list)

    def predict(self, table: pa.Table) -> dict[str, np.ndarray]:
        named, task = self.answer(table), task_of(self.spec.label)
        self.seen.append(task.summary(named[task.main_output]))
        return named

    def outputs(self, table: pa.Table) -> np.ndarray:
        return self.predict(table)[task_of(self.spec.label).main_output]


class VersionScorer:
    def __init__(self, run: StandaloneRun, version: Version) -> None:
        self.reader = DayReader(run, version)
        self._run, self._version, self._cache = self.reader.run, version, Cache()
        self._location = model_location(run.workspace, version)
        self._spec = ModelSpec.read(self._location / SPEC_FILE)

    def figures(self, rows: DayRows, kept: KeptScores | None) -> Fields:
        """With `kept`, empty if those scores cannot be joined with any row."""
        if not rows.labelled:
            return self._unlabelled(rows, kept)
        *others, own = rows.labelled
        # The version knows the rows that it was refitted on only by their day.
        if others and repeats(own.profile, others[-1].profile, [], columns_of(self._run.config)):
            return {"note": f"Its rows repeat those of {others[-1].parsed.date}, so they are no test of the model."}
        splits = self.reader.splits(rows)
        tables = partial(labelled, self._run, "test", splits)
        if kept is None:
            self._embed(splits)
            return self._labelled(splits, tables, self._model.predict, [])
        keys = [
            keys_of(dict(zip(each.column_names, each.columns, strict=True)), self.reader.key, len(each))
            for each in tables()
        ]
        places = kept.places(pa.concat_arrays([pa.array([], pa.string()), *keys]))
        if places.null_count == len(places):
            return {}
        notes = [f"{places.null_count:,} rows have no kept score, or share their key."] if places.null_count else []
        return {"kept": True, **self._labelled(splits, lambda: answered(tables(), places), kept.predict, notes)}

    @cached_property
    def _model(self) -> Predictor:
        return load_model(self._location, self._cache)

    @cached_property
    def _trained_on(self) -> RowDigests | None:
        return version_digests(self._run, self._version)

    def _embed(self, splits: Splits) -> None:
        """Tonight's transform then finds these rows embedded."""
        if self._spec.encoders:
            own, day = splits.partitions[-1], splits.rule.test_from or dt.date.max
            # One file may hold every day, in shards that follow each other in time.
            ends = [each.last_day or day for each in own.shards]
            shards = own.shards[bisect.bisect_left(ends, day) : bisect.bisect_right(ends, day) + 1]
            self._cache.folders.update(embedded(self._run, [own.model_copy(update={"shards": shards})]).folders)

    def _labelled(
        self,
        splits: Splits,
        tables: Callable[[], Iterable[pa.Table]],
        answer: Callable[[pa.Table], dict[str, np.ndarray]],
        notes: list[str],
    ) -> Fields:
        model = _Recording(self._spec, answer)
        evidence = score_candidate(
            model, tables(), self._run.config, user_metrics(self._run.config, self._run.plan.module)
        )
        # Raises for labels that the model cannot be scored by. Its notes quote rows, which a day's record must not.
        evidence.candidate.task.new_label_notes(evidence.classes)
        seen = SeenRows(splits.rule, self._version.trained_rows, self._trained_on).mask(tables())
        rows, copies = int(np.count_nonzero(~seen)), int(np.count_nonzero(seen))
        notes += [f"{copies:,} rows were left out, because the version has trained on them."] if copies else []
        notes += [f"Wild labels of {each.column!r} were left out: {each.count:,}." for each in splits.rule.wild_labels]
        return {
            "rows": rows,
            "note": " ".join(notes),
            "predictions": prediction_quantiles(np.concatenate(model.seen)),
            **(labelled_figures(replace(evidence, seen=seen), self._version.metric) if rows else {}),
        }

    def _unlabelled(self, rows: DayRows, kept: KeptScores | None) -> Fields:
        fields = {"rows": rows.count, "note": "Its labels have not come."}
        if self._spec.windowing:
            return fields
        task = task_of(self._spec.label)
        given = [kept.outputs[task.main_output]] if kept else map(self._model.outputs, rows.tables())
        outputs = np.concatenate([task.summary(each) for each in given])
        return fields | {"rows": len(outputs), "kept": kept is not None, "predictions": prediction_quantiles(outputs)}
