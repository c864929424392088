"""The members of a forecast's blend that build on the statistical forecasts, which the transform graph makes."""

from typing import TYPE_CHECKING, Any

from mlcore.learners.base import Fitted, Init, Learner, Work
from mlcore.learners.preprocessing import Preprocessor
from mlcore.learners.setup import Setup
from mlcore.records.data import SplitRule
from mlcore.records.training import Trained, Transformed
from mlcore.records.validation import Validated
from mlcore.runs.run import Run

if TYPE_CHECKING:
    from mlcore.features.transform.encoders import Encoder
    from mlcore.learners.dataset import Dataset
    from mlcore.serving.export.writing import TensorPredictor

# With fewer, trees have too little to learn from to be worth their seconds.
FEWEST_WINDOWS_FOR_TREES = 2000


class AnchorPreprocessor(Preprocessor):
    def key(self, run: Run) -> Any:
        return "statistical forecasts", run.plan.network_type

    def encoder(self, run: Run, rule: SplitRule) -> "Encoder":
        from mlcore.data.ingest.split_rules import days_with_rows
        from mlcore.features.transform.anchors import AnchorEncoder

        assert run.config.forecast
        days = days_with_rows(rule, run.output("validate", Validated).value.partitions)
        is_median = run.config.forecast.point == "median"
        return AnchorEncoder(**vars(super().encoder(run, rule)), is_median=is_median, days=(days[0], days[-1]))


class StatisticalLearner(Learner):
    def __init__(self, setup: Setup, index: int) -> None:
        """`index` is the method's place among the graph's forecasts. It has nothing to learn."""
        super().__init__(setup)
        self._index = index

    def planned(self, train: "Dataset", init: Init | None) -> Trained:
        return Trained(metric="latest", settings={"type": "statistical"})

    def fit(self, train: "Dataset", valid: "Dataset | None", init: Init | None, work: Work) -> Fitted:
        return self.fitted_at_once(train, work, lambda: ({}, 0))

    def restore(self, model: Fitted) -> "TensorPredictor":
        from mlcore.features.transform.anchors import StatisticalForecast

        return StatisticalForecast(self._index, model.train.label)

    def parts(self, train: "Dataset") -> list[dict[str, Any]]:
        return []


def statistical_members(setup: Setup, data: Transformed) -> dict[str, Learner]:
    from mlcore.features.transform.statistical import member_names
    from mlcore.learners.lag_trees import LagTreesLearner

    assert data.rule.windowing
    trees = {"trees": LagTreesLearner(setup)} if data.rows["train"] >= FEWEST_WINDOWS_FOR_TREES else {}
    return {**{name: StatisticalLearner(setup, i) for i, name in enumerate(member_names(data.rule.windowing))}, **trees}
