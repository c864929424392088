"""What the training rows hold in each input. Each piece is tallied by itself, and the tallies are merged."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from mlcore.config import Pipeline
from mlcore.data.columns import tensors_of
from mlcore.data.columns.category.spellings import known_values
from mlcore.data.ingest.pieces import flat_values
from mlcore.records.base import Record
from mlcore.records.model import STAND_INS, InputProfile, InputSpec, TensorSpec
from mlcore.storage import Location

_MOST_SORTED = 4096
_MOST_COUNTED = 256
# A model learns nothing from fewer rows than this, unless they are a good share of all.
_FEWEST_ROWS, _LEAST_SHARE = 5, 0.01
_UNKNOWN_VALUE = "\ufffd"
"""Stands in for the rare values, which an export must not publish."""
# One level in each of the equal strata. Equal steps could meet the same hour of every day.
_LEVELS = (np.arange(STAND_INS) + (0.5 + np.arange(STAND_INS) * 0.618) % 1) / STAND_INS


class InputTally(Record):
    """Of one input in one piece. Values are as the transform graph takes them."""

    present: int
    missing: int
    sample: list[int | float | str] = []
    """Values spread evenly over the ranks. For an array, the mean of each element."""
    extremes: list[float] = []
    counts: dict[str, int] | None = None
    """Of a category's values, if they are few."""


def tally_inputs(config: Pipeline, table: pa.Table, inputs: Sequence[InputSpec]) -> dict[str, InputTally]:
    tallies = {}
    for spec in (each for each in inputs if each.name in config.features):
        tensors, values = tensors_of(spec.type), flat_values(table[spec.name])
        if tensors.has_known_values:
            tallies[spec.name] = _category_tally(values)
        elif tensors.has_stand_ins and not (spec.shape and config.forecast):
            cells = tensors.graph_values(values).to_numpy().reshape(table.num_rows, -1)
            is_whole = (np.isfinite(cells) & (cells != tensors.missing)).all(axis=1)
            tallies[spec.name] = _number_tally(cells[is_whole], len(cells), is_array=bool(spec.shape))
        elif not spec.shape:
            tallies[spec.name] = InputTally(present=len(values) - values.null_count, missing=values.null_count)
    return tallies


def with_profiles(
    inputs: Sequence[InputSpec],
    pieces: Sequence[Mapping[str, InputTally]],
    tensors: Sequence[TensorSpec],
    graph: Location,
) -> list[InputSpec]:
    """The inputs, each with the profile that the training pieces give it."""
    profiled = []
    for spec in inputs:
        profile, made = None, [each for each in tensors if spec.name in each.features and not each.for_student]
        if tallies := [piece[spec.name] for piece in pieces if spec.name in piece]:
            if tensors_of(spec.type).has_known_values:
                profile = _category_profile(spec, tallies, made, graph)
            elif tensors_of(spec.type).has_stand_ins:
                profile = _number_profile(spec, tallies)
            else:
                most = min(filter(None, map(_most_tokens, made)), default=None)
                profile = _counted(tallies).model_copy(update={"max_tokens": most})
        profiled.append(spec.model_copy(update={"profile": profile}))
    return profiled


def _number_tally(whole: np.ndarray, rows: int, is_array: bool) -> InputTally:
    """`whole` has the rows in which no number is missing."""
    tally = InputTally(present=len(whole), missing=rows - len(whole))
    if not len(whole):
        return tally
    if is_array:
        return tally.model_copy(update={"sample": whole.mean(axis=0, dtype=np.float64).tolist()})
    extremes = [float(whole.min()), float(whole.max())]
    return tally.model_copy(update={"sample": _spread(whole[_sample_rows(len(whole)), 0]), "extremes": extremes})


def _category_tally(values: pa.Array) -> InputTally:
    present = values.flatten() if pa.types.is_list(values.type) else values.drop_null()
    counted, counts = present.value_counts(), None
    if len(counted) <= _MOST_COUNTED:
        counts = {each["values"]: each["counts"] for each in counted.to_pylist()}
    sample = _spread(present.take(_sample_rows(len(present))).to_numpy(zero_copy_only=False))
    return InputTally(present=len(present), missing=values.null_count, sample=sample, counts=counts)


def _number_profile(spec: InputSpec, tallies: Sequence[InputTally]) -> InputProfile:
    profile, filled = _counted(tallies), [each for each in tallies if each.present]
    if not filled:
        return profile
    if spec.shape:
        weights = [each.present for each in filled]
        stand_ins = np.average(np.array([each.sample for each in filled]), axis=0, weights=weights).tolist()
    else:
        stand_ins = _spread(*_pooled(filled))
    extremes = [value for each in filled for value in each.extremes]
    return profile.model_copy(
        update={
            "stand_ins": stand_ins,
            "fills_missing": _is_unlearned(profile.missing, profile.present),
            "extremes": [min(extremes), max(extremes)] if extremes else [],
        }
    )


def _category_profile(
    spec: InputSpec, tallies: Sequence[InputTally], made: Sequence[TensorSpec], graph: Location
) -> InputProfile:
    """A `preprocessing_fn` has no vocabulary that mlcore can read. There the frequent values count as known."""
    profile = _counted(tallies)
    counts = sum((Counter(each.counts or {}) for each in tallies), Counter[str]())
    is_counted = counts.total() == profile.present and len(counts) <= _MOST_COUNTED
    if ids := next((each for each in made if each.reserved), None):
        profile = profile.model_copy(
            update={"vocabulary": ids.vocabulary, "prefix": f"{ids.features.index(spec.name)}:"}
        )
    elif is_counted:
        frequent = [value for value, count in counts.most_common() if count >= _FEWEST_ROWS]
        profile = profile.model_copy(update={"known": frequent})
    known = set(known_values(profile, graph / "transform_fn/assets"))
    if not (known and profile.present):
        return profile
    values, weights = (np.array(list(counts), object), np.array([*counts.values()])) if is_counted else _pooled(tallies)
    is_unknown = np.array([value not in known for value in values])
    unknown = float(weights[is_unknown].sum())
    changes: dict[str, Any] = {"unknown_share": unknown / profile.present}
    if tensors_of(spec.type).has_stand_ins and not spec.shape:
        changes |= {
            "stand_ins": _spread(np.where(is_unknown, _UNKNOWN_VALUE, values), weights),
            "fills_missing": _is_unlearned(profile.missing, profile.present),
            "fills_unknown": bool(ids) and is_counted and _is_unlearned(unknown, profile.present),
        }
        if changes["fills_unknown"]:
            changes["known"] = [value for value in counts if value in known]
    return profile.model_copy(update=changes)


def _counted(tallies: Sequence[InputTally]) -> InputProfile:
    return InputProfile(present=sum(each.present for each in tallies), missing=sum(each.missing for each in tallies))


def _is_unlearned(rows: float, others: int) -> bool:
    return rows < min(_FEWEST_ROWS, _LEAST_SHARE * others)


def _most_tokens(spec: TensorSpec) -> int | None:
    return spec.encoder.max_tokens if spec.encoder else spec.shape[0] if spec.kind == "tokens" else None


def _pooled(tallies: Sequence[InputTally]) -> tuple[np.ndarray, np.ndarray]:
    """The values of all the samples, and how many rows each stands for."""
    values = np.array([value for each in tallies for value in each.sample], object)
    return values, np.array([each.present / len(each.sample) for each in tallies for _ in each.sample])


def _spread(values: np.ndarray, weights: np.ndarray | None = None) -> list[Any]:
    """STAND_INS of the values, spread evenly over their ranks."""
    if not len(values):
        return []
    order = np.argsort(values, kind="stable")
    ranks = np.cumsum(np.ones(len(values)) if weights is None else weights[order])
    return list(values[order[np.searchsorted(ranks, _LEVELS * ranks[-1])]].tolist())


def _sample_rows(count: int) -> np.ndarray:
    return np.arange(count) if count <= _MOST_SORTED else np.random.default_rng(0).integers(count, size=_MOST_SORTED)
