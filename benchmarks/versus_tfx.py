"""mlcore's default model beside a TFX pipeline with one network, on the same files, each as a whole process."""

import argparse
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import workload
from benchmarks.measuring import Measured, measure, mlcore
from benchmarks.workload import BATCH_SIZE, EPOCHS, day_number

HERE = Path(__file__).parent
SPLIT_DAYS = {"train": range(1, 27), "eval": range(27, 29), "test": range(29, 31)}


def tfx_python(environment: Path) -> Path:
    """TFX's pins conflict with Airflow's, so it gets an environment of its own."""
    python = environment / "bin/python"
    if not python.exists() or subprocess.run([python, "-c", "import tfx"], capture_output=True).returncode:
        if sys.version_info < (3, 12):
            sys.exit("TFX 1.21 needs the current library line: run this with Python 3.12 or 3.13, on Debian 13.")
        uv = shutil.which("uv", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}") or "uv"
        subprocess.run([uv, "venv", "--allow-existing", "--python", sys.executable, environment], check=True)
        packages = ["tfx==1.21.*", "setuptools<80", "pip", "wheel"]
        subprocess.run([uv, "pip", "install", "--python", python, "--compile-bytecode", *packages], check=True)
    return python


def tfx_cold(python: Path, folder: Path, result: dict, workers: int) -> tuple[Measured, dict]:
    root = folder / f"tfx-{workers}"
    for split, days in SPLIT_DAYS.items():
        (root / "data" / split).mkdir(parents=True)
        for day in map(day_number, days):
            shutil.copy(folder / f"data/{day}/flights.csv", root / f"data/{split}/{day}.csv")
    steps = math.ceil(result["rows"]["train"] / BATCH_SIZE)
    return run_tfx(python, root, result, workers=workers, epochs=EPOCHS, train_steps=steps)


def tfx_night(python: Path, folder: Path, result: dict, workers: int) -> tuple[Measured, dict]:
    """The 31st night, with as many steps as mlcore's network. The 30th fills the caches, and is not timed."""
    root = folder / f"tfx-nights-{workers}"
    for span in range(1, 32):
        shutil.copytree(folder / f"data/{day_number(span)}", root / f"data/span-{span}")
    run_tfx(python, root, result, workers=workers, epochs=1, train_steps=result["steps"], span=30)
    return run_tfx(python, root, result, workers=workers, epochs=1, train_steps=result["steps"], span=31)


def run_tfx(python: Path, root: Path, result: dict, **options: object) -> tuple[Measured, dict]:
    (root / "module").mkdir(exist_ok=True)
    options |= {
        "data": root / "data",
        "module": shutil.copy(HERE / "tfx_module.py", root / "module"),
        "root": root,
        "batch_size": BATCH_SIZE,
        "eval_steps": math.ceil(result["rows"]["eval"] / BATCH_SIZE),
    }
    command = [
        python,
        HERE / "tfx_pipeline.py",
        *(f"--{name.replace('_', '-')}={value}" for name, value in options.items()),
    ]
    run = measure(command, {**os.environ, "TF_USE_LEGACY_KERAS": "1", "NO_GCE_CHECK": "true"})
    outcome = json.loads((root / "outcome.json").read_text())
    if not outcome["pushed"]:
        print("TFX's Evaluator did not bless the model, so it was not pushed.")
    return run, outcome


def show(name: str, run: Measured, auc: float, stages: dict[str, float]) -> None:
    print(f"{name}: {run.seconds:.1f} s, {run.peak_gb:.2f} GB, test AUC {auc:.4f}")
    print("    " + ", ".join(f"{stage} {seconds:.1f}" for stage, seconds in stages.items()), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=workload.PUBLIC_DATA)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--workers", type=int, nargs="*", default=[2], help="TFX's Beam workers, a run for each")
    parser.add_argument("--night-workers", type=int, nargs="*", default=[], help="the same for TFX's next night")
    parser.add_argument("--tfx", type=Path, default=Path(f"{sys.prefix}-tfx"), help="TFX's environment")
    arguments = parser.parse_args()
    python = tfx_python(arguments.tfx)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        pipeline = workload.write_window(arguments.data, folder, arguments.rows)
        ours, theirs = {}, {}
        for work, day, run_theirs, counts in (
            ("cold", 30, tfx_cold, arguments.workers),
            ("next night", 31, tfx_night, arguments.night_workers),
        ):
            run = mlcore("run", pipeline, "--date", day_number(day))
            ours[work], result = run.seconds, run.result
            stages = {key: each["seconds"] for key, each in result["stages"].items()}
            show(f"mlcore, {work}, base {result['base_model']}", run, result["metrics"]["auc"], stages)
            for workers in counts:
                run, outcome = run_theirs(python, folder, result, workers)
                show(f"TFX, {work}, Beam workers: {workers}", run, outcome["auc"], outcome["stages"])
                theirs[work] = min(run.seconds, theirs.get(work, math.inf))
    for work, other in (("cold", "cold"), ("next night", "cold"), ("next night", "next night")):
        if other in theirs:
            print(f"mlcore, {work}, is {theirs[other] / ours[work]:.1f} times as fast as TFX, {other}.")


if __name__ == "__main__":
    main()
