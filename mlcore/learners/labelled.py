"""A run's raw examples with their labels, for scoring an exported model."""

from collections.abc import Iterator

import pyarrow as pa

from mlcore.data.ingest.pieces import Piece
from mlcore.data.ingest.splits import Splits
from mlcore.data.run_splits import splits_of, transform_of
from mlcore.learners import learner_of
from mlcore.records.data import SplitName
from mlcore.records.training import Transformed
from mlcore.runs.run import Run


def labelled(run: Run, split: SplitName, splits: Splits | None = None) -> Iterator[pa.Table]:
    """The examples of one of the run's own splits, or of `splits`. No table is empty."""
    tables = (read_labelled(run, piece) for piece in (splits or splits_of(run)).pieces(split))
    return (table for table in tables if table.num_rows)


def read_labelled(run: Run, piece: Piece) -> pa.Table:
    table = piece.read()
    if table.num_rows and run.config.derives_label:
        transformed = transform_of(run) or run.output("transform", Transformed)
        return learner_of(run.plan).preprocessor.with_label(transformed, table)
    return table
