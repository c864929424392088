"""How a night's cost grows with its rows: `python -m benchmarks.scale [--rows 5000000 50000000] [--flink]`.

Without `--flink`, it times a whole run with default settings. With it, it starts a cluster as `make test-engines` does,
which needs root, Java and Maven, and tells the driver's share of the stages on Beam from the workers'.
"""

import argparse
import json
import os
import resource
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv

from benchmarks.measuring import Measured, mlcore
from benchmarks.workload import day_number
from mlcore.storage import locate

DAYS, FILE_ROWS = 28, 1_000_000
NUMBERS = [f"number_{index}" for index in range(6)]
CATEGORIES = {"kind": 5, "region": 20, "shop": 100, "product": 1000}


def write_project(folder: Path, data: str, rows: int, **settings: Any) -> Path:
    """Made-up rows, in CSV files of up to a million."""
    random = np.random.default_rng(0)
    effects = {name: random.normal(0, 0.4, size) for name, size in CATEGORIES.items()}
    for day in range(1, DAYS + 1):
        for first in range(0, rows // DAYS, FILE_ROWS):
            count = min(FILE_ROWS, rows // DAYS - first)
            numbers = random.normal(size=(len(NUMBERS), count)).round(3)
            ids = {name: random.integers(size, size=count) for name, size in CATEGORIES.items()}
            logits = numbers[0] + numbers[1] * numbers[2] + sum(effects[name][each] for name, each in ids.items())
            label = (logits > random.logistic(size=count)).astype(int)
            pyarrow.csv.write_csv(
                pa.table(dict(zip(NUMBERS, numbers, strict=True)) | ids | {"y": label}), text := pa.BufferOutputStream()
            )
            (locate(data) / f"{day_number(day)}/{first}.csv").write_bytes(text.getvalue().to_pybytes())
    features = dict.fromkeys(NUMBERS, "number") | dict.fromkeys(CATEGORIES, "category")
    pipeline = {"name": "scale", "task": "binary", "label": "y", "features": features}
    (folder / "scale.yaml").write_text(json.dumps(pipeline | {"data": {"path": f"{data}/{{date}}/*.csv"}} | settings))
    return folder / "scale.yaml"


def timed(*arguments: object) -> tuple[Measured, float]:
    """A command, and its CPU seconds."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    return mlcore(*arguments), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def on_one_machine(sizes: list[int]) -> None:
    for rows in sizes:
        with tempfile.TemporaryDirectory() as folder:
            run, cpu = timed("run", write_project(Path(folder), f"{folder}/data", rows), "--date", day_number(DAYS))
        stages = ", ".join(f"{name} {each['seconds']:.0f}" for name, each in run.result["stages"].items())
        print(f"{rows:,} rows: {cpu:.0f} CPU s, {run.peak_gb:.2f} GB, AUC {run.result['metrics']['auc']:.4f}")
        print(f"  {run.seconds:.0f} s in all: {stages}", flush=True)


def on_flink(sizes: list[int]) -> None:
    from tests.deployment.clusters import fetch_jars, running_cluster
    from tests.hosts import private_network
    from tests.seaweed import running_seaweed

    fetch_jars("flink")
    with tempfile.TemporaryDirectory() as top, private_network():
        bucket, logs, private = (Path(tempfile.mkdtemp(dir=top)) for _ in range(3))
        with running_seaweed(bucket) as seaweed:
            os.environ.update(seaweed.variables)
            with running_cluster("flink", logs, private) as cluster:
                for rows in sizes:
                    _night_on(cluster, private, rows)


def _night_on(cluster: Any, folder: Path, rows: int) -> None:
    def spent(kind: str) -> float:
        found = (each for name, each in cluster.processes.items() if name.startswith(kind))
        return float(sum(sum(psutil.Process(each.pid).cpu_times()[:2]) for each in found))

    def report(command: str, *arguments: object) -> None:
        workers, everything = spent("worker"), spent("")
        measured, cpu = timed(command, *arguments)
        workers, everything = spent("worker") - workers, spent("") - everything
        print(f"{rows:,} rows, {command}: the driver {cpu:.1f} CPU s and {measured.peak_gb:.2f} GB", end="; ")
        print(f"workers {workers:.0f} s, Flink {everything - workers:.0f} s", flush=True)

    # Training is placed apart from Beam's driver, so it is kept short here.
    short = {"model": {"type": "network"}, "train": {"epochs": 1, "batch_size": 4096, "refit": False}}
    data, root = f"s3://bucket/{rows}/data", f"s3://bucket/{rows}/store"
    file = write_project(folder, data, rows, root=root, beam={"args": cluster.args}, **short)
    night = [file, "--date", day_number(DAYS), "--run-id", "night"]
    report("transform", *night)
    mlcore("export", *night)
    report("evaluate", *night)
    mlcore("publish", *night)
    report("predict", file, "--input", f"{data}/*/*.csv", "--output", folder / "scores.parquet")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[5_000_000, 50_000_000])
    parser.add_argument("--flink", action="store_true")
    arguments = parser.parse_args()
    (on_flink if arguments.flink else on_one_machine)(arguments.rows)


if __name__ == "__main__":
    main()
