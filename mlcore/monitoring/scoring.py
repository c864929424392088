"""Scores one version on the days that it served."""

import bisect
import datetime as dt
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from mlcore.data.columns.declared import DAY, LAST_DAY, TARGET, columns_of
from mlcore.data.events.needs import as_found_today
from mlcore.data.events.rows import Look, rows_on
from mlcore.data.events.versions import require_buildable
from mlcore.data.ingest.partitions import by_key, stored_partitions
from mlcore.data.ingest.pieces import read_shards
from mlcore.data.ingest.profiles import ProfileSettings
from mlcore.data.ingest.split_rules import on_days
from mlcore.data.ingest.splits import Splits
from mlcore.data.ingest.stored import Reading
from mlcore.data.ingest.wild_labels import screened
from mlcore.data.readers.reading import pieces_of, read_piece
from mlcore.data.readers.settings import parse_settings
from mlcore.data.sources.partitions import current_partition
from mlcore.errors import DataError
from mlcore.evaluation.piece_scores import score_candidate
from mlcore.evaluation.row_digests import RowDigests, digests_of
from mlcore.evaluation.scoring import Scorable
from mlcore.evaluation.seen_rows import SeenRows
from mlcore.evaluation.user_metrics import user_metrics
from mlcore.features.pretrained.cache import Cache
from mlcore.features.pretrained.embedding import embedded
from mlcore.learners.labelled import labelled
from mlcore.learners.trained_on import version_digests
from mlcore.monitoring.figures import labelled_figures, prediction_figures
from mlcore.records.data import Partition, SplitRule
from mlcore.records.model import ModelSpec
from mlcore.records.monitoring import MonitoredDay
from mlcore.records.registry import Version
from mlcore.registry.targets.serving_folder import model_location
from mlcore.runs.run import Run
from mlcore.runs.standalone import StandaloneRun
from mlcore.serving.predictor import load_model
from mlcore.tasks import task_of
from mlcore.validation.repeats import repeats

log = logging.getLogger(__name__)


@dataclass
class _Recording:
    """A model that keeps one number for each row that it scores."""

    model: Scorable
    seen: list[np.ndarray] = field(default_factory=list)

    @property
    def spec(self) -> ModelSpec:
        return self.model.spec

    def outputs(self, table: pa.Table) -> np.ndarray:
        return self._kept(self.model.outputs(table))

    def predict(self, table: pa.Table) -> dict[str, np.ndarray]:
        """Scoring calls this in place of `outputs` for a forecast with quantiles."""
        named = self.model.predict(table)
        self._kept(named["prediction"])
        return named

    def _kept(self, outputs: np.ndarray) -> np.ndarray:
        self.seen.append(task_of(self.spec.label).summary(outputs))
        return outputs


class VersionScorer:
    """Rows come from where the pipeline finds them today, and are read into the columns that the version took."""

    def __init__(self, run: StandaloneRun, version: Version) -> None:
        self._present, self._version = run.config, version
        made = Run.open((run.workspace.home / version.run).url)
        config = as_found_today(made.config, run.config)
        self._run = Run(made.folder, made.plan.model_copy(update={"config": config}))
        self._parsing = parse_settings(config, run.request.code)
        self._look = Look(run.request.code, refresh=False) if config.uses_events or run.config.uses_events else None
        self._cache = Cache()
        self._trained_with = made.config.data

    def figures(
        self, day: dt.date, partition: Partition, labels_due: bool, earlier: Sequence[MonitoredDay], known: str
    ) -> dict[str, Any] | None:
        """The fields of the day's record, or None if its rows still have the fingerprint `known`."""
        try:
            if not labels_due:
                return self._unlabelled(day, partition, earlier)
            *others, own = self._read(day, partition)
            if not own.parsed.days.get(day):
                return self._unlabelled(day, partition, earlier) if own.parsed.dropped else {}
            # The version knows the rows that it was refitted on only by their day.
            if others and repeats(own.profile, others[-1].profile, [], columns_of(self._run.config)):
                return {"note": f"Its rows repeat those of {others[-1].parsed.date}, so they are no test of the model."}
            splits = self._splits(day, [*others, own])
            # One file may hold every day, and changes whenever another is added.
            content = (
                own.parsed.key
                if self._look
                else ""
                if partition.date
                else _fingerprint(labelled(self._run, "test", splits))
            )
            if content and content == known:
                return None
            return {"content": content, **self._labelled(splits, earlier)}
        except DataError as error:
            log.warning("monitor: %s cannot be scored. %s", day, error)
            # The error may quote rows, which this record must not keep.
            return {"note": "The version cannot read the day's rows. The monitor's log has the reason."}

    @cached_property
    def _model(self) -> Scorable:
        return load_model(model_location(self._run.workspace, self._version), self._cache)

    @cached_property
    def _trained_on(self) -> RowDigests | None:
        return version_digests(self._run, self._version)

    def _first_read(self, day: dt.date) -> dt.date:
        """A forecast takes its inputs from the days before."""
        return self._trained_with.first_day(day) if self._version.split.windowing else day

    def _read(self, day: dt.date, partition: Partition) -> list[Reading]:
        """The day's partition, after those of a forecast's inputs, or else the last that the version trained on."""
        if self._look:
            return [self._built(day, self._look, keeps_unlabelled=False)]
        config, first = self._run.config, self._first_read(day)
        before = [first + dt.timedelta(days=count) for count in range((day - first).days)] or [self._version.date]
        found = (current_partition(self._present, "data", each, looking=True) for each in before if partition.date)
        profiling = ProfileSettings.of(config)
        keyed = by_key([*filter(None, found), partition], self._parsing, profiling)
        stored = stored_partitions(self._run.workspace, keyed, self._parsing, profiling, config.beam.args, day, first)
        own = stored[-1].reading
        if own.failure or set(own.absent) - set(config.label) or own.parsed.bad_rows > config.data.max_bad_rows:
            raise DataError(own.failure or "A column is absent, or too many rows are unreadable.")
        return [each.reading for each in stored]

    def _built(self, day: dt.date, look: Look, *, keeps_unlabelled: bool) -> Reading:
        """The day's rows with the version's own histories and outcome."""
        require_buildable(self._run.config)
        return rows_on(self._run.config, day, look, keeps_unlabelled=keeps_unlabelled).partitions[0].reading

    def _splits(self, day: dt.date, readings: list[Reading]) -> Splits:
        """The day as a test split. A horizon that is longer than a day is scored as far as the day goes."""
        windowing = self._version.split.windowing
        cut = "test" if windowing and windowing.horizon * windowing.step.seconds > 86_400 else None
        days = {"first_day": self._first_read(day), "last_day": day, "eval_from": day, "test_from": day}
        rule = SplitRule.model_validate({"kind": "days", "windowing": windowing, "partial_horizons": cut, **days})
        return screened(Splits(self._run.config, self._run.workspace.home, [each.parsed for each in readings], rule))

    def _labelled(self, splits: Splits, earlier: Sequence[MonitoredDay]) -> dict[str, Any]:
        if self._model.spec.encoders:
            # Tonight's transform then finds these rows embedded.
            own, day = splits.partitions[-1], splits.rule.test_from or dt.date.max
            # One file may hold every day, in shards that follow each other in time.
            ends = [each.last_day or day for each in own.shards]
            shards = own.shards[bisect.bisect_left(ends, day) : bisect.bisect_right(ends, day) + 1]
            self._cache.folders.update(embedded(self._run, [own.model_copy(update={"shards": shards})]).folders)
        model, tables = _Recording(self._model), partial(labelled, self._run, "test", splits)
        evidence = score_candidate(model, tables(), self._run.config, user_metrics(self._run.plan))
        # Raises for labels that the model cannot be scored by. Its notes quote rows, which a day's record must not.
        evidence.candidate.task.new_label_notes(evidence.classes)
        seen = SeenRows(splits.rule, self._version.trained_rows, self._trained_on).mask(tables())
        rows, copies = int(np.count_nonzero(~seen)), int(np.count_nonzero(seen))
        notes = [f"{copies:,} rows were left out, because the version has trained on them."] if copies else []
        notes += [f"Wild labels of {each.column!r} were left out: {each.count:,}." for each in splits.rule.wild_labels]
        return {
            "rows": rows,
            "note": " ".join(notes),
            **(labelled_figures(replace(evidence, seen=seen), self._version.metric) if rows else {}),
            **prediction_figures(np.concatenate(model.seen), earlier),
        }

    def _unlabelled(self, day: dt.date, partition: Partition, earlier: Sequence[MonitoredDay]) -> dict[str, Any]:
        if self._run.config.forecast:
            return {}
        model = _Recording(self._model)
        for rows in self._all_rows(day, partition):
            if (table := rows.filter(pa.array(on_days(rows, [(day, day)])))).num_rows:
                model.outputs(table.combine_chunks())
        if not model.seen:
            return {}
        outputs = np.concatenate(model.seen)
        return {"rows": len(outputs), "note": "Its labels have not come.", **prediction_figures(outputs, earlier)}

    def _all_rows(self, day: dt.date, partition: Partition) -> Iterator[pa.Table]:
        if self._look:
            shards = self._built(day, self._look, keeps_unlabelled=True).parsed.shards
            return (read_shards([(self._run.workspace.home / shard.path).url]) for shard in shards)
        settings = self._parsing.model_copy(update={"keeps_unlabelled": True})
        pieces = (piece for file in partition.files for piece in pieces_of(file, settings))
        return (batch.table for piece in pieces for batch in read_piece(piece, settings, partition.date))


def _fingerprint(tables: Iterator[pa.Table]) -> str:
    sums = (
        digests_of(table, [name for name in table.column_names if name not in (DAY, LAST_DAY, TARGET)]).sum()
        for table in tables
    )
    return f"{sum(map(int, sums)) % 2**64:x}"
