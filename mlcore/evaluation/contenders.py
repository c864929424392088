"""Scores the candidate and its rivals in one pass over the test rows."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from mlcore.config import Pipeline
from mlcore.data.columns.declared import BLOCK, SLICE, TARGET, prefix_of_version
from mlcore.data.ingest.pieces import unprefixed
from mlcore.errors import DataError, MlcoreError
from mlcore.evaluation.evidence import Evidence
from mlcore.evaluation.scoring import Model, join_parts, score_table
from mlcore.evaluation.seen_rows import SeenRows
from mlcore.evaluation.statistical import statistical_baseline
from mlcore.tasks.scored import Scored, UserMetric

logger = logging.getLogger(__name__)
_MOST_REFUSALS = 2000
"""For one table. After that many, a stretch of rows that the baseline refuses is left out whole."""


@dataclass(frozen=True)
class Contender:
    load: Callable[[], Model] | None
    """None if it cannot be scored."""
    seen: SeenRows
    version: int | None = None
    why_not: str = "its files are gone"


def gather(
    tables: Iterable[pa.Table],
    candidate: Contender,
    earlier: Sequence[Contender],
    config: Pipeline,
    extra: Mapping[str, UserMetric],
    skip_gate: bool = False,
) -> Evidence:
    """What the gate needs to know. `earlier` holds the baseline, if there is one, and then the best recent version."""
    contest = Contest(candidate, earlier, config, extra, skip_gate)
    for table in tables:
        contest.add(table)
    evidence = contest.evidence()
    notes = evidence.candidate.task.new_label_notes(contest.classes)
    return replace(evidence.with_seen([each.seen.mask() for each in (candidate, *earlier)]), notes=notes)


class Contest:
    """The scores of every model on the tables that have been added."""

    def __init__(
        self,
        candidate: Contender,
        earlier: Sequence[Contender],
        config: Pipeline,
        extra: Mapping[str, UserMetric],
        skip_gate: bool,
    ) -> None:
        assert candidate.load
        self._model, self._seen, self._config, self._extra = candidate.load(), candidate.seen, config, extra
        self._scores: list[Scored] = []
        self._columns: list[pa.Table] = []
        self.rivals = [Rival(each, config.weight, extra, skip_gate) for each in earlier]
        self.classes = Counter[str]()

    def add(self, table: pa.Table) -> None:
        config, scored = self._config, score_table(self._model, table, self._config.weight, self._extra)
        self._scores.append(replace(scored, statistical=statistical_baseline(table, self._model.spec)))
        self._seen.add(table)
        if config.classifies:
            self.classes.update({each["values"]: each["counts"] for each in table[TARGET].value_counts().to_pylist()})
        sources = {name: SLICE + name if config.forecast else name for name in config.gate.slices} | {BLOCK: BLOCK}
        present = {name: source for name, source in sources.items() if source in table.column_names}
        self._columns.append(table.select(list(present.values())).rename_columns(list(present)))
        for rival in self.rivals:
            rival.add(table, self._scores[-1])

    def evidence(self) -> Evidence:
        """But for the rows that each model has trained on, which only the whole split shows."""
        scored, columns = join_parts(self._scores), pa.concat_tables(self._columns)
        alone = Evidence(
            candidate=scored,
            blocks=columns[BLOCK].to_numpy() if BLOCK in columns.column_names else None,
            slice_columns={name: columns[name] for name in columns.column_names if name != BLOCK},
        )
        baseline, best, *_ = *(rival.joined_with(alone) for rival in self.rivals), None, None
        return replace(baseline or alone, against_best=best)


class Rival:
    """An earlier version's scores so far, or the reason why it cannot be compared."""

    def __init__(self, contender: Contender, weight: str | None, extra: Mapping[str, UserMetric], skip: bool) -> None:
        self._scores: list[Scored] = []
        self._refused: list[np.ndarray] = []
        self.why_refused = ""
        self.fault: str | None = None
        self._contender, self._weight, self._extra, self._skip = contender, weight, extra, skip
        if contender.load is None:
            self.fault = contender.why_not
            return
        with self._failing_closed("it could not be loaded"):
            self._model = contender.load()

    def add(self, table: pa.Table, candidate: Scored) -> None:
        if self.fault:
            return
        table = unprefixed(table, prefix_of_version(self._contender.version or 0))
        self._contender.seen.add(table)
        with self._failing_closed("it failed on the test rows"):
            refused = np.ones(table.num_rows, bool)
            for rows, scored in self._scorable(table):
                refused[rows] = False
                # Other quantiles have another loss and cover another share.
                same = scored.label.quantiles == candidate.label.quantiles
                self._scores.append(scored if same else replace(scored, quantiles=None))
            self._refused.append(refused)

    def joined_with(self, evidence: Evidence) -> Evidence:
        evidence = replace(evidence, version=self._contender.version, why_refused=self.fault or self.why_refused)
        if self.fault or not self._scores:
            return evidence.not_compared(self.fault or f"it failed on the test rows ({self.why_refused})")
        refused = np.concatenate(self._refused)
        return replace(
            evidence,
            # A neighbour stands in for each refused row, which keeps the two models' rows in step.
            baseline=Scored.joined(self._scores).take(np.cumsum(~refused) - 1),
            refused=refused,
        )

    def _scorable(self, table: pa.Table) -> Iterator[tuple[slice, Scored]]:
        """The stretches of rows that the model takes, in order. An error names no row, so a stretch is halved."""
        waiting, refusals = [slice(0, table.num_rows)], 0
        while waiting:
            rows = waiting.pop()
            try:
                scored = score_table(self._model, table[rows], self._weight, self._extra)
            except DataError as error:
                self.why_refused = self.why_refused or _first_sentence(error)
                refusals += 1
                middle = (rows.start + rows.stop) // 2
                if middle > rows.start and refusals < _MOST_REFUSALS:
                    waiting += [slice(middle, rows.stop), slice(rows.start, middle)]
            else:
                yield rows, scored

    @contextmanager
    def _failing_closed(self, what: str) -> Iterator[None]:
        """The error may be transient, and going on without the comparison could let a worse model through."""
        try:
            yield
        except Exception as error:
            cause = f"{what} ({type(error).__name__}: {_first_sentence(error)})"
            if not self._skip:
                raise MlcoreError(
                    f"The model cannot be compared with version {self._contender.version}: {cause}. Run the stage "
                    "again. If that version is damaged for good, restore its files or use --skip-gate."
                ) from error
            logger.debug("Version %s failed.", self._contender.version, exc_info=True)
            self.fault = cause


def _first_sentence(error: Exception) -> str:
    return next(iter(str(error).strip().splitlines()), "").partition(". ")[0][:200].rstrip(".")
