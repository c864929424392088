"""A tiny pipeline whose data ends yesterday."""

import datetime as dt
import random

import psutil
import yaml

import mlcore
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
        "train": {"epochs": 3, "learning_rate": 0.03},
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


def prepare(file, days):
    """Cache these nights, each alone and after the one before, and leave the project with no version."""
    config = load_config(file)
    for day in days:
        run_stage(plan(config, day), "refit")
    for day in days:
        mlcore.run(config, day, skip_gate=True)
    home = Workspace.of(config).home
    for name in set(home.children()) - {"outputs"}:
        (home / name).delete()


def processes_in(home):
    """All that a local Airflow starts has its home as working folder."""
    return [each for each in psutil.process_iter(["cwd"]) if each.info["cwd"] == str(home.resolve())]
