import numpy as np
import pytest

from mlcore.learners.blend.blender import Blender, blend_weights, mean_loss
from mlcore.learners.scoring import scores_of
from mlcore.learners.selection import Criterion, last_progress
from mlcore.records.model import LabelSpec
from mlcore.records.training import Checkpoint, Member
from mlcore.tasks.scored import Scored
from tests.learners.datasets import setup

VALUE = LabelSpec(task="regression", names=["y"], mean=[0], scale=[1e6])


def members_with_noise(*spreads, rows=5000, weights=None):
    random = np.random.default_rng(0)
    truth = random.normal(0, 1e6, rows)
    return [Scored(VALUE, truth, truth + random.normal(0, each, rows) * 1e6, weights) for each in spreads]


def test_independent_errors_are_weighted_by_their_precision():
    assert blend_weights(members_with_noise(1, 2)) == pytest.approx([0.8, 0.2], abs=0.02)


def test_a_member_that_adds_next_to_nothing_is_dropped():
    first, second, third = blend_weights(members_with_noise(1, 1, 6))
    assert (third, first + second) == (0, pytest.approx(1))


def test_a_poor_forecast_gets_no_weight_for_offsetting_one_periods_error():
    label = LabelSpec(task="forecast", names=["y"], shape=[2, 1])
    truth, scales = np.zeros((50, 2, 1)), np.ones((50, 1))
    members = [Scored(label, truth, truth + error, scales=scales) for error in (1, 1.1, -2)]
    first, second, poor = blend_weights(members)
    assert first > second
    assert poor == 0


def test_rows_of_no_weight_and_unknown_labels_have_no_say():
    counted = np.arange(5000) % 2
    good, bad = members_with_noise(1, 10, weights=counted)
    good.outputs[counted == 0] = 1e9
    good.targets[:100] = np.nan
    assert blend_weights([good, bad]).tolist() == [1, 0]


def test_classifiers_are_weighted_by_their_log_loss():
    label = LabelSpec(task="multiclass", names=["y"], classes=["a", "b", "c"])
    # The truth is a mixture of the two, and the last row's class is one that training never saw.
    targets = np.repeat([0, 1, -1], [700, 300, 1])
    sure = [Scored(label, targets, np.tile(np.eye(3, dtype=np.float32)[each], (1001, 1))) for each in (0, 1)]
    assert blend_weights(sure) == pytest.approx([0.7, 0.3], abs=0.01)


@pytest.mark.parametrize("metric", ["rmse", "mae"])
@pytest.mark.parametrize("spreads", [(1, 8, 8), (1, 1, 1), (5, 0.1)])
def test_no_blend_is_worse_than_its_best_member_however_few_the_rows(metric, spreads):
    config, scored = setup().config, members_with_noise(*spreads, rows=20)
    members = {str(place): (each, scores_of(config, each, mean_loss(each))) for place, each in enumerate(scored)}
    scores, weighed, _ = Blender(config, {}, members, None, Criterion(metric)).blended()
    assert scores[metric] <= min(each.scores[metric] for each in weighed)
    outputs = sum(each.weight * own.outputs for each, own in zip(weighed, scored, strict=True))
    assert scores["mae"] == pytest.approx(np.abs(outputs - scored[0].targets).mean(), rel=1e-4)


def test_training_goes_on_while_a_network_of_no_weight_improves():
    def checkpoint(step, own_loss):
        members = [Member(name="network", weight=0, scores={"loss": own_loss})]
        return Checkpoint(step=step, epoch=1, loss=1, scores={"loss": 0.1}, file="", digest="", members=members)

    assert last_progress([checkpoint(1, 0.9), checkpoint(2, 0.5), checkpoint(3, 0.6)], Criterion("loss")) == 2
