"""The export stage: writes a self-contained SavedModel with the transform inside."""

import hashlib
import json

from mlcore.errors import ConfigError
from mlcore.learners import learner_of
from mlcore.learners.base import Fitted
from mlcore.learners.from_run import model_of, valid_of
from mlcore.records.model import SETTINGS_FILE, SPEC_FILE, ModelSpec, Spelling
from mlcore.records.training import Checkpoint, Exported, Selected, Trained
from mlcore.runs.run import Run
from mlcore.storage import Location, locate
from mlcore.storage.fingerprints import fingerprint, library_line
from mlcore.storage.outputs import Output

REVISION = 3
_MODEL_SETTINGS = {
    *("name", "task", "label", "positive_label", "features", "weight", "threshold", "split"),
    *("forecast", "quantiles", "group"),
}


def export(run: Run) -> Output[Exported]:
    return _export(run, run.output("select", Selected).value.checkpoint)


def export_checkpoint(run: Run, step: int) -> Output[Exported]:
    """The export of any of the run's checkpoints."""
    checkpoints = {each.step: each for each in run.output("train", Trained).value.checkpoints}
    if not checkpoints:
        raise ConfigError("A run_fn keeps its own checkpoints, which mlcore cannot export. Name a version.")
    if step not in checkpoints:
        raise ConfigError(f"There is no checkpoint at step {step}. Choose from: {', '.join(map(str, checkpoints))}.")
    return _export(run, checkpoints[step])


def export_key(run: Run) -> str:
    return _key(run, run.output("select", Selected).value.checkpoint)


def _key(run: Run, checkpoint: Checkpoint) -> str:
    return fingerprint(
        REVISION,
        library_line(),
        run.output("train", Trained).key,
        checkpoint.step,
        learner_of(run.plan).key("export"),
        Spelling.of(run.config.data.csv),
        # A version is known by its export, and one that serves a refit is another than one that does not.
        run.plan.refits,
    )


def _export(run: Run, checkpoint: Checkpoint) -> Output[Exported]:
    trained = run.output("train", Trained)

    def make(folder: Location) -> Exported:
        spec = write_checkpoint(run, trained, checkpoint, folder / "model")
        # A run_fn's checkpoint has no digest, so its model is known by what made it, and by what it saved.
        identity = identity_of(checkpoint.digest or trained.key, spec, folder / "model")
        aliases = [] if checkpoint.digest else _saved_identities(spec, folder / "model")
        return Exported(spec=spec, identity=identity, aliases=aliases, trained_rows=trained.value.trained_rows)

    return run.workspace.outputs("export", Exported).obtain(_key(run, checkpoint), make)


def _saved_identities(spec: ModelSpec, model: Location) -> list[str]:
    from mlcore.serving.export.weights_digest import weights_digest

    # Not the whole spec: the label's statistics change with each day, also where the model does not.
    weights, calling = weights_digest(model), (spec.threshold, spec.signature, spec.output, spec.call)
    return [fingerprint(weights, calling, _assets(model))] if weights else []


def identity_of(weights: str, spec: ModelSpec, model: Location) -> str:
    """From the weights, threshold and vocabularies. TensorFlow's own files differ each time that it saves a model."""
    # A withdrawn model stays withdrawn, however it reads its requests.
    return fingerprint(weights, spec.model_copy(update={"spelling": Spelling()}), _assets(model))


def _assets(model: Location) -> list[str]:
    return sorted(hashlib.sha256(locate(entry.url).read_bytes()).hexdigest() for entry in (model / "assets").files())


def write_checkpoint(run: Run, trained: Output[Trained], checkpoint: Checkpoint, target: Location) -> ModelSpec:
    model = model_of(run, trained, checkpoint)
    spec = model.learner.export(model, valid_of(run), target)
    write_description(model, spec, target)
    return spec


def write_description(model: Fitted, spec: ModelSpec, target: Location) -> None:
    """The files that say what a SavedModel takes, and how it was trained."""
    config = model.learner.setup.config
    settings = {
        **config.model_dump(mode="json", include=_MODEL_SETTINGS, exclude_none=True),
        "training": {**model.record.settings, "seed": config.train.seed, "step": model.checkpoint.step},
    }
    spec.write(target / SPEC_FILE)
    (target / SETTINGS_FILE).write_bytes(json.dumps(settings, indent=1).encode())
