from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import norm

from mlcore.evaluation.metrics import metric_value
from mlcore.evaluation.sums import Pair
from tests.scores import binary_pair, regression

ONE_DEVIATION = norm.cdf(1)


def margin(candidate, other, metric, blocks=None):
    return Pair.of_rows([candidate, other], [metric], blocks).compare(metric, "max", ONE_DEVIATION).margin


@pytest.mark.parametrize(
    ("pair", "metric"),
    [
        *((binary_pair(0.9, 0.88, rows=2000), name) for name in ("auc", "pr_auc", "log_loss", "precision", "recall")),
        (binary_pair(0.95, 0.93, rows=8000, positives=0.01), "pr_auc"),
        *(([regression(0.5), regression(0.6)], name) for name in ("mae", "rmse", "r2")),
    ],
)
def test_the_margin_is_that_of_a_plain_bootstrap_of_weighted_rows(pair, metric):
    rng, rows = np.random.default_rng(0), len(pair[0])
    weights = rng.uniform(0.1, 3, rows)
    ours, theirs = (replace(each, weights=weights) for each in pair)
    resamples = rng.integers(rows, size=(250, rows))
    plain = np.std(
        [metric_value(ours.take(each), metric) - metric_value(theirs.take(each), metric) for each in resamples]
    )
    assert margin(ours, theirs, metric) == pytest.approx(plain, rel=0.2)


def test_copies_of_a_row_in_one_block_add_no_certainty():
    pair, copies = [regression(0.5, rows=100), regression(0.6, rows=100)], np.arange(100).repeat(25)
    copied = [each.take(copies) for each in pair]
    assert margin(*copied, "mae", blocks=copies) == pytest.approx(margin(*pair, "mae"))
    assert margin(*copied, "mae") == pytest.approx(margin(*pair, "mae") / 5, rel=0.2)


def test_one_block_gives_no_interval():
    assert margin(regression(0.5), regression(0.6), "mae", blocks=np.zeros(2000, int)) is None


@pytest.mark.parametrize("rows", [1000, 80_000])
def test_an_own_metric_that_ignores_weights_gets_the_margin_of_its_built_in_twin(rows):
    extra = {"error": lambda targets, predictions, _: np.abs(targets - predictions).mean()}
    pair = [replace(regression(error, rows), extra=extra) for error in (0.5, 0.6)]
    assert margin(*pair, "error") == pytest.approx(margin(*pair, "mae"), rel=0.25)
