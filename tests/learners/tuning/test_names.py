"""Hyperparameters that nothing would read."""

import pytest

from mlcore.config import load_config
from mlcore.errors import ConfigError
from mlcore.learners.tuning.search import Space
from mlcore.pipeline.commands.check import cached_stages
from mlcore.pipeline.stages.plan import draft_plan
from tests.pipelines import LAST_DAY, write_project

BUILD = "def build_model(inputs, hyperparameters): hyperparameters['dropout']"
RUN = "def run_fn(fn_args): ..."


@pytest.mark.parametrize("setting", ["tune.space={{{}: [1, 2]}}", "train.hyperparameters={{{}: 1}}"])
@pytest.mark.parametrize(
    ("module", "name", "refusal"),
    [
        (None, "learning_rate", "Did you mean train.learning_rate"),
        (None, "model.droput", "Did you mean model.dropout"),
        (None, "train.train_steps", "nothing reads"),
        ("def metrics(): ...", "width", "nothing reads 'width'"),
        (BUILD, "learning_rate", "Did you mean train.learning_rate"),
        (BUILD, "model.dropout", "only mlcore's own networks"),
        (RUN, "train.learning_rate", "changes no setting"),
        (None, "train.learning_rate", None),
        (BUILD, "dropout", None),
        (BUILD, "units_1", None),
        (RUN, "learning_rate", None),
    ],
)
def test_a_name_is_refused_if_nothing_reads_it(tmp_path, setting, module, name, refusal):
    (tmp_path / "model.py").write_text(module or "")
    project = write_project(tmp_path, days=1, model={}, **{"module_file": "model.py"} if module else {})
    plan = draft_plan(load_config(project, [setting.format(name)]), LAST_DAY)
    if refusal:
        with pytest.raises(ConfigError, match=refusal):
            cached_stages(plan)
    else:
        cached_stages(plan)


def test_a_name_that_others_depend_on_need_not_be_read():
    def declare(hp):
        hp.Boolean("drops")
        hp.Float("model.dropout", 0.1, 0.5, parent_name="drops", parent_values=[True])

    assert Space({}, declare).names_to_read() == ["model.dropout"]
