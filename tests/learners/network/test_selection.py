import pytest

from mlcore.errors import ConfigError, TrainingError
from mlcore.learners.selection import Criterion, choose, last_progress
from mlcore.records.training import Checkpoint


def checkpoints(metric, values):
    return [
        Checkpoint(step=step, epoch=step, loss=1, scores={"loss": 1 / step, metric: value}, file="", digest="")
        for step, value in enumerate(values, 1)
    ]


@pytest.mark.parametrize(
    ("criterion", "values", "step"),
    [
        (Criterion("loss"), [None, 0.5, 0.4, None], 3),
        (Criterion("auc"), [0.6, 0.9, 0.7], 2),
        (Criterion("mae"), [3, 2, 2], 2),
        (Criterion("profit", "max"), [1, 5, 3], 2),
        (
            Criterion("profit", is_better=lambda new, best: abs(new["profit"] - 3) < abs(best["profit"] - 3)),
            [1, 3, 9],
            2,
        ),
        (Criterion("latest"), [1, 1, 1], 3),
    ],
)
def test_the_best_checkpoint_is_chosen(criterion, values, step):
    assert choose(checkpoints(criterion.metric, values), criterion).checkpoint.step == step


def test_the_loss_decides_where_the_metric_is_undefined():
    selected = choose(checkpoints("auc", [None, None]), Criterion("auc"))
    assert selected.checkpoint.step == 2
    assert "leaves auc undefined" in selected.reason


def test_no_finite_loss_is_a_failure():
    with pytest.raises(TrainingError, match="not finite"):
        choose(checkpoints("loss", [None, None]), Criterion("loss"))


def test_an_unknown_metric_needs_a_direction():
    with pytest.raises(ConfigError, match="direction"):
        choose(checkpoints("profit", [1]), Criterion("profit"))


@pytest.mark.parametrize(("metric", "step"), [("auc", 2), ("accuracy", 3)])
def test_a_peak_in_accuracy_does_not_end_a_training_whose_loss_still_falls(metric, step):
    assert last_progress(checkpoints(metric, [0.6, 0.9, 0.7]), Criterion(metric)) == step
