"""Scores a predictor on transformed examples."""

import math
from collections.abc import Iterable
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


def scored_by(
    predictor: TensorPredictor, label: LabelSpec, batches: Iterable[Arrays], whole: bool = False, **options: Any
) -> Scored:
    """`whole` keeps every class's probability. `options` go to `Scored`."""

    @tf.function(reduce_retracing=True, autograph=predictor.is_custom)
    def forward(batch: Arrays) -> dict[str, tf.Tensor]:
        found = {"outputs": predictor.outputs(batch)}
        if label.quantiles and hasattr(predictor, "quantiles"):
            found["quantiles"] = named_quantiles(label, predictor.quantiles(batch))
        return found

    def scored(batch: Arrays) -> Scored:
        arrays = {name: each.numpy() for name, each in forward(batch).items()} | beside(batch)
        return Scored(label, batch[TARGET], weights=batch[WEIGHT], **arrays, **options)

    parts = map(scored, batches)
    return Scored.joined([each if whole else each.condensed() for each in parts])


def beside(batch: Arrays) -> dict[str, Any]:
    """What a forecast's metrics need besides the targets."""
    return {"naive": batch.get(NAIVE), "scales": batch.get(SCALE)}


def scores_of(config: Pipeline, scored: Scored, loss: float) -> Scores:
    """What a checkpoint records of its outputs on the eval split."""
    if "threshold" in scored.task.settings:
        scored = replace(scored, threshold=fit_threshold(scored, config.threshold))
    return {"loss": loss if math.isfinite(loss) else None, **compute_metrics(scored)}
