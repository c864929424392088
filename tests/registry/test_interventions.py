"""Pins, undone rollbacks, and the history that tells of them."""

import getpass
import json

import pytest
from typer.testing import CliRunner

from mlcore.cli.app import app
from mlcore.errors import ConfigError
from mlcore.pipeline.commands.gc import collect
from mlcore.pipeline.commands.intervene import pin, rollback, undo_rollback, unpin
from tests.registry.nights import day, version


def test_a_pin_holds_back_every_run_and_follows_a_rollback(nights):
    with pytest.raises(ConfigError, match="No version is live"):
        pin(nights.config(), reason="Early.")
    nights.run(1)
    nights.run(2)
    under_way = nights.prepare(3, skip_gate=True)
    pin(nights.config(), reason="Sales week.", by="ana")
    held = nights.publish(under_way)
    assert (held.status, held.went_live) == ("passed", False)
    assert "ana pinned" in held.reason and "Sales week" in held.reason

    rollback(nights.config())
    assert nights.state().is_pinned(version(1))
    assert not nights.run(4).went_live
    assert [unpin(nights.config()).changed for _ in range(2)] == [True, False]
    assert nights.served() == [version(1)]
    assert nights.run(4).went_live


def test_undoing_rollbacks_gives_back_their_versions_and_copies_newest_first(nights):
    for number in (1, 2, 3):
        nights.run(number, identity=f"model {number}")
    rollback(nights.config())
    rollback(nights.config())
    assert [nights.run(number, identity=f"model {number - 2}").status for number in (4, 5)] == ["withdrawn"] * 2
    assert undo_rollback(nights.config(), reason="Wrong.").live == nights.served()[-1] == version(2)
    assert nights.state().withdrawn == {version(3), version(5)}

    nights.run(6)
    done = undo_rollback(nights.config(), reason="Wrong too.")
    assert (done.live, done.restored, nights.state().withdrawn) == (version(6), [version(3)], set())
    with pytest.raises(ConfigError, match="no rollback to undo"):
        undo_rollback(nights.config(), reason="Again.")


def test_a_rollback_stands_once_its_version_is_removed(nights):
    nights.run(1)
    nights.run(2)
    rollback(nights.config())
    collect(nights.config("retention.days=0"))
    with pytest.raises(ConfigError, match="Retention has removed"):
        undo_rollback(nights.config(), reason="Late.")
    assert nights.served() == [version(1)]


def test_each_command_records_who_and_why(nights):
    def mlcore(command, *options):
        done = CliRunner().invoke(app, [command, str(nights.file), "--root", nights.root, "--json", *options])
        assert done.exit_code == 0, done.output
        return json.loads(done.stdout)

    nights.run(1)
    nights.run(2)
    for command in ("rollback", "undo-rollback", "pin", "unpin"):
        mlcore(command, "--reason", f"Why {command}")
    nights.run(3)
    shown, me = mlcore("versions", "--version", str(version(2))), getpass.getuser()
    assert (shown["status"], shown["pinned"]) == ("passed", False)
    assert [(each["kind"], each.get("by"), each.get("reason")) for each in shown["history"]] == [
        ("passed", None, "Good."),
        ("went live", None, None),
        ("withdrawn", me, "Why rollback"),
        ("restored", me, "Why undo-rollback"),
        ("went live", me, "Why undo-rollback"),
        ("pinned", me, "Why pin"),
        ("unpinned", me, "Why unpin"),
        ("superseded", None, f"Version {version(3)} went live."),
    ]
    accepted = mlcore("accept", "--date", str(day(3)), "--reason", "A holiday")
    assert (accepted["by"], accepted["reason"]) == (me, "A holiday")


HELD_OUT = {"identity": "held out"}
REFITTED = {"identity": "refitted", "aliases": ["held out"], "refits": True}


@pytest.mark.parametrize(
    ("target", "withdrawn", "again"),
    [
        ({}, HELD_OUT, REFITTED),
        ({}, REFITTED, HELD_OUT),
        (REFITTED, HELD_OUT, HELD_OUT),
        (HELD_OUT, REFITTED, REFITTED),
    ],
)
def test_switching_the_refit_brings_no_withdrawn_model_back(nights, target, withdrawn, again):
    nights.run(1, **target)
    nights.run(1, seed=1, **withdrawn)
    rollback(nights.config())
    assert nights.run(1, seed=2, **again).status == "withdrawn"
    assert nights.served() == [version(1)]
