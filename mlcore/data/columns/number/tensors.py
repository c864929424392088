"""Numbers as z-scores with a flag for a missing one, and in quantile bins."""

import itertools
from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa

from mlcore.data.columns.number.numbers import marker_numbers
from mlcore.data.columns.tensors import ColumnTensors, Encoding, Tensors, describe_numbers
from mlcore.libraries import tf
from mlcore.records.model import Spelling, TensorSpec
from mlcore.storage import Location

# One wild value must not swamp a batch's gradient or a prediction.
_MOST_DEVIATIONS = 10.0
_RAW = "numbers_raw"
_MOST_BINS = 128
_FEWEST_BINS = 8
_BINS_OF_ALL_NUMBERS = 8192
# Enough of a batch to place the edges, and far quicker than all of it.
_ROWS_ANALYSED = 10_000


class Numbers(Encoding):
    def outputs(self, inputs: Tensors) -> dict[str, tf.Tensor]:
        numbers = [inputs[name] for name in self.features]
        if self.windowing:
            joined = tf.stack(numbers, axis=-1)
            # One says how a value stands in its own series, and the other keeps what a flag or a level means.
            outputs = {f"{self.prefix}changes": scaled_by_itself(joined, joined.shape[1])[0]}
            outputs |= standardised({f"{self.prefix}numbers": joined})
        else:
            joined = side_by_side(numbers)
            groups = {"numbers": joined}
            if single := self._single():
                # A long tail or a few wild values press all other z-scores together. This scale keeps them apart.
                groups["numbers_log"] = tf.asinh(tf.stack([inputs[name] for name in single], axis=1))
            outputs = standardised(groups)
        return outputs | {f"{self.prefix}numbers_missing": missing_flags(joined)}

    def describe(self, sample: Mapping[str, np.ndarray], graph: Location) -> list[TensorSpec]:
        names = ["changes"] * bool(self.windowing) + ["numbers", "numbers_missing"]
        specs = [describe_numbers(self.prefix + name, list(self.features), sample) for name in names]
        if not self.windowing and self._single():
            specs.append(describe_numbers("numbers_log", self._single(), sample))
        return specs

    def _single(self) -> list[str]:
        return [name for name, feature in self.features.items() if not feature.shape]


class NumberTensors(ColumnTensors):
    position = 0
    missing = missing_in_request = np.nan
    has_stand_ins = True
    encoding = Numbers

    def graph_values(self, values: pa.Array) -> pa.Array:
        narrowed = values.cast(pa.float32(), safe=False).to_numpy(zero_copy_only=False)
        return pa.array(np.where(np.isfinite(narrowed), narrowed, np.float32("nan")))

    def from_request(self, values: tf.Tensor, spelling: Spelling) -> tf.Tensor:
        present = tf.math.is_finite(values)
        for marker in marker_numbers(spelling.missing, spelling.decimal).cast(pa.float32(), safe=False).to_pylist():
            present &= tf.not_equal(values, marker)
        return tf.where(present, values, np.nan)


def side_by_side(numbers: Iterable[tf.Tensor]) -> tf.Tensor:
    """Single numbers and arrays as [batch, numbers], in few operations."""
    runs = [list(run) for _, run in itertools.groupby(numbers, lambda each: each.shape.rank)]
    return tf.concat([(tf.stack if run[0].shape.rank == 1 else tf.concat)(run, axis=1) for run in runs], axis=1)


def standardised(groups: Tensors) -> dict[str, tf.Tensor]:
    """The z-scores of each group of [batch, ..., numbers], under its name.

    A value that is not finite scores 0, as does every value of a constant column. The outputs that start with an
    underscore let `describe_numbers` read what the analysers found.
    """
    # Training and export need no tf.Transform, and its import takes seconds.
    import tensorflow_transform as tft

    wide = tf.cast(tf.concat(list(groups.values()), axis=-1), tf.float64)
    rows = tf.reshape(wide, [-1, wide.shape[-1]])
    # `tft.mean` and `tft.var` each run this analyser, and drop half of its result.
    mean, variance = map(_or_zero, tft.analyzers._mean_and_var(rows, reduce_instance_dims=False))
    # Below float32's resolution, a spread is rounding.
    scale = tf.where(tf.sqrt(variance) > 1e-8 * tf.abs(mean), tf.sqrt(variance), tf.zeros_like(variance))
    scores = tf.clip_by_value(_or_zero((wide - mean) / scale), -_MOST_DEVIATIONS, _MOST_DEVIATIONS)
    per_row = [tf.shape(wide)[0], wide.shape[-1]]
    widths = [each.shape[-1] for each in groups.values()]
    outputs = dict(zip(groups, tf.split(tf.cast(scores, tf.float32), widths, axis=-1), strict=True))
    for part, found in (("mean", mean), ("scale", scale)):
        shares = tf.split(tf.broadcast_to(tf.cast(found, tf.float32), per_row), widths, axis=-1)
        outputs |= {f"_{name}_{part}": share for name, share in zip(groups, shares, strict=True)}
    return outputs


def scaled_by_itself(values: tf.Tensor, recent: int) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """For [batch, steps, columns]: the scores, the mean of the `recent` last steps, and the standard deviation.

    A missing value repeats the one before it. Those before the first value, and a constant column, score 0.
    """
    filled = tf.cast(values, tf.float64)
    steps, shift = values.shape[1], 1
    while shift < steps:
        earlier = tf.concat([filled[:, :shift], filled[:, :-shift]], axis=1)
        filled = tf.where(tf.math.is_finite(filled), filled, earlier)
        shift *= 2
    known = tf.cast(tf.math.is_finite(filled), tf.float64)
    filled = tf.math.multiply_no_nan(filled, known)

    def mean(each: tf.Tensor, last: int = steps) -> tf.Tensor:
        total, count = (tf.reduce_sum(part[:, -last:], axis=1, keepdims=True) for part in (each * known, known))
        return tf.math.divide_no_nan(total, count)

    level, spread = mean(filled, recent), tf.sqrt(mean(tf.square(filled - mean(filled))))
    scores = tf.math.divide_no_nan(filled - level, spread) * known
    return tf.cast(scores, tf.float32), tf.cast(level[:, 0], tf.float32), tf.cast(spread[:, 0], tf.float32)


def missing_flags(values: tf.Tensor) -> tf.Tensor:
    return 1 - tf.cast(tf.math.is_finite(values), tf.float32)


def _or_zero(values: tf.Tensor) -> tf.Tensor:
    return tf.where(tf.math.is_finite(values), values, tf.zeros_like(values))


class Bins(Encoding):
    """Numbers as they came, with the edges of their quantile bins. Trees split them; the binned network codes them."""

    def outputs(self, inputs: Tensors) -> dict[str, tf.Tensor]:
        import tensorflow_transform as tft

        joined = side_by_side(inputs[name] for name in self.features)
        values, rows = tf.where(tf.math.is_finite(joined), joined, np.nan), tf.shape(joined)[0]
        bins = int(np.clip(_BINS_OF_ALL_NUMBERS // joined.shape[1], _FEWEST_BINS, _MOST_BINS))
        some = tf.ensure_shape(values[:: rows // _ROWS_ANALYSED + 1], [None, joined.shape[1]])
        # The analyser passes over NaN, but fails on a column that holds nothing else.
        filler = tf.where(tf.reduce_all(tf.math.is_nan(some), axis=0, keepdims=True), 0.0, np.nan)
        some = tf.concat([some, filler], axis=0)
        # The lowest and the highest bucket have no outer edge, and so are no bins.
        edges = tft.quantiles(some, bins + 2, 0.2 / bins, reduce_instance_dims=False)
        # In one row, since a copy for each would be far larger than the data.
        return {_RAW: values, "_edges": tf.broadcast_to(edges, [tf.minimum(rows, 1), joined.shape[1], bins + 1])}

    def describe(self, sample: Mapping[str, np.ndarray], graph: Location) -> list[TensorSpec]:
        spec = describe_numbers(_RAW, list(self.features), sample)
        return [spec.model_copy(update={"edges": np.sort(np.nan_to_num(sample["_edges"][0])).tolist()})]
