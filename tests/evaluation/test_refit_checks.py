from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from scipy.special import expit

from mlcore.data.columns.declared import TARGET
from mlcore.evaluation.refit_checks import fault_in_scores, refit_fault
from mlcore.evaluation.threshold import carried_over
from mlcore.records.model import ModelSpec
from tests.scores import REGRESSION, binary_pair, regression

GOOD = regression(0.2)


def shifted(by):
    return replace(GOOD, outputs=GOOD.outputs + by)


@pytest.mark.parametrize(
    ("on_training", "on_test", "fault"),
    [
        ((shifted(0.1), GOOD), (regression(0.1), GOOD), None),
        ((shifted(0.8), GOOD), (GOOD, shifted(-0.8)), None),  # The level has moved, and the refit follows.
        ((shifted(0.8), GOOD), (GOOD, GOOD), "disagrees"),
        ((GOOD, GOOD), (regression(0.3), GOOD), "worse than the held-out model"),
        ((shifted(np.where(np.arange(2000) == 5, np.inf, 0)), GOOD), (GOOD, GOOD), "not finite"),
        (binary_pair(0.9, 0.9), binary_pair(0.95, 0.9), None),
        (binary_pair(0.3, 0.9), binary_pair(0.95, 0.9), "disagrees"),
    ],
)
def test_a_refitted_model_is_set_aside_only_if_it_is_broken(on_training, on_test, fault):
    found = fault_in_scores(on_training, on_test)
    assert found is None if fault is None else fault in found


@pytest.mark.parametrize("spoiled", [0, 5, None])
def test_a_refit_is_checked_on_every_piece_of_the_test_split(spoiled):
    def piece(number):
        x, noise = np.random.default_rng(number).normal(size=(2, 8000))
        return pa.table({"x": x, "piece": np.full(len(x), number), TARGET: x + 0.1 * noise})

    def model(wrong_in):
        return SimpleNamespace(
            spec=ModelSpec(family="network", inputs=[], label=REGRESSION),
            outputs=lambda rows: rows["x"].to_numpy() + (rows["piece"].to_numpy() == wrong_in),
        )

    fault = refit_fault(model(spoiled), model(None), [piece(9)], map(piece, range(6)), None)
    assert fault is None if spoiled is None else "worse than the held-out model" in fault


def test_a_threshold_follows_the_refitted_models_calibration():
    logits = np.random.default_rng(0).normal(0, 3, 1000)
    assert carried_over(0.5, expit(logits), expit(logits + 1)) == pytest.approx(expit(1), abs=1e-4)
