"""Costs that must not grow faster than the job, in CPU seconds: `python -m benchmarks.growth [WORK...]`."""

import argparse
import datetime as dt
import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.workload import day_number
from mlcore.config import Pipeline, load_config
from mlcore.pipeline.commands.gc import collect
from mlcore.pipeline.stages.plan import plan
from mlcore.pipeline.stages.runner import run_stage

RANDOM = np.random.default_rng(0)


def pipeline(folder: Path, features: dict[str, str], **data: Any) -> Pipeline:
    folder.mkdir(parents=True, exist_ok=True)
    settings = {"name": "growth", "task": "binary", "label": "y", "features": features, "data": data}
    (folder / "pipeline.yaml").write_text(json.dumps(settings | {"model": {"type": "network"}, "train": {"epochs": 1}}))
    return load_config(folder / "pipeline.yaml")


def seconds(config: Pipeline, *stages: str, day: int = 1) -> list[float]:
    """Of each stage, with those since the one before."""
    run, found = plan(config, day_number(day)), []
    for stage in stages:
        started = time.process_time()
        run_stage(run, stage)
        found.append(time.process_time() - started)
    return found


def table(rows: int) -> pd.DataFrame:
    a, b = RANDOM.normal(size=(2, rows)).round(5)
    return pd.DataFrame({"a": a, "b": b, "c": RANDOM.choice(list("vwxyz"), rows), "y": (a + b > 0).astype(int)})


def megabytes(folder: Path) -> float:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) / 1e6


def small_files(folder: Path) -> None:
    writers: dict[str, Callable[[pd.DataFrame, Path], object]] = {
        "csv": lambda rows, file: rows.to_csv(file, index=False),
        "jsonl": lambda rows, file: rows.to_json(file, orient="records", lines=True),
        "parquet": lambda rows, file: rows.to_parquet(file, index=False),
    }
    rows = table(50_000)
    for suffix, write in writers.items():
        times = {}
        # The first is for the imports.
        for files in (2, 1, 5000):
            project = folder / f"{suffix}-{files}"
            (day := project / f"data/{day_number(1)}").mkdir(parents=True)
            for index, start in enumerate(range(0, len(rows), len(rows) // files)):
                write(rows[start : start + len(rows) // files], day / f"{index:05}.{suffix}")
            config = pipeline(project, {"a": "number", "c": "category"}, path="data/{date}/*", window_days=1)
            (times[files],) = seconds(config, "validate")
        ratio = times[5000] / times[1]
        print(f"50,000 rows of {suffix}: {times[1]:.2f} s in one file, {times[5000]:.2f} s in 5,000, {ratio:.1f} times")


def undated_file(folder: Path) -> None:
    config = pipeline(folder, {"a": "number", "b": "number"}, path="all.csv", time_column="t", window_days=7)
    for night in range(1, 21):
        table(10_000).assign(t=day_number(night)).to_csv(folder / "all.csv", mode="a", header=night == 1, index=False)
        (taken,) = seconds(config, "validate", day=night)
        if night in (5, 10, 20):
            size = (folder / "all.csv").stat().st_size / 1e6
            print(f"night {night}: file {size:.1f} MB, store {megabytes(folder / '.mlcore'):.1f} MB; {taken:.2f} s")
    # A month and a half later, only the last night's run is still of use.
    later = dt.datetime.now(dt.UTC) + dt.timedelta(days=45)
    run = plan(config, day_number(20))
    run_stage(run, "validate")
    run.plan.model_copy(update={"created": later}).write(run.folder / "plan.json")
    collect(config, now=later)
    print(f"after gc, with one window of 7 days left: {megabytes(folder / '.mlcore'):.1f} MB")


def json_keys(folder: Path) -> None:
    """The split is by a hash of the whole row, so every key has to be read."""
    for rows, keys in ((100, 5), (20_000, 5), (20_000, 500), (20_000, 5000), (20_000, 40_000), (40_000, 40_000)):
        project = folder / f"{rows}-{keys}"
        config = pipeline(project, {"a": "number"}, path="rows.jsonl")
        extras = ({f"key{key}": "text" for key in each} for each in RANDOM.integers(keys, size=(rows, 5)))
        records = (row | extra for row, extra in zip(table(rows).to_dict("records"), extras, strict=True))
        (project / "rows.jsonl").write_text("".join(f"{json.dumps(each)}\n" for each in records))
        (taken,) = seconds(config, "validate")
        if rows > 100:
            print(f"validate {rows:,} JSON lines, each with 5 of {keys:,} keys: {taken:.2f} s")


def many_features(folder: Path) -> None:
    for count in (10, 250, 1000):
        names = [f"f{index}" for index in range(count)]
        config = pipeline(folder / str(count), dict.fromkeys(names, "number"), path="rows.csv")
        rows = pd.DataFrame(RANDOM.integers(0, 10, (2000, count)), columns=names)
        rows.assign(y=(rows.f0 > 4).astype(int)).to_csv(folder / f"{count}/rows.csv", index=False)
        _, transform, _, export = seconds(config, "validate", "transform", "select", "export")
        if count > 10:
            print(f"{count:,} features: transform {transform:.1f} s, export {export:.1f} s")


WORK = {each.__name__: each for each in (small_files, undated_file, json_keys, many_features)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="*", help=f"any of {', '.join(WORK)}; default: all")
    for name in parser.parse_args().work or WORK:
        with tempfile.TemporaryDirectory() as folder:
            WORK[name](Path(folder))


if __name__ == "__main__":
    main()
