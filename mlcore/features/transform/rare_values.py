"""The default `min_count` of a category: lower where the usual one would hide values that come back."""

import numpy as np
import pyarrow as pa

from mlcore.config import Pipeline
from mlcore.data.columns.category.tensors import Categories
from mlcore.data.ingest.splits import Splits

# In a larger table, `max_size` is reached before rare values make up much of it.
_MOST_ROWS = 500_000
_MOST_HIDDEN_SHARE = 0.02
# With more rows whose value is theirs alone, a column is largely one of ids, which a network would learn by heart.
_MOST_SINGLE_SHARE = 0.25


def with_min_counts(config: Pipeline, splits: Splits) -> Pipeline:
    # No held-out row has a known value in the column that the split goes by.
    keys = [splits.rule.key], splits.rule.grouping and splits.rule.grouping.columns
    names = [
        n for n, each in config.features.items() if each.type == "category" and not (each.min_count or [n] in keys)
    ]
    pieces = splits.pieces("train")
    if not (names and pieces) or sum(each.rows for each in splits.partitions) > _MOST_ROWS:
        return config
    rows = pa.concat_tables(each.read().select(list({*names, config.weight or names[0]})) for each in pieces)
    weights = rows[config.weight].fill_null(1).to_numpy() if config.weight else np.ones(len(rows))
    counts = {name: min_count(rows[name], weights) for name in names}
    changed = {name: config.features[name].model_copy(update={"min_count": count}) for name, count in counts.items()}
    return config.model_copy(update={"features": config.features | changed})


def min_count(values: pa.ChunkedArray, weights: np.ndarray) -> int | None:
    """None for the usual one. Weights that are whole numbers count as so many rows, as in an export of GROUP BY."""
    ids = values.combine_chunks().dictionary_encode(null_encoding="encode").indices.to_numpy()
    rows = np.bincount(ids)
    seen = np.maximum(rows, np.bincount(ids, weights)) if (weights % 1 == 0).all() else rows
    if seen[(rows < Categories.min_count) & (seen > 1)].sum() <= _MOST_HIDDEN_SHARE * seen.sum():
        return None
    return 1 if np.sum(seen == 1) <= _MOST_SINGLE_SHARE * seen.sum() else 2
