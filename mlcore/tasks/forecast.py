"""`task: forecast`: each window of a series is followed by a horizon of numbers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from mlcore.config import Pipeline
from mlcore.config.forecast import quantile_name
from mlcore.libraries import np, tf
from mlcore.records.evaluation import Curves, ForecastSample
from mlcore.records.model import LabelSpec
from mlcore.tasks.base import LabelTally
from mlcore.tasks.quantiles import QUANTILE_METRICS, pinball_losses
from mlcore.tasks.regression import PLOTTED_LABELS, Regression, error_terms
from mlcore.tasks.scored import Metric, Scored, distance_from_zero, mean_over_labels

MOST_SPREADS = 100.0
# Beyond this many spreads a squared error grows only linearly, so that one wild value cannot swamp a batch.
SQUARED_SPREADS = 20.0
_SLOPE_BELOW_ZERO = 0.1
_PLOTTED_RANKS = {"a good window": 0.1, "the median window": 0.5, "a poor window": 0.9}
Raw = tuple["tf.Tensor", ...]


def _scaled_error_terms(scored: Scored) -> list[np.ndarray]:
    """A series that has never changed has no scale, and is left out."""
    errors, counts = error_terms(scored, scored.outputs)
    scales = np.zeros(errors.shape) if scored.scales is None else scored.scales
    return [errors / np.where(scales > 0, scales, np.inf), counts * (scales > 0)]


def _share_terms(size: Callable[[Any], Any], scored: Scored) -> list[np.ndarray]:
    """The errors as a share of the labels' total."""
    targets = scored.by_label(scored.targets)
    return [np.nansum(size(scored.by_label(scored.outputs) - targets), axis=1), np.nansum(np.abs(targets), axis=1)]


def _baseline_error(method: str) -> Metric:
    def terms(scored: Scored) -> list[np.ndarray]:
        return error_terms(scored, getattr(scored, method))

    return Metric("min", terms, mean_over_labels, of_baseline=True)


_SIGNED_TERMS = partial(_share_terms, lambda errors: errors)


@dataclass(frozen=True)
class Forecast(Regression):
    """The network predicts how far each value lies from its window's level, in that window's spreads.

    At each step come the labels' point forecasts and then, label by label, how far each quantile lies from that.
    """

    knows_zero: bool = False
    """The loss treats a forecast below 0 nearly as the 0 that is served."""

    settings = ("forecast",)
    has_windows = True
    # However many windows the eval split has, they are one period, in which the series rose or fell together.
    # A poor member that offsets the others' errors in that period will not in the next.
    blend_prior, blend_cutoff = 0.05, 1.2
    metrics = {
        **{name: Regression.metrics[name] for name in ("mae", "rmse", "r2")},
        "mase": Metric("min", _scaled_error_terms, mean_over_labels),
        "wape": Metric("min", partial(_share_terms, abs), mean_over_labels),
        "bias": Metric(None, _SIGNED_TERMS, mean_over_labels, distance="absolute_bias", suits_trivial=False),
        "absolute_bias": Metric("min", _SIGNED_TERMS, distance_from_zero, tolerance=0.02, suits_trivial=False),
        "naive_mae": _baseline_error("naive"),
        "statistical_mae": _baseline_error("statistical"),
        **QUANTILE_METRICS,
    }

    @classmethod
    def check(cls, config: Pipeline) -> None:
        if not config.forecast:
            raise ValueError("forecast: missing; add `forecast: {input_window: ..., horizon: ...}`")
        if config.derives_label:
            raise ValueError("label_inputs: a forecast reads its label's history; remove it")
        if config.has_encoders:
            raise ValueError("features: a forecast takes no `encoder`; remove it")
        if config.split.names_shares:
            raise ValueError("split: a forecast is split by time; use eval_days and test_days")
        if fault := config.forecast.fault(config.features, config.label, config.data.time_column):
            raise ValueError(fault)

    @classmethod
    def key_columns(cls, config: Pipeline) -> list[str]:
        return config.forecast.keys if config.forecast else []

    @classmethod
    def quantile_levels(cls, config: Pipeline) -> list[float]:
        return config.forecast.quantiles if config.forecast else []

    @classmethod
    def label_spec(cls, config: Pipeline, tallies: Sequence[LabelTally]) -> LabelSpec:
        assert config.forecast
        fields = {"shape": [config.forecast.horizon, len(config.label)], "point": config.forecast.point}
        return super().label_spec(config, tallies).model_copy(update=fields)

    def label_warnings(self, tallies: Sequence[LabelTally]) -> list[str]:
        zeros, weights = np.sum([(each.zeros, each.weight) for each in tallies], axis=0)
        return [
            f"{share:.0%} of the values of {name!r} are 0. The forecast is a median, so it is mostly 0 too, and its "
            "totals are too low. For totals that add up, set `forecast.point: mean`."
            for name, share in zip(self.label.names, zeros / weights, strict=True)
            if share > 0.5 and self.label.point == "median"
        ]

    @property
    def predicts_median(self) -> bool:
        return self.label.point == "median"

    @property
    def initial_bias(self) -> float:
        return 0.0

    def losses(self, raw: Raw, targets: tf.Tensor) -> tf.Tensor:
        level, spread = raw[1][:, None], raw[2][:, None]
        known = tf.math.is_finite(targets)
        wanted = tf.math.divide_no_nan(tf.where(known, targets, level) - level, spread)
        # A jump after a nearly constant window is a huge number of spreads, which would swamp the reported loss.
        wanted = tf.clip_by_value(wanted, -MOST_SPREADS, MOST_SPREADS)
        zero = tf.maximum(tf.math.divide_no_nan(floor_of(self.label, *raw[3:]) - level, spread), -1e9)

        def bounded(scores: tf.Tensor, zero: tf.Tensor) -> tf.Tensor:
            return scores + (1 - _SLOPE_BELOW_ZERO) * tf.nn.relu(zero - scores) if self.knows_zero else scores

        if self.label.point == "mean":
            distances = tf.abs(self._points(raw) - wanted)
            near = tf.minimum(distances, SQUARED_SPREADS)
            errors = near * (distances - near / 2)
        else:
            errors = tf.abs(bounded(self._points(raw), zero) - wanted)
        if levels := self.label.levels:
            errors += pinball_losses(wanted[..., None] - bounded(self._quantiles(raw), zero[..., None]), levels)
        return tf.reduce_mean(errors * tf.cast(known & (spread > 0), tf.float32), axis=[1, 2])

    def outputs(self, raw: Raw) -> tf.Tensor:
        values = raw[1][:, None] + self._points(raw) * raw[2][:, None]
        return tf.maximum(values, floor_of(self.label, *raw[3:]))

    def quantiles(self, raw: Raw) -> tf.Tensor:
        values = raw[1][:, None, :, None] + self._quantiles(raw) * raw[2][:, None, :, None]
        return tf.maximum(tf.sort(values), floor_of(self.label, *raw[3:])[..., None])

    def floor(self, tensors: Mapping[str, tf.Tensor]) -> tf.Tensor:
        return floor_of(self.label, tensors.get("history_lowest"))

    def blend_terms(self, scored: Scored) -> np.ndarray:
        targets = scored.by_label(scored.targets)
        errors = np.where(np.isfinite(targets), scored.by_label(scored.outputs) - targets, 0)
        if scored.scales is None:
            return errors / self.label.scale
        # Each series counts alike, and one that has never changed does not count.
        errors /= np.where(scored.scales > 0, scored.scales, np.inf)[:, None]
        return np.asarray(errors.clip(-MOST_SPREADS, MOST_SPREADS))

    def blend_losses(self, scored: Scored, terms: np.ndarray) -> np.ndarray:
        return np.asarray((np.abs(terms) if self.predicts_median else np.square(terms)).mean(axis=(1, 2)))

    def trivial(self, scored: Scored) -> tuple[str, Scored]:
        if scored.naive is None:
            return super().trivial(scored)
        outputs = np.where(np.isfinite(scored.naive), scored.naive, self.label.mean)
        return "the seasonal naive forecast", replace(scored, outputs=outputs, extra={})

    def plots(self, candidate: Scored, baseline: Scored | None, outcomes: Counter[Any]) -> Curves:
        (errors, known), samples = error_terms(candidate, candidate.outputs), []
        for index in range(len(self.label.names))[:PLOTTED_LABELS]:
            by_error = np.argsort(errors[:, index] / np.maximum(known[:, index], 1), kind="stable")
            for rank, quantile in _PLOTTED_RANKS.items():
                samples.append(_plotted(candidate.take(by_error[[int(quantile * len(by_error))]]), index, rank))
        return Curves(forecasts=samples)

    def _steps(self, raw: Raw) -> tf.Tensor:
        horizon = self.label.shape[0]
        return tf.reshape(raw[0], (-1, horizon, self.units // horizon))

    def _points(self, raw: Raw) -> tf.Tensor:
        return self._steps(raw)[..., : len(self.label.names)]

    def _quantiles(self, raw: Raw) -> tf.Tensor:
        label = self.label
        distances = tf.reshape(self._steps(raw)[..., len(label.names) :], (-1, *label.shape, len(label.levels)))
        return tf.stop_gradient(self._points(raw))[..., None] + distances + self.first_quantiles


def floor_of(label: LabelSpec, lowest: tf.Tensor | None = None) -> tf.Tensor:
    """[batch, 1, labels]: 0 where neither training nor the window has had a negative value, and else no bound."""
    if lowest is None or not label.never_negative:
        return tf.fill((1, 1, 1), tf.float32.min)
    return tf.where((lowest >= 0) & label.never_negative, 0.0, tf.float32.min)[:, None]


def _plotted(window: Scored, index: int, rank: str) -> ForecastSample:
    def steps(values: np.ndarray | None) -> list[float | None]:
        return [] if values is None else [float(each) if np.isfinite(each) else None for each in values[0, :, index]]

    quantiles = [] if window.quantiles is None else list(np.moveaxis(window.quantiles, -1, 0))
    return ForecastSample(
        label=window.label.names[index],
        rank=rank,
        actual=steps(window.targets),
        predicted=steps(window.outputs),
        naive=steps(window.naive),
        statistical=steps(window.statistical),
        quantiles=dict(zip(map(quantile_name, window.label.quantiles), map(steps, quantiles), strict=False)),
    )
