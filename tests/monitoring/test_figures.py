import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from mlcore.records.monitoring import MonitoredDay
from mlcore.tasks.binary import _calibration_slope


@pytest.mark.parametrize(("slope", "shift"), [(1, 0), (0.3, -3), (100, 0)])
def test_the_calibration_slope_is_that_of_a_logistic_regression(slope, shift):
    random = np.random.default_rng(0)
    odds = random.normal(0, 3, 2000)
    positive = random.random(2000) < expit(slope * odds + shift)
    reference = LogisticRegression(tol=1e-9).fit(odds[:, None], positive).coef_[0, 0]
    assert _calibration_slope(expit(odds), positive).value == pytest.approx(reference, rel=1e-3)


def test_an_earlier_releases_confidence_is_read_on_the_plain_scale():
    stored = {"slope": {"value": np.log(0.5), "error": 0.1}, "sure_positive": {"value": np.pi / 3, "error": 0.05}}
    day = {"date": "2024-01-01", "version": 1, "metric": "auc", "direction": "max", "confidence": stored}
    read = MonitoredDay.from_stored(day, 2).confidence
    assert np.allclose([(each.value, each.error) for each in read.values()], [(0.5, 0.05), (0.75, 0.05)])
