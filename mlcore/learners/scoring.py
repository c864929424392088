"""Scores a predictor on transformed examples."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from mlcore.config import Pipeline
from mlcore.data.columns.declared import NAIVE, SCALE, TARGET
from mlcore.evaluation.metrics import compute_metrics
from mlcore.evaluation.threshold import fit_threshold
from mlcore.features.transform.files import WEIGHT
from mlcore.learners.dataset import Arrays
from mlcore.libraries import tf
from mlcore.records.model import LabelSpec
from mlcore.serving.export.writing import TensorPredictor
from mlcore.tasks.quantiles import named_quantiles
from mlcore.tasks.scored import Scored

Scores = dict[str, float | None]
# Tracing takes longer than scoring so few rows operation by operation.
_UNTRACED_BATCHES, _UNTRACED_ROWS = 4, 2048


def scored_by(
    predictor: TensorPredictor, label: LabelSpec, batches: Iterable[Arrays], whole: bool = False, **options: Any
) -> Scored:
    """`whole` keeps every class's probability. `options` go to `Scored`."""

    def forward(batch: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        found = {"outputs": predictor.outputs(batch)}
        if label.quantiles and hasattr(predictor, "quantiles"):
            found["quantiles"] = named_quantiles(label, predictor.quantiles(batch))
        return found

    traced, parts = tf.function(forward, reduce_retracing=True, autograph=predictor.is_custom), list[Scored]()
    for batch in batches:
        is_few = len(parts) < _UNTRACED_BATCHES and len(batch[WEIGHT]) <= _UNTRACED_ROWS
        found = (forward if is_few else traced)(tf.nest.map_structure(tf.constant, batch))
        parts.append(scored_batch(label, batch, found, whole, options))
    return Scored.joined(parts)


def scored_batch(
    label: LabelSpec, batch: Arrays, found: Mapping[str, tf.Tensor], whole: bool, options: Mapping[str, Any]
) -> Scored:
    arrays = {name: each.numpy() for name, each in found.items()}
    beside: dict[str, Any] = {"weights": batch[WEIGHT], "naive": batch.get(NAIVE), "scales": batch.get(SCALE)}
    scored = Scored(label, batch[TARGET], **arrays, **beside, **options)
    return scored if whole else scored.condensed()


def scores_of(config: Pipeline, scored: Scored, loss: float) -> Scores:
    """What a checkpoint records of its outputs on the eval split."""
    if "threshold" in scored.task.settings:
        scored = replace(scored, threshold=fit_threshold(scored, config.threshold))
    return {"loss": loss if math.isfinite(loss) else None, **compute_metrics(scored)}
