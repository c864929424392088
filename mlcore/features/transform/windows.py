"""What tf.Transform runs on a forecast's windows.

The labels are scaled by their own window, so a series needs no stored statistics: one that training never saw is
treated like any other, and a small one counts as much as a large one.
"""

import datetime as dt
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from mlcore.config import Pipeline
from mlcore.data.columns.number.tensors import missing_flags, scaled_by_itself
from mlcore.data.columns.tensors import describe_numbers
from mlcore.data.columns.timestamp.tensors import holiday_counts, window_clock
from mlcore.data.ingest.holidays import holiday_dates
from mlcore.errors import UserCodeError
from mlcore.features.transform.encoders import Encoder, TableEncoder, inputs_of
from mlcore.libraries import tf
from mlcore.records.data import SplitRule, Windowing
from mlcore.records.model import InputSpec, TensorSpec
from mlcore.storage import Location

_FOR_HEAD = ("history_level", "history_spread", "history_lowest")


@dataclass(frozen=True)
class WindowEncoder:
    """The labels' history, beside whatever the `parts` make of the other inputs."""

    inputs: list[InputSpec]
    windowing: Windowing
    parts: list[Encoder]
    holidays: list[dt.date] | None

    label_outputs: ClassVar[tuple[str, ...]] = ("history", "history_missing", "history_variation", *_FOR_HEAD)

    @classmethod
    def of(
        cls, config: Pipeline, attachments: Mapping[str, str], rule: SplitRule, users: Encoder | None
    ) -> "WindowEncoder":
        assert config.forecast and rule.windowing and rule.first_day and rule.last_day
        inputs, windowing, place = inputs_of(config), rule.windowing, config.forecast.holidays
        holidays = holiday_dates(place, rule.first_day, rule.last_day) if place else None
        if users:
            return cls(inputs, windowing, [users], holidays)
        window, horizon = windowing.input_window, windowing.horizon
        parts: list[Encoder] = []
        for prefix, steps in (("past_", [window]), ("known_", [window + horizon]), ("", [])):
            specs = [each for each in inputs if windowing.shapes[each.name] == steps and each.name not in config.label]
            parts.append(TableEncoder.of(config, attachments, specs, prefix, windowing if steps else None))
        return cls(inputs, windowing, parts, holidays)

    def preprocessing_fn(self, inputs: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        labels = tf.stack([inputs[name] for name in self.windowing.labels], axis=-1)
        scores, level, spread = scaled_by_itself(labels, self.windowing.season)
        outputs = {name: each for part in self.parts for name, each in part.preprocessing_fn(inputs).items()}
        history = {
            "history": scores,
            "history_missing": missing_flags(labels),
            # Free of units. An effect that multiplies the level needs it, since predictions are made in spreads.
            "history_variation": tf.math.divide_no_nan(spread, tf.abs(level) + spread),
            "history_level": level,
            "history_spread": spread,
            "history_lowest": tf.reduce_min(tf.where(tf.math.is_finite(labels), labels, 0.0), axis=1),
        }
        if self.holidays is not None:
            clock = window_clock(inputs[self.windowing.time_column], self.windowing)
            history["known_holidays"] = holiday_counts(clock, self.holidays, self.windowing)
        if taken := sorted(history.keys() & outputs.keys()):
            raise UserCodeError(f"preprocessing_fn returned {taken[0]!r}, which a forecast makes itself. Rename it.")
        return outputs | history

    def describe(self, sample: Mapping[str, np.ndarray], graph: Location) -> list[TensorSpec]:
        specs = [
            describe_numbers(name, self.windowing.labels, sample).model_copy(update={"for_head": name in _FOR_HEAD})
            for name in self.label_outputs
        ]
        if self.holidays is not None:
            specs.append(describe_numbers("known_holidays", [self.windowing.time_column], sample))
        rest = {name: each for name, each in sample.items() if name not in {spec.name for spec in specs}}
        return specs + [spec for part in self.parts for spec in part.describe(rest, graph)]
