"""Retrains the flights example through a real scheduler, and shows what came of it."""

import csv
import itertools
import shlex
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from mlcore.cli.drafting import write_example
from mlcore.cli.drafting.project import PIPELINE_FILE
from mlcore.config import Pipeline, load_config
from mlcore.data.sources.partitions import find_partitions, has_arrived
from mlcore.errors import MlcoreError
from mlcore.evaluation.wording import figure
from mlcore.processes import Process
from mlcore_airflow.local.api import Api
from mlcore_airflow.local.server import LocalAirflow

_EXAMPLE = "flights"
_SAMPLE_ROWS = 3
_SAMPLE_FEATURES = 4


def demo_project(home: Path) -> Path:
    """The demo's project folder, written if it is new, with data that ends yesterday."""
    project = home / "demo"
    if not (project / PIPELINE_FILE).exists():
        home.mkdir(parents=True, exist_ok=True, mode=0o700)
        write_example(_EXAMPLE, project)
    config = load_config(project / PIPELINE_FILE)
    if not has_arrived(config, config.schedule.default_date()):
        # Made on an earlier day. Only the sample data is renewed, so edits and models stay.
        with tempfile.TemporaryDirectory() as scratch:
            write_example(_EXAMPLE, Path(scratch))
            shutil.copytree(Path(scratch, "data"), project / "data", dirs_exist_ok=True)
    return project


def run_demo(home: Path, port: int | None) -> None:
    project = demo_project(home)
    config = load_config(project / PIPELINE_FILE)
    _progress(f"Starting Airflow in {home}")
    with LocalAirflow(home, project, port=port) as airflow:
        result = _retrain(airflow.api, config.name)
    _progress("Scoring the newest day with the exported model")
    sample = _sample_prediction(project, config, result["version"])

    print(f"\nVersion {result['version']}: {result['status']}. {result['reason']}")
    print("Metrics: " + ", ".join(f"{name} {figure(value)}" for name, value in result["metrics"].items()))
    print(f"Model:   {result['model_path']}\nReport:  {result['report_path']}")
    print("\nSample prediction:\n" + "\n".join(f"  {line}" for line in sample))
    command = [sys.argv[0], "up", *([] if home == Path(".airflow") else ["--home", str(home)])]
    print(f"\nTo open this run and the Models page in Airflow's UI:\n  {shlex.join(command)}")


def _retrain(api: Api, dag_id: str) -> dict[str, Any]:
    """Run the DAG once, and return what its publish task returned."""
    api.wait_for_dag(dag_id)
    has_run = bool(api.runs(dag_id))
    api.unpause(dag_id)
    if has_run:
        run_id = api.trigger(dag_id)
    else:
        run_id = api.wait_until(lambda: api.runs(dag_id), "last night's run to be scheduled")[0]["dag_run_id"]
    _progress(f"Running {dag_id}, {run_id}")

    shown: set[str] = set()

    def show_ended_tasks() -> None:
        ended = [task for task in api.tasks(dag_id, run_id).values() if task["state"] in ("success", "failed")]
        for task in sorted(ended, key=lambda task: task["end_date"]):
            if task["task_id"] not in shown:
                shown.add(task["task_id"])
                _progress(f"  {task['task_id']:<14}{task['state']:<8}{task['duration'] or 0:5.1f} s")

    if not api.wait_for_run(dag_id, run_id, show_ended_tasks):
        failed = [name for name, task in api.tasks(dag_id, run_id).items() if task["state"] == "failed"]
        reasons = [f"{name}: {api.log(dag_id, run_id, name)[-1]}" for name in failed]
        raise MlcoreError("\n".join(["The demo's run failed.", *reasons]))
    return api.result(dag_id, run_id, "publish")


def _sample_prediction(project: Path, config: Pipeline, version: int) -> list[str]:
    partitions, _ = find_partitions(config, config.schedule.default_date())
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "predictions.csv")
        command = [sys.executable, "-m", "mlcore", "predict", str(project / PIPELINE_FILE), f"--version={version}"]
        process = Process(
            [*command, f"--input={partitions[-1].files[0].url}", f"--output={output}"], on_line=lambda _: None
        )
        if process.wait() != 0:
            raise MlcoreError(f"The sample prediction failed. {process.last_line}")
        with output.open(newline="", encoding="utf-8") as stream:
            rows = list(itertools.islice(csv.DictReader(stream), _SAMPLE_ROWS))
    shown = list(config.features)[:_SAMPLE_FEATURES]
    return [
        " ".join(f"{name}={row[name]}" for name in shown)
        + f" ...  ->  {config.label[0]}={row['prediction']}, probability {float(row['probability']):.3f}"
        for row in rows
    ]


def _progress(line: str) -> None:
    print(line, file=sys.stderr)
