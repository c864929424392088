"""Writes `stores/format-N.tar.xz`: a project, the store that this checkout makes of it, and what it answered.

    python -m tests.release.write_store

Run it on the older library line, whose models both lines can load.
"""

import contextlib
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd

from mlcore import DataError
from tests.release import commands
from tests.release.commands import ACCEPTED, FIRST, HASHED, NEXT, SECOND, WITHDRAWN, WRITTEN_IN, command, version_of

HERE = Path(__file__).resolve().parent


def sales(day, rows=200):
    random = np.random.default_rng(day.toordinal())
    size, tint = random.normal(50, 10, rows).round(2), random.integers(0, 3, rows)
    appeal = ((size - 50) / 5 + 2 * (tint - 1) + random.normal(0, 0.5, rows)).round(3)
    return pd.DataFrame(
        {
            "size": size,
            "colour": np.array(["blue", "green", "red"])[tint],
            "till": random.choice(["a", "b"] if str(day.date()) < ACCEPTED else ["c", "d"], rows),
            "note": random.choice(["paid in cash", "paid by card", "Gift, wrapped"], rows),
            "at": day + pd.to_timedelta(random.integers(0, 86_400, rows), "s"),
            "appeal": appeal,
            "sold": (appeal > 0).astype(int),
        }
    )


def write_data():
    with contextlib.closing(sqlite3.connect("warehouse.db")) as warehouse:
        for day in pd.date_range("2024-03-01", NEXT):
            Path(f"days/{day.date()}").mkdir(parents=True)
            sales(day).to_csv(f"days/{day.date()}/sales.csv", index=False)
            rows = sales(day)[["size", "colour", "sold"]].assign(day=str(day.date()))
            rows.to_sql("sales", warehouse, index=False, if_exists="append")
    frame = sales(pd.Timestamp(FIRST), 1000)
    frame["grade"] = pd.cut(frame.appeal, [-99, -1, 1, 99], labels=["low", "middle", "high"])
    frame["customer"], frame["weight"] = frame.index % 300 + 1000, 1 + frame.index / 1024
    frame[:800].to_csv("customers.csv", index=False)
    frame.to_csv("more_customers.csv", index=False)
    days = pd.date_range("2024-01-01", NEXT)
    units = 10 + days.dayofweek.to_numpy() + np.random.default_rng(0).normal(0, 0.3, (3, len(days))).round(2)
    series = [pd.DataFrame({"branch": name, "at": days, "units": row}) for name, row in zip("abc", units, strict=True)]
    pd.concat(series).to_csv("demand.csv", index=False)


def write_history():
    """Nights, a rollback, an accepted day and runs that stop half way. Returns what the tests compare with."""
    nights = [command("run", "shop.yaml", "--date", date) for date in (FIRST, SECOND, WITHDRAWN)]
    assert [night["base_model"] for night in nights] == [None, version_of(FIRST), version_of(SECOND)]
    assert command("rollback", "shop.yaml")["withdrawn"] == [version_of(WITHDRAWN)]
    with contextlib.suppress(DataError):
        command("validate", "shop.yaml", "--date", ACCEPTED)
        raise AssertionError("The new tills did not stop the run.")
    command("accept", "shop.yaml", "--date", ACCEPTED)
    settings = commands.settings_keys()
    # The default kind of model, at a size that can be checked in.
    small = ["--set=model.hidden_units=[4]", "--set=train.epochs=3", "--set=train.learning_rate=0.03"]
    small += ["--set=model.type=auto"] * (".model.type = auto" in settings)
    others = {"by_row": [], "by_key": [], "defaults": small, "demand": small}
    if ".data.query" in settings:
        others["warehouse"] = small
    for name, options in others.items():
        assert command("run", f"{name}.yaml", "--date", FIRST, *options)["went_live"]
    assert command("run", "by_row.yaml", "--date", SECOND, "--set", "train.seed=1", "--skip-gate")["went_live"]
    command("rollback", "by_row.yaml")
    command("transform", "shop.yaml", "--date", ACCEPTED, "--run-id", "stopped")
    command("train", "defaults.yaml", "--date", SECOND, "--run-id", "stopped", *small)
    return {
        "night": nights[1],
        "answers": {name: command(name, "shop.yaml") for name in ("versions", "stale", "score")},
        "predictions": {name: commands.predictions(name) for name in ("shop", *others)},
        "fallback's predictions": commands.predictions("shop", "--version", version_of(FIRST)),
        "splits": {name: commands.splits(name) for name in HASHED},
        "flags": commands.flags(),
        "settings": settings,
        "dags": json.loads(subprocess.check_output([sys.executable, "dag.py"]).splitlines()[-1]),
    }


def without_owner(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return None if Path(member.name).name in ("__pycache__", "airflow", "rows", "predicted.csv") else member


def main():
    os.environ.update(LOGNAME="mlcore", AIRFLOW_HOME=str(WRITTEN_IN / "airflow"))
    shutil.copytree(HERE / "project", WRITTEN_IN)
    try:
        with contextlib.chdir(WRITTEN_IN):
            write_data()
            Path("seen.json").write_text(json.dumps(write_history()))
            version = json.loads(Path("store/shop/runs/stopped/001/plan.json").read_text())["format_version"]
        with tarfile.open(HERE / f"stores/format-{version}.tar.xz", "w:xz", preset=9) as archive:
            archive.add(WRITTEN_IN, ".", filter=without_owner)
    finally:
        shutil.rmtree(WRITTEN_IN)


if __name__ == "__main__":
    main()
