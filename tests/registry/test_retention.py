"""The retention policy as a table, and its execution beside other runs."""

import datetime as dt
import os
import time
from pathlib import Path

import pytest

from mlcore.config.retention import Retention
from mlcore.pipeline.commands import gc as retention
from mlcore.pipeline.commands.gc import collect
from mlcore.pipeline.commands.intervene import rollback
from mlcore.records.data import SplitRule
from mlcore.records.registry import LogEntry, Version
from mlcore.records.training import Exported, Transformed
from mlcore.registry.retention import OutputName, StoredOutput, StoredRun, what_to_keep
from mlcore.registry.state import State
from mlcore.registry.targets.serving_folder import held_out_model
from tests.registry.nights import version
from tests.stores import fill_up

NOW = dt.datetime(2020, 6, 1, tzinfo=dt.UTC)
OUTPUT = OutputName("transform", "key")


def ago(days):
    return NOW - dt.timedelta(days=days)


def state_of(*rows):
    """Each row is a version's fate and its age in days. They are numbered from 1."""
    entries = []
    for number, (fate, age) in enumerate(rows, 1):
        recorded = Version(
            **{"number": number, "date": dt.date(2000, 1, number), "created": ago(age), "passed": fate != "rejected"},
            **{"run": f"runs/{number}", "outputs": {"transform": str(number)}, "model": "", "reason": "", "metric": ""},
            **{"metrics": {}, "split": SplitRule(kind="days"), "trained_rows": [], "identity": str(number)},
        )
        live = number if fate in ("served", "withdrawn") else None
        entries.append(LogEntry(time=NOW, recorded=recorded, live=live, withdrawn=[number] * (fate == "withdrawn")))
    return State.of(entries)


def run(age, finished=True, versions=(), outputs=()):
    return StoredRun("runs/other", ago(age), finished, frozenset(versions), frozenset(outputs))


OLD = [("served", 99)] * 3
VERSION_CASES = {
    "the live version and its fallback, at any age": (OLD, [], {2, 3}),
    "age counts from creation, not from the date": ([("passed", 29), ("passed", 31), *OLD[:2]], [], {1, 3, 4}),
    "a withdrawn version is no fallback": ([("served", 99), ("withdrawn", 99), ("served", 99)], [], {1, 3}),
    "rejected versions expire like others": ([("served", 99), ("rejected", 31), ("rejected", 29)], [], {1, 3}),
    "the next warm start's base": ([("passed", 99), ("passed", 99)], [], {2}),
    "what a recent plan names": (OLD, [run(29, versions=[1])], {1, 2, 3}),
    "not what an old plan names": (OLD, [run(31, versions=[1])], {2, 3}),
}


@pytest.mark.parametrize(("rows", "runs", "kept"), VERSION_CASES.values(), ids=VERSION_CASES)
def test_versions_kept(rows, runs, kept):
    chosen = what_to_keep(state_of(*rows), runs, [], Retention(), NOW)
    assert chosen.versions == kept
    assert chosen.outputs == {OutputName("transform", str(number)) for number in kept}
    assert chosen.runs - {"runs/other"} == {f"runs/{number}" for number in kept}


def test_a_named_base_model_and_the_live_versions_work_files_are_kept():
    chosen = what_to_keep(state_of(*OLD), [], [], Retention(), NOW, named_base=1)
    assert (chosen.versions, chosen.whole) == ({1, 2, 3}, {OutputName("transform", "3")})


OUTPUT_CASES = {
    "used lately": (2, True, [], {}, "whole"),
    "past work_days": (4, True, [], {}, "slim"),
    "past days": (31, True, [], {}, "gone"),
    "named by a recent run": (99, True, [run(29, outputs=[OUTPUT])], {}, "slim"),
    "named by a run in progress": (99, True, [run(6, False, outputs=[OUTPUT])], {"days": 0}, "untouched"),
    "adopted since a run in progress began": (5, True, [run(6, False)], {"days": 0}, "untouched"),
    "last used before that run began": (7, True, [run(6, False)], {"days": 0}, "gone"),
    "named by a run that was given up": (9, True, [run(8, False, outputs=[OUTPUT])], {"days": 0}, "gone"),
    "being written": (6, False, [], {"days": 0}, "untouched"),
    "never committed": (8, False, [], {}, "gone"),
}


@pytest.mark.parametrize(("age", "committed", "runs", "settings", "fate"), OUTPUT_CASES.values(), ids=OUTPUT_CASES)
def test_outputs_kept(age, committed, runs, settings, fate):
    needed = OutputName("partition", "key")
    outputs = [StoredOutput(OUTPUT, ago(age), committed, frozenset([needed])), StoredOutput(needed, ago(99))]
    kept = what_to_keep(State(), runs, outputs, Retention(**settings), NOW)
    levels = sum(OUTPUT in level for level in (kept.outputs, kept.whole, kept.busy))
    assert ["gone", "slim", "whole", "untouched"][levels] == fate
    assert (needed in kept.outputs) == (fate != "gone")


def later(days):
    return dt.datetime.now(dt.UTC) + dt.timedelta(days=days)


def test_a_dry_run_changes_nothing_and_tells_what_the_real_one_does(nights_in_store):
    nights = nights_in_store
    for number in (1, 2, 3, 4):
        nights.run(number)
    before = nights.workspace.home.files()
    foretold = collect(nights.config(), dry_run=True, now=later(31))
    assert nights.workspace.home.files() == before
    done = collect(nights.config(), now=later(31))
    assert (done.versions, done.removals) == ([version(1), version(2)], foretold.removals)
    assert nights.served() == [version(3), version(4)]
    assert sum(entry.url.endswith("001/plan.json") for entry in nights.workspace.runs.files()) == 2
    assert len((nights.workspace.home / "outputs/export").files()) == 2 * 5
    assert len(nights.state().versions) == 4
    assert collect(nights.config(), now=later(31)).removals == []
    assert rollback(nights.config()).live == version(3)


def test_a_removed_version_gets_its_number_back_but_never_resurfaces_as_live(nights):
    for number in (1, 2, 3, 4):
        nights.run(number)
    collect(nights.config(f"train.base_model={version(1)}"), now=later(31))
    assert nights.state().removed == {version(2)}
    rollback(nights.config(), version(1))
    assert (nights.run(2).version, nights.served()) == (version(2), [version(1)])


def test_a_rerun_restores_a_removed_version(nights):
    for number in (1, 2, 3):
        nights.run(number)
    collect(nights.config(), now=later(31))
    assert (nights.run(1).version, nights.state().removed) == (version(1), set())
    assert rollback(nights.config(), version(1)).live == nights.served()[-1] == version(1)


def test_a_restored_version_has_its_held_out_model_again(nights):
    for number in (1, 2, 3):
        nights.run(number, refits=True)
    collect(nights.config(), now=later(31))
    nights.run(1, refits=True)
    model, _ = held_out_model(nights.workspace, nights.state().versions[version(1)])
    assert model.name == "model"


def test_work_files_go_early_and_leave_what_a_warm_start_reads(nights):
    key = nights.prepare(1).stage("transform").key
    nights.workspace.runs.delete()
    collect(nights.config(), now=later(4))
    outputs = nights.workspace.outputs("transform", Transformed)
    assert outputs.find(key) is None
    assert outputs.find_trimmed(key).files.children() == ["graph"]
    assert not nights.prepare(1).stage("transform").cached
    assert outputs.find_trimmed(key).files.children() == ["graph", "train-0"]


def test_abandoned_attempts_and_temporary_files_go_once_no_run_can_own_them(nights):
    nights.run(1)
    exports = nights.workspace.outputs("export", Exported)
    home = Path(nights.workspace.home.url)
    litter = [exports.attempt(key) / "part" for key in ("other", nights.state().versions[version(1)].outputs["export"])]
    litter.append(nights.workspace.home / ".mlcore-tmp-1/saved_model.pb")
    for file in litter:
        file.write_bytes(b"")
    collect(nights.config(), now=later(6))
    assert all(file.exists() for file in litter)
    collect(nights.config(), now=later(8))
    assert not any(file.exists() for file in litter)
    assert not (home / "outputs/export/other").exists()
    assert nights.served() == [version(1)]


def test_adopting_an_old_output_counts_as_a_use(nights):
    key = nights.prepare(1).stage("export").key
    nights.workspace.runs.delete()
    exports = nights.workspace.outputs("export", Exported)
    manifest = Path(exports.folder.url, key, "manifest.json")
    manifest.write_text(manifest.read_text().replace(f'"created": "{later(0).year}', '"created": "2000'))
    for entry in nights.workspace.home.files():
        os.utime(entry.url, (time.time() - 40 * 86_400,) * 2)
    assert exports.find(key)
    collect(nights.config())
    assert [entry.url for entry in (nights.workspace.home / "outputs").files() if key not in entry.url] == []
    assert exports.find(key).files.children() == ["model"]


def test_outputs_that_a_run_adopts_during_the_clean_up_are_put_back(nights, monkeypatch):
    for number in (1, 2, 3):
        nights.run(number)
    carry_out, started = retention._carry_out, []

    def overtaken(*arguments):
        started.append(nights.prepare(1))
        return carry_out(*arguments)

    monkeypatch.setattr(retention, "_carry_out", overtaken)
    collect(nights.config("retention.days=0"))
    assert started[0].stage("export").cached
    assert nights.publish(started[0]).version == version(1)
    assert rollback(nights.config(), version(1)).live == nights.served()[-1]


@pytest.mark.integration
def test_a_disk_that_is_quite_full_can_be_cleaned_up(tmpfs, nights):
    for number in (1, 2, 3):
        nights.run(number)
    fill_up(nights.folder)
    assert collect(nights.config(), now=later(31)).versions == [version(1)]
    assert nights.served() == [version(2), version(3)]
