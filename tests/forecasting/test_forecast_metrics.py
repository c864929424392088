import numpy as np
import pytest

from mlcore.config import Pipeline
from mlcore.data.columns.declared import SCALE, TARGET
from mlcore.errors import ConfigError
from mlcore.evaluation.metric_names import check_metric_names, gate_metric
from mlcore.evaluation.metrics import compute_metrics
from mlcore.features.transform.files import WEIGHT
from mlcore.records.model import LabelSpec
from mlcore.serving.export.bands import fit_band_factors
from mlcore.tasks import task_of
from mlcore.tasks.scored import Scored
from tests.series import Parsed, counting, lists, settings_of

LABEL = LabelSpec(task="forecast", names=["y"], shape=[2, 1], quantiles=[0.1, 0.9])


def test_the_planners_metrics_skip_unknown_steps_and_series_without_a_scale():
    targets, outputs = np.array([[10, 20], [0, np.nan]])[..., None], np.array([[12.0, 14], [1, 5]])[..., None]
    quantiles = np.stack([outputs - 2, outputs + 2], axis=-1)
    found = compute_metrics(Scored(LABEL, targets, outputs, scales=np.array([[2.0], [0]]), quantiles=quantiles))
    expected = {"mase": 2, "wape": 0.3, "bias": -0.1, "absolute_bias": 0.1, "coverage": 2 / 3}
    expected |= {"coverage_error": 0.8 - 2 / 3, "quantile_loss": (0 + 0.4 + 0.8 + 3.6 + 0.1 + 0.3) / 6}
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_the_scale_of_mase_is_each_series_own_change_over_a_season_before_the_window(tmp_path):
    steep = counting(range(30), "steep").assign(sales=lambda rows: np.where(rows.sales < 28, 3 * rows.sales, 1e6))
    table = Parsed(tmp_path, counting(range(30)), steep, split={"test_days": 2}).windows("test")
    assert lists(table, SCALE).tolist() == [[7], [21]]


def test_under_a_season_of_history_the_scale_is_the_change_over_a_step(tmp_path):
    """Without a scale, a blend of a year's weekly data had no error to weigh its members by."""
    table = Parsed(tmp_path, counting(range(30), step="7D"), split={"test_days": 2}).windows("test")
    assert lists(table, SCALE).tolist() == [[1]]


@pytest.mark.parametrize(
    ("changes", "point", "metric"),
    [
        ({}, "mean", "rmse"),
        ({"select": {"metric": "bias"}}, "mean", "absolute_bias"),
        ({"gate": {"metric": "coverage"}}, "median", "coverage_error"),
    ],
)
def test_a_mean_is_judged_by_squared_error_and_a_target_by_the_distance_from_it(changes, point, metric):
    config = Pipeline.model_validate(settings_of(forecast={"quantiles": [0.1, 0.9]}, **changes))
    check_metric_names(config, False)
    assert gate_metric(config, LABEL.model_copy(update={"point": point})) == (metric, "min")


def test_a_metric_of_quantiles_asks_for_some():
    with pytest.raises(ConfigError, match=r"Set `forecast\.quantiles"):
        check_metric_names(Pipeline.model_validate(settings_of(gate={"min": {"coverage": 0.7}})), False)


@pytest.mark.parametrize(("point", "best"), [("median", 0), ("mean", 1)])
def test_the_loss_is_least_at_the_point_that_was_asked_for(point, best):
    head = task_of(LabelSpec(task="forecast", names=["y"], shape=[5, 1], point=point))
    sold, ones = np.float32([0, 0, 0, 0, 5]).reshape(1, 5, 1), np.ones((1, 1), np.float32)
    assert (
        np.argmin([head.losses((np.full((1, 5), each, np.float32), ones * 0, ones), sold)[0] for each in range(3)])
        == best
    )


def test_a_band_that_is_half_as_wide_as_it_should_be_is_doubled():
    class Narrow:
        is_custom = False

        def outputs(self, batch):
            return batch[TARGET] * 0

        def quantiles(self, batch):
            return self.outputs(batch)[..., None] + [-0.64, 0, 0.64]

    targets = np.random.default_rng(0).normal(size=(3000, 2, 1)).astype(np.float32)
    assert fit_band_factors(LABEL, Narrow(), [{TARGET: targets, WEIGHT: np.ones(3000)}]) == [
        pytest.approx([2, 2], rel=0.06)
    ]


def test_a_metric_of_the_users_keeps_its_name_and_its_direction():
    config = Pipeline.model_validate(settings_of(select={"metric": "coverage", "direction": "max"}))
    check_metric_names(config, True)
    assert gate_metric(config, LABEL) == ("coverage", "max")
    values = np.ones((1, 2, 1))
    assert compute_metrics(Scored(LABEL, values, values, extra={"wape": lambda *_: 7}))["wape"] == 7
