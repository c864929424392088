"""The tune stage: searches hyperparameters, or adopts the search that the plan names."""

import logging

from mlcore.errors import ConfigError
from mlcore.learners.from_run import dataset_of, tuned_learner, valid_of
from mlcore.learners.tuning.reuse import recipe_of
from mlcore.records.training import Transformed, Tuned
from mlcore.runs.run import Run
from mlcore.storage import Location
from mlcore.storage.fingerprints import fingerprint, library_line
from mlcore.storage.outputs import Output

log = logging.getLogger(__name__)

REVISION = 2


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
