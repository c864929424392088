"""Which raw features a version's predictions depend on."""

from mlcore.config import Pipeline
from mlcore.errors import DataError
from mlcore.records.evaluation import Evaluation
from mlcore.records.importance import IMPORTANCE_FILE, Importance
from mlcore.records.registry import Version
from mlcore.registry.log import Registry
from mlcore.registry.targets.serving_folder import held_out_model
from mlcore.runs.run import Run
from mlcore.serving.model_choice import choose_model
from mlcore.storage.workspace import Workspace


class Explained(Importance):
    """What `mlcore explain --json` prints."""

    version: int


def explain(config: Pipeline, number: int | None = None, rows: int | None = None) -> Explained:
    """Of a version, or else the live one: what its run found if that covers every feature, unless `rows` is given."""
    number = choose_model(config, number).version
    workspace = Workspace.of(config)
    version = Registry(workspace).state().versions[number or 0]
    evaluated = workspace.outputs("evaluate", Evaluation).find(version.outputs["evaluate"])
    found = evaluated and Importance.read_if_present(evaluated.files / IMPORTANCE_FILE)
    if rows or not found or found.unmeasured:
        found = _measured(workspace, version, rows)
    return Explained(version=version.number, **dict(found))


def _measured(workspace: Workspace, version: Version, rows: int | None) -> Importance:
    from mlcore.evaluation.importance import USUAL_ROWS, Sample, importance_of
    from mlcore.features.pretrained.embedding import cache_of
    from mlcore.learners.labelled import labelled
    from mlcore.serving.predictor import load_model

    run = Run.open((workspace.home / version.run).url)
    # The cost grows with the square of the number of features.
    rows = rows or max(250, min(USUAL_ROWS, 10**8 // max(len(run.config.features), 1) ** 2))
    sample = Sample.of(labelled(run, "test"), rows)
    model, _ = held_out_model(workspace, version)
    found = importance_of(load_model(model, cache_of(run)), sample, run.config.features, run.config.weight)
    if found is None:
        raise DataError(f"Version {version.number} has no finite score on its test split. Its report says why.")
    return found
