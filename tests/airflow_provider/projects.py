"""A tiny pipeline whose data ends yesterday."""

import datetime as dt
import random
import shutil

import psutil
import yaml

from mlcore.config import load_config
from mlcore.pipeline.stages.plan import plan
from mlcore.pipeline.stages.runner import run_stage
from mlcore.storage.workspace import Workspace

DAY = dt.timedelta(days=1)
YESTERDAY = dt.datetime.now(dt.UTC).date() - DAY
WINDOW = 4
SCRIPT = "<script>alert(1)</script>"


def window_of(day):
    return [day - back * DAY for back in reversed(range(WINDOW))]


def write_day(folder, day, columns=("size", SCRIPT, "sold")):
    chance = random.Random(day.toordinal())
    lines = [",".join(columns)]
    for _ in range(300):
        size = chance.gauss(0, 1)
        row = {"size": size, SCRIPT: chance.choice(["red", SCRIPT]), "sold": int(size + chance.gauss(0, 0.3) > 0)}
        lines.append(",".join(str(row[column]) for column in columns))
    file = folder / f"data/{day}/rows.csv"
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("\n".join(lines) + "\n")


def write_project(folder, days=WINDOW + 1, **settings):
    for back in range(days):
        write_day(folder, YESTERDAY - back * DAY)
    file = folder / "pipeline.yaml"
    defaults = {
        "name": "shop",
        "task": "binary",
        "label": "sold",
        "features": {"size": "number", SCRIPT: "category"},
        "data": {"path": "data/{date}/*.csv", "window_days": WINDOW},
        "split": {"eval_days": 1, "test_days": 1},
        "model": {"type": "network", "hidden_units": [8]},
        "train": {"epochs": 3, "learning_rate": 0.03},
        "validate": {"drift": False},
        "gate": {"slices": [SCRIPT]},
    }
    file.write_text(yaml.safe_dump({**defaults, **settings}))
    return file


def change(file, **sections):
    """Add settings to sections of a pipeline file."""
    settings = yaml.safe_load(file.read_text())
    for name, section in sections.items():
        settings[name] = {**settings.get(name, {}), **section}
    file.write_text(yaml.safe_dump(settings))


def prepare(file, day):
    """Cache the day's stages in this process, so that Airflow's tasks need not each import TensorFlow."""
    config = load_config(file)
    run_stage(plan(config, day), "evaluate")
    shutil.rmtree(Workspace.of(config).runs.url)


def processes_in(home):
    """All that a local Airflow starts has its home as working folder."""
    return [each for each in psutil.process_iter(["cwd"]) if each.info["cwd"] == str(home.resolve())]
