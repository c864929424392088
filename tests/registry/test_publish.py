"""What goes live, and what a rerun or a retry may change."""

import pytest

from mlcore.errors import DataError
from mlcore.pipeline.commands.intervene import rollback
from mlcore.pipeline.stages import publish as publish_stage
from mlcore.pipeline.stages import publish as rejudge_stage
from mlcore.pipeline.stages.runner import run_stage
from mlcore.registry import announcements
from tests.registry.nights import version


def test_a_passing_run_goes_live_and_a_rejected_one_is_only_recorded(nights_in_store):
    nights = nights_in_store
    good, bad = nights.run(1), nights.run(2, passes=False)
    assert (good.version, good.status, good.went_live, good.reason) == (20200101001, "live", True, "Good.")
    assert good.model_path == f"{nights.workspace.serving}/20200101001"
    assert (bad.version, bad.status, bad.went_live) == (20200102001, "rejected", False)
    assert nights.served() == [good.version]


def test_an_unchanged_rerun_keeps_its_version_and_adds_no_entry(nights):
    for number, options in [(1, {}), (2, {"passes": False}), (3, {"promote": False})]:
        first = nights.run(number, **options)
        again = publish_stage.publish(nights.prepare(number, **options))
        assert (again.key, again.cached) == (str(first.version), True)
        assert (again.value.status, again.value.went_live) == (first.status, False)
    assert len(nights.state().history) == 3


def test_a_backfill_is_recorded_against_the_newest_version_not_after_it(nights):
    for number in (1, 5):
        nights.run(number)
    for number, promote, baseline in [(3, True, 1), (2, False, 1), (4, False, 3), (6, False, 5)]:
        published = nights.run(number, promote=promote)
        assert (published.status, published.went_live) == ("passed", False)
        assert nights.state().versions[published.version].baseline == version(baseline)
    assert nights.served() == [version(1), version(5)]


def test_a_run_that_a_later_date_overtook_stays_off_the_air(nights):
    slow = nights.prepare(1)
    nights.run(2)
    published = nights.publish(slow)
    assert (published.status, nights.served()) == ("passed", [version(2)])
    assert "later date" in published.reason


@pytest.mark.parametrize("options", [{"passes": True}, {"passes": False, "skip_gate": True}])
def test_a_rejected_version_may_pass_on_a_rerun(nights, options):
    rejected = nights.run(1, passes=False)
    again = nights.run(1, **options)
    assert (again.version, again.status, again.went_live) == (rejected.version, "live", True)
    assert nights.state().versions[again.version].gate_skipped == options.get("skip_gate", False)


def test_a_rerun_never_demotes_a_version_that_has_been_live(nights):
    nights.run(1)
    assert nights.run(1, passes=False).status == "live"
    nights.run(2)
    assert nights.run(1, passes=False).status == "passed"
    assert len(nights.state().history) == 2


def test_a_rerun_does_not_bring_a_withdrawn_version_back(nights):
    nights.run(1)
    nights.run(2)
    rollback(nights.config())
    again = nights.run(2, skip_gate=True)
    assert (again.version, again.status, again.went_live) == (version(2), "withdrawn", False)
    assert nights.served() == [version(1)]
    assert nights.run(2, seed=1).version == nights.state().live == version(2, 2)


def test_an_upgrade_does_not_bring_a_withdrawn_version_back(nights):
    nights.run(1)
    nights.run(2)
    rollback(nights.config())
    nights.release += 1
    again = nights.run(2, "gate.tolerance=0.5")
    assert (again.version, again.status, nights.served()) == (version(2, 2), "withdrawn", [version(1)])
    nights.write_day(2, "x,y\n2,1\n")
    assert nights.run(2).went_live


def test_a_version_cannot_go_live_under_a_higher_number(nights):
    nights.run(1, promote=False)
    nights.run(1, seed=1)
    again = nights.run(1)
    assert (again.status, nights.served()) == ("passed", [version(1, 2)])
    assert f"mlcore rollback --to {version(1)}" in again.reason


def test_a_withheld_model_is_recorded_and_not_served(nights):
    run = nights.prepare(1)
    run.withhold("nobody answered.")
    published = nights.publish(run)
    assert (published.status, published.went_live, nights.served()) == ("passed", False, [])
    assert "nobody answered" in published.reason


def test_only_the_run_that_changed_the_live_model_says_so_however_often_it_is_retried(nights):
    winner, twin = nights.prepare(1, run_id="a"), nights.prepare(1, run_id="b")
    assert [nights.publish(run).went_live for run in (winner, twin, winner, twin)] == [True, False, True, False]
    winner.folder.delete()
    replanned = nights.prepare(1, run_id="a")
    assert replanned.folder == winner.folder
    assert not nights.publish(replanned).went_live


@pytest.mark.parametrize(("passes", "status"), [(True, "live"), (False, "rejected")])
def test_a_model_is_judged_again_if_the_live_one_changed(nights, passes, status):
    nights.run(1)
    nights.write_day(2)
    slow = nights.prepare(3)
    nights.run(2)
    assert nights.judged == []
    nights.passes_again = passes
    published = nights.publish(slow)
    assert nights.judged == [(version(2), slow.stage("validate").key)]
    assert (published.status, nights.state().versions[version(3)].baseline) == (status, version(2))
    assert published.evaluation != slow.stage("evaluate").key


def test_a_model_is_judged_again_on_files_that_changed_during_the_run(nights):
    run = nights.prepare(1)
    nights.write_day(1, "x,y\n2,0\n")
    nights.passes_again = False
    assert nights.publish(run).status == "rejected"
    assert nights.judged == [(None, nights.prepare(1).stage("validate").key)]


def test_nothing_is_published_if_the_changed_files_are_invalid(nights, monkeypatch):
    def refuse(_):
        raise DataError("x is gone.")

    run = nights.prepare(1)
    nights.write_day(1, "y\n0\n")
    monkeypatch.setattr(rejudge_stage, "validate", refuse)
    with pytest.raises(DataError, match=r"changed during the run.*x is gone"):
        nights.publish(run)
    assert nights.state().history == []


def test_files_that_never_stop_changing_do_not_keep_a_model_from_going_live(nights, monkeypatch):
    def judged_and_changed(*arguments):
        nights.write_day(1, f"x,y\n{len(nights.judged)},0\n3,1\n")
        return judge(*arguments)

    run, judge = nights.prepare(1), rejudge_stage.judge
    nights.write_day(1, "x,y\n2,0\n")
    monkeypatch.setattr(rejudge_stage, "judge", judged_and_changed)
    assert (nights.publish(run).status, len(nights.judged)) == ("live", 2)


def test_publishing_again_after_a_rollback_announces_nothing(nights):
    nights.run(1)
    run = nights.prepare(2)
    assert nights.publish(run).went_live
    rollback(nights.config())
    for again in (nights.publish(run), nights.run(2)):
        assert (again.status, again.went_live, again.announced) == ("withdrawn", False, None)
    assert nights.served() == [version(1)]


@pytest.mark.parametrize("claimed", [False, True])
def test_the_promotion_of_a_killed_run_is_reported_once_by_a_later_run(nights, monkeypatch, claimed):
    monkeypatch.setattr(announcements, "_GRACE_SECONDS", 0.1)
    killed = nights.prepare(1)
    publish_stage.publish(killed)
    publish_stage.outcome(killed, claim=claimed)
    assert nights.run(1, promote=False).announced is None
    assert [nights.run(1).went_live, nights.run(1).went_live, nights.publish(killed).went_live] == [True, False, False]


def test_a_rejected_night_reports_the_promotion_of_a_night_that_was_killed(nights):
    neighbour = nights.prepare(2, passes=False, seed=1)
    publish_stage.publish(nights.prepare(1))
    assert nights.publish(neighbour).announced is None
    rejected = nights.run(2, passes=False)
    assert (rejected.went_live, rejected.announced) == (False, version(1))
    assert nights.run(3, passes=False).announced is None


def test_a_promotion_that_was_reported_without_a_claim_is_not_reported_again(nights):
    nights.run(1)
    (nights.workspace.registry / "announcements").delete()
    assert not nights.run(1).went_live


def test_a_model_is_judged_once_more_if_another_goes_live_while_it_is_judged_again(nights, monkeypatch):
    def overtaken(run, baseline, validated):
        if baseline == version(1):
            nights.run(2)
        return judge(run, baseline, validated)

    for number in (1, 2):
        nights.write_day(number)
    slow, judge = nights.prepare(3), rejudge_stage.judge
    nights.run(1)
    monkeypatch.setattr(rejudge_stage, "judge", overtaken)
    assert nights.publish(slow).went_live
    assert [baseline for baseline, _ in nights.judged] == [version(1), version(2)]
    assert nights.state().versions[version(3)].baseline == version(2)


@pytest.mark.parametrize(("overtaken", "launched"), [(False, ["publish"]), (True, ["rejudge", "publish"])])
def test_an_outdated_verdict_is_renewed_where_evaluate_runs_before_publish_starts(nights, overtaken, launched):
    nights.write_day(1)
    run, names = nights.prepare(2, "stages.evaluate.python=/opt/full/python"), []
    if overtaken:
        nights.run(1)
    run_stage(run, "publish", lambda _, name: names.append(name))
    assert [name for name in names if name in ("rejudge", "publish")] == launched
