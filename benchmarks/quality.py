"""How good the network is on public data, and what a wide table costs: `python -m benchmarks.quality [TASK...]`."""

import argparse
import datetime as dt
import json
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

import mlcore
from benchmarks import measuring, workload
from mlcore.records.evaluation import Evaluation
from mlcore.runs.run import latest_run


def run(folder: Path, date: object = None, **settings: Any) -> mlcore.RunResult:
    (folder / "pipeline.yaml").write_text(json.dumps({"name": "quality", "model": {"type": "network"}, **settings}))
    started = time.perf_counter()
    result = mlcore.run(folder / "pipeline.yaml", date and str(date))
    metrics = ", ".join(f"{name} {value:.4f}" for name, value in result.metrics.items() if value is not None)
    print(f"    {result.status} in {time.perf_counter() - started:.0f} s, {result.rows['train']} rows: {metrics}")
    return result


def flight_settings(**train: Any) -> dict[str, Any]:
    numbers = [name for name in workload.NUMBERS if name != "minute"]
    features = dict.fromkeys(numbers, "number") | dict.fromkeys(workload.CATEGORIES, "category")
    return {"task": "binary", "label": "late", "features": features, "data": {"path": "data/{date}"}, "train": train}


def flights(data: Path, folder: Path) -> None:
    """Trained on 3 to 26 June and tested on 29 and 30 June, with five seeds."""
    workload.write_real_days(data, folder)
    for seed in range(5):
        run(folder, "2013-06-30", **flight_settings(seed=seed), root=f"seed-{seed}")


def few_flights(data: Path, folder: Path) -> None:
    """A thousand training rows, tested on 20,000 others."""
    rows = workload.flights(data).sample(21_100, random_state=0)
    rows[:1100].to_csv(folder / "train.csv")
    rows[1100:].to_csv(folder / "test.csv")
    run(folder, **flight_settings() | {"data": {"path": "train.csv", "test_path": "test.csv"}})


def warm_start(data: Path, folder: Path) -> None:
    """Seven nights in a row, cold and warm."""
    workload.write_real_days(data, folder)
    run(folder, "2013-06-23", **flight_settings(), root="warm")
    gaps = []
    for day in (dt.date(2013, 6, number) for number in range(24, 31)):
        cold = run(folder, day, **flight_settings(), root="cold")
        warm = run(folder, day, **flight_settings(warm_start=True), root="warm")
        gaps.append(warm.metrics["auc"] - cold.metrics["auc"])
        print(f"    {day}: warm minus cold AUC {gaps[-1]:+.4f}, steps {warm.steps} against {cold.steps}")
    print(f"    mean {np.mean(gaps):+.4f}, worst {min(gaps):+.4f}")


def molecules(data: Path, folder: Path) -> None:
    """The QM9 sample, then the PubChem file."""
    features = {f"count_{element}": "number" for element in "CHON"}
    for file, label in (("qm9_sample", "ATOMIZATION_ENERGY_KCAL_MOL"), ("pubchem3d", "PUBCHEM_MMFF94_ENERGY")):
        path = str(data / f"molecules/{file}.sdf.gz")
        run(folder, task="regression", label=label, features=features, data={"path": path}, root=file)


def banking(data: Path, folder: Path) -> None:
    """Banking77, tested on its own test file."""
    files = {"path": str(data / "banking77/train.csv"), "test_path": str(data / "banking77/test.csv")}
    run(folder, task="multiclass", label="category", features={"text": "text"}, data=files)


def student(data: Path, folder: Path) -> None:
    """Banking77 with a frozen all-MiniLM-L6-v2 as the teacher, and its student."""
    files = {"path": str(data / "banking77/train.csv"), "test_path": str(data / "banking77/test.csv")}
    text = {"type": "text", "encoder": "sentence-transformers/all-MiniLM-L6-v2"}
    run(folder, task="multiclass", label="category", features={"text": text}, data=files, model={"student": True})
    evaluation = latest_run(mlcore.load_config(folder / "pipeline.yaml")).output("evaluate", Evaluation).value
    print(f"    teacher: {evaluation.teacher}\n    student: {evaluation.student}")


def pairs(data: Path, folder: Path) -> None:
    """Pairs of Banking77 questions, half with the same intent. The test pairs are made from its test file."""
    random = np.random.default_rng(0)
    for name, count in (("train", 40_000), ("test", 6000)):
        questions = pd.read_csv(data / f"banking77/{name}.csv")
        first = random.integers(len(questions), size=count)
        members = questions.groupby("category").indices
        alike = np.array([random.choice(members[intent]) for intent in questions.category[first]])
        second = np.where(np.arange(count) % 2, alike, random.integers(len(questions), size=count))
        one, other = (questions.iloc[each[first != second]].reset_index() for each in (first, second))
        table = pd.DataFrame({"first": one.text, "second": other.text, "same": one.category == other.category})
        table.to_csv(folder / f"{name}.csv", index=False)
    files = {"path": "train.csv", "test_path": "test.csv"}
    run(folder, task="binary", label="same", features={"first": "text", "second": "text"}, data=files)


def wide(_: Path, folder: Path) -> None:
    """The default model's peak memory on 300,000 generated rows of 100 numbers, in one file."""
    random = np.random.default_rng(0)
    x = random.normal(size=(300_000, 100)).round(3)
    odds = x[:, :20] @ random.normal(0, 0.3, 20) + x[:, 20] * x[:, 21] + (x[:, 22] > 1)
    rows = pd.DataFrame(x).add_prefix("x")
    settings = {"name": "wide", "task": "binary", "label": "y", "features": dict.fromkeys(rows, "number")}
    (folder / "pipeline.yaml").write_text(json.dumps(settings | {"data": {"path": "rows.csv"}}))
    rows["y"] = (random.logistic(size=len(x)) < odds).astype(int)
    csv.write_csv(pa.Table.from_pandas(rows), folder / "rows.csv")
    measured = measuring.mlcore("run", folder / "pipeline.yaml")
    print(f"    {measured.seconds:.0f} s, {measured.peak_gb:.2f} GB, AUC {measured.result['metrics']['auc']:.4f}")


TASKS = {each.__name__: each for each in (flights, few_flights, warm_start, molecules, banking, student, pairs, wide)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", help=f"any of {', '.join(TASKS)}; default: all")
    parser.add_argument("--data", type=Path, default=workload.PUBLIC_DATA)
    arguments = parser.parse_args()
    for name in arguments.tasks or TASKS:
        print(f"{name}: {TASKS[name].__doc__}")
        with tempfile.TemporaryDirectory() as folder:
            TASKS[name](arguments.data.resolve(), Path(folder))


if __name__ == "__main__":
    main()
