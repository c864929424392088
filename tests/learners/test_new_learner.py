import pytest
import tensorflow as tf

import mlcore
from mlcore.config.model_types import MODEL_TYPES, ModelType
from mlcore.errors import ConfigError
from tests.pipelines import LAST_DAY, days_ago, sales


def test_one_module_and_one_line_add_a_learner(cached_project, tmp_path, monkeypatch):
    file = cached_project(tmp_path, model={"type": "shares"}, train={"refit": True})
    with pytest.raises(ConfigError, match="'shares' is not valid"):
        mlcore.load_config(file)
    monkeypatch.setitem(MODEL_TYPES, "shares", ModelType("tests.learners.class_shares:SharesLearner", ("rows",)))

    result = mlcore.run(file, LAST_DAY, skip_gate=True)

    assert result.status == "live"
    serve = tf.saved_model.load(result.model_path).signatures["serving_default"]
    share = sum(sales(days_ago(count))["sold"].mean() for count in range(5)) / 5
    assert serve(size=tf.constant([1.0]), colour=tf.constant(["red"]))["probability"].numpy() == pytest.approx([share])
