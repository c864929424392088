"""Learns the label's classes or its scale from the training split, piece by piece."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from mlcore.config import Pipeline
from mlcore.data.columns.labels import binary_classes, is_positive
from mlcore.data.ingest.pieces import flat_values
from mlcore.errors import DataError
from mlcore.records.base import Record
from mlcore.records.model import LabelSpec

MAX_CLASSES = 10_000
# Numbers with more distinct values than this are a measurement if they have fractions or are mostly unique.
_MOST_NUMERIC_GRADES = 50


class LabelTally(Record):
    rows: int
    classes: dict[str, float] = {}
    """The weight of each."""
    weight: list[float] = []
    mean: list[float] = []
    variance: list[float] = []
    lowest: list[float] = []
    zeros: list[float] = []
    """The weight of the values that are 0."""


def tally(config: Pipeline, targets: pa.ChunkedArray, weights: np.ndarray) -> LabelTally:
    if config.classifies:
        encoded = targets.combine_chunks().dictionary_encode()
        totals = np.bincount(encoded.indices.to_numpy(), weights)[: MAX_CLASSES + 1]
        names = encoded.dictionary[: MAX_CLASSES + 1].to_pylist()
        return LabelTally(rows=len(targets), classes=dict(zip(names, totals.tolist(), strict=True)))
    # As the loss will see them.
    narrowed = flat_values(targets).cast(pa.float32(), safe=False)
    values = narrowed.to_numpy(zero_copy_only=False).reshape(len(targets), -1, len(config.label))
    known = np.isfinite(values) * weights[:, None, None].astype(np.float64)
    values = np.where(known > 0, values, 0)
    weight = known.sum(axis=(0, 1))
    divisor = np.where(weight > 0, weight, 1)
    mean = (known * values).sum(axis=(0, 1)) / divisor
    variance = (known * (values - mean) ** 2).sum(axis=(0, 1)) / divisor
    return LabelTally(
        rows=len(targets),
        weight=weight.tolist(),
        mean=mean.tolist(),
        variance=variance.tolist(),
        lowest=values.min(axis=(0, 1)).tolist(),
        zeros=(known * (values == 0)).sum(axis=(0, 1)).tolist(),
    )


def label_spec(config: Pipeline, tallies: Sequence[LabelTally]) -> LabelSpec:
    spec = LabelSpec(task=config.task, names=config.label, positive_label=config.positive_label)
    if forecast := config.forecast:
        signs = (np.min([each.lowest for each in tallies], axis=0) >= 0).tolist()
        spec = spec.model_copy(
            update={"never_negative": signs, "point": forecast.point, "quantiles": forecast.quantiles}
        )
    return spec.model_copy(update=_classes(config, tallies) if config.classifies else _scale(config, tallies))


def zero_warnings(config: Pipeline, tallies: Sequence[LabelTally]) -> list[str]:
    if config.forecast is None or config.forecast.point == "mean":
        return []
    zeros, weights = np.sum([(each.zeros, each.weight) for each in tallies], axis=0)
    return [
        f"{share:.0%} of the values of {name!r} are 0. The forecast is a median, so it is mostly 0 too, and its totals "
        "are too low. For totals that add up, set `forecast.point: mean`."
        for name, share in zip(config.label, zeros / weights, strict=True)
        if share > 0.5
    ]


def _classes(config: Pipeline, tallies: Sequence[LabelTally]) -> dict[str, object]:
    weights: Counter[str] = Counter()
    for each in tallies:
        weights.update(each.classes)
    if config.task == "binary":
        classes = binary_classes((value for value, _ in weights.most_common()), config.label[0], config.positive_label)
        sides = {value: is_positive(value, config.positive_label) for value in weights}
        totals = [sum(weights[value] for value in weights if sides[value] == side) for side in (False, True)]
    else:
        classes = _checked_classes(config.label[0], list(weights), sum(each.rows for each in tallies))
        totals = [weights[value] for value in classes]
    return {"classes": classes, "shares": [total / sum(totals) for total in totals]}


def _checked_classes(name: str, values: list[str], rows: int) -> list[str]:
    try:
        numbers = {value: float(value) for value in values}
    except ValueError:
        numbers = {}
    fractional = not all(number.is_integer() for number in numbers.values())
    if len(numbers) > _MOST_NUMERIC_GRADES and (fractional or len(numbers) > min(rows / 2, MAX_CLASSES)):
        raise DataError(
            f"The label {name!r} holds {len(values):,} different numbers, such as {', '.join(values[:3])}. "
            "That is a measurement rather than a set of classes: use `task: regression`."
        )
    if len(values) > MAX_CLASSES:
        raise DataError(f"The label {name!r} has over {MAX_CLASSES:,} classes, the limit. Merge the rare ones.")
    if len(values) < 2:
        raise DataError(
            f"Every training row has {name!r} = {values[0]!r}. Widen data.window_days, or check the column."
        )
    return sorted(values, key=lambda value: (numbers.get(value, 0), value))


def _scale(config: Pipeline, tallies: Sequence[LabelTally]) -> dict[str, object]:
    weights, means, variances = np.array([(each.weight, each.mean, each.variance) for each in tallies]).swapaxes(0, 1)
    if not weights.sum(axis=0).all():
        raise DataError(f"A label among {config.label} has no finite value in the training split. Check the column.")
    mean = np.average(means, axis=0, weights=weights)
    deviation = np.sqrt(np.average(variances + (means - mean) ** 2, axis=0, weights=weights))
    labels = len(config.label)
    shape = [config.forecast.horizon, labels] if config.forecast else [labels] * (labels > 1)
    return {"shape": shape, "mean": mean.tolist(), "scale": np.where(deviation > 0, deviation, 1).tolist()}
