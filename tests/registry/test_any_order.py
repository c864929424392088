"""Any order of plans, publishes, rollbacks, corrections and clean-ups leaves a whole live version."""

import datetime as dt
from contextlib import suppress

from hypothesis import strategies as st
from hypothesis.stateful import Bundle, RuleBasedStateMachine, consumes, invariant, rule

from mlcore.errors import ConfigError
from mlcore.pipeline.commands.gc import collect
from mlcore.pipeline.commands.intervene import rollback
from tests.any_order import run_in_any_order
from tests.registry.nights import Nights

DAYS = st.integers(1, 4)
MOSTLY = st.sampled_from([True, True, True, False])
RUN = {"number": DAYS, "model": st.integers(0, 1), "passes": MOSTLY, "promote": MOSTLY}


class Registry(RuleBasedStateMachine):
    unpublished = Bundle("unpublished")

    def __init__(self, nights):
        super().__init__()
        self.nights = nights
        # What is expected, kept apart from the registry's own fold.
        self.live = None
        self.latest_live_date = 0
        self.withdrawn = set()
        self.exports = {}

    @rule(target=unpublished, **RUN)
    def prepare(self, number, model, passes, promote):
        return self.nights.prepare(number, seed=model, passes=passes, promote=promote), passes and promote

    @rule(**RUN)
    def whole_run(self, **choices):
        self.publish(self.prepare(**choices))

    @rule(prepared=consumes(unpublished))
    def publish(self, prepared):
        run, entitled = prepared
        published = self.nights.publish(run)
        number, identity = published.version, (run.plan.date, run.stage("export").key)
        assert self.exports.setdefault(identity, number) == number
        assert len(set(self.exports.values())) == len(self.exports)
        in_order = number // 1000 >= self.latest_live_date and number > (self.live or 0)
        assert published.went_live == (entitled and in_order and number not in self.withdrawn)
        if published.went_live:
            self.live, self.latest_live_date = number, number // 1000

    @rule(data=st.data())
    def roll_back(self, data):
        target = data.draw(st.sampled_from([None, *self.exports.values()]))
        with suppress(ConfigError):
            done = rollback(self.nights.config(), target)
            assert done.live == target or (target is None and done.live < self.live)
            self.live = done.live
            self.withdrawn.update(done.withdrawn)

    @rule(days=st.sampled_from([0, 2]))
    def clean_up(self, days):
        collect(self.nights.config("retention.days=0"), now=dt.datetime.now(dt.UTC) + dt.timedelta(days=days))

    @rule(number=DAYS, value=st.integers(2, 3))
    def correct(self, number, value):
        self.nights.write_day(number, f"x,y\n{value},1\n")

    @invariant()
    def the_highest_number_is_live_and_whole(self):
        served = self.nights.served()
        assert list(map(str, served)) == self.nights.workspace.serving.children()
        assert max(served, default=None) == self.nights.state().live == self.live
        assert not self.withdrawn.intersection(served)


def test_any_order_leaves_a_whole_live_version_whose_date_only_a_rollback_moves_back(tmp_path, monkeypatch):
    def machine_in(folder):
        return Registry(Nights(folder, str(folder / "root")).replace_heavy_stages(monkeypatch))

    run_in_any_order(machine_in, tmp_path, sequences=20, steps=25)
