"""The learner of boosted trees, and the parts that `auto` shares with it."""

import itertools
import logging
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from mlcore.errors import ConfigError
from mlcore.learners.base import Learner
from mlcore.learners.network.recipe import with_hyperparameters
from mlcore.learners.preprocessing import BinningPreprocessor
from mlcore.learners.training import Folders, Model, Training, criterion_of, examples_of
from mlcore.records.design import Design
from mlcore.records.model import LabelSpec
from mlcore.records.training import NETWORK, Checkpoint, Trained, Transformed
from mlcore.runs.plan import Plan
from mlcore.runs.run import Run
from mlcore.storage import Location
from mlcore.storage.outputs import Output

if TYPE_CHECKING:
    from mlcore.learners.network.blending import Candidates
    from mlcore.serving.export.writing import Predictor

log = logging.getLogger(__name__)

MOST_BLENDED_OUTPUTS = 30
"""Each class or label needs trees of its own, and a blend holds every member's outputs for the whole eval split."""
_READ_BY_TREES = {"type", "student", "seed", "early_stopping", "eval_batch_size", "hyperparameters", "refit"}


class TreesLearner(Learner):
    preprocessor = BinningPreprocessor()

    def check(self, plan: Plan) -> None:
        super().check(plan)
        if plan.config.tune:
            raise ConfigError("tune: a search tunes a network, and `trees` has none. Use `model.type: auto`.")

    def planned(self, training: Training) -> Trained:
        run = training.run
        config, data = run.config, run.output("transform", Transformed).value
        unread = [
            f"{section}.{name}"
            for section in ("model", "train")
            for name in getattr(config, section).model_dump(exclude_defaults=True, exclude=_READ_BY_TREES)
        ]
        return Trained(
            checkpoints=[],
            metric=criterion_of(run).metric,
            settings={"type": "trees", **tree_settings(run, _names(data.label))},
            start_reason="Cold start." + (f" Only a network reads {', '.join(unread)}." if unread else ""),
            trained_rows=[data.trained_rows],
        )

    def fit(self, training: Training, folders: Folders) -> Trained | None:
        from mlcore.learners.network.blending import mean_loss
        from mlcore.learners.network.checkpoints import Checkpoints
        from mlcore.learners.network.distribution import place
        from mlcore.learners.network.steps import scored_by

        if place()[0]:
            return None
        run, planned, store = training.run, self.planned(training), Checkpoints(folders.checkpoints)
        log.info("train: %s", planned.start_reason)
        examples = examples_of(run)
        names = _names(examples.data.label)
        if not (history := store.resumable(repair=True)):
            candidates = tree_candidates(training, names, folders.checkpoints)
            scores, members, arrays = candidates.blended(run.config)
            kept = [(each.weight, restored_trees(run, each.name, arrays)) for each in members if each.weight]
            some = itertools.islice(examples.batches("train", run.config.train.eval_batch_size), 1)
            loss = mean_loss(scored_by(blend_of(kept), examples.data.label, some))
            trees = sum(len(arrays[f"{name}.units"]) for name in names)
            history = [store.commit(arrays, trees, epoch=1, loss=loss, scores=scores, members=members)]
        done = {"checkpoints": history, "stop_reason": f"{history[-1].step:,} trees were fitted."}
        return planned.model_copy(update=done)

    def refit(self, training: Training, held_out: Model, folder: Location) -> tuple[Checkpoint, Design | None]:
        return refitted_blend(training, held_out, folder, {}), None

    def restore(self, run: Run, trained: Output[Trained], checkpoint: Checkpoint) -> "Predictor":
        from mlcore.learners.network.checkpoints import Checkpoints

        arrays = Checkpoints(run.workspace.checkpoints(trained.key)).load(checkpoint)
        return blend_of([(m.weight, restored_trees(run, m.name, arrays)) for m in checkpoint.members if m.weight])

    def parts(self, run: Run, planned: Trained) -> list[dict[str, Any]]:
        return tree_parts(planned)


def tree_names(label: LabelSpec) -> list[str]:
    """The tree models that join a blend."""
    from mlcore.learners.trees.boosting import RECIPES

    return list(RECIPES) if label.units <= MOST_BLENDED_OUTPUTS else []


def tree_settings(run: Run, names: Sequence[str]) -> dict[str, Any]:
    from mlcore.learners.trees.boosting import RECIPES
    from mlcore.learners.trees.candidates import size_of

    size = size_of(examples_of(run))
    limits = {
        name: {"rounds": size.rounds(RECIPES[name]), "rate": round(size.rate(RECIPES[name]), 3)} for name in names
    }
    return {"boosters": limits, "boosted_rows": size.sampled_rows} if names else {}


def tree_parts(planned: Trained) -> list[dict[str, Any]]:
    """Their size is known only after training."""
    return [{"layer": name, "type": "LightGBM", "parameters": None} for name in planned.settings.get("boosters", ())]


def tree_candidates(training: Training, names: Sequence[str], folder: Location) -> "Candidates":
    """The named tree models, fitted or found in the folder, with their eval scores."""
    from mlcore.evaluation.user_metrics import user_metrics
    from mlcore.learners.network.blending import Candidates, mean_loss, scores_of
    from mlcore.learners.network.steps import scored_by
    from mlcore.learners.trees.candidates import fitted_forests

    run, examples = training.run, examples_of(training.run)
    config, data = with_hyperparameters(run.config, training.hyperparameters)[0], examples.data
    forests = fitted_forests(names, config, examples, folder)
    arrays = {key: values for name, forest in forests.items() for key, values in forest.arrays(name).items()}
    candidates = Candidates(arrays)
    for name in names:
        scored, scores = None, {}
        if data.rule.has_eval:
            batches, whole = examples.batches("eval", config.train.eval_batch_size), len(names) > 1
            trees = restored_trees(run, name, arrays)
            scored = scored_by(trees, data.label, batches, whole=whole, extra=user_metrics(run.plan))
            scores = scores_of(config, scored, mean_loss(scored))
        candidates = candidates.with_member(name, scored, scores)
    return candidates


def refitted_blend(training: Training, held_out: Model, folder: Location, network: Mapping[str, Any]) -> Checkpoint:
    """The blend's trees fitted again, with more rounds for the added rows, beside the network's refitted arrays."""
    from mlcore.learners.network.checkpoints import Checkpoints
    from mlcore.learners.trees.candidates import fitted_forests

    run, old, examples = training.run, held_out.checkpoint, examples_of(training.run)
    config, before = with_hyperparameters(run.config, training.hyperparameters)[0], examples_of(held_out.run).data
    stored = Checkpoints(run.workspace.checkpoints(held_out.trained.key)).load(old)
    growth = examples.data.rows["train"] / before.rows["train"]
    rounds = {
        member.name: math.ceil(len(stored[f"{member.name}.units"]) / before.label.units * growth)
        for member in old.members
        if member.weight and member.name != NETWORK
    }
    arrays = {**network, "weights": stored["weights"]}
    for name, forest in fitted_forests(rounds, config, examples, folder, rounds).items():
        arrays |= forest.arrays(name)
    return Checkpoints(folder).commit(arrays, old.step, epoch=old.epoch, loss=old.loss, scores={}, members=old.members)


def restored_trees(run: Run, name: str, arrays: Any) -> "Predictor":
    from mlcore.learners.trees.forest import Forest
    from mlcore.learners.trees.predictor import Trees

    return Trees(Forest.stored(name, arrays), run.output("transform", Transformed).value)


def blend_of(members: Sequence[tuple[float, "Predictor"]]) -> "Predictor":
    from mlcore.learners.network.models.blend import Blend

    return Blend(members)


def _names(label: LabelSpec) -> list[str]:
    return tree_names(label) or ["trees"]
