"""Today's code on a store that the release wrote, through commands and public names only.

The release's store is kept in pytest's cache for the day. `--cache-clear` has it written again.
"""

import datetime as dt
import hashlib
import json
import shutil
import sys
from pathlib import Path

import pytest

from tests.release import history
from tests.release.history import ACCEPTED, FIRST, NEXT, SECOND, WITHDRAWN, version_of
from tests.release.interpreter import REPOSITORY, Interpreter, unpack_release


@pytest.fixture(scope="module")
def written(request, tmp_path_factory):
    """A plan holds absolute paths, so the project stays where the release ran, and a copy restores its store."""
    here, cache = Path(__file__).parent, getattr(request.config, "cache", None)
    kept = cache.mkdir("release") if cache else tmp_path_factory.mktemp("release")
    scripts = [here / "history.py", *sorted(here.glob("project/*.*"))]
    made_by = (dt.date.today(), sys.prefix, str(kept), [file.read_bytes() for file in scripts])
    folder = kept / hashlib.sha256(repr(made_by).encode()).hexdigest()[:12]
    if not (folder / "seen.json").exists():
        shutil.rmtree(kept)
        seen = history.write_history(unpack_release(folder / "code"), folder / "project")
        shutil.copytree(folder / "project/store", folder / "store")
        (folder / "seen.json").write_text(json.dumps(seen))
    return folder


@pytest.fixture(scope="module")
def seen(written):
    return json.loads((written / "seen.json").read_text())


@pytest.fixture(scope="module")
def today(written):
    with Interpreter(REPOSITORY, written / "project") as python:
        yield python


@pytest.fixture(autouse=True)
def project(written):
    shutil.rmtree(written / "project/store", ignore_errors=True)
    shutil.copytree(written / "store", written / "project/store")
    history.write_customers(written / "project", 800)
    return written / "project"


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


def served(project):
    return sorted(int(each.name) for each in (project / "store/shop/serving").iterdir() if each.name.isdigit())


def test_versions_and_reports_are_as_the_release_left_them(today, seen):
    versions = today.mlcore("versions", "shop.yaml")
    assert [each["status"] for each in versions] == ["withdrawn", "live", "passed"]
    assert_holds(versions, seen["answers"][0])
    for each in versions:
        assert str(each["version"]) in Path(each["report_path"]).read_text()


def test_other_commands_answer_with_the_same_fields(today, seen):
    stale, check, gc, score = (today.mlcore(*question) for question in history.QUESTIONS[1:])
    assert_holds([stale, score], [seen["answers"][1], seen["answers"][4]])
    assert check.keys() >= seen["answers"][2].keys()
    assert gc.keys() >= seen["answers"][3].keys()


@pytest.mark.parametrize("name", history.PIPELINES)
def test_a_released_model_predicts_the_same(today, seen, project, name):
    assert_holds(history.predictions(today, project, name), seen["predictions"][name])


@pytest.mark.parametrize(("name", "date"), [("shop", SECOND), ("by_row", FIRST), ("by_key", FIRST)])
def test_an_upgrade_alone_retrains_nothing(today, seen, name, date):
    result = today.mlcore("run", f"{name}.yaml", "--date", date)
    assert [stage for stage in ("validate", "transform", "train") if not result["stages"][stage]["cached"]] == []
    assert (result["version"], result["status"], result["went_live"]) == (version_of(date), "live", False)
    assert result.keys() >= seen["second night"].keys()
    assert str(result["version"]) in Path(result["report_path"]).read_text()


@pytest.mark.parametrize("name", ["defaults", "demand"])
def test_a_pipeline_whose_default_model_may_change_keeps_its_rows_and_its_baseline(today, name):
    assert today.mlcore("validate", f"{name}.yaml", "--date", FIRST)["cached"]
    result = today.mlcore("run", f"{name}.yaml", "--date", SECOND)
    assert (result["baseline"], result["status"]) == (version_of(FIRST), "live")


def test_a_withdrawn_model_stays_withdrawn(today, project):
    assert today.mlcore("run", "shop.yaml", "--date", WITHDRAWN)["status"] == "withdrawn"
    assert served(project) == [version_of(FIRST), version_of(SECOND)]


def test_the_stopped_plan_is_finished(today, project):
    plan = project / "store/shop/runs/stopped/001"
    today.python("-m", "mlcore.pipeline.stages", "publish", "--plan", plan)
    newest = today.mlcore("versions", "shop.yaml")[0]
    assert (newest["version"], newest["status"]) == (version_of(ACCEPTED), "live")
    assert (newest["baseline"], newest["report_path"]) == (version_of(SECOND), str(plan / "report.html"))


def test_the_next_night_continues_the_old_model_and_uses_the_accepted_day(today, project):
    result = today.mlcore("run", "shop.yaml", "--date", NEXT)
    assert (result["baseline"], result["base_model"]) == (version_of(SECOND), version_of(SECOND))
    assert (result["status"], result["left_out"], result["partitions"][-2]) == ("live", [], ACCEPTED)
    assert today.mlcore("rollback", "shop.yaml")["live"] == served(project)[-1] == version_of(SECOND)


def test_a_rollback_serves_the_old_fallback(today, seen, project):
    assert today.mlcore("rollback", "shop.yaml")["live"] == served(project)[-1] == version_of(FIRST)
    assert_holds(history.predictions(today, project, "shop"), seen["fallback's predictions"])


def test_gc_removes_old_files_and_keeps_the_live_model_and_its_fallback(today, seen, project):
    at_once = [f"--set=retention.{key}=1e-9" for key in ("days", "work_days", "unfinished_days")]
    today.mlcore("gc", "shop.yaml", *at_once)
    assert [each["version"] for each in today.mlcore("versions", "shop.yaml")] == served(project)[::-1]
    assert served(project) == [version_of(FIRST), version_of(SECOND)]
    assert_holds(history.predictions(today, project, "shop"), seen["predictions"]["shop"])


@pytest.mark.parametrize("name", history.HASHED)
def test_rows_keep_their_split_when_their_file_is_read_again(today, seen, project, name):
    history.write_customers(project, 1000)
    now = history.splits(today, project, name)
    assert sum(map(len, now.values())) == 1000
    for split, rows in seen["splits"][name].items():
        assert rows and set(rows) <= set(now[split])


def test_a_program_written_against_the_release_works(today):
    printed = json.loads(today.python("program.py", 1))
    assert printed == {"version": version_of(FIRST, 2), "baseline": version_of(FIRST)}


def test_a_dag_file_written_against_the_release_gives_the_same_tasks(today, seen):
    assert "shop.validate precedes publish" in seen["dags"]
    assert set(seen["dags"]) - set(json.loads(today.python("dag.py").splitlines()[-1])) == set()


def test_every_command_keeps_its_flags(today, seen):
    assert "--skip-gate" in seen["flags"]["run"]
    for command, flags in seen["flags"].items():
        assert set(flags) - set(history.flags(today, command)) == set(), command
