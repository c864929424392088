"""The names of `mlcore.serving.predictor` that a few callers still import from here."""

from mlcore.records.model import ModelSpec
from mlcore.serving.predictor import Predictor, load_model
from mlcore.storage import Location

__all__ = ["ExportedModel", "load_model"]


def ExportedModel(spec: ModelSpec, location: Location) -> Predictor:
    return load_model(location)
