"""`task: ranking`: the label is a grade, and the model's scores put the rows of each group in order.

A row's target is its grade and the number of its group. A row with a grade above 0 is relevant.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from mlcore.config import Pipeline
from mlcore.errors import DataError
from mlcore.libraries import np, pa, tf
from mlcore.records.evaluation import Curves, Line
from mlcore.records.model import LabelSpec
from mlcore.tasks.base import LabelTally, Task
from mlcore.tasks.scored import Metric, Scored

CUTOFF = 10
# LightGBM takes whole grades and a table of their gains, so grades are rounded up to a fine logarithmic scale.
_LEVELS, _LEVELS_A_DOUBLING = 1024, 32


class _Order:
    """The rows by group and then by falling score. Equal scores count as every order of them does on average."""

    def __init__(self, scored: Scored) -> None:
        self.of_rows = np.unique(scored.targets[:, 1], return_inverse=True)[1]
        order, indices = np.lexsort([-scored.outputs, self.of_rows]), np.arange(len(scored))
        self.groups, self.grades, scores = self.of_rows[order], scored.targets[order, 0], scored.outputs[order]
        self.positions = indices - np.searchsorted(self.groups, self.groups)
        self.ties = np.cumsum((self.positions == 0) | (scores != np.roll(scores, 1))) - 1

    def total(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.groups, values)

    def expected(self, values: np.ndarray) -> np.ndarray:
        return np.asarray((np.bincount(self.ties, values) / np.bincount(self.ties))[self.ties])

    def ndcg(self) -> np.ndarray:
        discounts = (self.positions < CUTOFF) / np.log2(self.positions + 2)
        ideal = self.grades[np.lexsort([-self.grades, self.groups])]
        return np.asarray(self.total(self.expected(self.grades) * discounts) / self.total(ideal * discounts))

    def recall(self, first: int) -> np.ndarray:
        relevant = self.grades > 0
        return np.asarray(self.total(self.expected(relevant) * (self.positions < first)) / self.total(relevant))

    def reciprocal_rank(self) -> np.ndarray:
        relevant, indices = self.grades > 0, np.arange(len(self.ties))
        # The chance that a position holds a relevant row if none before it does, and the log of the chance of that.
        left_in_tie = np.searchsorted(self.ties, self.ties, side="right") - indices
        chances = np.minimum(np.bincount(self.ties, relevant)[self.ties] / left_in_tie, 1)
        misses = np.log((1 - chances).clip(1e-12))
        before = misses.cumsum() - misses
        is_first = chances * np.exp(before - before[indices - self.positions])
        return np.where(self.total(relevant) > 0, self.total(is_first / (self.positions + 1)), np.nan)


def _terms(measure: Callable[[_Order], np.ndarray], scored: Scored) -> list[np.ndarray]:
    """A group's value is spread over its rows, so every group counts once. One without a value does not count."""
    order = _Order(scored)
    values, sizes = measure(order), np.bincount(order.groups)
    return [(each / sizes)[order.of_rows] for each in (np.nan_to_num(values), np.isfinite(values))]


def _higher(measure: Callable[[_Order], np.ndarray]) -> Metric:
    return Metric("max", partial(_terms, measure), tolerance=0.01, ties_trivial=True)


def _centred(values: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The values less their group's mean, and each row's share of its group."""
    _, codes, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    return values - (np.bincount(codes, values) / sizes)[codes], 1 / sizes[codes]


class Ranking(Task):
    settings = ("group",)
    loss_metric = "ndcg_loss"
    metrics = {
        "ndcg": _higher(_Order.ndcg),
        "mrr": _higher(_Order.reciprocal_rank),
        **{f"recall_at_{first}": _higher(partial(_Order.recall, first=first)) for first in (1, 5, CUTOFF)},
        "ndcg_loss": Metric("min", partial(_terms, lambda order: np.nan_to_num(1 - order.ndcg()))),
    }

    @classmethod
    def check(cls, config: Pipeline) -> None:
        if not config.group or config.group in (*config.label, config.weight):
            raise ValueError("group: name the column whose rows are ranked together, such as a search's id")
        if config.data.each and config.group not in config.data.each.by:
            raise ValueError(f"group: the rows of data.each have no {config.group!r}; name a column of its `by`")
        if len(config.label) > 1 or config.derives_label:
            raise ValueError("label: a ranking reads one column of grades; name one, and remove label_inputs")
        if config.model.student:
            raise ValueError("model.student: a student learns from single rows, and a ranking from lists; remove it")

    @classmethod
    def needs_own_training(cls, config: Pipeline) -> str:
        return "task: ranking"

    @classmethod
    def key_columns(cls, config: Pipeline) -> list[str]:
        return [config.group] if config.group else []

    @classmethod
    def target_column(cls, config: Pipeline, table: pa.Table) -> pa.Array:
        grades, groups = (table[name].to_numpy() for name in (config.label[0], config.group))
        if len(odd := grades[~((grades >= 0) & (grades <= np.finfo(np.float32).max))]):
            raise DataError(
                f"The label {config.label[0]!r} holds {odd[0]:g}, which is no grade. "
                "Give 0 to a row that is not relevant, and more to a better one."
            )
        return pa.FixedSizeListArray.from_arrays(pa.array(np.stack([grades, groups], axis=1).ravel()), 2)

    @classmethod
    def tally(cls, config: Pipeline, column: pa.ChunkedArray, weights: np.ndarray) -> LabelTally:
        grades, groups = _pairs(column).T
        return LabelTally(rows=len(column), mean=[grades.mean()], variance=[_centred(grades, groups)[0].var()])

    @classmethod
    def label_spec(cls, config: Pipeline, tallies: Sequence[LabelTally]) -> LabelSpec:
        mean = float(np.average([each.mean[0] for each in tallies], weights=[each.rows for each in tallies]))
        if max(each.variance[0] for each in tallies) <= 1e-18 * mean**2:
            raise DataError(
                f"No two training rows with the same {config.group!r} differ in {config.label[0]!r}, so there is no "
                "order to learn. Check `group`, and include the items that were shown and not chosen."
            )
        return LabelSpec(task=config.task, names=config.label, shape=[2], mean=[mean])

    def targets(self, column: pa.Array | pa.ChunkedArray) -> np.ndarray:
        return _pairs(column)

    def groups(self, targets: np.ndarray) -> np.ndarray:
        return targets[:, 1]

    @property
    def units(self) -> int:
        return 1

    @property
    def output_shape(self) -> list[int]:
        return []

    def losses(self, raw: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        """The cross-entropy of each list's softmax, against the shares of its grades above its lowest (ListNet)."""
        distinct, lists = tf.unique(targets[:, 1])

        def over_list(reduce: Callable[..., tf.Tensor], values: tf.Tensor) -> tf.Tensor:
            return tf.gather(reduce(values, lists, tf.size(distinct)), lists)

        scores, total = tf.reshape(raw, [-1]), partial(over_list, tf.math.unsorted_segment_sum)
        scores -= tf.stop_gradient(over_list(tf.math.unsorted_segment_max, scores))
        gains = targets[:, 0] - over_list(tf.math.unsorted_segment_min, targets[:, 0])
        mean_length = tf.cast(tf.size(lists) / tf.size(distinct), tf.float32)
        return mean_length * tf.math.divide_no_nan(gains, total(gains)) * (tf.math.log(total(tf.exp(scores))) - scores)

    def outputs(self, raw: tf.Tensor) -> tf.Tensor:
        return tf.reshape(raw, [-1])

    def tree_objective(self, booster: int) -> dict[str, Any]:
        gains = [2 ** (level / _LEVELS_A_DOUBLING) - 1 for level in range(_LEVELS)]
        return {"objective": "lambdarank", "label_gain": gains, "eval_at": [CUTOFF]}

    def tree_targets(self, targets: np.ndarray) -> np.ndarray:
        levels = np.ceil(_LEVELS_A_DOUBLING * np.log2(1 + targets[:, :1] / self.label.mean))
        return np.asarray(levels.clip(max=_LEVELS - 1))

    def blend_losses(self, scored: Scored, terms: np.ndarray) -> np.ndarray:
        """How badly a multiple of the scores explains the grades within each group. Unlike NDCG it is smooth."""
        grades, groups = scored.targets.T
        (grades, shares), (scores, _) = _centred(grades / self.label.mean, groups), _centred(terms, groups)
        slope = max(shares @ (scores * grades), 0) / (shares @ scores**2 or 1)
        return np.asarray((grades - slope * scores) ** 2 * shares / shares.mean())

    def trivial(self, scored: Scored) -> tuple[str, Scored]:
        return "a random order", replace(scored, outputs=np.zeros(len(scored)), extra={})

    def outcomes(self, scored: Scored) -> Counter[Any]:
        """At each of the first positions: the sum of the grades, and the number of rows."""
        order = _Order(scored)
        sums = [np.bincount(order.positions, each)[:CUTOFF] for each in (order.expected(order.grades), None)]
        return Counter(dict(np.ndenumerate(np.array(sums))))

    def plots(self, candidate: Scored, baseline: Scored | None, outcomes: Counter[Any]) -> Curves:
        means = [outcomes[0, index] / outcomes[1, index] for index in range(CUTOFF) if outcomes[1, index]]
        return Curves(grades=Line(x=list(range(1, len(means) + 1)), y=means))


def _pairs(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    lists = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    return np.asarray(lists.flatten().to_numpy().reshape(-1, 2))
