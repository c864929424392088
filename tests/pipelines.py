"""Tiny pipelines on made-up sales, for tests that run real stages."""

import datetime as dt

import numpy as np
import pandas as pd
import yaml

from mlcore.config import load_config
from mlcore.pipeline.stages.plan import plan
from mlcore.pipeline.stages.runner import run_stage

LAST_DAY = dt.date(2024, 3, 6)
NEXT_DAY = dt.date(2024, 3, 7)
COLOURS = {"red": 2.0, "green": 0.0, "blue": -2.0}
SETTINGS = {
    "name": "shop",
    "task": "binary",
    "label": "sold",
    "features": {"size": "number", "colour": "category"},
    "data": {"path": "data/{date}/*.csv", "window_days": 5},
}
BRIEF_TRAINING = {"epochs": 4, "learning_rate": 0.03}
SMALL_NETWORK = {"type": "network", "hidden_units": [8]}
NETWORK = {"model": SMALL_NETWORK, "train": BRIEF_TRAINING}


def days_ago(count):
    return LAST_DAY - dt.timedelta(days=count)


def sales(day, rows=200):
    random = np.random.default_rng(day.toordinal())
    size, colour = random.normal(50, 10, rows).round(2), random.choice(list(COLOURS), rows)
    appeal = (size - 50) / 5 + pd.Series(colour).map(COLOURS).to_numpy() + random.normal(0, 0.5, rows)
    return pd.DataFrame({"size": size, "colour": colour, "appeal": appeal.round(3), "sold": (appeal > 0).astype(int)})


def write_day(folder, day, frame):
    (folder / f"data/{day}").mkdir(parents=True, exist_ok=True)
    frame.to_csv(folder / f"data/{day}/sales.csv", index=False)


def write_project(folder, rows_of=sales, days=6, **settings):
    """The pipeline file of a project whose data ends on LAST_DAY. Keywords replace the default sections."""
    for day in map(days_ago, range(days)):
        write_day(folder, day, rows_of(day))
    file = folder / "pipeline.yaml"
    file.write_text(yaml.safe_dump({**SETTINGS, **settings}, sort_keys=False, allow_unicode=True), encoding="utf-8")
    return file


def network_project(folder, *arguments, **settings):
    """A project with one small network and no refit, for tests of the network and of the tensors that it is fed."""
    return write_project(folder, *arguments, **NETWORK | settings)


def run_to(file, stage, *overrides, date=LAST_DAY, **options):
    run = plan(load_config(file, overrides), date, **options)
    run_stage(run, stage)
    return run
