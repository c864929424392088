"""The learner of blends.

The members are fitted in order. If the last one trains in steps, each of its checkpoints is blended with the finished
others. So a checkpoint is a whole model, which can be scored, selected and exported while the training goes on.
"""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import compress
from typing import TYPE_CHECKING, Any

from mlcore.learners.base import Fitted, Init, Learner, Work
from mlcore.learners.preprocessing import Preprocessor
from mlcore.learners.setup import Setup
from mlcore.records.model import LabelSpec
from mlcore.records.training import Member, Trained, Transformed
from mlcore.storage.fingerprints import fingerprint
from mlcore.tasks import task_of

if TYPE_CHECKING:
    from mlcore.learners.dataset import Arrays, Dataset
    from mlcore.serving.export.writing import TensorPredictor

Members = Mapping[str, Learner]


class BlendLearner(Learner):
    def __init__(
        self,
        setup: Setup,
        members: Callable[[Transformed], Members],
        preprocessor: Preprocessor = Learner.preprocessor,
    ) -> None:
        """`members` gives the learners that suit the data, by name. All read the tensors of `preprocessor`."""
        super().__init__(setup)
        self._members, self.preprocessor = members, preprocessor

    def default_metric(self, label: LabelSpec) -> str:
        """Among blends that differ little, a metric of ranks or counts would mostly pick the luckiest."""
        if task_of(label).has_windows:
            return "loss"  # In it every series counts alike, whereas the largest would decide an error in units.
        return "log_loss" if "log_loss" in task_of(label).metrics else super().default_metric(label)

    def planned(self, train: "Dataset", init: Init | None) -> Trained:
        members = self._members(train.spec)
        records = {name: each.planned(train, _init_of(name, members, init)) for name, each in members.items()}
        last = records.pop(stepwise) if (stepwise := _stepwise(members)) else super().planned(train, init)
        own = {name: each.settings for name, each in records.items()}
        settings = last.settings | {"type": self.setup.model_type, "members": own}
        metric = self.criterion(train.label).metric
        return last.model_copy(update={"settings": settings, "metric": metric, "members": records})

    def fit(self, train: "Dataset", valid: "Dataset | None", init: Init | None, work: Work) -> Fitted:
        from mlcore.learners.blend.blender import Blender, commit_blend

        cluster, members = self.setup.cluster, self._members(train.spec)
        stepwise, planned = _stepwise(members), self.planned(train, init)
        # A refit has no rows to weigh the members on, so it keeps their weights.
        kept = init.model.checkpoint.members if init and init.is_refit else []
        # Only a record that names the base model tells the gate which rows this one has seen through it.
        base = init if kept or planned.base_model else None
        names = _worth_fitting(members, train, base)
        whole, masks = train, self._masks(train, valid, base)
        train, valid = train.hiding(masks), valid and valid.hiding(masks)
        finished = self._finished([name for name in names if name != stepwise], train, valid, base, work)
        blender = Blender.of(self.setup, finished, valid, stepwise, self.criterion(train.label), kept, masks)
        if stepwise and stepwise in names:
            last = members[stepwise].fit(
                train, valid, _init_of(stepwise, members, init), replace(work, blender=blender)
            )
            done = last.record.model_dump(include={"stop_reason", "cold_steps"})
        else:
            cluster.chief_first(lambda: commit_blend(blender, finished, train, work))
            done = {"stop_reason": f"All members were fitted: {', '.join(finished)}."}
        if masks:
            done["stop_reason"] += _hidden_note(train)
        return self.fitted(whole, planned, work, **done)

    def restore(self, model: Fitted) -> "TensorPredictor":
        from mlcore.learners.blend.blender import Blend, masks_of

        members = self._members(model.train.spec)
        served = [each for each in model.checkpoint.members if _is_served(each, _stepwise(members), model.train.label)]
        weighted = [(each.weight, _member_of(each.name, members, model).predictor) for each in served]
        return Blend(weighted, masks_of(model))

    def parts(self, train: "Dataset") -> list[dict[str, Any]]:
        return [part for each in self._members(train.spec).values() for part in each.parts(train)]

    def _masks(self, train: "Dataset", valid: "Dataset | None", init: Init | None) -> "Arrays":
        """The columns that no member sees. A model that goes on from an earlier one hides the same."""
        from mlcore.learners.blend.blender import masks_of
        from mlcore.learners.trees.days import harmful_daily_columns

        if init and (init.is_refit or init.shares_graph(train)):
            return masks_of(init.model)
        return harmful_daily_columns(train, valid, self.setup.config.train.seed)

    def _finished(
        self, names: list[str], train: "Dataset", valid: "Dataset | None", init: Init | None, work: Work
    ) -> dict[str, Fitted]:
        """Each member at its best checkpoint. One that an earlier attempt or trial has finished is found again."""
        members = self._members(train.spec)

        def fit(name: str) -> Fitted:
            folder = (work.members or work.checkpoints) / f"{name}-{fingerprint(members[name].key('train'))[:8]}"
            return members[name].fit(train, valid, _init_of(name, members, init), Work(folder))

        def side_by_side() -> dict[str, Fitted]:
            at_once = [name for name in names if not members[name].needs_all_workers(train)]
            with ThreadPoolExecutor() as pool:
                return dict(zip(at_once, pool.map(fit, at_once), strict=True))

        fitted = self.setup.cluster.chief_first(side_by_side)
        return {name: fitted.get(name) or fit(name) for name in names}


def _worth_fitting(members: Members, train: "Dataset", base: Init | None) -> list[str]:
    """A refit leaves out what the blend had dropped. So does a warm start on a large table, but for the last member."""
    stepwise, before = _stepwise(members), base.model.checkpoint.members if base else []
    served = {each.name for each in before if _is_served(each, stepwise, train.label)}
    if not (base and served):
        return list(members)
    if base.is_refit:
        return [name for name in members if name in served]
    is_continued = base.can_continue_trees(train)
    return [name for name in members if name in served or name == stepwise or not is_continued]


def _hidden_note(train: "Dataset") -> str:
    names = set[str]()
    for spec in (each for each in train.spec.tensors if each.name in train.masks):
        mask = train.masks[spec.name]
        names |= {*compress(spec.features, mask)} if mask.shape == (len(spec.features),) else set()
    hidden = ", ".join(sorted(names)) or "some inputs"
    return f" The model ignores {hidden}: constant within a day, and misleading on other days."


def _member_of(name: str, members: Members, blend: Fitted) -> Fitted:
    """The stepwise member's record and arrays are the blend's own. Those of the others go by their names."""
    if name == _stepwise(members):
        return replace(blend, learner=members[name])
    record = blend.record.members.get(name, blend.record)
    return replace(blend, learner=members[name], record=record, prefix=f"{blend.prefix}{name}.")


def _init_of(name: str, members: Members, init: Init | None) -> Init | None:
    return init and replace(init, model=_member_of(name, members, init.model))


def _stepwise(members: Members) -> str | None:
    """The member whose checkpoints are the blend's."""
    *_, last = members
    return last if members[last].trains_in_steps else None


def _is_served(member: Member, stepwise: str | None, label: LabelSpec) -> bool:
    """A forecast's quantiles are the stepwise member's, even where the point forecast has no use for it."""
    return bool(member.weight or (label.quantiles and task_of(label).has_windows and member.name == stepwise))
