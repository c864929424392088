"""After any sequence of runs, approvals, pins, promotions and rollbacks, each page says what holds then."""

import itertools
import re
from contextlib import suppress

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from mlcore.errors import ConfigError
from mlcore.pipeline.commands import intervene
from tests.airflow_provider.on_call import OnCall, header_of, text_of
from tests.any_order import run_in_any_order

DAYS = st.integers(2, 5)
MOSTLY = st.sampled_from([True, True, True, False])


class Pages(RuleBasedStateMachine):
    """Every reason is a word of its own, so a page that shows an outdated one is caught."""

    def __init__(self, shop):
        super().__init__()
        self.shop, self.config, self.count = shop, shop.config(), itertools.count()
        self.reports = {}
        # What is expected, kept apart from the registry's own fold.
        self.pin = self.rollback = self.failed_day = None
        self.latest_night = 0
        self.refusals = {}

    def word(self, kind):
        return f"{kind}{next(self.count)}x"

    def ran(self, run, number, failed=False):
        if run.plan.promote and number >= self.latest_night:
            self.latest_night, self.failed_day = number, number if failed else None

    @initialize()
    def two_nights(self):
        for number in (1, 2):
            self.night(number, True, True, None)

    @rule(number=DAYS, passes=MOSTLY, promote=MOSTLY, approved=st.sampled_from([None, True, False]))
    def night(self, number, passes, promote, approved):
        reason = self.word("answer")
        asked = approved is not None and passes and promote
        run = self.shop.night(number, passes=passes, promote=promote, answer=asked and (approved, "ana", reason))
        result = run.result()
        self.reports[run.report.url] = run.report, result.version
        if asked:
            self.refusals[result.version] = None if approved else reason
        self.rollback = None if result.went_live else self.rollback
        self.ran(run, number)

    @rule(number=DAYS)
    def failed_night(self, number):
        self.ran(self.shop.stopped(number), number, failed=True)

    @rule()
    def pin_or_unpin(self):
        self.pin = None if self.pin else self.word("pin")
        intervene.pin(self.config, reason=self.pin) if self.pin else intervene.unpin(self.config)

    @rule()
    def roll_back(self):
        reason, live = self.word("fault"), self.shop.state().live
        with suppress(ConfigError):
            if intervene.rollback(self.config, reason=reason, by="bo").withdrawn:
                self.rollback = f"Version {live} was rolled back: {reason}."

    @rule(data=st.data(), how=st.sampled_from(["undo", "live", "shadow"]))
    def undo_or_promote(self, data, how):
        state = self.shop.state()
        with suppress(ConfigError):
            if how == "undo":
                intervene.undo_rollback(self.config, reason="Undone")
            else:
                number = data.draw(st.sampled_from(sorted(state.versions)))
                intervene.promote(self.config, number, reason="Wanted", shadow=how == "shadow")
        self.rollback = self.rollback if self.shop.state().live == state.live else None

    @invariant()
    def every_page_is_true(self):
        state, troubles = self.shop.state(), self.shop.troubles()
        headers = [(header_of(report), number) for report, number in self.reports.values()]
        headers += [(header_of(self.shop.card(number)), number) for number in state.was_live]
        for header, number in headers:
            is_live = number == state.live
            assert (f"Version {number} is live" in header) == is_live
            assert ("was withdrawn" in header) == (number in state.withdrawn)
            assert (f"Version {number} is on trial" in header) == bool(state.trial and state.trial.version == number)
            assert set(re.findall(r"pin\d+x", header)) <= {self.pin}
            if is_live:
                assert not re.search("[Nn]ot served", header)
                assert (self.pin or "") in header
                assert re.findall(r"Version \d+ was rolled back: \w+\.", header) == [self.rollback] * bool(
                    self.rollback
                )
            elif header.startswith(("refused", "recorded")):
                assert header.startswith("refused") == bool(self.refusals.get(number))
                assert (self.refusals.get(number) or "") in header

        assert set(re.findall(r"pin\d+x", text_of(self.shop.html()))) == {self.pin} - {None}
        assert troubles.get("Rolled back", "").endswith(self.rollback or "")
        expected = {"Pinned": self.pin, "Rolled back": self.rollback, "Trial running": state.trial}
        assert {words for words, holds in expected.items() if holds} == expected.keys() & troubles.keys()
        if self.failed_day:
            assert ("Run failed" in troubles, "accept" in self.shop.actions()) == (True, True)


def test_every_page_says_what_holds_now(tmp_path, monkeypatch):
    def machine_in(folder):
        return Pages(OnCall(folder, str(folder / "root")).replace_heavy_stages(monkeypatch))

    run_in_any_order(machine_in, tmp_path, sequences=8, steps=12)
