"""Partitions under a split rule: the one way to the examples of train, eval and test."""

import datetime as dt
from collections.abc import Sequence
from dataclasses import dataclass, replace

from mlcore.config import Pipeline
from mlcore.data.ingest.lists import lists_of
from mlcore.data.ingest.pieces import Piece, rows_of
from mlcore.data.ingest.split_rules import trained_rows_of
from mlcore.data.ingest.windows import windows_of
from mlcore.records.data import SPLITS, ParsedPartition, SplitName, SplitRule, TrainedRows
from mlcore.storage import Location


@dataclass(frozen=True)
class Splits:
    config: Pipeline
    home: Location
    """Where the paths of the partitions' shards start."""
    partitions: Sequence[ParsedPartition]
    rule: SplitRule
    learned: Sequence[SplitName] = ()
    """Set for a refit: the splits that its training split is made of."""

    def for_refit(self) -> "Splits":
        """Ready-made splits stay held out: they are a yardstick, and no newer than the rest."""
        # The gap that an outcome needs only guards the test score, which is settled by now.
        rule = self.rule.model_copy(update={"gap_days": min(self.rule.gap_days, self.config.split.gap_days)})
        if rule.windowing and rule.last_day and not (rule.ready_made or rule.gap_days):
            # No split holds the windows whose horizon crosses into the next, and of a short series that is most.
            end = rule.last_day + dt.timedelta(days=1)
            return replace(self, rule=rule.model_copy(update={"eval_from": end, "test_from": end}), learned=["train"])
        return replace(self, rule=rule, learned=[split for split in SPLITS if split not in rule.ready_made])

    @property
    def names(self) -> Sequence[SplitName]:
        """A refit needs the eval rows to carry a threshold over. Windows have none, and would have to be cut again."""
        return ["train"] if self.learned and self.rule.windowing else SPLITS

    def members(self, split: SplitName) -> list[SplitName]:
        """The splits whose rows this one holds."""
        names = self.learned if split == "train" and self.learned else [split]
        return [name for name in names if name != "eval" or self.rule.has_eval]

    def pieces(self, split: SplitName) -> list[Piece]:
        divide = windows_of if self.rule.windowing else lists_of if self.config.group else rows_of
        whole = self.config, self.home, self.partitions, self.rule
        return [piece for name in self.members(split) for piece in divide(*whole, name)]

    @property
    def trained_rows(self) -> TrainedRows:
        return trained_rows_of(self.rule, self.partitions, self.learned or ["train"])
