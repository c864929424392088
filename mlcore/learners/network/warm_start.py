"""Continues from an earlier version's weights, where they still fit."""

import numpy as np

from mlcore.data.columns.vocabulary import read_vocabulary
from mlcore.learners.base import Fitted
from mlcore.learners.network.loop import TrainingJob
from mlcore.learners.network.models.network import Network
from mlcore.records.data import SplitRule
from mlcore.records.design import Design, Scaling
from mlcore.storage import Location

# Further off than this, the base model's scaling would give inputs that train badly.
_MOST_RESCALING = 5.0


def reason_to_start_cold(base: Fitted, job: TrainingJob, user_preprocessing: bool) -> str | None:
    """None if training can continue from `base`."""
    old, design = base.record.design, job.design
    if user_preprocessing:
        return "the ids and scaling of your preprocessing_fn cannot be mapped from one run to the next"
    if old is None or _shape(old) != _shape(design):
        return "the network, its features or its classes changed"
    if _kind(base.train.spec.rule) != _kind(job.train.spec.rule):
        return "the split rule changed"
    for name, now in design.scaling.items():
        before = _expected(old.scaling[name], now)
        scale = np.where(np.array(before.scale) > 0, before.scale, 1)
        ratio = np.where(np.array(now.scale) > 0, np.array(now.scale) / scale, 1)
        shift = np.where(np.array(before.scale) > 0, np.abs(np.array(now.mean) - before.mean) / scale, 0)
        if max(ratio.max(), 1 / ratio.min(), shift.max()) > _MOST_RESCALING:
            return "the scale of a number or of the label changed too much"
    return None


def continued(base: Fitted, design: Design) -> Design:
    """The design with the members of the base model, and the scaling that its weights expect."""
    assert base.record.design
    old = base.record.design
    scaling = {name: _expected(old.scaling[name], now) for name, now in design.scaling.items()}
    return design.model_copy(update={"scaling": scaling, "members": old.members})


def load_base(base: Fitted, graph: Location, network: Network) -> None:
    """Copy the base model's weights. An embedding's rows follow their tokens, and a new token starts as unknown."""
    for index, variable in enumerate(network.model.variables):
        values = base.arrays[f"model_{index}"]
        if spec := network.embedded_by(variable):
            known = read_vocabulary(base.train.graph, spec.vocabulary)
            old = {entry: spec.reserved + row for row, entry in enumerate(known)}
            entries = read_vocabulary(graph, spec.vocabulary)
            rows = [old.get(entry, _unknown_row(entry, spec.buckets)) for entry in entries]
            values = values[[*range(spec.reserved), *rows]]
        variable.assign(values)


def _unknown_row(entry: bytes, buckets: int) -> int:
    prefix = entry.partition(b":")[0]
    return int(prefix) * buckets if prefix.isdigit() else 0


def _expected(old: Scaling, now: Scaling) -> Scaling:
    """A column that was constant for the base model takes today's scaling."""
    varied = np.array(old.scale) > 0
    return Scaling(
        mean=np.where(varied, old.mean, now.mean).tolist(), scale=np.where(varied, old.scale, now.scale).tolist()
    )


def _shape(design: Design) -> object:
    """The design without what the data of each night changes."""
    varying = {"mean", "scale", "edges", "size", "shares", "never_negative", "near_zero"}
    design = design.model_copy(update={"tensors": [each for each in design.tensors if not each.for_head]})
    return design.model_dump(
        exclude={"scaling": True, "examples": True, "members": True, "label": varying, "tensors": {"__all__": varying}}
    )


def _kind(rule: SplitRule) -> object:
    return rule.kind, rule.key, rule.eval_share, rule.test_share, rule.ready_made
