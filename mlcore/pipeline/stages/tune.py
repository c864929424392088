"""The tune stage: searches hyperparameters, or adopts the search that the plan names."""

import datetime as dt
import logging

from mlcore.config import Pipeline
from mlcore.errors import ConfigError
from mlcore.learners.from_run import dataset_of, tuned_learner, valid_of
from mlcore.records.training import Transformed, Tuned
from mlcore.runs.run import Run
from mlcore.storage import Location
from mlcore.storage.fingerprints import fingerprint, library_line
from mlcore.storage.outputs import MANIFEST, Manifest, Output
from mlcore.storage.workspace import Workspace

log = logging.getLogger(__name__)

REVISION = 2
_PROBLEM_SETTINGS = {"task", "label", "positive_label", "label_inputs", "features", "weight", "threshold", "forecast"}


def tune(run: Run) -> Output[Tuned]:
    key, outputs = tune_key(run), run.workspace.outputs("tune", Tuned)

    def make(_: Location) -> Tuned:
        if not (valid := valid_of(run)):
            raise ConfigError("tune: trials are compared on the eval split, which is switched off. Switch it on.")
        # Beside the attempts, so that each can resume where another stopped.
        search = tuned_learner(run).search(dataset_of(run, "train"), valid, outputs.folder / key / "trials")
        return Tuned(**dict(search), date=run.plan.date, recipe=recipe_of(run.config), code=_code_digest(run))

    output = outputs.obtain(key, make)
    log.info("tune: the search of %s found %s", output.value.date, output.value.values)
    return output


def tune_key(run: Run) -> str:
    # The code is compared here because a plan may be made where the module is not installed.
    earlier = run.workspace.outputs("tune", Tuned).find(run.plan.search) if run.plan.search else None
    if earlier and earlier.value.code == _code_digest(run):
        return earlier.key
    transformed = run.output("transform", Transformed)
    return fingerprint(REVISION, library_line(), transformed.key, recipe_of(run.config), _code_digest(run))


def _code_digest(run: Run) -> str | None:
    return run.plan.module.digest() if run.plan.module else None


def recipe_of(config: Pipeline) -> str:
    """A digest of the settings under which a search's result holds, whichever days it saw."""
    return fingerprint(
        config.model_dump(mode="json", include={*_PROBLEM_SETTINGS, "model", "select"}),
        config.train.model_dump(
            mode="json", exclude={"workers", "eval_batch_size", "warm_start", "base_model", "refit"}
        ),
        config.tune and config.tune.model_dump(mode="json", exclude={"reuse_days"}),
    )


def search_to_reuse(config: Pipeline, date: dt.date) -> str | None:
    """The key of the last search with these settings that is dated before `date`, unless that is too old."""
    if config.tune is None:
        return None
    folder, recipe = Workspace.of(config).outputs("tune", Tuned).folder, recipe_of(config)
    candidates = []
    for key in folder.children():
        # Not through `find`, which would tell retention that every old search is still in use.
        if manifest := Manifest.read_if_present(folder / key / MANIFEST):
            search = manifest.value_as(Tuned)
            if search.recipe == recipe and 0 < (date - search.date).days <= config.tune.reuse_days:
                candidates.append((search.date, manifest.created, key))
    return max(candidates)[-1] if candidates else None
