import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from mlcore.tasks.binary import _calibration_slope


@pytest.mark.parametrize(("slope", "shift"), [(1, 0), (0.3, -3), (100, 0)])
def test_the_calibration_slope_is_that_of_a_logistic_regression(slope, shift):
    random = np.random.default_rng(0)
    odds = random.normal(0, 3, 2000)
    positive = random.random(2000) < expit(slope * odds + shift)
    reference = LogisticRegression(tol=1e-9).fit(odds[:, None], positive).coef_[0, 0]
    assert _calibration_slope(expit(odds), positive).value == pytest.approx(np.log(reference), abs=1e-3)
