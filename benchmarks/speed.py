"""The default model's speed and memory, each run a whole process: `python -m benchmarks.speed [WORK...]`."""

import argparse
import statistics
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import pandas as pd
from sklearn.metrics import roc_auc_score

import mlcore as api
from benchmarks import workload
from benchmarks.measuring import Measured, mlcore
from benchmarks.workload import day_number


def show(name: str, run: Measured) -> None:
    result = run.result
    stages = ", ".join(f"{stage} {each['seconds']:.1f}" for stage, each in result["stages"].items())
    print(f"{name}: {run.seconds:.2f} s, {run.peak_gb:.2f} GB, AUC {result['metrics']['auc']:.4f}")
    print(f"    version {result['version']}, base {result['base_model']}; {stages}")


def night(data: Path, folder: Path, rows: int, days: int = 30) -> Measured:
    pipeline = workload.write_window(data, folder, rows, days)
    show(f"{rows:,} rows in {days} days, cold", mlcore("run", pipeline, "--date", day_number(days)))
    show("nothing changed", mlcore("run", pipeline, "--date", day_number(days)))
    # A day of a long window repeats each flight 30 times, which the gate takes for 30 times the evidence.
    # With --skip-gate every check still runs, and a failed one does not end the benchmark.
    show("the next night", run := mlcore("run", pipeline, "--date", day_number(days + 1), "--skip-gate"))
    return run


def long_window(data: Path, folder: Path, rows: int) -> None:
    short, long = (night(data, folder / str(times), rows * times, 30 * times) for times in (1, 10))
    print(f"with ten times the window, the next night takes {long.seconds / short.seconds:.2f} times as long")


def scoring(data: Path, folder: Path, rows: int) -> None:
    pipeline = workload.write_window(data, folder, rows)
    show(f"{rows:,} rows, cold", run := mlcore("run", pipeline, "--date", day_number(30)))
    print(f"one row: {milliseconds_for_a_row(run.result['model_path']):.2f} ms")
    time_predict(pipeline, folder)


def nights(data: Path, folder: Path, rows: int, compared: tuple[int, ...] = (37, 44)) -> None:
    """14 nights after a cold one. Those that are `compared` are also trained cold, in a store of their own."""
    pipeline = workload.write_window(data, folder, rows, nights=15)

    def aucs(number: int, *overrides: str) -> tuple[float, float]:
        config, following = api.load_config(pipeline, overrides), folder / f"data/{day_number(number + 1)}/flights.csv"
        result, unseen = api.run(config, day_number(number)), pd.read_csv(following)
        served = roc_auc_score(unseen.late, api.predict(config, unseen).probability)
        print(f"{result.date}: {result.status}, base {result.base_model}, AUC {result.metrics['auc']:.4f}", flush=True)
        return result.metrics["auc"] or 0, served

    for number in range(30, 45):
        warm = aucs(number)
        if number in compared:
            cold = aucs(number, f"root={folder}/cold-{number}")
            print(f"    warm less cold: {warm[0] - cold[0]:+.4f} on test rows, {warm[1] - cold[1]:+.4f} a day later")


def milliseconds_for_a_row(model: str) -> float:
    """The median of 500 calls from Python."""
    import tensorflow as tf

    loaded = tf.saved_model.load(model)
    row = dict.fromkeys(workload.NUMBERS, tf.constant([9.0])) | dict.fromkeys(workload.CATEGORIES, tf.constant(["UA"]))
    return 1000 * statistics.median(
        timeit.repeat(lambda: loaded.signatures["serving_default"](**row), number=1, repeat=500)
    )


def time_predict(pipeline: Path, folder: Path) -> None:
    """On the rows of the first 30 days, in one file."""
    rows = 0
    with (folder / "all.csv").open("wb") as joined:
        for number in range(1, 31):
            header, _, body = (folder / f"data/{day_number(number)}/flights.csv").read_bytes().partition(b"\n")
            joined.write(header + b"\n" + body if number == 1 else body)
            rows += body.count(b"\n")
    for output in ("scored.csv", "scored.parquet"):
        run = mlcore("predict", pipeline, "--input", folder / "all.csv", "--output", folder / output)
        print(
            f"predict to {output}: {run.seconds:.1f} s, {rows / run.seconds:,.0f} rows a second, {run.peak_gb:.2f} GB"
        )


def backfill(data: Path, folder: Path, rows: int) -> None:
    """On the real days, whatever `rows` is."""
    workload.write_real_days(data, folder)
    run = mlcore(
        "backfill",
        workload.write_pipeline(folder, 28, model={}),
        "--from",
        "2013-06-01",
        "--to",
        "2013-06-30",
        "--jobs",
        2,
    )
    statuses = [each["status"] for each in run.result]
    counts = ", ".join(f"{statuses.count(status)} {status}" for status in sorted(set(statuses)))
    print(f"backfill of 30 real days: {run.seconds / 30:.1f} s a day, {run.peak_gb:.2f} GB; {counts}")


WORK: dict[str, Callable[[Path, Path, int], object]] = {
    each.__name__: each for each in (night, long_window, scoring, nights, backfill)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="*", help=f"any of {', '.join(WORK)}; default: all")
    parser.add_argument("--data", type=Path, default=workload.PUBLIC_DATA)
    parser.add_argument("--rows", type=int, default=1_000_000, help="in a window of 30 days")
    arguments = parser.parse_args()
    for name in arguments.work or WORK:
        with tempfile.TemporaryDirectory() as folder:
            WORK[name](arguments.data, Path(folder), arguments.rows)


if __name__ == "__main__":
    main()
