"""A paired bootstrap whose cost hardly depends on the number of rows.

Rows, or blocks of rows, are dealt at random into a few hundred groups. Sums of independent rows are independent, so
resampling the groups estimates the same variance as resampling the rows. A resample gives each group a Poisson
weight, which makes all resamples one matrix product with the groups' sums.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit

from mlcore.errors import UserCodeError
from mlcore.evaluation.metrics import metric_value
from mlcore.tasks.scored import Metric, Scored

RESAMPLES = 500
GROUPS = 400
# Each piece starts to deal at another group, so that many small pieces fill them all.
_PIECE_OFFSET = 157
# A metric of the user's own is a black box that has to be called on each resample, so it gets less of both.
_OWN_RESAMPLES = 100
_OWN_ROWS = 20_000
_OWN_MIN_GROUPS = 30


def groups_of_rows(rows: int, piece: int = 0) -> np.ndarray:
    return (np.random.default_rng(piece).permutation(rows) + piece * _PIECE_OFFSET) % GROUPS


def groups_of_blocks(blocks: np.ndarray, distinct: np.ndarray) -> np.ndarray:
    """Each row's group. `distinct` has the blocks of the whole split in order, so that all pieces agree."""
    return np.asarray(groups_of_rows(len(distinct))[np.searchsorted(distinct, blocks)])


def resampled(metric: Metric, sums: Sequence[np.ndarray]) -> np.ndarray:
    """The metric in each resample of the groups that have these sums. Every model and metric gets the same ones."""
    counts = _poisson_counts()[:, : len(sums[0])].astype(sums[0].dtype, copy=False)
    with np.errstate(all="ignore"):
        return metric.formula(*(np.tensordot(counts, each, 1) for each in sums)).astype(np.float64)


def resampled_user_metric(scored: Scored, name: str, groups: np.ndarray) -> np.ndarray:
    filled, groups = np.unique(groups, return_inverse=True)
    rows = np.flatnonzero(groups < max(_OWN_MIN_GROUPS, len(filled) * _OWN_ROWS // len(scored)))
    # Rows are repeated, not weighted, since the function may ignore its weights.
    counts = _poisson_counts()[:_OWN_RESAMPLES].astype(np.intp)
    values = [_user_value(scored.take(np.repeat(rows, each[groups[rows]])), name) for each in counts]
    # The spread among fewer rows is wider by the root of the ratio.
    return np.array(values, np.float64) * math.sqrt(len(rows) / len(scored))


def margins(ours: np.ndarray, theirs: np.ndarray | None, units: float, confidence: float) -> dict[str, float | None]:
    """The fields of a `Comparison` that give one-sided bounds, from the resamples' spread and Student's t.

    Their percentiles would need thousands of resamples to reach the confidence that each of a hundred slices needs.
    `units` is the number of independent ones, at least 2.
    """
    factor = float(stdtrit(units - 1, confidence)) * math.sqrt(units / (units - 1))
    found = {"candidate_margin": _margin(ours, factor)}
    if theirs is None:
        return found
    paired = _margin(ours - theirs, factor)
    return found | {"other_margin": _margin(theirs, factor), "other_error": _margin(theirs, 1), "margin": paired}


def _user_value(sample: Scored, metric: str) -> float | None:
    try:
        return metric_value(sample, metric)
    except UserCodeError:
        # It worked on the real rows. A resample can lack what it needs, such as a rare class.
        return None


def _margin(samples: np.ndarray, factor: float) -> float | None:
    finite = samples[np.isfinite(samples)]
    return factor * float(finite.std()) if len(finite) > len(samples) / 2 else None


@functools.cache
def _poisson_counts() -> np.ndarray:
    return np.random.default_rng(1).poisson(1.0, (RESAMPLES, GROUPS)).astype(np.float32)
