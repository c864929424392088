"""Small forecast pipelines on made-up series."""

import datetime as dt
import uuid
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from mlcore.config import Pipeline
from mlcore.data.columns.declared import DAY
from mlcore.data.ingest.pieces import flat_values
from mlcore.data.ingest.split_rules import split_rule
from mlcore.data.ingest.splits import Splits
from mlcore.records.data import ParsedPartition, Shard
from mlcore.records.model import InputSpec, LabelSpec, ModelSpec
from mlcore.serving.batch.filling import Filling
from mlcore.serving.batch.forecasts import predict_steps
from mlcore.serving.batch.inputs import Shard as PredictShard
from mlcore.serving.batch.inputs import find_input
from mlcore.serving.batch.job import Job, input_settings
from mlcore.storage.workspace import Workspace

START = dt.date(2024, 1, 1)


def day(number):
    return START + dt.timedelta(days=number)


def counting(steps, shop="a", base=0, step="1D"):
    """Rows at these steps from START. `sales` is `base` plus the step, so a value says where it came from."""
    steps = np.array(list(steps))
    times = pd.Timestamp(START, tz="UTC") + steps * pd.Timedelta(step)
    return pd.DataFrame({"shop": shop, "time": times, "sales": base + steps * 1.0, "price": -1.0 * steps})


def at(times):
    times = times.tz_convert("UTC") if times.tz else times.tz_localize("UTC")
    return counting(range(len(times))).assign(time=times)


def settings_of(**changes):
    settings = {
        "name": "shops",
        "task": "forecast",
        "label": "sales",
        "features": {"price": "number"},
        "data": {"path": "sales.csv", "time_column": "time", "window_days": 3650},
        "forecast": {"input_window": 4, "horizon": 2, "series_key": "shop"},
    }
    return settings | {
        key: settings[key] | each if key in ("data", "forecast") else each for key, each in changes.items()
    }


class Parsed:
    """Frames stored as the validate stage would store them. A frame's `delivered` column overrides its days."""

    def __init__(self, folder, *frames, test=None, date=None, zoned=False, **changes):
        self._zoned = zoned
        self.config = Pipeline.model_validate(settings_of(root=str(folder), **changes))
        self.home = Workspace.of(self.config).home
        self.partitions = [self._stored(frame, "data") for frame in frames]
        date = date or max(max(each.days) for each in self.partitions)
        self.partitions += [] if test is None else [self._stored(test, "test")]
        self.rule = split_rule(self.config, date, self.partitions)

    def pieces(self, split):
        return Splits(self.config, self.home, self.partitions, self.rule).pieces(split)

    def windows(self, split):
        return pa.concat_tables(piece.read() for piece in self.pieces(split))

    def _stored(self, frame, role):
        days = frame["delivered"] if "delivered" in frame else frame["time"].dt.date
        names = frame.columns.difference(["time", "delivered"])
        columns = {name: pa.array(frame[name].to_numpy(), from_pandas=True) for name in names}
        columns |= {"time": pa.array(frame["time"]).cast(pa.timestamp("us", "UTC")), DAY: pa.array(days, pa.date32())}
        buffer, name = pa.BufferOutputStream(), f"{uuid.uuid4().hex}.parquet"
        pq.write_table(pa.table(columns), buffer)
        (self.home / name).write_bytes(buffer.getvalue().to_pybytes())
        shards, counts = [Shard(path=name, rows=len(frame))], days.value_counts().to_dict()
        return ParsedPartition(
            key=name, date=None, role=role, shards=shards, rows=len(frame), days=counts, zoned=self._zoned
        )


def lists(table, name):
    """A column of lists as a matrix, with NaN where a number is missing."""
    return flat_values(table[name]).to_numpy(zero_copy_only=False).reshape(-1, table[name].type.list_size)


def last_value_forecast(folder, rows, files=1, shard=None, zoned=False, **changes):
    """What `predict` writes for these rows, with a model that repeats the last value."""
    parsed, inputs = Parsed(folder, rows, zoned=zoned, **changes), folder / uuid.uuid4().hex
    windowing = parsed.rule.windowing
    inputs.mkdir()
    rows = rows if zoned else rows.assign(time=rows.time.dt.tz_localize(None))
    for number, part in enumerate(np.array_split(np.arange(len(rows)), files)):
        rows.iloc[part].to_csv(inputs / f"{number}.csv", index=False)
    spec = ModelSpec(
        family="last",
        inputs=[InputSpec(name="sales", type="number", shape=[windowing.input_window])],
        label=LabelSpec(task="forecast", names=["sales"], shape=[windowing.horizon, 1]),
        windowing=windowing,
    )

    def predict(table):
        return {"prediction": lists(table, "sales")[:, -1:, None].repeat(windowing.horizon, axis=1).astype(np.float32)}

    model = SimpleNamespace(spec=spec, predictor=SimpleNamespace(predict=predict), known_values={})
    filling = Filling(input_settings(parsed.config, spec))
    schema, tables = predict_steps(
        Job(parsed.config, find_input(str(inputs)), PredictShard.parse(shard), model, filling)
    )
    return pa.concat_tables([schema.empty_table(), *tables]).to_pandas().astype({"time": str})
