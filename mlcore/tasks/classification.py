"""What the binary and the multiclass task share: each row has one class, and the model gives every class a chance."""

from __future__ import annotations

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

from mlcore.config import Pipeline
from mlcore.errors import DataError
from mlcore.libraries import np, pa, tf
from mlcore.records.evaluation import Confusion, Curves
from mlcore.records.model import LabelSpec
from mlcore.records.monitoring import Estimate
from mlcore.tasks.base import LabelTally, ServedColumn, Task
from mlcore.tasks.scored import Scored

MAX_CLASSES = 10_000
# What float32 can tell from 0 beside 1. It keeps one confident mistake from making the log loss infinite.
SMALLEST_PROBABILITY = 1e-7
MOST_NEW_SHARE = 0.5
"""Up to this share of the test split, classes that training never saw are the model's mistakes, and not bad data."""
SURE = 0.95
"""From this probability on, the monitor takes a model to be sure."""
FEWEST_MONITORED_ROWS = 20
_NAMED = 6
_PLOTTED_CLASSES = 12


class Classification(Task):
    loss_metric = "log_loss"
    main_output = "probabilities"
    classifies = True
    most_new_share: ClassVar[float] = MOST_NEW_SHARE

    @classmethod
    @abstractmethod
    def class_weights(cls, config: Pipeline, weights: Counter[str], rows: int) -> dict[str, float]:
        """The classes in the order of the outputs, from the weight of each text in the training split."""

    @abstractmethod
    def indices(self, values: list[str]) -> list[int]:
        """Each text's class, or -1."""

    @abstractmethod
    def choice(self, outputs: tf.Tensor, threshold: float) -> tuple[tf.Tensor, tf.Tensor]:
        """The predicted class, and the probability that is served with it."""

    @classmethod
    def label_type(cls, config: Pipeline) -> str:
        return "category"

    @classmethod
    def check(cls, config: Pipeline) -> None:
        if len(config.label) > 1:
            raise ValueError(f"label: a {config.task} task has one label; keep one")

    @classmethod
    def target_column(cls, config: Pipeline, table: pa.Table) -> pa.ChunkedArray:
        return table[config.label[0]]

    @classmethod
    def tally(cls, config: Pipeline, column: pa.ChunkedArray, weights: np.ndarray) -> LabelTally:
        encoded = column.combine_chunks().dictionary_encode()
        totals = np.bincount(encoded.indices.to_numpy(), weights)[: MAX_CLASSES + 1]
        names = encoded.dictionary[: MAX_CLASSES + 1].to_pylist()
        return LabelTally(rows=len(column), classes=dict(zip(names, totals.tolist(), strict=True)))

    @classmethod
    def label_spec(cls, config: Pipeline, tallies: Sequence[LabelTally]) -> LabelSpec:
        found: Counter[str] = Counter()
        for each in tallies:
            found.update(each.classes)
        weights = cls.class_weights(config, found, sum(each.rows for each in tallies))
        total = sum(weights.values())
        return LabelSpec(
            task=config.task,
            names=config.label,
            positive_label=config.positive_label,
            classes=list(weights),
            shares=[each / total for each in weights.values()],
        )

    def targets(self, column: pa.Array | pa.ChunkedArray) -> np.ndarray:
        encoded = (column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column).dictionary_encode()
        indices = np.array([*self.indices(encoded.dictionary.to_pylist()), -1], np.int32)
        return np.asarray(indices[encoded.indices.fill_null(len(indices) - 1).to_numpy()])

    @property
    def output_shape(self) -> list[int]:
        return [len(self.label.classes)]

    def blend_losses(self, scored: Scored, terms: np.ndarray) -> np.ndarray:
        return np.asarray(-np.log(terms.clip(SMALLEST_PROBABILITY)))

    def named_outputs(self, outputs: tf.Tensor, threshold: float) -> dict[str, tf.Tensor]:
        label, (chosen, probability) = self.label, self.choice(outputs, threshold)
        classes = tf.constant(list(map(int, label.classes)), tf.int64) if label.numbered else tf.constant(label.classes)
        return {"prediction": tf.gather(classes, chosen), "probability": probability, "probabilities": outputs}

    @property
    def served_columns(self) -> dict[str, ServedColumn]:
        return {
            "prediction": ServedColumn(pa.int64() if self.label.numbered else pa.string(), "prediction"),
            "probability": ServedColumn(pa.float32(), "probability"),
        }

    def explained(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return log_odds_of_likeliest(outputs)

    @staticmethod
    @abstractmethod
    def predicted(scored: Scored) -> np.ndarray:
        """The class that is served for each row."""

    def spells_a_class(self, value: str) -> bool:
        """Whether a text that is not among the classes spells one of them."""
        return False

    def label_counts(self, column: pa.ChunkedArray) -> Counter[str]:
        return value_counts(column)

    def new_label_notes(self, counts: Counter[str]) -> list[str]:
        new = [value for value in counts.keys() - set(self.label.classes) if not self.spells_a_class(value)]
        return new_class_notes(self.label, counts, new, self.most_new_share, "test rows")

    def outcomes(self, scored: Scored) -> Counter[Any]:
        """The rows with each true and predicted class."""
        classes = len(self.label.classes)
        cells, rows = np.unique(scored.targets.astype(np.int64) * classes + self.predicted(scored), return_counts=True)
        return Counter({divmod(cell, classes): each for cell, each in zip(cells.tolist(), rows.tolist(), strict=True)})

    def plots(self, candidate: Scored, baseline: Scored | None, outcomes: Counter[Any]) -> Curves:
        return Curves(confusion=_confusion(self.label.classes, outcomes))


def value_counts(values: pa.Array | pa.ChunkedArray) -> Counter[str]:
    return Counter({each["values"]: each["counts"] for each in values.value_counts().to_pylist()})


def new_class_notes(label: LabelSpec, counts: Counter[str], new: Iterable[str], most: float, counted: str) -> list[str]:
    """On the `new` ones among the counted classes. Raises a DataError if they have more than the share `most`."""
    if not (names := sorted(new, key=lambda value: (-counts[value], value))):
        return []
    count = sum(counts[value] for value in names)
    text = (
        f"The {label.task} label {label.names[0]!r} has values in {count:,} of {counts.total():,} {counted} that "
        f"training never saw: {listed(names)}."
    )
    if count > most * counts.total():
        raise DataError(f"{text} Training saw {listed(label.classes)}. Spell the labels alike in all files.")
    return [f"{text} They count as mistakes."]


def log_loss_terms(scored: Scored) -> list[np.ndarray]:
    return [-np.log(np.clip(scored.likelihood.astype(np.float64), SMALLEST_PROBABILITY, 1)), np.ones(len(scored))]


def log_odds_of_likeliest(probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    bounded = probabilities.astype(np.float64).clip(SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY)
    return np.log(bounded / (1 - bounded)), bounded.argmax(axis=1)


def listed(values: Sequence[str]) -> str:
    return ", ".join(repr(value[:80]) for value in values[:_NAMED]) + (", ..." if len(values) > _NAMED else "")


def share_estimates(**hits: np.ndarray) -> dict[str, Estimate]:
    """Each with the largest error that a share of so many rows can have. Those of too few rows are left out."""
    return {
        name: Estimate(value=float(each.mean()), error=0.5 / len(each) ** 0.5)
        for name, each in hits.items()
        if len(each) >= FEWEST_MONITORED_ROWS
    }


def _confusion(names: list[str], outcomes: Counter[tuple[int, int]]) -> Confusion:
    """Rows by true and predicted class. Of many classes, those in the most mistakes are shown."""
    (targets, predicted), rows = np.array(list(outcomes)).T, np.array(list(outcomes.values()))
    wrong = rows * (targets != predicted)
    mistakes = np.bincount(predicted, wrong, len(names)) + np.bincount(targets + 1, wrong, len(names) + 1)[1:]
    shown = np.sort(np.argsort(-mistakes, kind="stable")[:_PLOTTED_CLASSES])
    has_rest = len(shown) < len(names) or bool((targets < 0).any())
    size = len(shown) + has_rest
    # One place more than there are classes, which the -1 of an unseen class indexes.
    place = np.full(len(names) + 1, len(shown))
    place[shown] = np.arange(len(shown))
    counts = np.bincount(place[targets] * size + place[predicted], rows, size * size).reshape(size, size).astype(int)
    return Confusion(classes=[names[index] for index in shown], has_rest=has_rest, counts=counts.tolist())
