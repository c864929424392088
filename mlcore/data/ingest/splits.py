"""Partitions under a split rule: the one way to the examples of train, eval and test."""

from collections.abc import Sequence
from dataclasses import dataclass

from mlcore.config import Pipeline
from mlcore.data.ingest.pieces import Piece, rows_of
from mlcore.data.ingest.split_rules import trained_rows_of
from mlcore.data.ingest.windows import windows_of
from mlcore.records.data import ParsedPartition, SplitName, SplitRule, TrainedRows
from mlcore.storage import Location


@dataclass(frozen=True)
class Splits:
    config: Pipeline
    home: Location
    """Where the paths of the partitions' shards start."""
    partitions: Sequence[ParsedPartition]
    rule: SplitRule

    def pieces(self, split: SplitName) -> list[Piece]:
        if split == "eval" and not self.rule.has_eval:
            return []
        divide = windows_of if self.rule.windowing else rows_of
        return list(divide(self.config, self.home, self.partitions, self.rule, split))

    @property
    def trained_rows(self) -> TrainedRows:
        return trained_rows_of(self.rule, self.partitions)
