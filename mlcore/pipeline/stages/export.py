"""The export stage: writes a self-contained SavedModel with the transform inside, and a refitted one beside it."""

import hashlib
import json
import logging

from mlcore.errors import ConfigError, DataError
from mlcore.learners import learner_of
from mlcore.learners.training import Model
from mlcore.records.model import SETTINGS_FILE, SPEC_FILE, ModelSpec, Spelling
from mlcore.records.training import REFITTED, Checkpoint, Exported, Refit, Selected, Trained
from mlcore.registry.log import Registry
from mlcore.registry.targets.serving_folder import model_location
from mlcore.runs.run import Run
from mlcore.storage import Location, locate
from mlcore.storage.fingerprints import fingerprint, library_line
from mlcore.storage.outputs import Output

log = logging.getLogger(__name__)

REVISION = 2
REFIT_REVISION = 1
_MODEL_SETTINGS = {"name", "task", "label", "positive_label", "features", "weight", "threshold", "split", "forecast"}


def export(run: Run) -> Output[Exported]:
    return _export(run, run.output("select", Selected).value.checkpoint, run.plan.refits)


def export_checkpoint(run: Run, step: int) -> Output[Exported]:
    """The export of any of the run's checkpoints."""
    checkpoints = {each.step: each for each in run.output("train", Trained).value.checkpoints}
    if not checkpoints:
        raise ConfigError("A run_fn keeps its own checkpoints, which mlcore cannot export. Name a version.")
    if step not in checkpoints:
        raise ConfigError(f"There is no checkpoint at step {step}. Choose from: {', '.join(map(str, checkpoints))}.")
    return _export(run, checkpoints[step], refits=False)


def export_key(run: Run) -> str:
    return _key(run, run.output("select", Selected).value.checkpoint, run.plan.refits)


def _key(run: Run, checkpoint: Checkpoint, refits: bool) -> str:
    settings = learner_of(run.plan).key(run, "export")
    spelling = Spelling.of(run.config.data.csv).model_dump(exclude_defaults=True)
    trained = run.output("train", Trained).key
    return fingerprint(
        REVISION,
        library_line(),
        trained,
        checkpoint.step,
        settings,
        *spelling.items(),
        *[("refit", REFIT_REVISION)] * refits,
    )


def _export(run: Run, checkpoint: Checkpoint, refits: bool) -> Output[Exported]:
    trained = run.output("train", Trained)

    def make(folder: Location) -> Exported:
        spec = write_checkpoint(run, trained, checkpoint, folder / "model")
        # A withdrawn model stays withdrawn, however it reads its requests and whether or not it stops at 0.
        bare = spec.model_copy(
            update={"spelling": Spelling(), "label": spec.label.model_copy(update={"never_negative": []})}
        )
        # A run_fn's checkpoint has no digest, so its model is known by what made it, and by what it saved.
        identity = _identity(checkpoint.digest or trained.key, bare, folder / "model")
        aliases = [] if checkpoint.digest else _aliases(run, spec, folder / "model")
        exported = Exported(spec=spec, identity=identity, aliases=aliases, trained_rows=trained.value.trained_rows)
        return _with_refit(Model(run, trained, checkpoint), exported, folder) if refits else exported

    return run.workspace.outputs("export", Exported).obtain(_key(run, checkpoint, refits), make)


def _with_refit(held_out: Model, exported: Exported, folder: Location) -> Exported:
    """Write the refitted model beside the held-out one. Only a fault that a retry would meet again sets it aside."""
    from mlcore.learners.refitting import fault_of, refitted

    try:
        model = refitted(held_out, exported.spec, REFIT_REVISION)
        spec = write_checkpoint(model.run, model.trained, model.checkpoint, folder / REFITTED)
        fault = fault_of(held_out.run, folder / REFITTED, folder / "model")
    except DataError as error:
        fault = str(error)
    if fault:
        log.warning("export: the refitted model is set aside for the held-out one. %s", fault)
        (folder / REFITTED).delete()
        return exported.model_copy(update={"refit": Refit(fault=fault)})
    identity = _identity(model.checkpoint.digest, spec.model_copy(update={"spelling": Spelling()}), folder / REFITTED)
    refit = Refit(trained_rows=model.trained.value.trained_rows)
    return exported.model_copy(update={"refit": refit, "identity": identity, "aliases": [exported.identity]})


def _aliases(run: Run, spec: ModelSpec, model: Location) -> list[str]:
    """Its identity by its weights, and those of the versions with these weights that were recorded without one."""
    identity = _saved_identity(spec, model)
    if identity is None:
        return []
    state, aliases = Registry(run.workspace).state(), [identity]
    for number in sorted({*state.served[:2], *(state.was_live & state.withdrawn)} - state.removed):
        version = state.versions[number]
        folder = model_location(run.workspace, version)
        other = None if version.aliases else ModelSpec.read_if_present(folder / SPEC_FILE)
        if other and other.call and _saved_identity(other, folder) == identity:
            aliases.append(version.identity)
    return aliases


def _saved_identity(spec: ModelSpec, model: Location) -> str | None:
    from mlcore.serving.export.weights_digest import weights_digest

    # Not the whole spec: the label's statistics change with each day, also where the model does not.
    weights, calling = weights_digest(model), (spec.threshold, spec.signature, spec.output, spec.call)
    return weights and _identity(weights, calling, model)


def _identity(weights: str, spec: object, model: Location) -> str:
    """From the weights, threshold and vocabularies. TensorFlow's own files differ each time that it saves a model."""
    assets = [hashlib.sha256(locate(entry.url).read_bytes()).hexdigest() for entry in (model / "assets").files()]
    return fingerprint(weights, spec, sorted(assets))


def write_checkpoint(run: Run, trained: Output[Trained], checkpoint: Checkpoint, target: Location) -> ModelSpec:
    """Write the SavedModel, with the files that describe it."""
    spec = learner_of(run.plan).write_model(run, trained, checkpoint, target)
    settings = {
        **run.config.model_dump(mode="json", include=_MODEL_SETTINGS, exclude_none=True),
        "training": {**trained.value.settings, "seed": run.config.train.seed, "step": checkpoint.step},
    }
    spec.write(target / SPEC_FILE)
    (target / SETTINGS_FILE).write_bytes(json.dumps(settings, indent=1).encode())
    return spec
