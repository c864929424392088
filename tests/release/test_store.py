"""Today's code on the stores that each release wrote."""

import datetime as dt
import json
import runpy
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest

from mlcore import load_config
from mlcore.data.sources.partitions import find_partitions
from mlcore.learners.labelled import labelled
from mlcore.pipeline.stages.runner import run_stage
from mlcore.records.data import SPLITS
from mlcore.records.upgrades import FORMAT_VERSION
from mlcore.records.validation import Validated
from mlcore.runs.run import Run
from tests.pipelines import run_to
from tests.release import commands
from tests.release.commands import ACCEPTED, FIRST, NEXT, SECOND, WITHDRAWN, WRITTEN_IN, command, version_of

pytestmark = pytest.mark.usefixtures("models_loaded_once")

STORES = {int(each.name[7:-7]): each for each in Path(__file__).with_name("stores").glob("format-*.tar.xz")}
NEWEST = max(STORES)
only_the_newest = pytest.mark.parametrize("format_version", [NEWEST])
since_queries = pytest.mark.parametrize("format_version", [each for each in STORES if each >= 2])


@pytest.fixture(params=sorted(STORES))
def format_version(request):
    return request.param


@pytest.fixture(autouse=True)
def seen(format_version, tmp_path, monkeypatch):
    """Unpacks the project into the current folder. Gives what the release answered there."""
    with tarfile.open(STORES[format_version]) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("seen.json").read_text())


def assert_holds(now, then, where="the result"):
    """Every field that the release gave is there, with the same value. Sentences may be reworded."""
    if isinstance(then, dict):
        assert then.keys() <= now.keys(), f"{where} lost {then.keys() - now.keys()}"
        for key in then:
            assert_holds(now[key], then[key], f"{where}.{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), where
        for index, pair in enumerate(zip(now, then, strict=True)):
            assert_holds(*pair, f"{where}[{index}]")
    elif isinstance(then, float):
        assert now == pytest.approx(then, rel=1e-5, abs=1e-6), where
    elif not (isinstance(then, str) and " " in then):
        assert now == then, where


def served(name="shop"):
    return sorted(int(each.name) for each in Path("store", name, "serving").iterdir() if each.name.isdigit())


@only_the_newest
def test_every_earlier_format_has_a_store():
    assert set(range(1, FORMAT_VERSION)) <= STORES.keys()


def test_versions_reports_and_scores_are_as_the_release_left_them(seen):
    answers = {name: command(name, "shop.yaml") for name in seen["answers"]}
    assert [each["status"] for each in answers["versions"]] == ["withdrawn", "live", "passed"]
    assert_holds(json.loads(json.dumps(answers).replace(str(Path.cwd()), str(WRITTEN_IN))), seen["answers"])
    for each in answers["versions"]:
        assert str(each["version"]) in Path(each["report_path"]).read_text()


def test_a_version_is_stale_only_once_its_files_change():
    assert command("stale", "shop.yaml")["stale"] == []
    with Path(f"days/{SECOND}/sales.csv").open("a") as file:
        file.write(f"50,red,a,paid in cash,{SECOND} 10:00:00,2.0,1\n")
    assert version_of(SECOND) in [each["version"] for each in command("stale", "shop.yaml")["stale"]]


def test_released_models_predict_the_same(seen):
    assert_holds({name: commands.predictions(name) for name in seen["predictions"]}, seen["predictions"])


def test_what_a_rollback_withdrew_is_not_served_when_it_is_trained_again():
    result = command("run", "by_row.yaml", "--date", NEXT, "--skip-gate", "--set=train.seed=1")
    assert (result["status"], served("by_row")) == ("withdrawn", [version_of(FIRST)])


@only_the_newest
def test_a_withdrawn_night_stays_withdrawn_when_it_is_run_again():
    assert command("run", "shop.yaml", "--date", WITHDRAWN)["status"] == "withdrawn"
    assert served() == [version_of(FIRST), version_of(SECOND)]


@pytest.mark.parametrize(("name", "date"), [("shop", ACCEPTED), ("defaults", SECOND)])
def test_a_run_that_stopped_half_way_is_finished(name, date):
    folder, baseline = max(Path(f"store/{name}/runs/stopped").resolve().iterdir()), served(name)[-1]
    # A run is finished where it was planned.
    plan = folder / "plan.json"
    plan.write_text(plan.read_text().replace(str(WRITTEN_IN), str(Path.cwd())))
    run_stage(Run.open(str(folder)), "publish")
    newest = command("versions", f"{name}.yaml")[0]
    assert (newest["version"], newest["status"], newest["baseline"]) == (version_of(date), "live", baseline)
    assert str(version_of(date)) in (folder / "report.html").read_text()


def test_the_next_night_continues_the_old_model_and_uses_the_accepted_day(seen):
    result = command("run", "shop.yaml", "--date", NEXT)
    assert (result["baseline"], result["base_model"]) == (version_of(SECOND), version_of(SECOND))
    assert (result["status"], result["left_out"], result["partitions"][-2]) == ("live", [], ACCEPTED)
    assert result.keys() >= seen["night"].keys()
    assert command("rollback", "shop.yaml")["live"] == served()[-1] == version_of(SECOND)


def test_the_next_forecast_is_compared_with_the_old_one():
    verdict = command("evaluate", "demand.yaml", "--date", SECOND)
    assert (verdict["baseline"], verdict["passed"]) == (version_of(FIRST), True)


@since_queries
def test_the_snapshots_of_a_query_are_found_and_the_next_night_goes_on_from_them():
    partitions, _ = find_partitions(load_config("warehouse.yaml"), dt.date.fromisoformat(FIRST), refresh=False)
    assert [Path(file.url).is_file() for each in partitions for file in each.files] == [True] * 5
    assert command("stale", "warehouse.yaml")["stale"] == []
    run = run_to("warehouse.yaml", "validate", date=SECOND)
    validated = run.output("validate", Validated).value
    assert (run.plan.baseline, len(validated.partitions), validated.left_out) == (version_of(FIRST), 5, [])


def test_a_rollback_serves_the_old_fallback(seen):
    assert command("rollback", "shop.yaml")["live"] == served()[-1] == version_of(FIRST)
    assert_holds(commands.predictions("shop"), seen["fallback's predictions"])


def test_gc_removes_old_files_and_keeps_the_live_model_and_its_fallback(seen):
    at_once = [f"--set=retention.{key}=1e-9" for key in ("days", "work_days", "unfinished_days")]
    command("gc", "shop.yaml", *at_once)
    assert [each["version"] for each in command("versions", "shop.yaml")] == served()[::-1]
    assert served() == [version_of(FIRST), version_of(SECOND)]
    assert_holds(commands.predictions("shop"), seen["predictions"]["shop"])


@pytest.mark.parametrize("name", commands.HASHED)
def test_rows_keep_their_split_when_their_file_is_read_again(seen, name):
    shutil.copy("more_customers.csv", "customers.csv")
    run = run_to(f"{name}.yaml", "validate", date=FIRST)
    now = {
        split: [weight for table in labelled(run, split) for weight in table["weight"].to_pylist()] for split in SPLITS
    }
    assert sum(map(len, now.values())) == 1000
    for split, rows in seen["splits"][name].items():
        assert rows and set(np.float32(rows)) <= set(np.float32(now[split]))


@only_the_newest
def test_a_program_written_against_the_release_works(capsys):
    runpy.run_path("program.py")
    printed = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert printed == {"version": version_of(FIRST, 2), "baseline": version_of(FIRST)}


@only_the_newest
def test_a_dag_file_written_against_the_release_gives_the_same_tasks(seen, monkeypatch):
    monkeypatch.setenv("AIRFLOW_HOME", str(Path("airflow").resolve()))
    assert "shop.validate precedes publish" in seen["dags"]
    now = json.loads(subprocess.check_output([sys.executable, "dag.py"]).splitlines()[-1])
    assert set(seen["dags"]) - set(now) == set()


@only_the_newest
def test_every_flag_and_every_setting_is_still_there(seen):
    assert "run --skip-gate" in seen["flags"] and ".model.type = gru" in seen["settings"]
    # Nobody types the name of a positional argument.
    assert {each for each in seen["flags"] if " -" in each} - set(commands.flags()) == set()
    assert set(seen["settings"]) - set(commands.settings_keys()) == set()
