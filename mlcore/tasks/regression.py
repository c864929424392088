"""`task: regression`: each row has one or several numbers, whose z-scores the model predicts."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from mlcore.config import Pipeline
from mlcore.errors import DataError
from mlcore.records.evaluation import Curves, Residuals
from mlcore.records.model import LabelSpec
from mlcore.tasks.base import LabelTally, ServedColumn, Task
from mlcore.tasks.libraries import np, pa, tf
from mlcore.tasks.metric import Metric, mean_over_labels
from mlcore.tasks.scored import Scored

PLOTTED_LABELS = 3
_PLOTTED_ROWS = 600


def error_terms(scored: Scored, outputs: np.ndarray | None, power: int = 1) -> list[np.ndarray]:
    """For each row and label, the sum of the errors of these outputs over the known steps, and their number."""
    targets = scored.by_label(scored.targets)
    predictions = np.full_like(targets, np.nan) if outputs is None else scored.by_label(outputs)
    known = np.isfinite(targets) & np.isfinite(predictions)
    return [np.where(known, np.abs(predictions - targets) ** power, 0).sum(axis=1), known.sum(axis=1)]


def _r2_terms(scored: Scored) -> list[np.ndarray]:
    targets = scored.by_label(scored.targets)
    # Centred, so that the variance of large values does not drown in rounding. Every piece has the training mean.
    centred = np.where(np.isfinite(targets), targets - (scored.label.mean or 0), 0)
    return [*error_terms(scored, scored.outputs, 2), centred.sum(axis=1), (centred**2).sum(axis=1)]


def _r2(errors: np.ndarray, counts: np.ndarray, sums: np.ndarray, squares: np.ndarray) -> np.ndarray:
    spread = squares - sums**2 / counts
    return np.asarray((1 - errors / np.where(spread > 1e-9 * squares, spread, np.nan)).mean(axis=-1))


class Regression(Task):
    label_type = "number"
    loss_metric = "rmse"
    estimates_values = True
    metrics = {
        "rmse": Metric(
            "min", lambda scored: error_terms(scored, scored.outputs, 2), lambda *sums: np.sqrt(mean_over_labels(*sums))
        ),
        "mae": Metric("min", lambda scored: error_terms(scored, scored.outputs), mean_over_labels),
        "r2": Metric("max", _r2_terms, _r2, tolerance=0.005),
    }

    @classmethod
    def target_column(cls, config: Pipeline, table: pa.Table) -> pa.Array:
        values = np.stack([table[name].to_numpy() for name in config.label], axis=1)
        return pa.FixedSizeListArray.from_arrays(pa.array(values.reshape(-1)), len(config.label))

    @classmethod
    def tally(cls, config: Pipeline, column: pa.ChunkedArray, weights: np.ndarray) -> LabelTally:
        # As the loss will see them.
        values = _numbers(column).astype(np.float32).reshape(len(column), -1, len(config.label))
        known = np.isfinite(values) * weights[:, None, None].astype(np.float64)
        values = np.where(known > 0, values, 0)
        weight = known.sum(axis=(0, 1))
        divisor = np.where(weight > 0, weight, 1)
        mean = (known * values).sum(axis=(0, 1)) / divisor
        variance = (known * (values - mean) ** 2).sum(axis=(0, 1)) / divisor
        return LabelTally(
            rows=len(column),
            weight=weight.tolist(),
            mean=mean.tolist(),
            variance=variance.tolist(),
            lowest=values.min(axis=(0, 1)).tolist(),
            zeros=(known * (values == 0)).sum(axis=(0, 1)).tolist(),
        )

    @classmethod
    def label_spec(cls, config: Pipeline, tallies: Sequence[LabelTally]) -> LabelSpec:
        weights, means, variances = np.stack([(each.weight, each.mean, each.variance) for each in tallies], axis=1)
        if not weights.sum(axis=0).all():
            raise DataError(
                f"A label among {config.label} has no finite value in the training split. Check the column."
            )
        mean = np.average(means, axis=0, weights=weights)
        deviation = np.sqrt(np.average(variances + (means - mean) ** 2, axis=0, weights=weights))
        return LabelSpec(
            task=config.task,
            names=config.label,
            shape=[len(config.label)] if len(config.label) > 1 else [],
            mean=mean.tolist(),
            scale=np.where(deviation > 0, deviation, 1).tolist(),
            never_negative=(np.min([each.lowest for each in tallies], axis=0) >= 0).tolist(),
        )

    def targets(self, column: pa.Array | pa.ChunkedArray) -> np.ndarray:
        return _numbers(column).reshape(len(column), *self.label.shape)

    @property
    def units(self) -> int:
        return math.prod(self.label.shape) * (1 + len(self.label.levels))

    def losses(self, raw: Any, targets: tf.Tensor) -> tf.Tensor:
        scores = (tf.reshape(targets, [-1, len(self.label.names)]) - self.label.mean) / self.label.scale
        errors = tf.reshape(raw, tf.shape(scores)) - tf.where(tf.math.is_finite(scores), scores, 0.0)
        return tf.reduce_mean(tf.where(tf.math.is_finite(scores), tf.square(errors), 0.0), axis=1)

    def outputs(self, raw: Any) -> tf.Tensor:
        scores = tf.reshape(raw, [-1, len(self.label.names)])
        values = scores * self.label.scale + self.label.mean
        if any(self.label.never_negative):
            values = tf.where(tf.logical_and(values < 0, self.label.never_negative), 0.0, values)
        return tf.reshape(values, [-1, *self.label.shape])

    def tree_objective(self, booster: int) -> dict[str, Any]:
        return {"objective": "regression"}

    def tree_targets(self, targets: np.ndarray) -> np.ndarray:
        return (targets.reshape(-1, len(self.label.names)) - self.label.mean) / self.label.scale

    def blend_terms(self, scored: Scored) -> np.ndarray:
        return self._errors(scored) / self.label.scale

    def blend_losses(self, scored: Scored, terms: np.ndarray) -> np.ndarray:
        return np.asarray(np.square(terms).mean(axis=(1, 2)))

    @property
    def served_columns(self) -> dict[str, ServedColumn]:
        names = [f"prediction_{name}" for name in self.label.names] if self.label.shape else ["prediction"]
        return {name: ServedColumn(pa.float32(), "prediction", position) for position, name in enumerate(names)}

    def trivial(self, scored: Scored) -> tuple[str, Scored]:
        outputs = np.broadcast_to(self.label.mean, scored.by_label(scored.targets).shape).reshape(scored.targets.shape)
        return "the training mean", replace(scored, outputs=outputs, extra={})

    def plots(self, candidate: Scored, baseline: Scored | None, outcomes: Counter[Any]) -> Curves:
        rows = np.random.default_rng(0).choice(len(candidate), min(len(candidate), _PLOTTED_ROWS), replace=False)
        sample, residuals = candidate.take(rows), []
        for index, name in enumerate(self.label.names[:PLOTTED_LABELS]):
            actual, predicted = (sample.by_label(each)[:, 0, index] for each in (sample.targets, sample.outputs))
            known = np.isfinite(actual)
            residuals.append(Residuals(label=name, actual=actual[known].tolist(), predicted=predicted[known].tolist()))
        return Curves(residuals=residuals)

    @staticmethod
    def _errors(scored: Scored) -> np.ndarray:
        targets = scored.by_label(scored.targets)
        return np.where(np.isfinite(targets), scored.by_label(scored.outputs) - targets, 0)


def _numbers(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """All the column's values in float64. One that is too large for the model's float32 is unknown."""
    array = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    values = array.flatten() if pa.types.is_fixed_size_list(array.type) or pa.types.is_list(array.type) else array
    numbers = values.to_numpy(zero_copy_only=False).astype(np.float64)
    return np.where(np.abs(numbers) <= np.finfo(np.float32).max, numbers, np.nan)
