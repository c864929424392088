"""Reads the test rows with an earlier model's inputs beside the run's own, so that a changed feature is still compared.

Such an input is a further column, named by a prefix and the name that it has in the files.
"""

import datetime as dt
from collections.abc import Sequence
from dataclasses import dataclass, replace

from mlcore.config import Pipeline
from mlcore.config.history import HistoryColumn
from mlcore.data.columns.declared import Column, columns_of, name_in_file, prefix_of_version
from mlcore.data.events.needs import Span
from mlcore.data.events.rows import Look
from mlcore.data.events.versions import rebuilt_test_days, with_histories_of
from mlcore.data.ingest.partitions import read_partitions
from mlcore.data.ingest.pieces import Piece, may_hold
from mlcore.data.ingest.splits import Splits
from mlcore.data.ingest.windows import Windows
from mlcore.data.readers.settings import parse_settings
from mlcore.errors import DataError
from mlcore.records.data import Partition
from mlcore.records.model import ModelSpec
from mlcore.runs.run import Run


@dataclass(frozen=True)
class ComparisonRows:
    """The test split of a run, with the inputs of the earlier models that have been added."""

    run: Run
    splits: Splits
    sources: Sequence[Partition]
    """The files that the partitions were read from."""
    columns: Sequence[Column] = ()
    models: Sequence[tuple[str, ModelSpec]] = ()
    """Those whose inputs differ from the run's, each with its prefix."""
    with_histories: Pipeline | None = None
    """The run's settings with those models' histories, if they have others."""

    def with_inputs_of(self, version: int, spec: ModelSpec, config: Pipeline) -> "ComparisonRows":
        """`config` is what the version was trained under. Raises DataError if the files no longer give its inputs."""
        prefix, before = prefix_of_version(version), self.with_histories or self.run.config
        joined = with_histories_of(config, before, prefix)
        taken = {each.name for each in spec.inputs if not isinstance(config.features.get(each.name), HistoryColumn)}
        own = [each.model_copy(update={"role": "other"}) for each in columns_of(self.run.config)]
        needed = [each.model_copy(update={"role": "other"}) for each in columns_of(config) if each.name in taken]
        columns = [each.model_copy(update={"name": prefix + each.name}) for each in needed if each not in own]
        ours, theirs = self.splits.rule.windowing, spec.windowing
        needs_other_windows = ours and theirs and not theirs.shapes.items() <= ours.shapes.items()
        needs_other_columns = columns or joined is not before
        if not (needs_other_columns or needs_other_windows):
            return self
        added = replace(
            self, with_histories=joined, columns=[*self.columns, *columns], models=[*self.models, (prefix, spec)]
        )
        return replace(added, splits=added._read_again()) if needs_other_columns else added

    def pieces(self) -> list[Piece]:
        windowings = tuple((prefix, spec.windowing) for prefix, spec in self.models if spec.windowing)
        pieces = self.splits.pieces("test")
        return [replace(each, earlier=windowings) if isinstance(each, Windows) else each for each in pieces]

    def _read_again(self) -> Splits:
        run, rule = self.run, self.splits.rule
        if (config := self.with_histories or run.config).uses_events:
            look = Look(run.plan.code, run.plan.date, self.sources)
            return replace(self.splits, partitions=rebuilt_test_days(config, self.splits, look, self.columns))
        # A forecast's history, or a group, may begin before the test days.
        spans = run.config.spans_partitions
        before = [each for each in self.splits.partitions if spans or may_hold(each, rule, "test")]
        sources = {(each.date, each.role): each for each in self.sources}
        parsing = parse_settings(run.config, run.plan.code, self.columns)
        files, days = [sources[each.date, each.role] for each in before], Span(rule.first_day or dt.date.min, run.date)
        stored = read_partitions(run.workspace, run.config, files, parsing, days)
        for own, reading in zip(before, (each.reading for each in stored), strict=True):
            absent = [each.name for each in self.columns if each.name in reading.absent]
            if absent and may_hold(own, rule, "test"):
                raise DataError(f"it needs the column {name_in_file(absent[0])!r}, which the files no longer have")
            if reading.failure or reading.parsed.rows != own.rows:
                names = ", ".join(dict.fromkeys(repr(name_in_file(each.name)) for each in self.columns))
                raise DataError(f"the files hold values of {names} that it cannot read")
        return replace(self.splits, partitions=[each.reading.parsed for each in stored])
