"""Made-up days of orders, as tables, as profiles and as a project on disk."""

import datetime as dt
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.csv
import yaml

from mlcore.config import Pipeline, load_config
from mlcore.data.ingest.profiles import ProfileSettings
from mlcore.data.ingest.statistics import Profiler
from mlcore.pipeline.stages.plan import plan
from mlcore.pipeline.stages.validate import validate
from mlcore.records.run import StageRecord

SETTINGS = {
    "name": "orders",
    "task": "binary",
    "label": "returned",
    "features": {"price": "number", "items": "number", "shop": "category", "weekday": "category"},
    "data": {"path": "data/{date}/*.csv"},
}


def configured(**settings):
    return Pipeline.model_validate(SETTINGS | settings)


ORDERS = configured()


def profiled(*tables, config=ORDERS):
    """Each table goes through a profiler of its own, as if on another worker."""
    profilers = [Profiler(ProfileSettings.of(config)) for _ in tables]
    for profiler, table in zip(profilers, tables, strict=True):
        profiler.add(table)
    profilers[0].merge(pickle.loads(pickle.dumps(profilers[1:])))
    return profilers[0].finish()


def date(number):
    """Day 0 is a Monday."""
    return dt.date(2024, 1, 1) + dt.timedelta(days=number)


def orders(number, rows=400, **changes):
    """Each change is a column's values, or a function of its usual ones. None removes the column."""
    random = np.random.default_rng([number, rows])
    price = random.lognormal(3, 0.5, rows).round(2)
    columns = {
        "price": price,
        "items": random.integers(1, 6, rows).astype(float),
        "shop": random.choice(["north", "south", "east", "west"], rows, p=[0.4, 0.3, 0.2, 0.1]),
        "weekday": np.full(rows, f"{date(number):%a}"),
        "returned": np.where(np.log(price) + random.normal(0, 0.4, rows) > 3, "1", "0"),
    }
    for name, change in changes.items():
        columns[name] = change(columns[name]) if callable(change) else change
    return pa.table({name: values for name, values in columns.items() if values is not None})


def replaced(share, value):
    """A change that puts `value` in the first rows."""
    return lambda values: [value if row < share * len(values) else each for row, each in enumerate(values.tolist())]


def thousandfold(values):
    return values * 1000


class Project:
    def __init__(self, folder, **settings):
        self.folder = folder
        self.file = folder / "pipeline.yaml"
        self.file.write_text(yaml.safe_dump(SETTINGS | settings))

    def write(self, number, table, name="a.csv"):
        path = self.folder / "data" / str(date(number)) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(table, str):
            path.write_text(table)
        else:
            pyarrow.csv.write_csv(table, path)

    def write_days(self, numbers, **changes):
        for number in numbers:
            self.write(number, orders(number, **changes))

    def validate(self, number, *overrides, accept=False):
        self.run = plan(load_config(self.file, overrides), date(number), accept=accept)
        output = validate(self.run)
        self.run.record_stage("validate", StageRecord(key=output.key, seconds=0, cached=output.cached))
        return output

    def attempts(self):
        """One folder for each time that a partition was parsed."""
        return {path for path in (self.folder / ".mlcore/orders/outputs/partition").glob("*/*") if path.is_dir()}
