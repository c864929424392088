import datetime as dt

import pytest

from mlcore.config import Pipeline
from mlcore.runs.plan import Plan, changed_settings
from mlcore.runs.usercode import UserCode
from tests.series import settings_of

TABLE = {"name": "p", "task": "binary", "label": "y", "features": {"x": "number"}, "data": {"path": "{date}.csv"}}
FOR_THE_NETWORK = [
    {"model": {"dropout": 0}},
    {"model": {"hidden_units": []}},
    {"train": {"hyperparameters": {"model.dropout": 0}}},
    {"train": {"warm_start": True}},
    {"train": {"base_model": 1}},
    {"train": {"workers": 2}},
    {"train": {"strategy": "mine.py:strategy"}},
    {"tune": {}},
    {"module_file": "mine.py"},
]


def plan_of(settings, source="def metrics(): ..."):
    config = Pipeline.model_validate(settings)
    code = {str(config.module_file): UserCode(reference="mine.py", sources={"mine.py": source})}
    now = dt.datetime(2024, 3, 6, tzinfo=dt.UTC)
    return Plan(run_id="r", date=now.date(), created=now, config=config, promote=True, partitions=[], code=code)


def as_stored_by_format_2(plan, **fields):
    return Plan.from_stored(plan.model_dump(mode="json") | fields, 2)


@pytest.mark.parametrize("settings", FOR_THE_NETWORK)
def test_no_setting_of_the_network_changes_the_kind_of_model_or_ends_its_refit(settings):
    for plan in (plan_of(TABLE | settings), plan_of(settings_of() | settings)):
        assert (plan.model_type, plan.refits) == ("auto", True)


@pytest.mark.parametrize(("source", "kind"), [("def build_model(): ...", "custom"), ("def run_fn(): ...", "tfx")])
def test_a_module_that_makes_the_model_does(source, kind):
    plan = plan_of(TABLE | {"module_file": "mine.py"}, source)
    assert plan.model_type == as_stored_by_format_2(plan, auto_by_default=True).model_type == kind


def test_text_alone_gets_a_network():
    assert plan_of(TABLE | {"features": {"note": "text"}}).model_type == "network"


@pytest.mark.parametrize("settings", FOR_THE_NETWORK)
def test_a_stored_plan_keeps_the_network_that_its_settings_chose(settings):
    assert as_stored_by_format_2(plan_of(TABLE | settings), auto_by_default=True).model_type == "network"


def test_an_untouched_pipeline_file_has_not_changed_since_such_a_plan():
    today = plan_of(TABLE | {"train": {"warm_start": True}})
    assert changed_settings(as_stored_by_format_2(today, auto_by_default=True), today) == []
    named = plan_of(TABLE | {"train": {"warm_start": True}, "model": {"type": "network"}})
    assert changed_settings(as_stored_by_format_2(named, auto_by_default=True), today) == ["model"]


def test_a_stored_plan_keeps_its_blend_unless_it_is_from_before_there_were_any():
    assert as_stored_by_format_2(plan_of(TABLE), auto_by_default=True).model_type == "auto"
    assert as_stored_by_format_2(plan_of(TABLE)).model_type == "network"
    assert as_stored_by_format_2(plan_of(settings_of())).model_type == "gru"
