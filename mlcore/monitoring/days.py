"""Makes the record of one day, from its rows and the scores that were kept."""

import datetime as dt
import functools
import logging
from collections.abc import Iterator

from mlcore.data.events.needs import DAY, Span
from mlcore.errors import DataError, MissingDataError
from mlcore.evaluation.metric_names import gate_direction
from mlcore.monitoring.day_rows import AbsentColumns, DayReader, DayRows
from mlcore.monitoring.inputs import WEEK, InputWatch
from mlcore.monitoring.kept_scores import KeptScores, kept_in, most_given
from mlcore.monitoring.scoring import Fields, VersionScorer
from mlcore.records.data import Partition
from mlcore.records.monitoring import MonitoredDay, VersionScore
from mlcore.records.validation import Anomaly
from mlcore.registry.state import State
from mlcore.runs.run import StandaloneRun
from mlcore.serving.score_log import ScoreLog, Scores
from mlcore.storage.fingerprints import fingerprint

log = logging.getLogger(__name__)

_NOT_JOINED = "No kept score could be joined with a row. `predict.key` has to name columns that tell the rows apart."
# An error may quote rows, which a day's record must not keep.
_UNREADABLE = "The version cannot read the day's rows. The monitor's log has the reason."


class DayRecorder:
    def __init__(self, run: StandaloneRun, state: State, watch: InputWatch) -> None:
        self._run, self._state, self._watch, self._log = run, state, watch, ScoreLog(run.workspace)
        self._scorer = functools.lru_cache(maxsize=2)(lambda number: VersionScorer(run, state.versions[number]))

    def record(
        self, day: dt.date, partition: Partition, live: int | None, known: MonitoredDay | None, *, labels_due: bool
    ) -> MonitoredDay | None:
        """It is about the version whose scores were kept, or else about `live`. None if there is neither."""
        config, stamp = self._run.config, self._log.stamp(day)
        # A forecast's examples are windows, which have no key. A version that has trained on the day did not serve it.
        earlier = {number for number, version in self._state.versions.items() if version.date < day}
        parts = [] if config.has_windows else [part for part in self._log.read(day) if part.version in earlier]
        kept = kept_in(given, config.key) if (given := most_given(parts)) else None
        if (number := kept.version if kept else live) is None:
            return None
        if number in self._state.removed:
            return known or self._day(day, number, {"note": "Retention removed the version before the day was scored."})
        reader = self._scorer(number).reader
        try:
            rows = reader.read(day, partition, labels_due=labels_due, with_key=kept is not None)
        except DataError as error:
            return self._day(day, number, _unreadable(day, error))
        if rows is None:
            return self._day(day, number, {})
        content = fingerprint(rows.content, labels_due, stamp, config.key)
        if known and known.content == content:
            return known
        self._watch.keep(day, reader.run.config, rows.profile)
        if partition.date is None:
            self._profile_week(reader, partition, self._state.versions[number].date)
        figures = self._figures(rows, number, kept) | {"content": content}
        if rows.labelled and any(part.trial or part.version != number for part in parts):
            figures["versions"] = list(self._by_version(day, partition, parts, self._state.versions[number].metric))
        return self._day(day, number, figures)

    def _by_version(
        self, day: dt.date, partition: Partition, parts: list[Scores], metric: str
    ) -> Iterator[VersionScore]:
        for number, trial in sorted(
            {(each.version, each.trial) for each in parts if each.version not in self._state.removed}
        ):
            own = [each for each in parts if (each.version, each.trial) == (number, trial)]
            scorer = self._scorer(number)
            try:
                rows = scorer.reader.read(day, partition, labels_due=True, with_key=True)
                found = scorer.figures(rows, kept_in(own, self._run.config.key)) if rows else {}
            except DataError as error:
                log.warning("monitor: version %d cannot be judged on %s. %s", number, day, error)
                continue
            if metrics := found.get("metrics"):
                score, margin = metrics.get(metric), found["margins"].get(metric)
                yield VersionScore(version=number, trial=trial, rows=found["rows"], score=score, margin=margin)

    def _figures(self, rows: DayRows, number: int, kept: KeptScores | None) -> Fields:
        try:
            if figures := self._scorer(number).figures(rows, kept):
                return figures
            figures = self._scorer(number).figures(rows, None)
        except DataError as error:
            return {"note": _unreadable(rows.day, error)["note"]}
        return figures | {"note": f"{_NOT_JOINED} {figures['note']}".strip()}

    def _profile_week(self, reader: DayReader, partition: Partition, last: dt.date) -> None:
        """Runs judge one file with every day as a whole, and so know no good days to compare the first ones with."""
        for day in Span(last - (WEEK - 1) * DAY, last).days:
            if not self._watch.knows(day) and (rows := reader.read(day, partition, labels_due=False)):
                self._watch.keep(day, reader.run.config, rows.profile)

    def _day(self, day: dt.date, number: int, fields: Fields) -> MonitoredDay:
        metric = self._state.versions[number].metric
        # By the version's own settings, which may differ from today's. A day without a score needs no direction.
        direction = gate_direction(self._scorer(number).reader.run.config, metric) if fields.get("metrics") else "max"
        return MonitoredDay(date=day, version=number, metric=metric, direction=direction, **fields)


def _unreadable(day: dt.date, error: DataError) -> Fields:
    log.warning("monitor: %s cannot be scored. %s", day, error)
    absent = error.names if isinstance(error, AbsentColumns) else []
    anomalies = [Anomaly(check="read", column=name, message=f"The column {name!r} is absent.") for name in absent]
    if not absent and not isinstance(error, MissingDataError):
        anomalies = [Anomaly(check="read", message=_UNREADABLE)]
    return {"note": _UNREADABLE, "anomalies": anomalies}
