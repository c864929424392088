"""Finds the numeric labels, such as a -9999999 among prices, that would outweigh all others in a squared error.

They are looked for once, in the whole window. The split rule records them, and a piece leaves them out when it is read.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlcore.data.columns.declared import DAY, columns_of
from mlcore.data.ingest.pieces import read_shards
from mlcore.data.ingest.split_rules import on_days
from mlcore.data.ingest.splits import Splits
from mlcore.records.data import ParsedPartition, Shard, WildLabels, Windowing
from mlcore.tasks import task_class

_BLOCK_ROWS = 5_000_000
"""A larger window is screened in blocks of about this size, on Beam."""
_FEWEST_USUAL = 20
_GAP, _ALWAYS_FEW, _MOST_SHARE = 10, 3, 0.005
_WIDE_GAP, _MOST_SHARE_BEYOND_WIDE_GAP = 1000, 0.05
_TAIL_VALUES = 50
_TAIL_STEPS = 9
"""A tail leaves a gap of this many of its typical steps about once in a thousand samples."""
_PLACEHOLDER = re.compile(r"(-?9{4,}|-999)(\.9+)?")


def screened(splits: Splits) -> Splits:
    """The same splits, without the wild labels that their partitions hold."""
    config = splits.config
    if not task_class(config.task).estimates_values or config.split.keep_wild_labels:
        return splits
    blocks = math.ceil(sum(each.rows for each in splits.partitions) / _BLOCK_ROWS)
    if blocks > 1:
        from mlcore.data.beam import run_each

        exchange = splits.home / "outputs/transform"
        found = run_each(partial(_wild_in_block, splits, blocks), range(blocks), config.beam.args, exchange)
    else:
        found = [_wild_in_block(splits, 1, 0)]
    wild = [_joined(each) for parts in zip(*found, strict=True) if (each := list(filter(None, parts)))]
    return replace(splits, rule=splits.rule.model_copy(update={"wild_labels": wild}))


def _wild_in_block(splits: Splits, blocks: int, block: int) -> list[WildLabels | None]:
    """For each numeric label. The blocks take the shards in turn, so that each spans the window."""
    config, shards = splits.config, [(each, shard) for each in splits.partitions for shard in each.shards]
    single = [each for each in columns_of(config) if not each.shape]
    # A label that user code derives is not known yet, so the numbers that it is made from stand for it.
    sources = config.label_inputs if config.label_inputs is not None else config.label
    labels = [each.name for each in single if each.name in sources and each.type == "number"]
    others = [each.name for each in single if each.name not in labels and each.type in ("number", "category")]
    read = partial(_column, splits, shards[block::blocks])
    features = partial(map, read, (*others, DAY))
    return [find_wild(name, read(name).to_numpy(zero_copy_only=False), features) for name in labels]


def _joined(parts: list[WildLabels]) -> WildLabels:
    return WildLabels(
        column=parts[0].column,
        below=max((each.below for each in parts if each.below is not None), default=None),
        above=min((each.above for each in parts if each.above is not None), default=None),
        count=sum(each.count for each in parts),
        farthest=max((each.farthest for each in parts), key=abs),
        usual=(min(each.usual[0] for each in parts), max(each.usual[1] for each in parts)),
    )


def wild_in_history(table: pa.Table, windowing: Windowing) -> list[WildLabels]:
    """Of the last steps that a forecast is made from. They do not show which spikes are usual, so those stay."""

    def features() -> Iterator[pa.Array]:
        return (table[name].combine_chunks() for name in (*windowing.keys, windowing.time_column))

    return list(
        filter(None, (find_wild(name, table[name].to_numpy(), features, _WIDE_GAP) for name in windowing.labels))
    )


def obviously_wild(numbers: np.ndarray) -> WildLabels | None:
    """Those that need no other column to tell: placeholders, and numbers beyond a wide gap."""
    return find_wild("", numbers, tuple, _WIDE_GAP)


def find_wild(
    name: str, labels: np.ndarray, features: Callable[[], Iterable[pa.Array]], least_gap: float = _GAP
) -> WildLabels | None:
    """The labels beyond the nearest gap that neither a long tail nor a feature explains.

    `features` gives the other columns of the same rows, and is called only where such a gap has been found.
    """
    known = labels[np.isfinite(labels)]
    median = float(np.median(known)) if len(known) else 0.0
    distances = np.where(np.isfinite(labels), np.abs(labels - median), 0)
    # Only labels off the median count, so that where most are 0 the others do not pass as a few.
    ordered = np.sort(distances[distances > 0])
    for first in np.flatnonzero(ordered[_FEWEST_USUAL:] > _GAP * ordered[_FEWEST_USUAL - 1 : -1]) + _FEWEST_USUAL:
        far = distances >= ordered[first]
        apart = ordered[first] > least_gap * ordered[first - 1] and _stand_apart(ordered, int(first))
        if _are_placeholders(labels[far]) or (apart and not _are_explained(far, features)):
            wild, usual = labels[far], labels[~far & np.isfinite(labels)]
            return WildLabels(
                column=name,
                below=max(wild[wild < median], default=None),
                above=min(wild[wild > median], default=None),
                count=len(wild),
                farthest=labels[distances.argmax()],
                usual=(usual.min(), usual.max()),
            )
    return None


def _are_placeholders(labels: np.ndarray) -> bool:
    return all(_PLACEHOLDER.fullmatch(f"{each:.15g}") for each in np.unique(labels))


def _stand_apart(ordered: np.ndarray, first: int) -> bool:
    """Whether the distances from `first` on are few, and lie further out than the tail beneath them would reach."""
    count, gap = len(ordered) - first, ordered[first] / ordered[first - 1]
    share = _MOST_SHARE_BEYOND_WIDE_GAP if gap > _WIDE_GAP else _MOST_SHARE
    # In a Pareto tail, the steps between the logarithms of the largest values, times their rank, are exponential.
    steps = -np.diff(np.log(ordered[:first][::-1][:_TAIL_VALUES]))
    typical = np.median(steps * np.arange(1, len(steps) + 1)) / math.log(2)
    return bool(count <= max(_ALWAYS_FEW, share * len(ordered)) and count * math.log(gap) > _TAIL_STEPS * typical)


def _are_explained(far: np.ndarray, features: Callable[[], Iterable[pa.Array]]) -> bool:
    """Whether most of these rows lie side by side when sorted by one column, so that a model can learn them."""
    needed = max(2, np.count_nonzero(far) / 2)
    # Rows with equal values must not keep the order of the file, in which a burst of bad rows lies together.
    shuffled = np.random.default_rng(0).permutation(len(far))
    for column in features() if np.count_nonzero(far) > needed else ():
        in_order = far[shuffled][pc.sort_indices(column.take(shuffled)).to_numpy()]
        if np.count_nonzero(in_order[1:] & in_order[:-1]) >= needed:
            return True
    return False


def _column(splits: Splits, shards: list[tuple[ParsedPartition, Shard]], name: str) -> pa.Array:
    """Of their rows in the window."""
    rule, chunks = splits.rule, []
    for partition, shard in shards:
        table = read_shards([splits.home / shard.path], list({name, DAY}))
        if partition.role == "data" and rule.first_day and rule.last_day:
            table = table.filter(pa.array(on_days(table, [(rule.first_day, rule.last_day)])))
        chunks += table[name].chunks
    return pa.concat_arrays(chunks) if chunks else pa.array([], pa.float64())
