"""Runs pipelines on a real local Airflow, and exits 1 if one misbehaves. Start it as `python -m benchmarks.in_airflow`.

examples   runs every DAG in dags/
overhead   times one pipeline through `mlcore run` and through its DAG, each on an empty store
backfills  backfills ten days of a tiny pipeline in each order, with and without promote, beside a nightly run
"""

import argparse
import datetime as dt
import itertools
import re
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd

from mlcore.config import Pipeline, load_config
from mlcore.registry.log import Registry
from mlcore.storage.workspace import Workspace
from mlcore_airflow.local import Api, LocalAirflow
from tests.airflow_provider.projects import DAY, WINDOW, YESTERDAY, prepare, write_project

EXAMPLES = Path(__file__).parents[1] / "dags"
ORDERS = {
    "forwards": {"max_active_runs": 1},
    "backwards": {"max_active_runs": 1, "run_backwards": True},
    "three": {"max_active_runs": 3},
}
BACKFILLED = [YESTERDAY - back * DAY for back in range(10, 0, -1)]
PATIENCE_SECONDS = 7200


def write_dag(file: Path, arguments: str) -> None:
    imports = "from mlcore.config import load_config\nfrom mlcore_airflow import retraining_dag\n"
    file.write_text(f"{imports}dag = retraining_dag({arguments})\n")


def seconds_of(api: Api, dag_id: str, run_id: str) -> float:
    run = next(run for run in api.runs(dag_id) if run["dag_run_id"] == run_id)
    return (dt.datetime.fromisoformat(run["end_date"]) - dt.datetime.fromisoformat(run["queued_at"])).total_seconds()


def shown_run(api: Api, dag_id: str, run_id: str) -> bool:
    succeeded = api.wait_for_run(dag_id, run_id, seconds=PATIENCE_SECONDS)
    print(f"{dag_id}: {'success' if succeeded else 'FAILED'} in {seconds_of(api, dag_id, run_id):.1f} s", flush=True)
    for name, task in api.tasks(dag_id, run_id).items():
        reason = api.log(dag_id, run_id, name)[-1] if task["state"] == "failed" else ""
        print(f"  {name:<14}{task['duration'] or 0:6.1f} s  {reason}")
    return succeeded


def newest_day(config: Pipeline) -> str | None:
    """The examples' data is of fixed days, which its folders or its time column name."""
    if column := config.data.time_column:
        pattern = Path(config.data.path)
        return max(pd.read_csv(file)[column].max()[:10] for file in pattern.parent.glob(pattern.name))
    folder = Path(config.data.path.partition("{date")[0])
    names = " ".join(path.name for path in folder.iterdir()) if config.data.dated else ""
    return max(re.findall(r"\d{4}-\d\d-\d\d", names), default=None)


def examples(folder: Path, arguments: argparse.Namespace) -> bool:
    dags = shutil.copytree(EXAMPLES, folder / "dags", ignore=shutil.ignore_patterns(".mlcore"))
    configs = [load_config(file) for file in sorted(dags.glob("*.yaml"))]
    with LocalAirflow(folder / "home", dags) as airflow:
        api = airflow.api
        api.unpause("score_flights")
        passed = []
        for config in (config for config in configs if not arguments.only or config.name in arguments.only):
            api.unpause(config.name)
            if (day := newest_day(config)) or not config.schedule.cron:
                run_id = api.trigger(config.name, date=day)
            else:
                run_id = api.wait_until(lambda name=config.name: api.runs(name), "the nightly run")[0]["dag_run_id"]
            passed.append(shown_run(api, config.name, run_id))
        scoring = api.wait_until(lambda: api.runs("score_flights"), "the live flights model to start a DAG", 60)
        return shown_run(api, "score_flights", scoring[0]["dag_run_id"]) and all(passed)


def overhead(folder: Path, arguments: argparse.Namespace) -> bool:
    file = str(arguments.pipeline.absolute())
    date = [f"--date={arguments.date}"] if arguments.date else []
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "mlcore", "run", file, f"--root={folder}/direct", *date], check=True)
    direct = time.perf_counter() - started

    (folder / "dags").mkdir()
    config = f"load_config({file!r}, root={str(folder / 'dag')!r})"
    write_dag(folder / "dags/dag.py", f"{config}, dag_id='timed', schedule=None")
    with LocalAirflow(folder / "home", folder / "dags") as airflow:
        airflow.api.unpause("timed")
        run_id = airflow.api.trigger("timed", date=arguments.date)
        succeeded = shown_run(airflow.api, "timed", run_id)
        extra = seconds_of(airflow.api, "timed", run_id) - direct
    print(f"mlcore run: {direct:.1f} s. The DAG took {extra:.1f} s more.")
    return succeeded


def trained_template(folder: Path) -> Path:
    """A project with each day's model cached, and nothing in its registry."""
    file = write_project(folder, days=len(BACKFILLED) + WINDOW, schedule={"poll_minutes": 0.25})
    prepare(file, [*BACKFILLED, YESTERDAY])
    return folder


def backfill_beside_night(api: Api, dag_id: str, config: Pipeline, promote: bool) -> bool:
    """The night's files arrive during the backfill, so that backfilled days end both before and after its run."""
    night = Path(config.data.path.format(date=YESTERDAY)).parent
    held = night.rename(night.with_name("held"))
    api.unpause(dag_id)

    def under_way() -> bool:
        return sum(run["end_date"] is not None for run in api.runs(dag_id)) >= 4

    api.wait_until(under_way, "four backfilled days", PATIENCE_SECONDS)
    held.rename(night)
    ended = [api.wait_for_run(dag_id, run["dag_run_id"], seconds=PATIENCE_SECONDS) for run in api.runs(dag_id)]

    state = Registry(Workspace.of(config)).state()
    live_dates = [state.versions[entry.live].date for entry in state.history if entry.live]
    events = api.request("GET", "assets/events", params={"source_dag_id": dag_id})["total_entries"]
    checks = {
        "all runs succeeded": len(ended) == len(BACKFILLED) + 1 and all(ended),
        "every day is recorded": {version.date for version in state.versions.values()} == {*BACKFILLED, YESTERDAY},
        "the nightly model is live": live_dates[-1:] == [YESTERDAY] and state.versions[state.live].date == YESTERDAY,
        "the live date never went back": live_dates == sorted(live_dates),
        "only what may promote did": (len(live_dates) > 1) == promote,
        "one asset event for each promotion": events == len(live_dates),
    }
    failed = [name for name, holds in checks.items() if not holds]
    print(
        f"{dag_id}: live dates {', '.join(map(str, live_dates))}: {f'FAILED {failed}' if failed else 'ok'}", flush=True
    )
    return not failed


def backfills(folder: Path, arguments: argparse.Namespace) -> bool:
    template = trained_template(folder / "template")
    cases = {
        f"{order}_{'promote' if promote else 'record'}": (order, promote)
        for order, promote in itertools.product(ORDERS, (False, True))
    }
    cases = {name: case for name, case in cases.items() if not arguments.only or name in arguments.only}
    for name in cases:
        project = shutil.copytree(template, folder / "dags" / name)
        write_dag(project / "dag.py", f"'pipeline.yaml', dag_id={name!r}")
    with LocalAirflow(folder / "home", folder / "dags") as airflow:
        configs = {name: load_config(folder / "dags" / name / "pipeline.yaml") for name in cases}
        # Created while nothing runs, since SQLite lets only one writer in at a time.
        for name in cases:
            airflow.api.wait_for_dag(name)
        for name, (order, promote) in cases.items():
            conf = {"promote": True} if promote else {}
            airflow.api.backfill(name, BACKFILLED[0], BACKFILLED[-1], dag_run_conf=conf, **ORDERS[order])
        with ThreadPoolExecutor(len(cases)) as pool:
            return all(
                pool.map(lambda name: backfill_beside_night(airflow.api, name, configs[name], cases[name][1]), cases)
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    for command in (examples, overhead, backfills):
        options = commands.add_parser(command.__name__)
        options.set_defaults(command=command)
        if command is overhead:
            options.add_argument("pipeline", type=Path)
            options.add_argument("--date")
        else:
            options.add_argument("--only", nargs="+", metavar="DAG", help="such as flights, or three_promote")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(0 if arguments.command(Path(folder), arguments) else 1)


if __name__ == "__main__":
    main()
