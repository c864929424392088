"""A category's most frequent values, in the fields where TFDV expects them.

Arrow counts each table exactly, several times faster than TFDV's sketch estimates it. Keeping only the head of the
counts bounds the memory for a column of ids.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_TOP_VALUES = 20
_LONGEST = 1024


@dataclass
class ValueCounts:
    listed: int
    counts: Counter[str] = field(default_factory=Counter)
    distinct: int = 0
    """Exact up to `listed`, and a lower bound from there."""

    def add(self, values: pa.Array) -> None:
        counted = values.value_counts()
        rows = counted.field("counts").to_numpy()
        head = np.argsort(-rows, kind="stable")[: self._kept]
        names = pc.utf8_slice_codeunits(counted.field("values").take(head), 0, _LONGEST)
        counts = Counter(dict(zip(names.to_numpy(zero_copy_only=False), rows[head].tolist(), strict=True)))
        self.merge(ValueCounts(self.listed, counts, len(counted)))

    def merge(self, other: "ValueCounts") -> None:
        self.counts.update(other.counts)
        self.distinct = max(self.distinct, other.distinct, len(self.counts))
        if len(self.counts) > self._kept:
            self.counts = Counter(dict(self.counts.most_common(self._kept)))

    def fill(self, stats: Any) -> None:
        """Complete a `StringStatistics`."""
        stats.unique = self.distinct
        for rank, (value, rows) in enumerate(self.counts.most_common(self.listed)):
            stats.rank_histogram.buckets.add(low_rank=rank, high_rank=rank, label=value, sample_count=rows)
            if rank < _TOP_VALUES:
                stats.top_values.add(value=value, frequency=rows)

    @property
    def _kept(self) -> int:
        """More than are listed, since a value near the cut in one table may be above it in the sum."""
        return 2 * self.listed
