"""`task: multiclass`: each row has one of several classes."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Any

from mlcore.config import Pipeline
from mlcore.errors import DataError
from mlcore.libraries import np, tf
from mlcore.tasks.classification import MAX_CLASSES, SURE, Classification, log_loss_terms, share_estimates
from mlcore.tasks.scored import Metric, Scored

# Numbers with more distinct values than this are a measurement if they have fractions or are mostly unique.
_MOST_NUMERIC_GRADES = 50
_DOMINANT_SHARE = 0.8


def _hits(scored: Scored) -> list[np.ndarray]:
    return [Multiclass.predicted(scored) == scored.targets, np.ones(len(scored))]


class Multiclass(Classification):
    metrics = {"accuracy": Metric("max", _hits, tolerance=0.01), "log_loss": Metric("min", log_loss_terms)}
    student_temperature = 3.0

    @classmethod
    def means_no_label(cls, config: Pipeline, marker: str) -> bool:
        """Markers that may well be a class, such as the region NA or the severity None, stay one."""
        return marker not in ("na", "none", "nil", "-", "--", ".")

    @classmethod
    def class_weights(cls, config: Pipeline, weights: Counter[str], rows: int) -> dict[str, float]:
        name, values = config.label[0], list(weights)
        try:
            numbers = {value: float(value) for value in values}
        except ValueError:
            numbers = {}
        fractional = not all(number.is_integer() for number in numbers.values())
        if len(numbers) > _MOST_NUMERIC_GRADES and (fractional or len(numbers) > min(rows / 2, MAX_CLASSES)):
            raise DataError(
                f"The label {name!r} holds {len(values):,} different numbers, such as {', '.join(values[:3])}. "
                "That is a measurement rather than a set of classes: use `task: regression`."
            )
        if len(values) > MAX_CLASSES:
            raise DataError(f"The label {name!r} has over {MAX_CLASSES:,} classes, the limit. Merge the rare ones.")
        if len(values) < 2:
            raise DataError(
                f"Every training row has {name!r} = {values[0]!r}. Widen data.window_days, or check the column."
            )
        return {value: weights[value] for value in sorted(values, key=lambda value: (numbers.get(value, 0), value))}

    def indices(self, values: list[str]) -> list[int]:
        index_of = {name: index for index, name in enumerate(self.label.classes)}
        return [index_of.get(value, -1) for value in values]

    @property
    def units(self) -> int:
        return len(self.label.classes)

    def losses(self, raw: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        # A class that the training split lacks is -1, and adds nothing.
        return -tf.reduce_sum(tf.one_hot(targets, raw.shape[-1]) * tf.nn.log_softmax(raw), axis=1)

    def outputs(self, raw: tf.Tensor) -> tf.Tensor:
        return tf.nn.softmax(raw)

    def tree_objective(self, booster: int) -> dict[str, Any]:
        return {"objective": "multiclass", "num_class": self.units}

    def tree_targets(self, targets: np.ndarray) -> np.ndarray:
        return np.where(targets < 0, np.nan, targets)[:, None]

    def blend_terms(self, scored: Scored) -> np.ndarray:
        return np.where(scored.targets < 0, 1, scored.likelihood).astype(np.float64)

    def choice(self, outputs: tf.Tensor, threshold: float) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.argmax(outputs, axis=1), tf.reduce_max(outputs, axis=1)

    @staticmethod
    def predicted(scored: Scored) -> np.ndarray:
        return scored.outputs["predicted"] if scored.is_condensed else scored.outputs.argmax(axis=1)

    @property
    def default_metric(self) -> str:
        # A model that has learned much may still name the large class for every row, and accuracy would not show it.
        return "log_loss" if max(self.label.shares, default=0) > _DOMINANT_SHARE else self.main_metric

    def trivial(self, scored: Scored) -> tuple[str, Scored]:
        outputs = _condensed(np.argmax(self.label.shares), np.append(self.label.shares, 0)[scored.targets])
        return "a constant prediction", replace(scored, outputs=outputs, extra={})

    def condensed(self, scored: Scored) -> Scored:
        """Two numbers a row, so that memory does not grow with the number of classes."""
        likelihood = np.where(scored.finite, scored.likelihood, np.nan)
        return replace(scored, outputs=_condensed(self.predicted(scored), likelihood))

    def summary(self, outputs: np.ndarray) -> np.ndarray:
        return np.asarray(outputs.max(axis=1))

    def reliability(self, scored: Scored) -> dict[str, Any]:
        # Only the true class's probability is kept, so a mistake counts if that was all but ruled out.
        return {"confidence": share_estimates(ruled_out=scored.likelihood > 1 - SURE)}


def _condensed(predicted: Any, likelihood: np.ndarray) -> np.ndarray:
    outputs = np.empty(len(likelihood), [("predicted", np.int32), ("likelihood", np.float32)])
    outputs["predicted"], outputs["likelihood"] = predicted, likelihood
    return outputs
