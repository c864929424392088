"""Several tags for one row."""

from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn import metrics

from mlcore.config import Pipeline
from mlcore.config.gate import Gate
from mlcore.errors import DataError
from mlcore.evaluation.gate import Rules
from mlcore.evaluation.judging import decide
from mlcore.evaluation.metrics import compute_metrics
from mlcore.records.model import LabelSpec
from mlcore.tasks.multilabel import Multilabel
from mlcore.tasks.scored import Scored
from tests.pipelines import LAST_DAY, SETTINGS, sales
from tests.scores import against
from tests.tasks.nights import Night

pytestmark = pytest.mark.usefixtures("models_loaded_once")


def tagged(rows, tags, skill=1.0, seed=0):
    """Made-up scores, many of which are equal."""
    random = np.random.default_rng(seed)
    present = random.random((rows, tags)) < random.uniform(0.1, 0.6, tags)
    present[:2] = [[True], [False]]
    chances = (0.5 + 0.2 * (skill * (present - 0.5) + random.normal(size=present.shape))).clip(0.01, 0.99).round(2)
    classes = [f"tag{index}" for index in range(tags)]
    label = LabelSpec(task="multilabel", names=["y"], classes=classes, shares=present.mean(axis=0), shape=[tags + 1])
    return Scored(label, np.pad(present, [(0, 0), (0, 1)]).astype(np.float32), chances, random.random(rows) + 0.1)


def task_for(label, table):
    config = Pipeline(**SETTINGS | {"task": "multilabel", "label": label})
    column = pa.table({"y": Multilabel.target_column(config, pa.table(table))})["y"]
    return Multilabel(Multilabel.label_spec(config, [Multilabel.tally(config, column, np.ones(len(column)))])), column


@pytest.mark.parametrize("seed", range(10))
def test_the_metrics_are_scikit_learns(seed):
    scored = tagged(5 + 20 * seed, 2 + seed, seed=seed)
    truth, chances, weighted = scored.targets[:, :-1], scored.outputs, {"sample_weight": scored.weights}
    expected = {
        "log_loss": np.mean([metrics.log_loss(*each, **weighted) for each in zip(truth.T, chances.T, strict=True)])
    }
    for kind in ("micro", "macro"):
        expected[f"{kind}_pr_auc"] = metrics.average_precision_score(truth, chances, average=kind, **weighted)
        expected[f"{kind}_f1"] = metrics.f1_score(truth, chances >= 0.5, average=kind, **weighted)
    assert compute_metrics(scored) == pytest.approx(expected)

    first = next(
        each for each in scored.task.plots(scored, None, scored.task.outcomes(scored)).tags if each.tag == "tag0"
    )
    assert first.pr_auc == pytest.approx(metrics.average_precision_score(truth[:, 0], chances[:, 0], **weighted))
    assert first.recall == pytest.approx(metrics.recall_score(truth[:, 0], chances[:, 0] >= 0.5))


@pytest.mark.parametrize(("skill", "baseline", "passes"), [(1, 1, True), (0.5, 1, False), (0, None, False)])
def test_the_gate_rejects_a_worse_model_and_one_without_skill(skill, baseline, passes):
    scored = tagged(1500, 4, skill)
    evidence = against(scored, baseline and tagged(1500, 4, baseline))
    evaluation = decide(evidence, Rules(Gate(), scored.task.default_metric, "max"))
    assert evaluation.passed == passes
    assert evaluation.metrics == pytest.approx(compute_metrics(scored))


def test_columns_of_flags_are_tags_in_the_order_of_the_settings():
    task, column = task_for(["b", "a", "c"], {"a": ["1", "0", "TRUE"], "b": ["no", "no", "yes"], "c": ["0"] * 3})
    assert (task.label.classes, task.label.shares) == (["b", "a", "c"], pytest.approx([1 / 3, 2 / 3, 0]))
    assert task.targets(column).tolist() == [[0, 1, 0, 0], [0, 0, 0, 0], [1, 1, 0, 0]]
    with pytest.raises(DataError, match="'a' holds '2'"):
        task_for(["a", "b"], {"a": ["2"], "b": ["1"]})


def test_a_new_tag_counts_as_a_mistake_unless_most_tags_are_new():
    task, _ = task_for("y", {"y": [["a", "a"], None, ["b"]]})
    assert task.label.shares == pytest.approx([1 / 3, 1 / 3])
    test = pa.chunked_array([[["a", "new"], ["b"]]])
    scored = Scored(task.label, task.targets(test), np.eye(2))
    assert compute_metrics(scored)["micro_f1"] == pytest.approx(2 * 2 / (2 + 3))
    assert "1 of 3 test tags that training never saw: 'new'" in task.new_label_notes(task.label_counts(test))[0]
    with pytest.raises(DataError, match="Spell the labels alike"):
        task.new_label_notes(Counter(A=2, b=1))


def test_days_whose_tags_have_not_come_are_not_scored_as_untagged():
    task, column = task_for("y", {"y": [None, None, ["a"]]})
    assert not task.new_label_notes(task.label_counts(column))
    with pytest.raises(DataError, match="If tags come late"):
        task.new_label_notes(task.label_counts(column[:2]))


def test_the_default_model_keeps_rows_without_tags_and_its_refit_learns_a_new_tag(tmp_path):
    def products(day):
        rows = sales(day, 300)
        flags = {
            "large": rows["size"] > 55,
            "<red>": rows["colour"] == "red",
            "tiny": (rows["size"] < 35) & (day >= LAST_DAY),
        }
        return rows.assign(tags=pd.DataFrame(flags).apply(lambda row: "|".join(sorted(row.index[row])), axis=1))

    night = Night.of(tmp_path, products, task="multilabel", label="tags", gate={"slices": "colour"})
    rows, added = night.predicted, ["prediction", "probability_<red>", "probability_large", "probability_tiny"]
    assert (night.result.rows["dropped"], list(rows)[-4:]) == (0, added)
    assert (rows["prediction"] == rows["tags"]).mean() > 0.85
    assert rows["probability_tiny"][rows["size"] < 35].mean() > 5 * rows["probability_tiny"][rows["size"] > 40].mean()
    assert night.monitored()["micro_pr_auc"] > 0.95
    assert all(text in night.report for text in ("&lt;red&gt;</td>", "(new tags)"))
    pd.testing.assert_frame_equal(night.through_mlflow(), rows[added], atol=1e-5)
