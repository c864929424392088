"""Warm starts, corrected data and the commands that show them."""

import json
import shlex
import shutil

import pytest
import yaml
from typer.testing import CliRunner

import mlcore
from mlcore.cli.app import app
from mlcore.errors import ConfigError
from mlcore.pipeline.commands.intervene import rollback
from mlcore.pipeline.stages.plan import draft_plan
from mlcore.registry.lineage import find_stale
from mlcore.serving.model_choice import choose_model
from tests.registry.nights import day, version

WARM = "train.warm_start=true"
CORRECTED = "x,y\n2,0\n"


def base(nights, number, *overrides):
    nights.write_day(number)
    drafted = draft_plan(nights.config(*overrides), day(number))
    return drafted.base_model or drafted.base_reason


def command(nights, *words):
    result = CliRunner().invoke(app, [words[0], str(nights.file), "--root", nights.root, *words[1:]])
    assert result.exit_code == 0, result.exception
    return result.stdout


def test_the_base_is_the_newest_passing_version_dated_before_the_run(nights):
    assert "No version dated before" in base(nights, 1, WARM)
    for number, passes in [(1, True), (2, True), (3, False), (4, True)]:
        nights.run(number, passes=passes)
    assert (base(nights, 4), base(nights, 4, WARM)) == ("", version(2))
    assert base(nights, 4, f"train.base_model={version(1)}") == version(1)
    for named, message in [(version(4), "earlier day"), (version(9), "no version")]:
        with pytest.raises(ConfigError, match=message):
            base(nights, 4, f"train.base_model={named}")


def test_a_version_that_only_skipping_the_gate_passed_is_no_base_until_it_has_been_live(nights):
    nights.run(1)
    nights.run(2, skip_gate=True, promote=False)
    nights.run(3, passes=False, skip_gate=True, promote=False)
    assert base(nights, 4, WARM) == version(2)
    assert base(nights, 4, f"train.base_model={version(3)}") == version(3)
    nights.run(3, passes=False, skip_gate=True)
    assert base(nights, 4, WARM) == version(3)


def test_a_withdrawn_ancestor_or_a_removed_base_means_a_cold_start(nights):
    nights.run(1, WARM)
    nights.run(2, WARM)
    nights.run(3, WARM, promote=False)
    rollback(nights.config())
    assert f"descends from version {version(2)}, which was withdrawn" in base(nights, 4, WARM)
    assert "was withdrawn" in base(nights, 4, f"train.base_model={version(2)}")
    assert base(nights, 3, WARM) == version(1)
    (nights.workspace.home / "outputs").delete()
    assert "were removed" in base(nights, 3, WARM)


def test_a_correction_far_behind_the_window_still_stops_a_warm_start_but_an_expiry_does_not(nights):
    for number in range(1, 8):
        nights.run(number, WARM)
    shutil.rmtree(nights.folder / f"data/{day(1)}")
    nights.write_day(2)
    assert base(nights, 8, WARM) == version(7)
    nights.write_day(2, CORRECTED)
    assert f"stale: the files of {day(2)}" in base(nights, 8, WARM)


def test_stale_lists_what_rests_on_the_old_bytes_until_its_backfill_has_run(nights):
    for number in range(1, 7):
        nights.run(number, WARM)
    nights.run(7, promote=False)
    nights.run(8, f"train.base_model={version(6)}", promote=False)
    assert "No version is stale" in command(nights, "stale")
    nights.write_day(2, CORRECTED)

    found = json.loads(command(nights, "stale", "--json"))
    listed = {each["version"]: each["inherited"] for each in found["stale"]}
    assert listed == {version(number): number > 4 for number in (2, 3, 4, 5, 6, 8)}
    assert [shlex.split(text)[3:-2] for text in found["commands"]] == [
        ["--from", str(day(2)), "--to", str(day(6)), "--promote"],
        ["--from", str(day(8)), "--to", str(day(8))],
    ]
    assert found["commands"][0] in command(nights, "stale")

    for number in (2, 3, 4, 5, 6, 8):
        nights.run(number, WARM, promote=False)
    [still_served] = find_stale(nights.config()).stale
    assert (still_served.version, still_served.rebuilt_as) == (version(6), version(6, 2))
    nights.run(6, WARM)
    assert find_stale(nights.config()).stale == []


def test_after_a_rollback_stale_names_the_run_that_can_replace_the_live_version(nights):
    for number in (1, 2, 3):
        nights.run(number)
    rollback(nights.config())
    nights.write_day(2, CORRECTED)
    backfill, rerun = json.loads(command(nights, "stale", "--json"))["commands"]
    assert shlex.split(backfill)[3:-2] == ["--from", str(day(2)), "--to", str(day(2))]
    assert shlex.split(rerun)[1:-2] == ["run", str(nights.file), "--date", str(day(3))]

    nights.run(2, promote=False)
    advice = command(nights, "stale")
    assert rerun in advice
    assert "mlcore backfill" not in advice
    assert nights.run(3).went_live
    assert "No version is stale" in command(nights, "stale")


def test_versions_shows_status_metrics_data_and_settings(nights):
    assert "no versions" in command(nights, "versions")
    nights.run(1)
    nights.run(2, "train.epochs=7")
    assert f"Withdrawn: {version(2)}" in command(nights, "rollback")
    assert command(nights, "versions").splitlines()[1].split()[:5] == [
        *map(str, (version(2), day(2), "withdrawn", "auc", 0.75))
    ]
    newest, oldest = json.loads(command(nights, "versions", "--json"))
    assert (oldest["status"], newest["settings"]["train"]["epochs"]) == ("live", 7)
    assert [partition["date"] for partition in newest["data"]] == [str(day(1)), str(day(2))]
    assert yaml.safe_load(command(nights, "versions", "--version", str(version(2)))) == newest


def test_gc_names_the_versions_that_it_removes(nights):
    for number in (1, 2, 3):
        nights.run(number)
    assert command(nights, "gc") == "Nothing to remove.\n"
    assert f"serving/{version(1)}" in command(nights, "gc", "--dry-run", "--set", "retention.days=0")
    assert f"versions {version(1)};" in command(nights, "gc", "--set", "retention.days=0")
    assert str(version(1)) not in [line.split()[0] for line in command(nights, "versions").splitlines()]
    assert "removed" in command(nights, "versions", "--all")


def test_asking_for_a_removed_version_gives_the_run_that_restores_it(nights):
    for number in (1, 2, 3, 4):
        nights.run(number)
    rollback(nights.config())
    command(nights, "gc", "--set", "retention.days=0")
    with pytest.raises(ConfigError, match="no run restores it"):
        choose_model(nights.config(), version(4))
    with pytest.raises(ConfigError, match=f"Retention removed version {version(1)}.*--date {day(1)} --no-promote"):
        choose_model(nights.config(), version(1))
    nights.run(1, promote=False)
    assert choose_model(nights.config(), version(1)).version == version(1)


def test_a_number_is_refused_as_a_date(nights):
    with pytest.raises(ConfigError, match="20200101 is not a date"):
        mlcore.run(nights.config(), date=20200101)


def test_a_withdrawn_model_stays_withdrawn_under_any_other_number(nights):
    nights.run(1)
    nights.run(2, identity="bad")
    nights.run(2, seed=1, identity="bad", promote=False)
    rollback(nights.config())
    assert base(nights, 3, WARM) == version(1)
    for number, seed in [(2, 1), (2, 2), (3, 0)]:
        again = nights.run(number, seed=seed, identity="bad")
        assert (again.status, again.went_live) == ("withdrawn", False)
        assert f"same model as version {version(2)}" in again.reason
    assert nights.served() == [version(1)]
    assert nights.run(2, seed=3).went_live


def test_a_rollback_to_the_same_model_does_not_withdraw_that_model(nights):
    for number in (1, 2):
        nights.run(number, identity="same")
    rollback(nights.config())
    assert nights.run(3, identity="same").went_live


def test_a_withdrawn_model_is_recognised_by_any_of_its_identities(nights):
    nights.run(1)
    nights.run(2, identity="one recipe", aliases=["weights"])
    rollback(nights.config())
    assert nights.run(3, identity="another recipe", aliases=["weights"]).status == "withdrawn"
    assert nights.run(4, identity="a third", aliases=["other weights"]).went_live
