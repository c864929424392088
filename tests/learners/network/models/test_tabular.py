import numpy as np
import pandas as pd
import pytest

from mlcore.learners.labelled import labelled
from mlcore.records.training import Selected, Trained
from mlcore.serving.predictor import load_model
from mlcore.storage import locate
from tests.pipelines import network_project, run_to, sales

pytestmark = pytest.mark.usefixtures("models_loaded_once")


def model_of(run):
    return load_model(locate(run.result().model_path))


def test_several_labels_are_predicted_in_their_own_units_and_a_few_wild_values_do_not_erase_a_number(tmp_path):
    def with_wild_values(day):
        rows = sales(day, 600).eval("price = 1e6 + 1e4 * size")
        return rows.assign(size=rows["size"].where(rows.index > 0, 999_999))

    project = network_project(tmp_path, with_wild_values, task="regression", label=["price", "appeal"])
    run = run_to(project, "publish", "train.epochs=10")
    rows = next(labelled(run, "test"))
    errors = np.abs(model_of(run).outputs(rows) - rows.select(["price", "appeal"]).to_pandas().to_numpy())
    assert (errors[rows["size"].to_numpy() < 999].mean(axis=0) < [1e4, 0.6]).all()


def frauds(day):
    """Rare large sales are frauds. Rows of no weight say the opposite, and outnumber them."""
    rows = sales(day, 3000).assign(worth=[1, 0, 0] * 1000)
    return rows.assign(fraud=np.where(np.where(rows.worth, rows.appeal > 5, rows.appeal < 0), "yes", "no"))


def test_a_rare_event_is_weighted_and_its_threshold_meets_the_target(tmp_path):
    project = network_project(tmp_path, frauds, label="fraud", weight="worth", threshold={"precision": 0.8})
    run = run_to(project, "publish")
    assert run.output("train", Trained).value.metric == "pr_auc"
    assert run.result().metrics["pr_auc"] > 0.7

    model, rows = model_of(run), next(labelled(run, "eval"))
    assert [each.name for each in model.spec.inputs] == ["size", "colour"]
    flagged = rows.to_pandas().assign(said=model.predict(rows)["prediction"]).query("worth > 0 and said == b'yes'")
    precision = (flagged.fraud == "yes").mean()
    assert precision >= 0.8
    assert precision == pytest.approx(run.output("select", Selected).value.checkpoint.scores["precision"])


def question_pairs(day):
    random = np.random.default_rng(day.toordinal())
    topics = np.array(["card", "loan", "fee", "pin", "cash", "rate"])
    first = random.choice(topics, 400)
    second = np.where(random.random(400) < 0.4, first, random.choice(topics, 400))
    return pd.DataFrame({"one": "my " + pd.Series(first), "other": pd.Series(second) + "?", "sold": first == second})


def test_two_texts_are_compared_even_without_a_hidden_layer(tmp_path):
    features = {"one": "text", "other": "text"}
    run = run_to(
        network_project(tmp_path, question_pairs, features=features, model={"type": "network", "hidden_units": []}),
        "select",
    )
    assert run.output("select", Selected).value.checkpoint.scores["auc"] > 0.95
