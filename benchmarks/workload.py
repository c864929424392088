"""The flights as daily files: the real days, or any number of rows drawn from them."""

import datetime as dt
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

PUBLIC_DATA = Path(os.environ.get("MLCORE_DATA", "../shared/data"))
NUMBERS = ["hour", "minute", "sched_dep_time", "sched_arr_time", "distance", "dep_delay"]
CATEGORIES = ["weekday", "carrier", "origin", "dest"]
FIRST_DAY = dt.date(2024, 1, 1)
BATCH_SIZE = 512
EPOCHS = 3


def flights(data: Path) -> pd.DataFrame:
    """The flights that arrived, with `day`, `weekday` and the label `late`."""
    rows = pd.read_csv(data / "flights/flights.csv.gz").dropna(subset="arr_delay")
    days = pd.to_datetime(rows[["year", "month", "day"]])
    late = (rows.arr_delay > 15).astype(int)
    return rows.assign(day=days.dt.date, weekday=days.dt.day_name().str[:3], late=late)


def write_real_days(data: Path, folder: Path) -> None:
    for day, rows in flights(data).groupby("day"):
        _write(rows, folder, day)


def write_drawn_days(data: Path, folder: Path, days: int, rows_a_day: int) -> None:
    """Each day draws from flights of its own, so that no test row is also a training row."""
    random = np.random.default_rng(0)
    rows = flights(data)
    for index, pool in enumerate(np.array_split(random.permutation(len(rows)), days)):
        _write(rows.iloc[random.choice(pool, rows_a_day)], folder, day_number(index + 1))


def day_number(number: int) -> dt.date:
    return FIRST_DAY + dt.timedelta(days=number - 1)


def write_pipeline(folder: Path, window_days: int, **sections: Any) -> Path:
    settings = {
        "name": "flights",
        "task": "binary",
        "label": "late",
        "features": dict.fromkeys(NUMBERS, "number") | dict.fromkeys(CATEGORIES, "category"),
        "data": {"path": "data/{date}/*.csv", "window_days": window_days},
        "split": {"eval_days": 2, "test_days": 2},
        "model": {"type": "network"},
        "gate": {"min": {"auc": 0.7}, "slices": ["carrier"]},
        **sections,
    }
    (folder / "flights.yaml").write_text(json.dumps(settings))
    return folder / "flights.yaml"


def write_window(data: Path, folder: Path, rows: int, days: int = 30, nights: int = 1, **sections: Any) -> Path:
    """A window of `rows` rows, a day for each of the nights after it, and a pipeline with the default model."""
    write_drawn_days(data, folder, days + nights, -(-rows // days))
    return write_pipeline(folder, days, **{"model": {}} | sections)


def write_fixed_work(data: Path, folder: Path, rows: int) -> Path:
    """The same with a lone network and a fixed number of steps."""
    model = {"type": "network", "hidden_units": [128, 64], "embedding_size": 8, "dropout": 0.1}
    train = {"epochs": EPOCHS, "batch_size": BATCH_SIZE, "early_stopping": False}
    return write_window(data, folder, rows, model=model, train=train)


def _write(rows: pd.DataFrame, folder: Path, day: dt.date) -> None:
    (folder / "data" / str(day)).mkdir(parents=True)
    rows[[*NUMBERS, *CATEGORIES, "late"]].to_csv(folder / "data" / str(day) / "flights.csv", index=False)
