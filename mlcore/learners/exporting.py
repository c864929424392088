"""Turns a fitted model into a SavedModel, with its threshold and its quantiles calibrated."""

import itertools

from mlcore.evaluation.threshold import DEFAULT_THRESHOLD, carried_over, threshold_for, was_fitted
from mlcore.features.pretrained.encoders import shared_encoder
from mlcore.features.transform.graph import load_graph
from mlcore.learners.base import Fitted
from mlcore.learners.dataset import Dataset
from mlcore.learners.scoring import scored_by
from mlcore.records.model import ModelSpec, Spelling, TensorSpec
from mlcore.serving.export import writing
from mlcore.serving.export.bands import fit_band_factors
from mlcore.storage import Location
from mlcore.tasks.scored import Scored

_FIRST_ROWS = 1024


def calibrated_spec(model: Fitted, valid: Dataset | None) -> ModelSpec:
    config, train, factors = model.learner.setup.config, model.train, []

    def scored(split: str) -> Scored:
        data = valid if valid and split == "eval" else train
        if config.threshold is None:
            # The default stays if it flags any positive row, which the first few mostly show.
            first = _scored(model, data, _FIRST_ROWS)
            if first.row_weights[(first.targets == 1) & (first.outputs[:, 1] >= DEFAULT_THRESHOLD)].any():
                return first
        return _scored(model, data)

    threshold = threshold_for(config, train.spec.rule, scored)
    if valid and train.label.quantiles:
        factors = fit_band_factors(train.label, model.predictor, valid.batches(config.train.eval_batch_size))
    return _spec(model, threshold, factors)


def refitted_spec(model: Fitted, held_out: Fitted, spec: ModelSpec, valid: Dataset | None) -> ModelSpec:
    """A refitted model has no unseen rows to calibrate on, so it takes over what `spec` holds for the held-out one."""
    threshold = spec.threshold
    if valid and was_fitted(threshold, model.learner.setup.config.threshold):
        # The two may have different transform graphs, so each lists the eval rows as its own graph made them.
        own = model.train.with_files(model.train.spec.files["eval"]).thinned()
        threshold = carried_over(threshold, _scored(held_out, valid).outputs[:, 1], _scored(model, own).outputs[:, 1])
    return _spec(model, threshold, spec.label.band_factors)


def write_export(model: Fitted, spec: ModelSpec, target: Location) -> None:
    home, graph = model.learner.setup.home, load_graph(model.train.graph.url)
    encoders = {
        each.features[0]: (each.name, shared_encoder(home, each.encoder)) for each in _tensors(model) if each.encoder
    }
    with target.staged() as folder:
        writing.write_model(spec, graph, model.train.spec.inputs, model.predictor, folder, encoders)


def _spec(model: Fitted, threshold: float, band_factors: list[list[float]]) -> ModelSpec:
    config, data = model.learner.setup.config, model.train.spec
    return ModelSpec(
        family=model.record.settings["type"],
        inputs=writing.with_arguments(
            [each for each in data.inputs if each.name in config.features or config.forecast]
        ),
        label=data.label.model_copy(update={"band_factors": band_factors}),
        threshold=threshold,
        windowing=data.rule.windowing,
        spelling=Spelling.of(config.data.csv),
        encoders={each.features[0]: each.encoder for each in _tensors(model) if each.encoder},
    )


def _tensors(model: Fitted) -> list[TensorSpec]:
    """Those that the model reads. A student leaves out its teacher's encoders."""
    return (model.record.design or model.train.spec).tensors


def _scored(model: Fitted, data: Dataset, first_rows: int | None = None) -> Scored:
    batches = data.batches(first_rows or model.learner.setup.config.train.eval_batch_size)
    scored = scored_by(model.predictor, data.label, itertools.islice(batches, 1 if first_rows else None))
    return scored.task.thresholded(scored)
