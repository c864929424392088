"""Statistical forecasts that need only the window, in core TensorFlow ops and without a loop.

Exponential smoothing is linear in the history, so each choice of its parameters is one matrix. A window weighs the
choices by how well they would have forecast it one step ahead.
"""

from functools import partial

import numpy as np

from mlcore.libraries import tf
from mlcore.records.data import Windowing

_MOST_SEASONS = 12
_MOST_SMOOTHED = 96
_SEASON_DECAY = 0.9
_ALPHAS = (0.02, 0.08, 0.2, 0.35, 0.55, 0.8, 1.0)
_TRENDS = [(alpha, beta) for alpha in (0.2, 0.55, 0.9) for beta in (0.02, 0.3)]
# Growth over months and years tends to last, and a drift over hours or days to turn.
_DAMPING, _DAMPING_OF_MONTHS = 0.95, 0.98
# As in Akaike's criterion, a trend has to earn its two parameters.
_TREND_COST = 2.0
_INTERMITTENT_ALPHA = 0.04


def member_names(windowing: Windowing) -> list[str]:
    """The first of `statistical_forecasts`, which join a blend. The others only inform its learned members."""
    return ["statistical", "seasonal", "trend", *["weekly"] * bool(_week(windowing))]


def statistical_forecasts(labels: tf.Tensor, windowing: Windowing, is_median: bool) -> tf.Tensor:
    """From [batch, input_window, labels], with NaN for a missing value, to [batch, horizon, labels, methods].

    The first is the baseline: the mean of exponential smoothing and Theta or, for mostly zeros, a demand rate.
    """
    window, horizon, count = windowing.input_window, windowing.horizon, len(windowing.labels)
    season = windowing.season if windowing.season <= window else 1
    values = tf.cast(tf.reshape(tf.transpose(labels, (0, 2, 1)), (-1, window)), tf.float64)
    known = tf.cast(tf.math.is_finite(values), tf.float64)
    values = tf.math.multiply_no_nan(values, known)
    is_amount = tf.reduce_min(values, axis=1, keepdims=True) >= 0
    slope = _mean((values[:, season:] - values[:, :-season]) / season, known[:, season:] * known[:, :-season])

    shares, amplitude = _season(values, known, season, slope, is_amount)
    repeated = partial(tf.gather, indices=np.arange(horizon) % season, axis=1)
    ahead = repeated(shares)
    adjusted = _filled(values - tf.gather(shares, np.arange(-window, 0) % season, axis=1) * amplitude, known)

    def seasoned(forecast: tf.Tensor) -> tf.Tensor:
        return tf.where(is_amount, forecast * (1 + ahead), forecast + ahead)

    def earlier(steps: int, otherwise: tf.Tensor) -> tf.Tensor:
        places = window - steps + np.arange(horizon) % steps
        return tf.where(tf.gather(known, places, axis=1) > 0, tf.gather(values, places, axis=1), otherwise)

    smoothing, theta = map(seasoned, _smoothed(adjusted[:, -_MOST_SMOOTHED:], known[:, -_MOST_SMOOTHED:], windowing))
    # Teunter, Syntetos and Babai smooth the chance and the size of a demand apart. At one rate, that is this mean.
    recent = known * (1 - _INTERMITTENT_ALPHA) ** np.arange(window)[::-1]
    intermittent = seasoned(_mean(values, recent))
    is_sparse = _mean(tf.cast(values == 0, tf.float64), recent) > 0.5
    baseline = tf.where(is_sparse, intermittent, (smoothing + theta) / 2)
    last_season = earlier(season, baseline)
    trend = last_season + slope * (season * (np.arange(horizon) // season + 1.0))
    seasonal = last_season
    if (seasons := min(window // season, _MOST_SEASONS)) > 1 and season > 1:
        weights = _in_seasons(known, seasons, season) * 0.6 ** np.arange(seasons)[::-1, None]
        means = _mean(_in_seasons(values, seasons, season), weights)[:, 0]
        seasonal = tf.where(repeated(tf.reduce_sum(weights, axis=1)) > 0, repeated(means), baseline)
    elif season > 1:  # One season cannot be told from noise, so the smoothing has none.
        baseline = (baseline + last_season) / 2
    members = [baseline, seasonal, trend, *([earlier(week, seasonal)] if (week := _week(windowing)) else [])]
    if is_median:
        # Where sales come on set days, the season says which, and the median on those is not 0.
        is_sparse &= ahead <= 1
        members = [tf.where(is_sparse, tf.zeros_like(each), each) for each in members]
    stacked = tf.stack([*members, smoothing, intermittent], axis=-1)
    return tf.transpose(tf.reshape(stacked, (-1, count, horizon, stacked.shape[-1])), (0, 2, 1, 3))


def _week(windowing: Windowing) -> int:
    """The steps in a week, if the season is shorter than a week and the window is not."""
    steps, rest = divmod((len(windowing.weekdays) or 7) * 86_400, windowing.step.seconds)
    return steps if not rest and 1 < windowing.season < steps <= windowing.input_window else 0


def _season(
    values: tf.Tensor, known: tf.Tensor, season: int, slope: tf.Tensor, is_amount: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Each point of the season's share of the amplitude, which is the level where no value is negative, and else 1."""
    window = values.shape[1]
    if season == 1 or window < 2 * season:
        return tf.zeros_like(values[:, :season]), tf.ones_like(values)
    seasons, missing = -(-window // season), -window % season
    values, known = (_in_seasons(tf.pad(each, [(0, 0), (missing, 0)]), seasons, season) for each in (values, known))
    drift = slope[..., None] * (np.arange(season) - (season - 1) / 2)
    level = _mean(values - drift, known, axis=2) + drift
    overall = _mean(values, known, axis=[1, 2])
    amplitude = tf.where(is_amount[..., None], tf.maximum(level, 0.2 * overall), tf.ones_like(level))
    # The mean of a season with gaps is off by the seasonal values that it lacks.
    weights = (
        known * tf.reduce_mean(known, axis=2, keepdims=True) ** 4 * _SEASON_DECAY ** np.arange(seasons)[::-1, None]
    )
    shares = tf.math.divide_no_nan(_mean(values - level, weights), _mean(amplitude, weights))
    # Shrunk as James and Stein do, so that noise does not pass for a season.
    signal = _mean(tf.square(shares * amplitude), weights, axis=[1, 2])
    noise = _mean(tf.square(values - level - shares * amplitude), weights, axis=[1, 2])
    samples = tf.math.divide_no_nan(tf.reduce_sum(weights, 1) ** 2, tf.reduce_sum(weights**2, 1))[:, None]
    chance = tf.math.divide_no_nan(noise, signal) / tf.maximum(tf.reduce_mean(samples, 2, keepdims=True) - 1, 1e-6)
    shares *= tf.maximum(1 - chance, 0)
    return shares[:, 0], tf.reshape(amplitude, (-1, seasons * season))[:, missing:]


def _smoothed(values: tf.Tensor, known: tf.Tensor, windowing: Windowing) -> tuple[tf.Tensor, tf.Tensor]:
    """The forecasts of exponential smoothing, with or without a damped trend, and of the Theta method."""
    steps, centre = values.shape[1], _mean(values, known)
    size = tf.reduce_max(tf.abs(values - centre), axis=1, keepdims=True)
    scores, weights = tf.cast(tf.math.divide_no_nan(values - centre, size), tf.float32), tf.cast(known, tf.float32)
    damping = _DAMPING_OF_MONTHS if windowing.step.months else _DAMPING
    choices = [(alpha, 0.0) for alpha in _ALPHAS] + _TRENDS
    matrices = np.stack([_smoothing_matrix(steps, *each, damping) for each in choices], axis=1).astype(np.float32)
    results = tf.reshape(scores @ matrices.reshape(steps, -1), (-1, len(choices), steps + 2))
    errors = tf.reduce_sum(tf.square(results[..., :steps]) * weights[:, None], axis=2)
    costs = np.array([_TREND_COST * bool(beta) for _, beta in choices], np.float32)
    likelihood = -tf.reduce_sum(weights, axis=1, keepdims=True) / 2 * tf.math.log(errors + 1e-6) - costs

    def weighted(part: tf.Tensor, count: int) -> tf.Tensor:
        return tf.cast(tf.reduce_sum(tf.nn.softmax(likelihood[:, :count]) * part[..., :count], 1, True), tf.float64)

    level, trend, ahead = results[..., steps], results[..., steps + 1], np.arange(1.0, windowing.horizon + 1)
    smoothing = weighted(level, len(choices)) + weighted(trend, len(choices)) * np.cumsum(damping**ahead)
    times = np.arange(steps) - _mean(np.arange(steps, dtype=float), known)
    slope = tf.math.divide_no_nan(_mean((values - centre) * times, known), _mean(times**2, known))
    lag = weighted(tf.constant([(1 - (1 - alpha) ** steps) / alpha - 1 for alpha in _ALPHAS]), len(_ALPHAS))
    # A slope that is mostly noise is not carried on.
    explained = slope**2 * _mean(times**2, known)
    doubt = (_mean((values - centre) ** 2, known) - explained) / tf.maximum(tf.reduce_sum(known, 1, True) - 2, 1)
    slope *= tf.math.divide_no_nan(explained, explained + 4 * doubt)
    return centre + size * smoothing, centre + size * weighted(level, len(_ALPHAS)) + slope / 2 * (lag + ahead)


def _smoothing_matrix(steps: int, alpha: float, beta: float, damping: float) -> np.ndarray:
    """Maps a history to its errors one step ahead, and to its last level and trend. The first ones fit it best."""
    damping *= bool(beta)
    *history, level, trend = np.eye(steps + 2)
    errors = []
    for value in history:
        errors.append(value - level - damping * trend)
        level, trend = level + damping * trend + alpha * errors[-1], damping * trend + alpha * beta * errors[-1]
    matrix = np.stack([*errors, level, trend], axis=1)
    start = -matrix[:steps, :steps] @ np.linalg.pinv(matrix[steps:, :steps])
    return np.asarray(matrix[:steps] + start @ matrix[steps:])


def _filled(values: tf.Tensor, known: tf.Tensor) -> tf.Tensor:
    """A missing value repeats the one before it, and those before the first value repeat that one."""
    steps = values.shape[1]
    seen = tf.cumsum(known, axis=1)
    places = tf.searchsorted(seen, tf.maximum(seen, 1))
    return tf.gather(values * known, tf.minimum(places, steps - 1), batch_dims=1)


def _in_seasons(values: tf.Tensor, seasons: int, season: int) -> tf.Tensor:
    return tf.reshape(values[:, -seasons * season :], (-1, seasons, season))


def _mean(values: tf.Tensor, weights: tf.Tensor, axis: int | list[int] = 1) -> tf.Tensor:
    total = tf.reduce_sum(weights * values, axis, keepdims=True)
    return tf.math.divide_no_nan(total, tf.reduce_sum(weights, axis, keepdims=True))
