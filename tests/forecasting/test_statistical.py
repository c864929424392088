import numpy as np
import pytest
from numpy.testing import assert_allclose

from mlcore.features.transform.statistical import member_names, statistical_forecasts
from mlcore.records.data import Step, Windowing

WEEK = np.array([1.3, 1.1, 1, 0.9, 0.9, 0.6, 1.2])


def forecasts(values, season, horizon=7, unit="d", is_median=True):
    values = np.atleast_2d(values).astype(np.float32)
    sizes = {"input_window": values.shape[1], "horizon": horizon, "season": season, "max_gap": 3, "min_history": 1}
    windowing = Windowing(
        time_column="t", series_key=None, labels=["y"], shapes={}, step=Step(count=1, unit=unit), **sizes
    )
    found = statistical_forecasts(values[..., None], windowing, is_median).numpy()[:, :, 0]
    assert np.isfinite(found).all()
    return dict(zip(member_names(windowing), np.moveaxis(found, 2, 0), strict=False))


@pytest.mark.parametrize("absent", [[], [0, 1, 2, 3, 4, 5, 6, 7, 8], [10, 26]], ids=["whole", "short", "gaps"])
def test_a_growing_season_is_continued(absent):
    truth = (100 + np.arange(35)) * np.tile(WEEK, 5)
    history = np.where(np.isin(np.arange(28), absent), np.nan, truth[:28])
    assert_allclose(forecasts(history, 7)["statistical"][0], truth[28:], rtol=0.05)


def test_a_trend_is_continued_and_noise_is_not():
    line = forecasts(1e6 + 10 * np.arange(10), 1, horizon=3)
    assert_allclose(line["trend"][0] - 1e6, [100, 110, 120])
    assert (np.diff(line["statistical"][0]) > 6).all()
    noise = np.random.default_rng(0).normal(size=(200, 28))
    assert forecasts(noise, 7)["statistical"].std() < 0.45


def test_intermittent_demand_has_its_rate_as_the_mean_and_0_as_the_median():
    sold = np.random.default_rng(0).binomial(1, 0.2, (500, 56)) * 5
    assert forecasts(sold, 7, is_median=False)["statistical"].mean() == pytest.approx(1, rel=0.05)
    assert (forecasts(sold, 7)["statistical"] == 0).mean() > 0.9


def test_hours_have_the_week_before_as_a_member():
    assert forecasts(np.arange(168), 24, horizon=2, unit="h")["weekly"].tolist() == [[0, 1]]


@pytest.mark.parametrize("window", [1, 3, 7, 10, 14])
def test_constant_empty_and_tiny_windows_stay_as_they_are(window):
    found = forecasts(np.array([[7.5], [0], [np.nan], [-3]]).repeat(window, axis=1), 7)
    for values in found.values():
        assert_allclose(values[:, -1], [7.5, 0, 0, -3])
