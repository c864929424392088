"""`task: regression`: each row has one or several numbers, of which the model may also predict quantiles."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any, ClassVar

from mlcore.config import Pipeline
from mlcore.config.forecast import quantile_name
from mlcore.errors import DataError
from mlcore.libraries import np, pa, tf
from mlcore.records.evaluation import Curves, Residuals
from mlcore.records.model import LabelSpec
from mlcore.tasks.base import LabelTally, ServedColumn, Task
from mlcore.tasks.quantiles import QUANTILE_METRICS, lacking_metrics, pinball, pinball_losses
from mlcore.tasks.scored import Metric, Scored, mean_over_labels

_TINY = 1e-9
PLOTTED_LABELS = 3
_PLOTTED_ROWS = 600
_MOST_LOG = 20.0
_FIRST_DEVIATION = 0.5
# Where this share of a label is 0, a quantile below this share of its usual size is a model's noise around that 0.
_OFTEN_ZERO, _NEAR_ZERO = 0.05, 0.05


@dataclass(frozen=True)
class Loss:
    """A choice of `train.loss`. Its formula serves a network, on tensors, and a blend's weights, on arrays."""

    tree_objective: Mapping[str, Any]
    of: Callable[[Any, Any, Callable[[Any], Any]], Any]
    """Takes the predicted values, the true ones, and the library's logarithm."""
    log_link: bool = False
    """The values are multiples of the label's mean, and a raw output is their logarithm. Else they are z-scores."""


def _poisson_deviance(predicted: Any, true: Any, log: Callable[[Any], Any]) -> Any:
    return 2 * (true * log((true + _TINY) / predicted) - true + predicted)


def _tweedie_deviance(predicted: Any, true: Any, _: Any) -> Any:
    """With the power 1.5, halfway between counts and amounts."""
    return 4 * (predicted**0.5 - true**0.5) ** 2 / predicted**0.5


LOSSES = {
    "squared": Loss({"objective": "regression"}, lambda predicted, true, _: (predicted - true) ** 2),
    "absolute": Loss({"objective": "regression_l1"}, lambda predicted, true, _: abs(predicted - true)),
    "poisson": Loss({"objective": "poisson"}, _poisson_deviance, log_link=True),
    "tweedie": Loss({"objective": "tweedie", "tweedie_variance_power": 1.5}, _tweedie_deviance, log_link=True),
}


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
    """The raw outputs are the labels' point predictions and then, label by label, the z-scores of its quantiles."""

    settings: ClassVar[tuple[str, ...]] = ("quantiles", "train.loss")
    loss_metric = "rmse"
    estimates_values = True
    metrics = {
        "rmse": Metric(
            "min", lambda scored: error_terms(scored, scored.outputs, 2), lambda *sums: np.sqrt(mean_over_labels(*sums))
        ),
        "mae": Metric("min", lambda scored: error_terms(scored, scored.outputs), mean_over_labels),
        "r2": Metric("max", _r2_terms, _r2, tolerance=0.005),
        **QUANTILE_METRICS,
    }

    @classmethod
    def check(cls, config: Pipeline) -> None:
        if config.quantiles and config.model.student:
            raise ValueError("model.student: a student learns its teacher's prediction, and no quantiles; remove one")
        if config.quantiles and 0 in (config.split.eval, config.split.eval_days) and not config.data.eval_path:
            raise ValueError("quantiles: they are calibrated on the eval split, which is switched off; switch it on")

    @classmethod
    def needs_own_training(cls, config: Pipeline) -> str | None:
        return "quantiles" if config.quantiles else config.train.loss and "train.loss"

    @classmethod
    def quantile_levels(cls, config: Pipeline) -> list[float]:
        return config.quantiles

    @classmethod
    def metric_names(cls, quantiles: Sequence[float]) -> list[str]:
        return [name for name in cls.metrics if name not in lacking_metrics(quantiles)]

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
        loss, lowest = config.train.loss or "squared", np.min([each.lowest for each in tallies], axis=0)
        for name, least, usual in zip(config.label, lowest, mean, strict=True):
            if LOSSES[loss].log_link and (least < 0 or not usual):
                raise DataError(
                    f"`train.loss: {loss}` is for labels of 0 or more with some above 0, and {name!r} "
                    f"{f'goes down to {least:g}' if least < 0 else 'is always 0'}. "
                    "Correct the rows, or use the loss `squared` or `absolute`."
                )
        zeros = np.sum([each.zeros for each in tallies], axis=0) / weights.sum(axis=0)
        near_zero = _NEAR_ZERO * mean / (1 - zeros).clip(1e-9) * ((zeros >= _OFTEN_ZERO) & (lowest >= 0))
        return LabelSpec(
            task=config.task,
            names=config.label,
            shape=[len(config.label)] if len(config.label) > 1 else [],
            mean=mean.tolist(),
            scale=np.where(deviation > 0, deviation, 1).tolist(),
            never_negative=(lowest >= 0).tolist(),
            loss=loss,
            quantiles=cls.quantile_levels(config),
            near_zero=near_zero.tolist() if config.quantiles else [],
        )

    def targets(self, column: pa.Array | pa.ChunkedArray) -> np.ndarray:
        return _numbers(column).reshape(len(column), *self.label.shape)

    @property
    def units(self) -> int:
        return math.prod(self.label.shape) * (1 + len(self.label.levels))

    @property
    def predicts_median(self) -> bool:
        return self.label.loss == "absolute"

    @property
    def first_quantiles(self) -> list[float]:
        """Where a network starts them, in standard deviations."""
        return [_FIRST_DEVIATION * NormalDist().inv_cdf(each) for each in self.label.levels]

    @property
    def initial_bias(self) -> float | list[float]:
        return [0.0] * len(self.label.names) + self.first_quantiles * len(self.label.names)

    def losses(self, raw: Any, targets: tf.Tensor) -> tf.Tensor:
        values = tf.reshape(targets, [-1, len(self.label.names)])
        known, (points, quantiles) = tf.math.is_finite(values), self._parts(raw)
        values = tf.where(known, values, 0.0)
        losses = self._loss.of(points, self._in_loss_units(values), tf.math.log)
        if levels := self.label.levels:
            losses += pinball_losses(self._z_scores(values)[..., None] - quantiles, levels)
        return tf.reduce_mean(tf.where(known, losses, 0.0), axis=1)

    def outputs(self, raw: Any) -> tf.Tensor:
        label, points = self.label, self._parts(raw)[0]
        values = points * label.mean if self._loss.log_link else points * label.scale + label.mean
        if any(label.never_negative):
            values = tf.where(tf.logical_and(values < 0, label.never_negative), 0.0, values)
        return tf.reshape(values, [-1, *label.shape])

    def quantiles(self, raw: Any) -> tf.Tensor:
        mean, scale = np.array([self.label.mean, self.label.scale], np.float32)[..., None]
        values = tf.maximum(tf.sort(self._parts(raw)[1]) * scale + mean, self.floor({})[:, None])
        return tf.reshape(values, [-1, *self.label.shape, len(self.label.levels)])

    def floor(self, tensors: Mapping[str, tf.Tensor]) -> tf.Tensor:
        """The least that each label may be predicted as, for the examples with these tensors."""
        return tf.where(self.label.never_negative or [False], 0.0, tf.float32.min)

    def tree_objective(self, booster: int) -> dict[str, Any]:
        levels, quantile = self.label.levels, booster - len(self.label.names)
        if quantile < 0:
            return dict(self._loss.tree_objective)
        return {"objective": "quantile", "alpha": levels[quantile % len(levels)]}

    def tree_targets(self, targets: np.ndarray) -> np.ndarray:
        values = targets.reshape(-1, len(self.label.names))
        return np.hstack([self._in_loss_units(values), self._z_scores(values).repeat(len(self.label.levels), axis=1)])

    def blend_terms(self, scored: Scored) -> np.ndarray:
        """[rows, labels, 1 + quantiles]."""
        points = scored.by_label(scored.outputs)[:, 0, :, None]
        if scored.quantiles is None:
            return points
        return np.concatenate([points, scored.quantiles.reshape(*points.shape[:2], -1)], axis=2)

    def blend_losses(self, scored: Scored, terms: np.ndarray) -> np.ndarray:
        values = scored.by_label(scored.targets)[:, 0]
        losses = self._loss.of(self._in_loss_units(terms[..., 0]), self._in_loss_units(values), np.log)
        if terms.shape[2] > 1:
            losses += pinball(values[..., None] - terms[..., 1:], np.array(self.label.quantiles)) / self.label.scale
        return np.asarray(np.where(np.isfinite(values), losses, 0).mean(axis=1))

    @property
    def served_columns(self) -> dict[str, ServedColumn]:
        levels = self.label.quantiles
        suffixes = [f"_{name}" for name in self.label.names] if self.label.shape else [""]
        columns = {f"prediction{each}": ("prediction", index) for index, each in enumerate(suffixes)}
        for position, (suffix, level) in enumerate(itertools.product(suffixes, levels)):
            columns[quantile_name(level) + suffix] = "quantiles", position
        return {name: ServedColumn(pa.float32(), *source) for name, source in columns.items()}

    @property
    def main_metric(self) -> str:
        return "mae" if self.predicts_median else "rmse"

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

    @property
    def _loss(self) -> Loss:
        return LOSSES[self.label.loss]

    def _parts(self, raw: Any) -> tuple[tf.Tensor, tf.Tensor]:
        """The point predictions in the loss's units, and the quantiles' z-scores as [batch, labels, levels]."""
        count, scores = len(self.label.names), tf.reshape(raw, [-1, self.units])
        points = scores[:, :count]
        if self._loss.log_link:
            points = tf.exp(tf.clip_by_value(points, -_MOST_LOG, _MOST_LOG))
        return points, tf.reshape(scores[:, count:], [tf.shape(scores)[0], count, len(self.label.levels)])

    def _z_scores(self, values: Any) -> Any:
        return (values - self.label.mean) / self.label.scale

    def _in_loss_units(self, values: Any) -> Any:
        # Only the training split is known to have no negative label, so one that is held out counts as 0.
        return (values + abs(values)) / 2 / self.label.mean if self._loss.log_link else self._z_scores(values)


def _numbers(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """All the column's values in float64. One that is too large for the model's float32 is unknown."""
    array = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    values = array.flatten() if pa.types.is_fixed_size_list(array.type) or pa.types.is_list(array.type) else array
    numbers = values.to_numpy(zero_copy_only=False).astype(np.float64)
    return np.where(np.abs(numbers) <= np.finfo(np.float32).max, numbers, np.nan)
