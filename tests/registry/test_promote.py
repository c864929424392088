"""Promotions by a person, and trials."""

import pytest
from typer.testing import CliRunner

from mlcore.cli.app import app
from mlcore.errors import ConfigError
from mlcore.pipeline.commands.gc import collect
from mlcore.pipeline.commands.intervene import pin, promote, rollback, undo_rollback
from mlcore.registry.history import history_of
from tests.registry.nights import version


def test_a_version_that_a_pin_held_back_goes_live_and_takes_the_pin_along(nights):
    nights.run(1)
    pin(nights.config(), reason="Sales week.")
    nights.run(2)
    assert [promote(nights.config(), version(2), reason="Checked.", by="ana").changed for _ in "12"] == [True, False]
    assert nights.served() == [version(1), version(2)] and nights.state().is_pinned(version(2))
    event = history_of(nights.state(), version(2))[-2]
    assert (event.kind, event.by, event.reason) == ("went live", "ana", "Checked.")


def test_an_older_version_is_promoted_without_withdrawing_any_and_a_rollback_takes_that_back(nights):
    for number in (1, 2, 3):
        nights.run(number)
    promote(nights.config(), version(1), reason="Simpler.")
    assert nights.served() == [version(1)] and not nights.state().withdrawn
    assert "promoted in its place" in nights.run(3).reason
    collect(nights.config("retention.days=0"))

    done = rollback(nights.config())
    assert (done.live, done.withdrawn, nights.served()) == (version(3), [version(1)], [version(3)])
    assert undo_rollback(nights.config(), reason="It was right.").live == nights.served()[-1] == version(1)
    assert nights.run(4).went_live
    done = rollback(nights.config())
    assert (done.live, done.withdrawn, nights.served()) == (version(1), [version(4)], [version(1)])


@pytest.mark.parametrize(
    ("number", "options", "message"),
    [
        (2, {}, "was withdrawn.*undo-rollback"),
        (3, {"shadow": True}, "was rejected"),
        (9, {}, "no version"),
        (1, {"traffic": 0.1}, "is live"),
        (4, {"traffic": 10}, "between 0 and 1"),
        (4, {"traffic": 0.1, "shadow": True}, "not both"),
        (4, {"reason": " "}, "needs a reason"),
    ],
)
def test_a_promotion_that_cannot_be_is_refused_and_changes_nothing(nights, number, options, message):
    nights.run(1)
    nights.run(2)
    rollback(nights.config())
    nights.run(3, passes=False)
    nights.run(4, promote=False)
    before = nights.state().history
    with pytest.raises(ConfigError, match=message):
        promote(nights.config(), version(number), **{"reason": "Why.", **options})
    assert nights.state().history == before


def test_a_trial_holds_back_runs_outlasts_retention_and_ends_with_a_rollback_or_a_promotion(nights):
    def mlcore(command, *options):
        done = CliRunner().invoke(app, [command, str(nights.file), "--root", nights.root, *options])
        assert done.exit_code == 0, done.output
        return done.output

    nights.run(1)
    nights.run(2)
    nights.run(3, promote=False)
    trying = ["promote", "--version", str(version(3)), "--reason", "New features."]
    assert "shadows" in mlcore(*trying, "--shadow")
    assert "answers 10%" in mlcore(*trying, "--traffic", "0.1") and "canary" in mlcore("versions")
    assert "on trial" in nights.run(4).reason
    collect(nights.config("retention.days=0"))
    assert version(3) not in nights.state().removed and nights.served() == [version(1), version(2)]

    assert "trial has ended" in mlcore("rollback")
    assert (nights.state().live, nights.state().trial, nights.state().withdrawn) == (version(2), None, set())
    mlcore(*trying, "--shadow")
    mlcore(*trying)
    assert (nights.state().live, nights.state().trial) == (version(3), None)
    kinds = [event.kind for event in history_of(nights.state(), version(3))]
    assert kinds == ["passed", *["trial began", "trial ended"] * 3, "went live"]
