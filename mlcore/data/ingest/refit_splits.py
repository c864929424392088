"""The split of a refit, which trains on the rows that were held out as well."""

from dataclasses import dataclass

from mlcore.data.ingest.pieces import Piece
from mlcore.data.ingest.split_rules import trained_rows_of
from mlcore.data.ingest.splits import Splits
from mlcore.records.data import SPLITS, SplitName, TrainedRows


@dataclass(frozen=True)
class RefitSplits(Splits):
    @property
    def learned(self) -> list[SplitName]:
        """Ready-made splits stay held out: they are a yardstick, and no newer than the rest."""
        return [split for split in SPLITS if split not in self.rule.ready_made]

    def pieces(self, split: SplitName) -> list[Piece]:
        return [
            piece for each in (self.learned if split == "train" else [split]) for piece in Splits.pieces(self, each)
        ]

    @property
    def trained_rows(self) -> TrainedRows:
        return trained_rows_of(self.rule, self.partitions, self.learned)
