import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

import mlcore
from mlcore.cli.app import app
from tests.pipelines import LAST_DAY, NEXT_DAY, days_ago, sales, write_day, write_project


def command(*arguments, python=()):
    return subprocess.run(
        [sys.executable, *python, "-m", "mlcore", *map(str, arguments)], capture_output=True, text=True
    )


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """The two days after the run's date hold garbage."""
    project = write_project(folder := tmp_path_factory.mktemp("run"), days=8)
    write_day(folder, NEXT_DAY, sales(LAST_DAY).assign(size=1e9, sold=1))
    write_day(folder, days_ago(-2), sales(LAST_DAY))
    (folder / f"data/{days_ago(-2)}/sales.csv").write_bytes(b"\x00\xff garbage")
    return project, command("run", project, "--date", LAST_DAY, "--json")


def test_a_run_prints_its_result_and_no_other_librarys_noise(first):
    project, done = first
    result = json.loads(done.stdout)
    assert (done.returncode, result["status"], result["version"], result["baseline"]) == (0, "live", 20240306001, None)
    assert result["partitions"] == [str(days_ago(age)) for age in (4, 3, 2, 1, 0)]
    assert result["rows"] == {"train": 600, "eval": 200, "test": 200, "dropped": 0}
    assert result["metrics"]["auc"] > 0.9
    assert result["model_path"] == f"{project.parent}/.mlcore/shop/serving/20240306001"
    assert {line.partition(":")[0] for line in done.stderr.splitlines()} == {*result["stages"], "report"}


def test_an_unchanged_rerun_keeps_the_version_and_loads_nothing_heavy(first):
    done = command("run", first[0], "--date", LAST_DAY, "--json", python=["-X", "importtime"])
    result = json.loads(done.stdout)
    assert (result["version"], result["status"], result["went_live"]) == (20240306001, "live", False)
    assert [name for name, stage in result["stages"].items() if not stage["cached"]] == ["plan"]
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "pydantic" in imported
    assert not imported & {"tensorflow", "apache_beam", "numpy", "pyarrow", "matplotlib", "airflow"}


def test_a_stage_command_stops_at_its_stage(first):
    selected = json.loads(command("select", first[0], "--date", LAST_DAY, "--json").stdout)
    assert selected["step"] in [each["step"] for each in selected["checkpoints"]]
    assert "eval scores" in command("train", first[0], "--date", LAST_DAY).stdout


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--set", "train.epoch=1"], 2, "Did you mean 'epochs'?"),
        (["--date", "2999-01-01"], 2, "in the future"),
        (["--date", "../../etc"], 2, "not a date"),
        (["--date", "2024-03-09"], 3, "2024-03-09"),
    ],
)
def test_the_exit_status_says_what_kind_of_fault_it_was(first, arguments, status, message):
    done = command("run", first[0], *arguments)
    assert (done.returncode, done.stdout) == (status, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_a_rejected_model_exits_with_4_and_is_not_served(first):
    project = first[0]
    settings = ["threshold=0.4", "gate.min.auc=0.99999"]
    assert mlcore.run(mlcore.load_config(project, settings), LAST_DAY).status == "rejected"
    done = command("run", project, "--date", LAST_DAY, *(f"--set={each}" for each in settings))
    assert (done.returncode, "20240306002 (rejected)" in done.stdout) == (4, True)
    assert [each.name for each in (project.parent / ".mlcore/shop/serving").iterdir()] == ["20240306001"]


def test_a_backfill_goes_on_past_a_bad_day_and_leaves_the_live_model(cached_project, tmp_path):
    project = cached_project(tmp_path)
    live = mlcore.run(project, LAST_DAY, skip_gate=True).version
    days = ["--from", str(NEXT_DAY), "--to", str(days_ago(-3))]
    done = CliRunner().invoke(app, ["backfill", str(project), *days, "--json"])
    assert (done.exit_code, [day["status"] for day in json.loads(done.stdout)]) == (3, ["passed", "failed", "failed"])
    assert [each["version"] for each in mlcore.versions(project) if each["status"] == "live"] == [live]


def test_garbage_in_later_days_does_not_change_a_result(first, cached_project, tmp_path):
    result, clean = json.loads(first[1].stdout), mlcore.run(cached_project(tmp_path), LAST_DAY, skip_gate=True)
    assert (result["metrics"], result["partitions"]) == (clean.metrics, list(map(str, clean.partitions)))
