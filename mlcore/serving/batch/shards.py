"""Divides the input among workers, so that their outputs, in order, are the undivided output."""

import re
from dataclasses import dataclass
from typing import Self

from mlcore.data.readers.reading import read_piece
from mlcore.data.readers.rows import FilePiece
from mlcore.data.readers.settings import ParseSettings
from mlcore.errors import ConfigError


@dataclass(frozen=True)
class Portion:
    """A range of one piece's rows. Its bounds may lie outside the piece."""

    piece: FilePiece
    first: int = 0
    stop: float = float("inf")


@dataclass(frozen=True)
class Shard:
    index: int
    count: int

    @classmethod
    def parse(cls, text: str | None) -> Self:
        found = re.fullmatch(r"(\d{1,9})/(\d{1,9})", "0/1" if text is None else text.strip())
        if not found or int(found[1]) >= int(found[2]):
            raise ConfigError(f"The shard {text!r} should read I/N, counted from 0: 0/3, 1/3 and 2/3 are all of three.")
        return cls(int(found[1]), int(found[2]))

    def range_of(self, total: int) -> range:
        return range(total * self.index // self.count, total * (self.index + 1) // self.count)

    def portions(self, pieces: list[FilePiece], settings: ParseSettings) -> list[Portion]:
        """Whole pieces where there are enough of them. Otherwise the rows are counted, and divided evenly."""
        if len(pieces) >= self.count:
            return [Portion(pieces[index]) for index in self.range_of(len(pieces))]
        counts = [sum(batch.table.num_rows for batch in read_piece(piece, settings)) for piece in pieces]
        rows = self.range_of(sum(counts))
        # The last shard also takes any bad rows that follow the last good one.
        first, stop = rows.start, rows.stop + (self.index == self.count - 1)
        portions = []
        for piece, count in zip(pieces, counts, strict=True):
            if first <= count and stop > 0:
                portions.append(Portion(piece, first, stop))
            first, stop = first - count, stop - count
        return portions
