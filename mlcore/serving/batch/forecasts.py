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
from mlcore.data.ingest.timeline import ABSENT, Timeline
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
        share = job.shard.range_of(history.series)
        size = max(1, _CELLS_A_BATCH // sum(math.prod(each.shape) for each in spec.inputs))
        # A shard without a series still needs the columns.
        for timeline, is_wanted in history.groups(share or range(1)):
            if len(np.unique(timeline.series[timeline.off_step])) == history.series:
                raise DataError(timeline.off_step_note())
            if lost := lost_steps(timeline):
                job.check.add_anomaly(lost)
            origins, is_wanted = _last_labelled(timeline), is_wanted & bool(share)
            _check_future(timeline, origins, spec)
            none = np.zeros((0, *spec.label.shape, len(spec.label.quantiles)), np.float32)
            yield _as_rows(
                history, timeline, origins[:0], spec.label, {"prediction": none.sum(axis=3), "quantiles": none}
            )
            # Every shard scores the same batches: the last digits of a result can depend on the size of its batch.
            for batch in (origins[start : start + size] for start in range(0, len(origins), size)):
                if (kept := is_wanted[batch]).any():
                    inputs = timeline.inputs(batch, names)
                    if windowing.time_column in inputs:
                        inputs[windowing.time_column] = history.for_model(inputs[windowing.time_column])
                    windows = pa.table(inputs)
                    job.check.add(windows.filter(pa.array(kept)))
                    outputs = {name: each[kept] for name, each in job.model.predictor.predict(windows).items()}
                    yield _as_rows(history, timeline, batch[kept], spec.label, outputs)


def _last_labelled(timeline: Timeline) -> np.ndarray:
    windowing, labelled = timeline.windowing, timeline.labelled
    origins = labelled[np.diff(timeline.series[labelled], append=-1) != 0]
    if (empty := ~np.isin(timeline.series, timeline.series[origins])).any():
        log.warning("predict: no forecast is written for %s, with no label at all.", timeline.named(empty))
    if timeline.off_step.any():
        log.warning("predict: %s", timeline.off_step_note())
        origins = origins[~timeline.off_step[origins]]
    if len(short := origins[timeline.behind[origins] < windowing.min_history]):
        log.warning(
            "predict: expect a poor forecast for %s, with under %d steps of %s since the start or the last long gap.",
            *(timeline.named(short), windowing.min_history, windowing.step),
        )
    if duplicates := timeline.repeats["duplicates"]:
        log.warning("predict: %d rows repeat a step of their series, and gave way to a later row.", duplicates)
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
            f"{timeline.named(origins[lacking])}. After each series' last label, add {windowing.horizon} rows, "
            f"{windowing.step} apart, that hold the forecast.known_future values and a blank label."
        )


def _as_rows(
    history: SeriesInput, timeline: Timeline, origins: np.ndarray, label: LabelSpec, outputs: dict[str, np.ndarray]
) -> pa.Table:
    kinds = {"prediction": outputs["prediction"]}
    kinds |= {quantile_name(level): outputs["quantiles"][..., place] for place, level in enumerate(label.quantiles)}
    columns = {
        f"{kind}_{name}" if len(label.names) > 1 else kind: values[..., index].ravel()
        for kind, values in kinds.items()
        for index, name in enumerate(label.names)
    }
    windowing = timeline.windowing
    offsets = np.arange(1, windowing.horizon + 1)
    moments, kind = timeline.times_at(origins, offsets).ravel(), timeline.table[windowing.time_column].type
    times = pa.array(to_clock(moments, history.clock) if history.has_dates else moments).cast(kind)
    added = {"step": np.tile(offsets, len(origins)), **columns}
    kept = {key: timeline.table[key].take(origins.repeat(len(offsets))) for key in windowing.keys}
    kept[windowing.time_column] = times.cast(pa.date32()) if history.has_dates else times
    return pa.table({f"input_{name}" if name in added else name: column for name, column in kept.items()} | added)
