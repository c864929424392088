"""The learner of `auto` for forecasts: each checkpoint of the network is blended with statistical forecasts."""

from typing import TYPE_CHECKING, Any

from mlcore.learners.network.learner import NetworkLearner
from mlcore.learners.preprocessing import Preprocessor
from mlcore.learners.training import Folders, Model, Training, examples_of
from mlcore.records.data import SplitRule
from mlcore.records.design import Design
from mlcore.records.training import NETWORK, Checkpoint, Trained, Transformed
from mlcore.records.validation import Validated
from mlcore.runs.run import Run
from mlcore.storage import Location
from mlcore.storage.outputs import Output

if TYPE_CHECKING:
    from mlcore.features.transform.encoders import Encoder
    from mlcore.learners.network.blending import Candidates
    from mlcore.learners.network.distribution import Cluster
    from mlcore.serving.export.writing import Predictor


class AnchorPreprocessor(Preprocessor):
    def key(self, run: Run) -> Any:
        return "statistical forecasts", run.plan.network_type

    def encoder(self, run: Run, rule: SplitRule) -> "Encoder":
        from mlcore.data.ingest.split_rules import days_with_rows
        from mlcore.features.transform.anchors import AnchorEncoder
        from mlcore.features.transform.windows import WindowEncoder

        windows = super().encoder(run, rule)
        assert isinstance(windows, WindowEncoder) and run.config.forecast
        days = days_with_rows(rule, run.output("validate", Validated).value.partitions)
        return AnchorEncoder(windows, run.config.forecast.point == "median", (days[0], days[-1]))


class AutoForecastLearner(NetworkLearner):
    preprocessor = AnchorPreprocessor()

    def more_settings(self, run: Run) -> dict[str, Any]:
        return {"type": "auto"}

    def candidates(self, training: Training, folders: Folders, cluster: "Cluster") -> "Candidates | None":
        from mlcore.learners.network.blending import Candidates

        if training.trial_share is not None:  # A search changes only the network.
            return None
        run, candidates = training.run, Candidates()
        for name, member in _statistical(run).items():
            candidates = candidates.with_member(name, *_scored(run, member))
        return candidates

    def refit(self, training: Training, held_out: Model, folder: Location) -> tuple[Checkpoint, Design | None]:
        """The statistical members have nothing to learn, and the blend keeps its weights."""
        checkpoint, design = super().refit(training, held_out, folder)
        return checkpoint.model_copy(update={"members": held_out.checkpoint.members}), design

    def restore(self, run: Run, trained: Output[Trained], checkpoint: Checkpoint) -> "Predictor":
        from mlcore.learners.network.models.blend import ForecastBlend

        network = super().restore(run, trained, checkpoint)
        members = _statistical(run) | {NETWORK: network}
        return ForecastBlend([(each.weight, members[each.name]) for each in checkpoint.members if each.weight], network)


def _statistical(run: Run) -> dict[str, "Predictor"]:
    from mlcore.features.transform.statistical import member_names
    from mlcore.learners.network.models.anchored import StatisticalMember

    data = run.output("transform", Transformed).value
    assert data.rule.windowing
    return {name: StatisticalMember(index, data.label) for index, name in enumerate(member_names(data.rule.windowing))}


def _scored(run: Run, member: "Predictor") -> tuple[Any, dict[str, float | None]]:
    from mlcore.evaluation.user_metrics import user_metrics
    from mlcore.learners.network.blending import mean_loss, scores_of
    from mlcore.learners.network.steps import scored_by

    examples = examples_of(run)
    if not examples.data.rule.has_eval:
        return None, {}
    batches = examples.batches("eval", run.config.train.eval_batch_size)
    scored = scored_by(member, examples.data.label, batches, extra=user_metrics(run.plan))
    return scored, scores_of(run.config, scored, mean_loss(scored))
