"""Which earlier search a run takes its values from. The plan asks here, so nothing heavy is imported."""

import datetime as dt

from mlcore.config import Pipeline
from mlcore.records.training import Tuned
from mlcore.storage.fingerprints import fingerprint
from mlcore.storage.outputs import MANIFEST, Manifest
from mlcore.storage.workspace import Workspace

_WHAT_IS_LEARNT = {"task", "label", "positive_label", "label_inputs", "features", "weight", "threshold", "forecast"}


def recipe_of(config: Pipeline) -> str:
    """A digest of the settings under which a search's result holds, whichever days it saw."""
    return fingerprint(
        config.model_dump(mode="json", include={*_WHAT_IS_LEARNT, "model", "select"}),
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
