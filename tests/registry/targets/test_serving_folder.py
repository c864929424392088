"""serving/ under rollbacks, and after an interruption at every step."""

import itertools
import math
import os
import shutil
from contextlib import suppress
from pathlib import Path

import pytest

from mlcore.errors import ConfigError, StorageError
from mlcore.pipeline.commands import intervene as rollback_module
from mlcore.pipeline.commands.gc import collect
from mlcore.pipeline.commands.intervene import rollback
from mlcore.pipeline.targets import align_targets
from mlcore.registry.log import Registry
from mlcore.storage.local import LocalLocation
from tests.registry.nights import MODEL_FILES, version


def test_rollback_withdraws_all_above_its_target(nights_in_store):
    nights = nights_in_store
    for number in (1, 3, 4, 5):
        nights.run(number)
    nights.run(2)
    assert rollback(nights.config()).withdrawn == [version(5)]
    assert nights.served() == [version(1), version(3), version(4)]
    done = rollback(nights.config(), to=version(2))
    assert (done.live, done.withdrawn) == (version(2), [version(3), version(4)])
    assert nights.served() == [version(1), version(2)]
    assert rollback(nights.config(), to=version(2)).withdrawn == []


def test_rollback_refuses_what_would_leave_no_sound_model(nights):
    with pytest.raises(ConfigError, match="No version is live"):
        rollback(nights.config())
    nights.run(1, promote=False)
    nights.run(2, passes=False)
    nights.run(3)
    nights.run(4)
    rollback(nights.config())
    nights.run(5, promote=False)
    (nights.workspace.home / nights.state().versions[version(1)].model).delete()
    refusals = {None: "only one", 7: "no version 7", version(1): "is gone", version(2): "was rejected"}
    for target, message in {**refusals, version(4): "was withdrawn", version(5): "is newer"}.items():
        with pytest.raises(ConfigError, match=message):
            rollback(nights.config(), target)
    assert nights.served() == [version(3)]


def test_repeating_an_interrupted_rollback_finishes_it_and_goes_no_further(nights, monkeypatch):
    for number in (1, 2, 3):
        nights.run(number)
    with monkeypatch.context() as patch:
        patch.setattr(rollback_module, "align_targets", lambda *_: None)
        rollback(nights.config())
    assert rollback(nights.config()).withdrawn == [version(3)]
    assert nights.served() == [version(1), version(2)]


def test_a_version_withdrawn_while_it_is_being_copied_does_not_stay(nights, monkeypatch):
    nights.run(1)
    copy = LocalLocation.copy_whole

    def overtaken(*arguments, **options):
        monkeypatch.setattr(LocalLocation, "copy_whole", copy)
        rollback(nights.config())
        copy(*arguments, **options)

    monkeypatch.setattr(LocalLocation, "copy_whole", overtaken)
    nights.run(2)
    assert nights.served() == [version(1)]


class Killed(BaseException):
    pass


@pytest.mark.parametrize("moment", ["before the last look", "after it"])
def test_a_rollback_during_a_publish_that_is_then_killed_leaves_nothing_to_load(nights_in_store, monkeypatch, moment):
    nights = nights_in_store
    nights.run(1)
    kind = type(nights.workspace.serving)
    copy = kind.copy_whole

    def overtaken_and_killed(folder, source, marker, confirm):
        def look():
            earlier = confirm()
            rollback(nights.config())
            return earlier if moment == "after it" else confirm()

        monkeypatch.setattr(kind, "copy_whole", copy)
        with suppress(FileNotFoundError):
            copy(folder, source, marker, look)
        raise Killed

    monkeypatch.setattr(kind, "copy_whole", overtaken_and_killed)
    with pytest.raises(Killed):
        nights.run(2)
    # A bucket cannot make one write depend on another, so there the marker may arrive, without any weights.
    late = ["saved_model.pb"] if moment == "after it" and kind is not LocalLocation else []
    assert (nights.workspace.serving / str(version(2))).children() == late
    collect(nights.config())
    assert nights.served() == [version(1)]


def test_a_foreign_folder_that_would_be_served_in_place_of_the_live_version_stops_the_run(nights):
    foreign = nights.workspace.serving / str(version(9))
    (foreign / "saved_model.pb").write_bytes(b"")
    run = nights.prepare(1)
    with pytest.raises(ConfigError, match=f"{version(9)} is not in the registry.*Move that folder away"):
        nights.publish(run)
    foreign.delete()
    assert nights.publish(run).went_live


def test_serving_is_rebuilt_from_the_log_and_a_foreign_folder_is_left_alone(nights, caplog):
    nights.run(1)
    nights.workspace.serving.delete()
    (nights.workspace.serving / "5/own").write_bytes(b"")
    align_targets(nights.config(), Registry(nights.workspace))
    assert nights.served() == [version(1)]
    assert (nights.workspace.serving / "5/own").exists()
    assert "not in the registry" in caplog.text
    for name in ("serving", "outputs"):
        (nights.workspace.home / name).delete()
    with pytest.raises(StorageError, match="neither in serving/"):
        align_targets(nights.config(), Registry(nights.workspace))


def dies_at_step(step, work):
    """Does `work` in a child that ends, without cleaning up, at its nth change to the disk. False if it got through."""
    if (child := os.fork()) == 0:
        steps = itertools.count()

        def mortal(function):
            return lambda *arguments, **options: os._exit(9) if next(steps) == step else function(*arguments, **options)

        try:
            for name in ("fsync", "rename", "link", "unlink", "rmdir"):
                setattr(os, name, mortal(getattr(os, name)))
            shutil.copyfile = mortal(shutil.copyfile)
            work()
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, 9)
    return status == 9


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
@pytest.mark.parametrize("action", ["publish", "rollback"])
def test_on_a_disk_a_kill_at_any_step_leaves_only_whole_versions_and_a_retry_completes(nights, action, tmp_path):
    nights.run(1)
    nights.run(2)
    run = nights.prepare(3)
    home = Path(nights.workspace.home.url)
    shutil.copytree(home, tmp_path / "before")
    work, live = {
        "publish": (lambda: nights.publish(run), version(3)),
        "rollback": (lambda: rollback(nights.config(), version(1)), version(1)),
    }[action]
    for step in itertools.count():
        if not dies_at_step(step, work):
            break
        assert sorted(int(path.name) for path in (home / "serving").iterdir()) == nights.served()
        assert nights.served()[-1] in (version(2), live)
        retried = work()
        assert nights.served()[-1] == live
        assert action == "rollback" or retried.went_live
        shutil.rmtree(home)
        shutil.copytree(tmp_path / "before", home)
    assert step > len(MODEL_FILES)


@pytest.mark.parametrize("file", MODEL_FILES)
def test_in_a_bucket_the_marker_comes_last_and_goes_first(nights_in_bucket, emulator, file):
    nights, partial = nights_in_bucket, []

    def look():
        present = [name for name in emulator.buckets["bucket"] if f"/serving/{version(2)}/" in name]
        if len(present) < len(MODEL_FILES):
            partial.extend(present)

    nights.run(1)
    run = nights.prepare(2)
    emulator.on_change = look
    emulator.fail(503, "write", f"serving/{version(2)}/{file}", times=math.inf)
    with pytest.raises(StorageError):
        nights.publish(run)
    assert nights.served() == [version(1)]
    emulator.faults.clear()
    assert nights.publish(run).went_live
    assert nights.served() == [version(1), version(2)]
    rollback(nights.config())
    assert nights.workspace.serving.children() == [str(version(1))]
    assert partial
    assert not any(name.endswith("saved_model.pb") for name in partial)


def test_only_a_copy_that_outlasts_tf_servings_retries_asks_for_a_restart(nights_in_bucket, caplog, monkeypatch):
    nights_in_bucket.run(1)
    assert "TF Serving" not in caplog.text
    monkeypatch.setattr("mlcore.registry.targets.serving_folder._LOAD_RETRY_SECONDS", -1)
    nights_in_bucket.run(2)
    assert caplog.text.count("TF Serving has given up") == 1


def test_a_log_entry_whose_reply_is_dropped_is_written_once(nights_in_bucket, emulator):
    emulator.fail("drop", "write", "registry/log")
    assert nights_in_bucket.run(1).went_live
    assert len(nights_in_bucket.state().history) == 1
