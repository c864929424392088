"""Compares the rows to be scored with those that the model trained on, and names the columns that look broken.

A batch may be any subset, such as one shop or the largest orders. So no change of distribution counts, but only
what nearly all of its rows show and next to none of the training rows did.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from mlcore.data.columns.category.spellings import KnownValues
from mlcore.data.columns.text.values import count_longer
from mlcore.data.ingest.pieces import flat_values
from mlcore.errors import DataError
from mlcore.records.model import STAND_INS, InputProfile, InputSpec, ModelSpec

log = logging.getLogger(__name__)

_FEWEST_ROWS, _LARGE_BATCH = 20, 100
_NEARLY_ALL = 0.9
_MOST_USUAL_SHARE = 0.5
"""A column that training already had blank or unknown more often than this is never called broken for it."""
_RARE_SHARE = 0.01
_ENOUGH_NEW_VALUES = 10
_RANGE_WIDTHS = 5
_SHRINKAGE = 20


@dataclass
class ColumnCounts:
    """Of one input, in the rows so far."""

    kinds: Counter[str] = field(default_factory=Counter)
    """The `rows`, and how many values are `present`, `missing`, `unknown`, `outside` the range, `cut` or `zero`."""
    examples: list[str] = field(default_factory=list)
    """Some different ones of those that are unknown or outside."""

    def add(self, other: "ColumnCounts") -> None:
        self.kinds.update(other.kinds)
        self.examples = list(dict.fromkeys([*self.examples, *other.examples]))[:_ENOUGH_NEW_VALUES]


class InputCheck:
    """Is given the tables of one batch of rows, and then gives a verdict on them all."""

    def __init__(self, spec: ModelSpec, known: Mapping[str, KnownValues], totals: Collection[str] = ()) -> None:
        """`totals` are history columns that are 0 for a row whose key finds no event."""
        self._totals = totals
        self._inputs = [(each, each.profile) for each in spec.inputs if each.profile]
        self._known = known
        self.counts: dict[str, ColumnCounts] = defaultdict(ColumnCounts)
        self._anomalies: list[str] = []

    def add_anomaly(self, text: str) -> None:
        """For one that the caller found in rows that the model's inputs do not show."""
        self._anomalies.append(text)

    def add(self, table: pa.Table) -> None:
        for spec, profile in self._inputs:
            self.counts[spec.name].add(self._counted(spec, profile, table[spec.name]))

    def conclude(self, on_anomaly: str, cure: str) -> None:
        """Logs what is unusual. Raises if a column looks broken, unless `on_anomaly` is `warn`."""
        broken = list(self._anomalies)
        for spec, profile in self._inputs:
            counts = self.counts[spec.name]
            for text, is_broken in self._findings(spec, profile, counts):
                if is_broken and counts.kinds["rows"] >= _FEWEST_ROWS:
                    broken.append(text)
                else:
                    log.warning("predict: %s", text)
        if broken and on_anomaly == "stop":
            found = " ".join(broken)
            raise DataError(f"{found} Nothing was written. Repair the input, or if these rows are right, {cure}.")
        for text in broken:
            log.warning("predict: %s", text)

    def _counted(self, spec: InputSpec, profile: InputProfile, column: pa.ChunkedArray) -> ColumnCounts:
        values = flat_values(column)
        present = values.flatten() if pa.types.is_list(values.type) else values.drop_null()
        counts = ColumnCounts(Counter(rows=len(column), present=len(present), missing=values.null_count))
        if profile.max_tokens:
            counts.kinds["cut"] = count_longer(present, profile.max_tokens)
        elif spec.name in self._known:
            distinct, rows = (each.to_pylist() for each in present.value_counts().flatten())
            unknown = {value: n for value, n in zip(distinct, rows, strict=True) if value not in self._known[spec.name]}
            counts.add(ColumnCounts(Counter(unknown=sum(unknown.values())), list(unknown)))
        elif spec.type == "number" and profile.extremes:
            numbers = present.to_numpy()
            outside = numbers[_is_far_outside(numbers, profile)]
            counts.add(ColumnCounts(Counter(outside=len(outside)), [f"{each:.6g}" for each in outside[:1]]))
        if spec.name in self._totals:
            counts.kinds["zero"] = int((present.to_numpy() == 0).sum())
        return counts

    def _findings(self, spec: InputSpec, profile: InputProfile, counts: ColumnCounts) -> Iterator[tuple[str, bool]]:
        """Each is a sentence or two, and whether it shows that the column is broken."""
        kinds, name = counts.kinds, repr(spec.name)
        present, missing = kinds["present"], kinds["missing"]
        # A forecast's window has a shape and no stand-ins. It may well have steps without a value.
        if missing and profile.present and (profile.stand_ins or not spec.shape):
            usual = profile.missing / (profile.missing + profile.present)
            is_blank = _is_nearly_all(missing, missing + present) and usual <= _MOST_USUAL_SHARE
            if is_blank or profile.fills_missing:
                text = f"{name} is blank in {_of(missing, missing + present)}, and in {usual:.1%} in training."
                # Where training had some blanks, so few might be just the rows that have one.
                is_broken = is_blank and (usual < _RARE_SHARE or missing > 2 * profile.missing)
                answer = " A blank there gets the mean answer over the usual values."
                yield text + answer * (profile.fills_missing and not is_blank), is_broken
        if unknown := kinds["unknown"]:
            known, usual = self._known[spec.name].values, profile.unknown_share
            is_new = _is_nearly_all(unknown, present) and usual <= _MOST_USUAL_SHARE
            if is_new or not usual or unknown / present > 2 * usual + _RARE_SHARE:
                text = (
                    f"{name} is unknown to the model in {_of(unknown, present)}, and in {usual:.1%} in training. "
                    f"It holds {counts.examples[0][:80]!r}, where the model knows {next(iter(known))[:80]!r}."
                )
                # A few rows of one new shop are a subset like any other. A model learns nothing from a constant.
                are_varied = len(counts.examples) >= np.clip(len(known) // 2, 2, _ENOUGH_NEW_VALUES)
                yield text, is_new and (are_varied or (unknown >= _LARGE_BATCH and len(known) > 1))
        if outside := kinds["outside"]:
            low, high = profile.extremes
            text = (
                f"{name} lies far outside its range in training, {low:.6g} to {high:.6g}, in {_of(outside, present)}. "
                f"It holds {counts.examples[0]}: check its unit."
            )
            yield text, _is_nearly_all(outside, present)
        if (zero := kinds["zero"]) >= _LARGE_BATCH and _is_nearly_all(zero, present) and profile.stand_ins:
            usual = profile.stand_ins.count(0) / len(profile.stand_ins)
            if usual <= _MOST_USUAL_SHARE:
                text = f"The history {name} is 0 in {_of(zero, present)}, and in about {usual:.0%} in training."
                yield f"{text} Check that the rows write their keys as the events do.", True
        if cut := kinds["cut"]:
            yield f"{name} is cut at its `max_tokens`, {profile.max_tokens}, in {_of(cut, present)}.", False


def _is_far_outside(numbers: np.ndarray, profile: InputProfile) -> np.ndarray:
    """As after a change of unit, or in a column of zeros. A number with few values, such as the month, moves on."""
    if len(set(profile.stand_ins)) < STAND_INS // 2:
        return np.zeros(len(numbers), bool)
    low, high = profile.extremes
    margin, least_size = _RANGE_WIDTHS * (high - low), max(low, -high)
    return np.asarray((numbers < low - margin) | (numbers > high + margin) | (_SHRINKAGE * abs(numbers) < least_size))


def _is_nearly_all(count: int, total: int) -> bool:
    return count >= _NEARLY_ALL * total


def _of(count: int, total: int) -> str:
    return f"{count:,} of {total:,} values"
