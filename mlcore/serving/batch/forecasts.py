"""Makes a forecast of each series in a file of history, one row for each step ahead."""

import logging
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from mlcore.config.forecast import quantile_name
from mlcore.data.columns.timestamp.clock import to_clock
from mlcore.data.ingest.timeline import ABSENT, Timeline, off_step_text, some_series
from mlcore.errors import DataError
from mlcore.features.transform.precision import lost_steps
from mlcore.records.model import LabelSpec, ModelSpec
from mlcore.serving.batch.history import SeriesInput
from mlcore.serving.batch.job import Job

log = logging.getLogger(__name__)
_CELLS_A_BATCH = 1_000_000


def predict_steps(job: Job) -> tuple[pa.Schema, Iterator[pa.Table]]:
    """Forecast from each series' last label. Returns the output's schema and its batches."""
    tables = _tables(job)
    return next(tables).schema, tables


def _tables(job: Job) -> Iterator[pa.Table]:
    """The first table is empty."""
    with tempfile.TemporaryDirectory(prefix="mlcore-") as folder:
        spec, history = job.spec, SeriesInput(job, Path(folder))
        windowing, names = history.windowing, [each.name for each in spec.inputs]
        if history.end == np.iinfo(np.int64).min:
            raise DataError(
                f"The input has no value of {', '.join(map(repr, windowing.labels))}. A forecast continues each "
                f"series' history, so give its last {windowing.input_window} steps."
            )
        share, served = job.shard.range_of(history.series), None
        size = max(1, _CELLS_A_BATCH // sum(math.prod(each.shape) for each in spec.inputs))
        # A shard without a series still needs the columns.
        for timeline, is_wanted in history.groups(share or range(1)):
            if len(timeline.first_rows(timeline.off_step)) == history.series:
                raise DataError(_off_step(timeline))
            if lost := lost_steps(timeline):
                job.check.add_anomaly(lost)
            origins, is_wanted = _last_labelled(timeline), is_wanted & bool(share)
            _check_future(timeline, origins, spec)
            if served is None:
                served = job.model.predictor
                none = np.zeros((0, *spec.label.shape, len(spec.label.quantiles)), np.float32)
                columns = _forecast_columns(spec.label, {"prediction": none.sum(axis=3), "quantiles": none})
                yield _as_rows(history, timeline, origins[:0], columns)
            # Every shard scores the same batches: the last digits of a result can depend on the size of its batch.
            for batch in (origins[start : start + size] for start in range(0, len(origins), size)):
                if (kept := is_wanted[batch]).any():
                    inputs = timeline.inputs(batch, names)
                    if windowing.time_column in inputs:
                        inputs[windowing.time_column] = history.for_model(inputs[windowing.time_column])
                    windows = pa.table(inputs)
                    job.check.add(windows.filter(pa.array(kept)))
                    outputs = {name: each[kept] for name, each in served.predict(windows).items()}
                    yield _as_rows(history, timeline, batch[kept], _forecast_columns(spec.label, outputs))


def _last_labelled(timeline: Timeline) -> np.ndarray:
    windowing, labelled = timeline.windowing, timeline.labelled
    origins = labelled[np.diff(timeline.series[labelled], append=-1) != 0]
    firsts = np.flatnonzero(np.diff(timeline.series, prepend=-1))
    if len(empty := np.delete(firsts, timeline.series[origins])):
        log.warning("predict: no forecast is written for %s, with no label at all.", _named(timeline, empty))
    if timeline.off_step.any():
        log.warning("predict: %s", _off_step(timeline))
        origins = origins[~timeline.off_step[origins]]
    if len(short := origins[timeline.behind[origins] < windowing.min_history]):
        log.warning(
            "predict: expect a poor forecast for %s, with under %d steps of %s since the start or the last long gap.",
            *(_named(timeline, short), windowing.min_history, windowing.step),
        )
    if timeline.duplicates:
        log.warning("predict: %d rows repeat a step of their series, and gave way to a later row.", timeline.duplicates)
    return origins


def _check_future(timeline: Timeline, origins: np.ndarray, spec: ModelSpec) -> None:
    """A step inside the horizon may lack a row, as in training, but the rows must reach the horizon's end."""
    windowing = timeline.windowing
    reach = [windowing.input_window + windowing.horizon]
    needed = [each.name for each in spec.inputs if windowing.shapes[each.name] == reach]
    needed = [name for name in needed if name != windowing.time_column]
    if not (needed and len(origins)):
        return
    rows = timeline.horizon_rows(origins)
    ends = np.searchsorted(timeline.series, timeline.series[origins], side="right") - 1
    lacking = timeline.places[ends] - timeline.places[origins] < windowing.horizon
    if not lacking.any():
        valid = {name: timeline.table[name].is_valid().to_numpy() for name in needed}
        needed = [name for name in needed if not (valid[name][rows] & (rows != ABSENT)).any()]
        lacking[:] = bool(needed)
    if lacking.any():
        raise DataError(
            f"The model needs {', '.join(map(repr, needed))} over the horizon, and the input lacks that for "
            f"{_named(timeline, origins[lacking])}. After each series' last label, add {windowing.horizon} rows, "
            f"{windowing.step} apart, that hold the forecast.known_future values and a blank label."
        )


def _forecast_columns(label: LabelSpec, outputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    kinds = {"prediction": outputs["prediction"]}
    kinds |= {quantile_name(level): outputs["quantiles"][..., place] for place, level in enumerate(label.quantiles)}
    return {
        f"{kind}_{name}" if len(label.names) > 1 else kind: values[..., index].ravel()
        for kind, values in kinds.items()
        for index, name in enumerate(label.names)
    }


def _as_rows(history: SeriesInput, timeline: Timeline, origins: np.ndarray, columns: dict[str, np.ndarray]) -> pa.Table:
    windowing = timeline.windowing
    offsets = np.arange(1, windowing.horizon + 1)
    moments, kind = timeline.times_at(origins, offsets).ravel(), timeline.table[windowing.time_column].type
    times = pa.array(to_clock(moments, history.clock) if history.has_dates else moments).cast(kind)
    added = {"step": np.tile(offsets, len(origins)), **columns}
    kept = {key: timeline.table[key].take(origins.repeat(len(offsets))) for key in windowing.keys}
    kept[windowing.time_column] = times.cast(pa.date32()) if history.has_dates else times
    return pa.table({f"input_{name}" if name in added else name: column for name, column in kept.items()} | added)


def _named(timeline: Timeline, rows: np.ndarray) -> str:
    return some_series(len(rows), timeline.names(rows))


def _off_step(timeline: Timeline) -> str:
    rows = timeline.first_rows(timeline.off_step)
    return off_step_text(len(rows), timeline.names(rows), timeline.windowing)
