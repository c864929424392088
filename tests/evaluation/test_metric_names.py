import numpy as np
import pytest
from pydantic import ValidationError

from mlcore.config import Pipeline
from mlcore.errors import ConfigError, UserCodeError
from mlcore.evaluation.metric_names import check_metric_names, default_metric, gate_metric
from mlcore.evaluation.user_metrics import user_metrics
from mlcore.runs.usercode import UserCode
from tests.scores import BINARY, FORECAST, MULTICLASS, REGRESSION


def pipeline(**settings):
    required = {"name": "p", "task": "binary", "label": "y", "features": {"x": "number"}, "data": {"path": "d.csv"}}
    return Pipeline.model_validate(required | settings)


def test_the_default_metric_suits_the_task_and_the_imbalance():
    rare = BINARY.model_copy(update={"shares": [0.997, 0.003]})
    lopsided = MULTICLASS.model_copy(update={"shares": [0.95, 0.03, 0.02]})
    labels = (BINARY, rare, MULTICLASS, lopsided, REGRESSION, FORECAST)
    assert [default_metric(label) for label in labels] == ["auc", "pr_auc", "accuracy", "log_loss", "rmse", "mae"]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, ("auc", "max")),
        ({"select": {"metric": "latest"}}, ("auc", "max")),
        ({"select": {"metric": "loss"}}, ("auc", "max")),
        ({"select": {"metric": "log_loss"}}, ("log_loss", "min")),
        ({"select": {"metric": "log_loss"}, "gate": {"metric": "recall"}}, ("recall", "max")),
        ({"select": {"metric": "cost", "direction": "min"}}, ("cost", "min")),
        ({"gate": {"metric": "profit", "direction": "max"}}, ("profit", "max")),
    ],
)
def test_the_gate_compares_on_the_selection_metric_unless_told_otherwise(settings, expected):
    check_metric_names(pipeline(**settings), has_user_metrics=True)
    assert gate_metric(pipeline(**settings), BINARY) == expected


@pytest.mark.parametrize(
    ("settings", "has_own", "message"),
    [
        ({"select": {"metric": "aucc"}}, False, "select.metric.*Did you mean auc"),
        ({"gate": {"max": {"rmse": 1}}}, True, "gate.max: a binary task has no metric 'rmse'"),
        ({"gate": {"metric": "latest"}}, False, "gate.metric"),
        ({"select": {"metric": "cost"}}, True, "select.direction: missing"),
        ({"select": {"metric": "cost", "direction": "min"}, "gate": {"metric": "gain"}}, True, "gate.direction"),
        ({"select": {"metric": "auc", "direction": "min"}}, False, "better at its max"),
    ],
)
def test_a_wrong_metric_is_refused_before_any_work(settings, has_own, message):
    with pytest.raises(ConfigError, match=message):
        check_metric_names(pipeline(**settings), has_own)


@pytest.mark.parametrize("target", [{}, {"precision": 0.8, "recall": 0.5}])
def test_a_threshold_has_one_target(target):
    with pytest.raises(ValidationError, match="either precision or recall"):
        pipeline(threshold=target)


def load(returned, **settings):
    module = UserCode(reference="/own.py", sources={"own.py": f"def metrics():\n    return {returned}\n"})
    return user_metrics(pipeline(**settings), module)


def test_user_metrics_are_loaded_and_their_errors_show_the_users_line():
    functions = load("{'rows': lambda y, p, w: len(y), 'broken': lambda y, p, w: 1 / 0}")
    assert functions["rows"](*np.ones((3, 5))) == 5.0
    with pytest.raises(UserCodeError, match=r"(?s)own.py.*line 2.*'broken'.*ZeroDivisionError"):
        functions["broken"](*np.ones((3, 5)))


@pytest.mark.parametrize(
    ("returned", "error", "message"),
    [
        ("[len]", UserCodeError, "Return a dict"),
        ("{'auc': len}", ConfigError, "built in"),
        ("{'profit': len}", ConfigError, "gate.min.*Did you mean profit"),
    ],
)
def test_user_metrics_are_checked_against_the_settings(returned, error, message):
    with pytest.raises(error, match=message):
        load(returned, gate={"min": {"profits": 0}})
