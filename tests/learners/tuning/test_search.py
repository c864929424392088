"""KerasTuner's oracles and the store of trials, with a formula in place of training."""

import math

import pytest

from mlcore.config import load_config
from mlcore.errors import ConfigError, TrainingError
from mlcore.learners.tuning.search import Space, search
from mlcore.storage import locate
from tests.pipelines import write_project

SPACE = "tune.space={x: {min: 0, max: 1.0}}"


class Killed(BaseException):
    pass


@pytest.fixture
def configured(tmp_path):
    file = write_project(tmp_path, days=0)
    return lambda *overrides: load_config(file, overrides)


def searched(config, score, folder, declare=None):
    return search(config, "auc", Space(config.tune.space, declare), score, locate(folder))


@pytest.mark.parametrize(("algorithm", "trials"), [("random", 6), ("bayesian", 4), ("hyperband", 13)])
def test_an_interrupted_search_goes_on_without_repeating_a_trial(configured, tmp_path, algorithm, trials):
    config = configured(SPACE, f"tune.algorithm={algorithm}", f"tune.trials={trials}")
    done, kills = [], [trials // 2, trials - 1]

    def score(proposal):
        if kills and len(done) == kills[0]:
            kills.pop(0)
            raise Killed
        done.append(proposal)
        return 1 - abs(proposal.values["x"] - 0.3)

    for _ in range(2):
        with pytest.raises(Killed):
            searched(config, score, tmp_path / "trials")
    found = searched(config, score, tmp_path / "trials")

    assert [each.values for each in found.trials] == [each.values for each in done]
    assert len({(each.values["x"], each.share) for each in done}) == trials
    assert found.values == min((each.values for each in done), key=lambda values: abs(values["x"] - 0.3))


def test_hyperband_trains_only_the_most_promising_in_full(configured, tmp_path):
    done = []

    def score(proposal):
        done.append((proposal.values["x"], proposal.steps(90)))
        return proposal.values["x"]

    searched(configured(SPACE, "tune.algorithm=hyperband", "tune.trials=13"), score, tmp_path / "trials")
    assert [steps for _, steps in done] == [10] * 9 + [30] * 3 + [90]
    assert done[-1][0] == max(x for x, _ in done)


def test_two_attempts_at_once_end_with_one_search(configured, tmp_path):
    config, rival = configured(SPACE, "tune.trials=4"), []

    def overtaken(proposal):
        rival.append(searched(config, lambda each: each.values["x"], tmp_path / "trials"))
        return 100.0

    assert [searched(config, overtaken, tmp_path / "trials")] == rival


@pytest.mark.parametrize(("metric", "best"), [("auc", 0.6), ("log_loss", 0.4)])
def test_a_score_that_is_not_finite_never_ranks_first(configured, tmp_path, metric, best):
    scores = iter([math.nan, math.inf, -math.inf, None, 0.4, 0.6, math.nan])
    config = configured(SPACE, "tune.trials=7", f"select.metric={metric}")
    found = searched(config, lambda _: next(scores), tmp_path / "trials")
    assert (found.metric, found.score) == (metric, best)
    assert [each.score for each in found.trials] == [None] * 4 + [0.4, 0.6, None]


def test_a_search_with_no_finite_score_fails(configured, tmp_path):
    with pytest.raises(TrainingError, match="None of the 3 trials gave a finite auc"):
        searched(configured(SPACE, "tune.trials=3"), lambda _: math.nan, tmp_path / "trials")


def test_values_keep_the_types_of_the_pipeline_file_and_join_those_of_tuner_fn(configured, tmp_path):
    space = (
        "tune.space={model.hidden_units: [[4], [8, 4]], depth: {min: 1, max: 3}, rate: {min: 1e-4, max: 1, log: true}}"
    )
    found = searched(configured(space), lambda _: 0.5, tmp_path / "trials", lambda hp: hp.Boolean("skip"))
    for trial in found.trials:
        assert trial.values["model.hidden_units"] in ([4], [8, 4])
        assert [type(trial.values[name]) for name in ("depth", "rate", "skip")] == [int, float, bool]
    assert sum(each.values["rate"] < 0.01 for each in found.trials) >= 3


@pytest.mark.parametrize(
    ("dimension", "message"),
    [
        ("{min: 2, max: 1}", "make min the lower"),
        ("{min: 0, max: 1, log: true}", "raise min above 0"),
        ("{min: 1, max: 8, log: true, step: 1}", "never reaches max"),
        ("{min: 1, mx: 2}", "Did you mean 'max'"),
        ("[]", "at least 1 item"),
    ],
)
def test_a_dimension_with_no_values_is_refused(configured, dimension, message):
    with pytest.raises(ConfigError, match=message):
        configured(f"tune.space.x={dimension}")
