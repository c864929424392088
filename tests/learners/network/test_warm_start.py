import numpy as np
import pytest

from mlcore.data.columns.vocabulary import read_vocabulary
from mlcore.learners.from_run import dataset_of, selected_model
from mlcore.learners.labelled import labelled
from mlcore.records.training import Trained, Transformed
from mlcore.serving.predictor import load_model
from mlcore.storage import locate
from tests.pipelines import days_ago, network_project, run_to, sales

WARM = "train.warm_start=true"


def shifting(day):
    """The day that joins the training split on the second night is larger, mostly blue, and has a new colour."""
    if day != days_ago(2):
        return sales(day).query("colour != 'blue' or index < 100")
    rows = sales(day, 600).query("colour == 'blue' or index < 60")
    return rows.assign(size=rows["size"] * 1.3, appeal=rows.appeal + 3, colour=[*["amber"] * 10, *rows.colour[10:]])


@pytest.fixture(scope="module")
def nights(tmp_path_factory):
    project = network_project(
        tmp_path_factory.mktemp("warm"), shifting, task="regression", label="appeal", validate={"drift": False}
    )
    return project, run_to(project, "publish", WARM, date=days_ago(1))


def test_the_first_night_starts_cold(nights):
    assert nights[1].result().base_model is None


def test_a_warm_start_begins_with_its_bases_predictions_though_ids_and_scaling_changed(nights):
    project, first = nights
    second = run_to(project, "publish", WARM, "train.learning_rate=1e-12", promote=False, skip_gate=True)
    before, after = (run.output("transform", Transformed) for run in (first, second))
    old, new = (read_vocabulary(each.files / "graph", "categories") for each in (before, after))
    assert old != new[: len(old)]
    assert abs(before.value.tensors[0].mean[0] - after.value.tensors[0].mean[0]) > 1
    assert abs(before.value.label.mean[0] - after.value.label.mean[0]) > 0.1

    rows = next(labelled(second, "train"))
    base, continued = (load_model(locate(run.result().model_path)).outputs(rows) for run in (first, second))
    is_new = np.array(rows["colour"].to_pylist()) == "amber"
    np.testing.assert_allclose(continued[~is_new], base[~is_new], atol=1e-4)
    # The base's export gives a new colour the mean answer of the known ones, and its network that of the unknown id.
    unknown = selected_model(first).predictor.outputs(dataset_of(first, "train").raw.tensors(rows))
    np.testing.assert_allclose(continued[is_new], unknown.numpy()[is_new], atol=1e-4)
    assert second.result().base_model == first.result().version
    assert second.result().steps <= first.result().steps / 2
    assert second.output("train", Trained).value.trained_rows[0].days == [(days_ago(5), days_ago(2))]


@pytest.mark.parametrize(
    ("change", "reason"), [("model.hidden_units=[4]", "the network"), ("split.test=0.2", "the split rule changed")]
)
def test_it_starts_cold_and_says_why(nights, change, reason):
    trained = run_to(nights[0], "train", WARM, change).output("train", Trained).value
    assert trained.base_model is None
    assert reason in trained.start_reason
