import shutil

import numpy as np
import pandas as pd
import pytest

import mlcore
from mlcore.config import Pipeline, load_config
from mlcore.data.columns.tensors import tf
from mlcore.errors import ConfigError
from mlcore.learners import build_learner
from mlcore.learners.base import Work
from mlcore.learners.from_run import dataset_of, tuned_learner, valid_of
from mlcore.learners.setup import Setup
from mlcore.records.evaluation import Evaluation
from mlcore.records.training import Exported, Trained
from mlcore.runs.run import latest_run
from tests.encoders import write_bert
from tests.pipelines import LAST_DAY, sales, write_project
from tests.series import settings_of


@pytest.mark.integration
def test_a_student_of_a_blend_is_judged_refitted_served_and_resumed(tmp_path):
    file = write_project(tmp_path, model={"student": True}, train={"epochs": 6})

    result = mlcore.run(file, LAST_DAY)

    run = latest_run(load_config(file))
    trained, evaluation = run.output("train", Trained), run.output("evaluate", Evaluation).value
    assert len(trained.value.teacher.checkpoint.members) > 1
    assert result.status == "live" and result.trained_through == LAST_DAY
    assert evaluation.student.metrics == result.metrics
    assert result.metrics["auc"] > evaluation.teacher.metrics["auc"] - 0.01 > 0.95
    assert evaluation.student.size < evaluation.teacher.size
    assert "Student and teacher" in (tmp_path / result.report_path).read_text()
    rows = sales(LAST_DAY)
    serve = tf.saved_model.load(shutil.copytree(result.model_path, tmp_path / "moved")).signatures["serving_default"]
    served = serve(size=tf.constant(rows["size"], tf.float32), colour=tf.constant(rows.colour))
    assert np.array_equal(served["probability"], mlcore.predict(file, rows).probability)

    checkpoints, last = run.workspace.checkpoints(trained.key), trained.value.checkpoints[-1]
    (checkpoints / last.file).delete()
    resumed = tuned_learner(run).fit(dataset_of(run, "train"), valid_of(run), None, Work(checkpoints)).record
    assert resumed.teacher == trained.value.teacher and resumed.checkpoints[-1].scores == last.scores


def messages(day):
    random = np.random.default_rng(day.toordinal())
    topics = random.choice(["card", "money", "phone"], 100)
    texts = [" ".join(random.permutation([topic, *random.choice(["my", "the", "is", "lost"], 3)])) for topic in topics]
    return pd.DataFrame({"text": texts, "topic": topics})


@pytest.mark.engine
def test_a_student_is_served_without_its_teachers_encoder(tmp_path):
    write_bert(tmp_path / "bert")
    settings = {"task": "multiclass", "label": "topic", "features": {"text": {"type": "text", "encoder": "bert"}}}
    file = write_project(tmp_path, messages, days=5, model={"student": True}, train={"epochs": 6}, **settings)

    result = mlcore.run(file, LAST_DAY)

    run = latest_run(load_config(file))
    assert any(each.encoder for each in run.output("train", Trained).value.teacher.trained.design.tensors)
    assert not run.output("export", Exported).value.spec.encoders
    assert result.metrics["accuracy"] > 0.95


def test_a_forecast_has_no_student():
    with pytest.raises(ConfigError, match="small network already"):
        build_learner(Setup(Pipeline.model_validate(settings_of(model={"student": True})))).check()
