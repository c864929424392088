"""Whole runs with real training, under the faults that a store can have."""

import builtins
import datetime as dt
import errno
import io
import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

import mlcore
from benchmarks.kills import FIRST, SECOND, live_predictions, write_project
from mlcore.errors import StorageError
from mlcore.pipeline.commands.check import cached_stages
from mlcore.pipeline.commands.gc import collect
from mlcore.pipeline.commands.intervene import rollback
from mlcore.pipeline.stages import runner
from mlcore.pipeline.stages.plan import draft_plan, plan
from mlcore.pipeline.stages.runner import run_stage
from mlcore.pipeline.stages.table import stages_of
from mlcore.pipeline.targets import TARGETS
from mlcore.records.training import Trained
from mlcore.records.validation import Validated
from mlcore.registry.lineage import find_stale
from mlcore.registry.log import Registry
from mlcore.storage import locate
from mlcore.storage.workspace import Workspace
from tests.registry.targets import pointer_target
from tests.stores import fill_up

pytestmark = pytest.mark.usefixtures("models_loaded_once")


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    """A project after its first night and after its second, with the live model's predictions each time."""
    folder = tmp_path_factory.mktemp("undisturbed")
    file, nights = write_project(folder / "second"), {}
    for name, date in [("first", FIRST), ("second", SECOND)]:
        mlcore.run(file, date)
        nights[name] = live_predictions(file.parent / ".mlcore/tiny/serving")
        if name == "first":
            shutil.copytree(file.parent, folder / name)
    return SimpleNamespace(folder=folder, **nights)


def copy_of(undisturbed, night, folder, *overrides):
    shutil.copytree(undisturbed.folder / night, folder, dirs_exist_ok=True)
    return mlcore.load_config(folder / "pipeline.yaml", overrides)


def with_second_outputs(undisturbed, config):
    """So that the second night needs no training."""
    outputs = undisturbed.folder / "second/.mlcore/tiny/outputs"
    shutil.copytree(outputs, Workspace.of(config).home.path / "outputs", dirs_exist_ok=True)
    return config


def assert_serves(config, expected):
    number, predictions = live_predictions(Workspace.of(config).serving.url)
    assert (number, predictions) == (expected[0], pytest.approx(expected[1], abs=1e-6))


@pytest.fixture(params=["injected", pytest.param("tmpfs", marks=pytest.mark.integration)])
def disk(request, tmp_path):
    """A folder, and a block within which it is full (ENOSPC) or read-only (EROFS)."""

    @contextmanager
    def injected(code):
        real = io.open

        def refusing(file, mode="r", *arguments, **options):
            if "r" not in mode and str(file).startswith(str(tmp_path)):
                raise OSError(code, os.strerror(code), str(file))
            return real(file, mode, *arguments, **options)

        with pytest.MonkeyPatch.context() as patch:
            for module in (io, builtins):
                patch.setattr(module, "open", refusing)
            yield

    @contextmanager
    def mounted(code):
        if code == errno.EROFS:
            subprocess.run(["mount", "-o", "remount,ro", tmp_path], check=True)
        else:
            fill_up(tmp_path)
        yield
        subprocess.run(["mount", "-o", "remount,rw", tmp_path], check=True)
        (tmp_path / "ballast").unlink(missing_ok=True)

    if request.param == "tmpfs":
        request.getfixturevalue("tmpfs")
    return SimpleNamespace(folder=tmp_path, failing=mounted if request.param == "tmpfs" else injected)


def test_a_disk_that_fills_in_any_stage_leaves_the_live_model_and_a_retry_finishes(undisturbed, disk):
    config = copy_of(undisturbed, "first", disk.folder)
    run = plan(config, SECOND)
    for stage in stages_of(config):
        with disk.failing(errno.ENOSPC), pytest.raises(StorageError, match="No space left"):
            run_stage(run, stage)
        assert Workspace.of(config).serving.children() == [str(undisturbed.first[0])]
        run_stage(run, stage)
    assert_serves(config, undisturbed.second)


def test_a_read_only_root_is_named_and_left_as_it_was(undisturbed, disk):
    config = copy_of(undisturbed, "first", disk.folder)
    before = Workspace.of(config).home.files()
    with disk.failing(errno.EROFS), pytest.raises(StorageError, match=r"\.mlcore.*Read-only file system"):
        mlcore.run(config, SECOND)
    assert Workspace.of(config).home.files() == before


def test_two_runs_for_one_day_at_once_make_one_version(undisturbed, tmp_path):
    config = copy_of(undisturbed, "first", tmp_path)
    command = [sys.executable, "-m", "mlcore", "run", tmp_path / "pipeline.yaml", "--date", str(SECOND), "--json"]
    twins = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    outputs = [twin.communicate()[0] for twin in twins]
    assert [twin.returncode for twin in twins] == [0, 0]
    results = sorted((each["went_live"], each["version"], each["status"]) for each in map(json.loads, outputs))
    assert results == [(went_live, undisturbed.second[0], "live") for went_live in (False, True)]
    assert len(Registry(Workspace.of(config)).state().history) == 2
    assert_serves(config, undisturbed.second)


@pytest.mark.skipif(sys.platform != "linux", reason="forks after importing TensorFlow")
@pytest.mark.integration
def test_killed_runs_show_no_partial_version_and_their_reruns_match_an_undisturbed_run():
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.kills", "--kills=4", "--no-mlflow"], stdout=subprocess.PIPE
    )
    figures = json.loads(done.stdout)
    assert (done.returncode, figures["kills"], figures["faults"]) == (0, 4, [])
    assert figures["loads"] >= 2


def test_a_day_corrected_during_a_run_is_judged_and_then_recomputed(undisturbed, tmp_path):
    config = with_second_outputs(undisturbed, copy_of(undisturbed, "first", tmp_path))
    run = plan(config, SECOND)
    run_stage(run, "evaluate")
    newest = tmp_path / f"data/{SECOND}/part.csv"
    newest.write_text("".join(newest.read_text().splitlines(keepends=True)[:-10]))
    run_stage(run, "publish")
    assert run.result().status == "live"
    assert (
        Registry(run.workspace).state().versions[run.result().version].outputs["evaluate"] != run.stage("evaluate").key
    )
    assert [each.version for each in find_stale(config).stale] == [run.result().version]

    rerun = cached_stages(draft_plan(config, SECOND))
    assert (list(rerun.done), rerun.output("validate", Validated).value.partitions[-1].rows) == (["validate"], 190)


def test_a_version_without_its_work_files_still_gives_a_warm_start_and_keeps_its_number(undisturbed, tmp_path):
    config = copy_of(undisturbed, "second", tmp_path)
    home, first = Path(Workspace.of(config).home.url), undisturbed.first[0]
    removed = collect(config, now=dt.datetime.now(dt.UTC) + dt.timedelta(days=4))
    assert [each.kind for each in removed.removals] == ["work files", "work files", "output"]
    assert removed.removals[-1].path.startswith("outputs/examples/")
    train = Registry(Workspace.of(config)).state().versions[first].outputs["train"]
    assert len(list(home.glob(f"outputs/train/{train}/checkpoints/**/*.*"))) == 1

    warm = mlcore.load_config(tmp_path / "pipeline.yaml", ["train.warm_start=true"])
    run_stage(run := plan(warm, SECOND), "train")
    assert run.output("train", Trained).value.base_model == first
    assert mlcore.run(config, FIRST).version == first


def test_a_pipeline_runs_with_its_data_and_root_in_a_failing_bucket(undisturbed, emulator, tmp_path):
    with locate("gs://bucket/data").staged() as folder:
        shutil.copytree(undisturbed.folder / "first/data", folder, dirs_exist_ok=True)
    config = copy_of(undisturbed, "first", tmp_path, "data.path=gs://bucket/data/{date}/*.csv", "root=gs://bucket/root")
    for name in ("manifest.json", "checkpoints/", "registry/log", "saved_model.pb"):
        emulator.fail("drop", "write", name)
        emulator.fail(503, "read", name)
    result = mlcore.run(config, FIRST)
    assert (result.status, result.model_path) == ("live", f"gs://bucket/root/tiny/serving/{result.version}")
    assert locate(result.report_path).exists()
    with Workspace.of(config).serving.fetched() as serving:
        assert live_predictions(serving) == (undisturbed.first[0], pytest.approx(undisturbed.first[1], abs=1e-6))
    again = mlcore.run(config, FIRST)
    assert again.version == result.version
    assert [name for name, stage in again.stages.items() if not stage.cached] == ["plan"]


def test_a_new_target_follows_a_run_and_a_rollback(undisturbed, tmp_path, monkeypatch):
    monkeypatch.setitem(TARGETS, "pointer", pointer_target)
    config, pointer = copy_of(undisturbed, "second", tmp_path), tmp_path / ".mlcore/tiny/pointer"
    assert mlcore.run(config, SECOND).version == int(pointer.read_text())
    rollback(config)
    assert int(pointer.read_text()) == undisturbed.first[0]


def test_a_run_that_is_killed_while_it_draws_its_report_leaves_the_promotion_to_the_next(undisturbed, tmp_path):
    config = copy_of(undisturbed, "second", tmp_path)
    for folder in (Workspace.of(config).registry, Workspace.of(config).serving):
        folder.delete()
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(runner, "write_report", lambda *_: sys.exit())
        mlcore.run(config, FIRST)
    assert [mlcore.run(config, FIRST).went_live for _ in range(2)] == [True, False]
