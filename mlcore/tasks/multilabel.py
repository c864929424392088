"""`task: multilabel`: each row has any number of tags, and the model gives every tag a chance of its own.

Targets have a column for each tag, and a last one for any tag that training never saw. Metrics count that as a tag to
which the model gives no chance.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from mlcore.config import Pipeline
from mlcore.config.events import is_of_label
from mlcore.config.gate import ThresholdTarget
from mlcore.errors import DataError
from mlcore.libraries import np, pa, special, tf
from mlcore.records.evaluation import Curves, TagScore
from mlcore.records.model import LabelSpec
from mlcore.tasks.base import LabelTally, ServedColumn, Task
from mlcore.tasks.binary import Binary, average_precision, is_positive
from mlcore.tasks.classification import (
    MOST_NEW_SHARE,
    SMALLEST_PROBABILITY,
    log_odds_of_likeliest,
    new_class_notes,
    value_counts,
)
from mlcore.tasks.scored import Metric, Scored

MOST_TAGS = 500
Formula = Callable[..., "np.ndarray"]


def _chances(scored: Scored) -> np.ndarray:
    return np.pad(scored.outputs, [(0, 0), (0, 1)])


def _scores(scored: Scored) -> list[np.ndarray]:
    return [_chances(scored), scored.targets == 1, scored.targets == 0]


def _counts(scored: Scored) -> list[np.ndarray]:
    """Whether each tag is predicted rightly, is predicted, and is there."""
    predicted, present = np.pad(scored.outputs >= scored.threshold, [(0, 0), (0, 1)]), scored.targets == 1
    return [predicted & present, predicted, present]


def _log_losses(targets: np.ndarray, chances: np.ndarray) -> np.ndarray:
    likelihood = np.where(targets == 1, chances, 1 - chances.astype(np.float64))
    return np.asarray(-np.log(likelihood.clip(SMALLEST_PROBABILITY)).sum(axis=1))


def _log_loss_terms(scored: Scored) -> list[np.ndarray]:
    return [_log_losses(scored.targets, _chances(scored)), np.full(len(scored), len(scored.label.classes))]


def _f1(right: Any, predicted: Any, present: Any) -> np.ndarray:
    return np.asarray(2 * right / (predicted + present))


def _micro(formula: Formula, tag_axis: int) -> Formula:
    """Of all tags together."""
    return lambda *sums: formula(*(each.sum(axis=tag_axis) for each in sums))


def _macro(formula: Formula) -> Formula:
    """The mean over the tags for which it is defined."""

    def mean(*sums: np.ndarray) -> np.ndarray:
        values = formula(*sums)
        return np.asarray(np.nansum(values, axis=-1) / np.isfinite(values).sum(axis=-1))

    return mean


class Multilabel(Task):
    settings = ("threshold",)
    loss_metric = "log_loss"
    main_output = "probabilities"
    metrics = {
        "micro_pr_auc": Metric(
            "max", _scores, _micro(average_precision, -2), by_score=True, tolerance=0.01, ties_trivial=True
        ),
        "macro_pr_auc": Metric(
            "max", _scores, _macro(average_precision), by_score=True, tolerance=0.01, suits_trivial=False
        ),
        "micro_f1": Metric("max", _counts, _micro(_f1, -1), tolerance=0.02, suits_trivial=False),
        "macro_f1": Metric("max", _counts, _macro(_f1), tolerance=0.02, suits_trivial=False),
        "log_loss": Metric("min", _log_loss_terms),
    }

    @classmethod
    def label_type(cls, config: Pipeline) -> str:
        return "category" if len(config.label) > 1 else "tags"

    @classmethod
    def check(cls, config: Pipeline) -> None:
        if config.derives_label or config.outcome:
            raise ValueError("label: a multilabel task reads its tags from the rows; remove label_inputs and outcome")
        if any(is_of_label(config, each) for each in config.histories.values()):
            raise ValueError("features: a multilabel task takes no history of its label; take one of a log of events")
        if isinstance(config.threshold, ThresholdTarget):
            raise ValueError("threshold: a multilabel task takes a number, which holds for every tag")

    @classmethod
    def needs_own_training(cls, config: Pipeline) -> str:
        return "task: multilabel"

    @classmethod
    def means_no_label(cls, config: Pipeline, marker: str) -> bool:
        return len(config.label) > 1

    @classmethod
    def spelling(cls, value: str) -> str:
        return Binary.spelling(value)

    @classmethod
    def target_column(cls, config: Pipeline, table: pa.Table) -> pa.Array | pa.ChunkedArray:
        """The lists of tags. Of several columns, each one's name is a tag."""
        if len(config.label) == 1:
            return table[config.label[0]]
        present = np.stack([_flags(name, table[name]) for name in config.label], axis=1)
        ends = np.append(0, present.sum(axis=1).cumsum()).astype(np.int32)
        return pa.ListArray.from_arrays(ends, pa.array(config.label).take(present.nonzero()[1]))

    @classmethod
    def tally(cls, config: Pipeline, column: pa.ChunkedArray, weights: np.ndarray) -> LabelTally:
        names = column.combine_chunks().flatten().unique()[: MOST_TAGS + 1].to_pylist()
        totals = weights @ _multi_hot(column, names)[:, :-1]
        classes = dict(zip(names, totals.tolist(), strict=True))
        return LabelTally(rows=len(column), classes=classes, weight=[float(weights.sum())])

    @classmethod
    def label_spec(cls, config: Pipeline, tallies: Sequence[LabelTally]) -> LabelSpec:
        found: Counter[str] = Counter()
        for each in tallies:
            found.update(each.classes)
        if not 0 < len(found) <= MOST_TAGS:
            raise DataError(
                f"The training split has {'more' if found else 'no'} tags in {', '.join(map(repr, config.label))}, and "
                f"a model needs 1 to {MOST_TAGS}. {'Merge the rare ones' if found else 'Check the column'}."
            )
        tags, total = config.label if len(config.label) > 1 else sorted(found), sum(each.weight[0] for each in tallies)
        shares = [found[tag] / total for tag in tags]
        return LabelSpec(task=config.task, names=config.label, classes=tags, shares=shares, shape=[len(tags) + 1])

    def targets(self, column: pa.Array | pa.ChunkedArray) -> np.ndarray:
        return _multi_hot(column, self.label.classes)

    @property
    def units(self) -> int:
        return len(self.label.classes)

    @property
    def output_shape(self) -> list[int]:
        return [self.units]

    @property
    def initial_bias(self) -> list[float]:
        return list(special.logit(np.clip(self.label.shares, 1e-6, 1 - 1e-6)).tolist())

    def losses(self, raw: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        logits = tf.reshape(raw, [-1, self.units])
        return tf.reduce_sum(tf.nn.sigmoid_cross_entropy_with_logits(targets[:, : self.units], logits), axis=1)

    def outputs(self, raw: tf.Tensor) -> tf.Tensor:
        return tf.sigmoid(tf.reshape(raw, [-1, self.units]))

    def tree_objective(self, booster: int) -> dict[str, Any]:
        return {"objective": "binary"}

    def tree_targets(self, targets: np.ndarray) -> np.ndarray:
        return targets[:, :-1]

    def blend_losses(self, scored: Scored, terms: np.ndarray) -> np.ndarray:
        return _log_losses(scored.targets[:, :-1], terms)

    def named_outputs(self, outputs: tf.Tensor, threshold: float) -> dict[str, tf.Tensor]:
        """`prediction` has the predicted tags as one text, such as `a|b`."""
        chosen = tf.where(outputs >= threshold, [f"|{tag}" for tag in self.label.classes], "")
        joined = tf.strings.regex_replace(tf.strings.reduce_join(chosen, axis=1), r"^\|", "", replace_global=False)
        return {"prediction": joined, "probabilities": outputs}

    @property
    def served_columns(self) -> dict[str, ServedColumn]:
        return {"prediction": ServedColumn(pa.string(), "prediction")} | {
            f"probability_{tag}": ServedColumn(pa.float32(), "probabilities", position)
            for position, tag in enumerate(self.label.classes)
        }

    def explained(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return log_odds_of_likeliest(outputs)

    def trivial(self, scored: Scored) -> tuple[str, Scored]:
        outputs = np.broadcast_to(self.label.shares, scored.outputs.shape)
        return "a constant prediction", replace(scored, outputs=outputs, extra={})

    def thresholded(self, scored: Scored) -> Scored:
        label, chances = self.label.model_copy(update={"task": "binary"}), scored.outputs.ravel()
        outputs, weights = np.stack([1 - chances, chances], axis=1), scored.row_weights.repeat(self.units)
        return Scored(label, scored.targets[:, :-1].ravel(), outputs, weights)

    def for_user_metric(self, scored: Scored) -> tuple[np.ndarray, np.ndarray]:
        return scored.targets[:, :-1], scored.outputs

    def label_counts(self, column: pa.ChunkedArray) -> Counter[str]:
        """An empty name counts the rows without a tag."""
        return value_counts(column.combine_chunks().flatten()) + Counter({"": column.null_count})

    def new_label_notes(self, counts: Counter[str]) -> list[str]:
        if list(counts) == [""]:
            raise DataError(
                f"No test row has a tag in {self.label.names[0]!r}. If tags come late, raise `schedule.lag_days`; "
                "if they are rare, enlarge the test split."
            )
        tags = Counter({tag: count for tag, count in counts.items() if tag})
        return new_class_notes(self.label, tags, tags.keys() - set(self.label.classes), MOST_NEW_SHARE, "test tags")

    def outcomes(self, scored: Scored) -> Counter[Any]:
        return Counter(dict(np.ndenumerate(np.sum(_counts(scored), axis=1))))

    def plots(self, candidate: Scored, baseline: Scored | None, outcomes: Counter[Any]) -> Curves:
        chances, tags = _chances(candidate), []
        for index, tag in enumerate([*self.label.classes, None]):
            right, predicted, present = (np.float64(outcomes[kind, index]) for kind in range(3))
            ranks = np.unique(-chances[:, index], return_inverse=True)[1]
            sides = (np.bincount(ranks, candidate.row_weights * (candidate.targets[:, index] == on)) for on in (1, 0))
            with np.errstate(all="ignore"):
                values = average_precision(*sides), right / predicted, right / present, _f1(right, predicted, present)
            pr_auc, precision, recall, f1 = (float(each) if np.isfinite(each) else None for each in values)
            tags.append(TagScore(tag=tag, rows=int(present), pr_auc=pr_auc, precision=precision, recall=recall, f1=f1))
        return Curves(tags=sorted((each for each in tags if each.tag or each.rows), key=lambda each: -each.rows))


def _flags(name: str, column: pa.ChunkedArray) -> np.ndarray:
    encoded = column.combine_chunks().dictionary_encode()
    sides = {value: is_positive(value, None) for value in encoded.dictionary.to_pylist()}
    if odd := [value for value, side in sides.items() if side is None]:
        raise DataError(f"The label {name!r} holds {odd[0][:80]!r}. Write 0 or 1, true or false, or yes or no.")
    return np.asarray(np.array(list(sides.values()), bool)[encoded.indices.to_numpy()])


def _multi_hot(column: pa.Array | pa.ChunkedArray, tags: Sequence[str]) -> np.ndarray:
    """[rows, tags + 1], where the last column is for all other tags."""
    lists = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    encoded, index_of = lists.flatten().dictionary_encode(), {tag: index for index, tag in enumerate(tags)}
    indices = np.array([index_of.get(tag, -1) for tag in encoded.dictionary.to_pylist()], np.intp)
    rows = np.repeat(np.arange(len(lists)), lists.value_lengths().fill_null(0).to_numpy())
    present = np.zeros((len(lists), len(tags) + 1), np.float32)
    present[rows, indices[encoded.indices.to_numpy()]] = 1
    return present
