"""How often the monitor raises an alert, and what `schedule.retrain: when_needed` saves and loses.

The figures, the alerts and the policy are the product's own. The model is a stand-in that always passes the gate.
"""

import argparse
import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from sklearn.metrics import roc_auc_score
from stand_in import WINDOW_DAYS, Feed, real_flights, sudden_drifts
from workload import PUBLIC_DATA

from mlcore.config.monitor import Monitor
from mlcore.config.schedule import Schedule
from mlcore.evaluation.evidence import Evidence
from mlcore.monitoring.alerts import score_alerts
from mlcore.monitoring.figures import labelled_figures
from mlcore.monitoring.retraining import LiveModel, decide
from mlcore.records.model import LabelSpec
from mlcore.records.monitoring import MonitoredDay
from mlcore.tasks.scored import Scored

LOSS = 0.05
FIRST = WINDOW_DAYS - 1
Damage = Callable[[pd.DataFrame, float, np.random.Generator], pd.DataFrame]


def shuffled(columns: list[str]) -> Damage:
    def damage(rows: pd.DataFrame, share: float, random: np.random.Generator) -> pd.DataFrame:
        chosen, order = random.random(len(rows)) < share, random.permutation(len(rows))
        return rows.assign(**{name: np.where(chosen, rows[name].to_numpy()[order], rows[name]) for name in columns})

    return damage


DAMAGES: dict[str, Damage] = {
    "labels of some rows shuffled": shuffled(["late"]),
    "labels of some rows flipped": lambda rows, share, random: rows.assign(
        late=rows.late ^ (random.random(len(rows)) < share)
    ),
    "dep_delay of some rows shuffled": shuffled(["dep_delay"]),
    "noise added to dep_delay": lambda rows, size, random: rows.assign(
        dep_delay=rows.dep_delay + random.normal(0, 100 * size, len(rows))
    ),
    "dep_delay of some rows zeroed": lambda rows, share, random: rows.assign(
        dep_delay=rows.dep_delay.mask(random.random(len(rows)) < share, 0)
    ),
}


def monitored(feed: Feed, trained: int, day: int, rows: pd.DataFrame | None = None) -> MonitoredDay:
    labels = (feed.days[day] if rows is None else rows)[feed.label].to_numpy()
    probability = feed.predict(trained, day, rows)
    label = LabelSpec(task="binary", names=[feed.label], classes=["0", "1"])
    figures = labelled_figures(Evidence(Scored(label, labels, np.column_stack([1 - probability, probability]))), "auc")
    return MonitoredDay(date=feed.dates[day], version=trained, metric="auc", direction="max", **figures)


def served_nightly(feed: Feed) -> list[MonitoredDay]:
    return [monitored(feed, day - 1, day) for day in range(FIRST + 1, len(feed.days))]


def damaged_days(feed: Feed, damage: Damage) -> list[MonitoredDay]:
    """Each day, damaged just enough to lose LOSS on average. The model does not learn from the damage."""
    days = range(FIRST + 1, len(feed.days))

    def auc(size: float) -> float:
        copies = {day: damage(feed.days[day], size, np.random.default_rng(day)) for day in days[::4]}
        return float(
            np.mean([roc_auc_score(x[feed.label], feed.predict(day - 1, day, x)) for day, x in copies.items()])
        )

    whole = auc(0)
    size = brentq(lambda size: whole - auc(size) - LOSS, 0, 0.4, xtol=0.002)
    return [monitored(feed, day - 1, day, damage(feed.days[day], size, np.random.default_rng(day))) for day in days]


def alert_rates(real: list[MonitoredDay], damaged: dict[str, list[MonitoredDay]]) -> None:
    raised = [bool(score_alerts(real[: end + 1], Monitor())) for end in range(len(real))]
    print(f"  days with an alert: {sum(raised)} of {len(raised)} ({np.mean(raised):.1%})")
    for name, days in damaged.items():
        # A trial starts on each day that has two weeks of history, and no alert of its own standing.
        starts = [start for start in range(14, len(real) - 6) if not raised[start - 1]]
        delays = np.array(
            [
                next((n for n in range(1, 8) if score_alerts(real[:start] + days[start : start + n], Monitor())), 8)
                for start in starts
            ]
        )
        loss = np.mean([before.score - after.score for before, after in zip(real, days, strict=True)])
        print(
            f"  {name}, loss {loss:.3f}: an alert within 3 days in {np.mean(delays <= 3):.1%} of {len(starts)} trials, "
            f"within 7 in {np.mean(delays <= 7):.1%}"
        )


def when_needed(feed: Feed, nightly: list[MonitoredDay]) -> None:
    live, days, trainings = FIRST, [], 1
    for day in range(FIRST + 1, len(feed.days)):
        days.append(monitored(feed, live, day))
        if decide(feed.dates[day], LiveModel(live, feed.dates[live]), days, Schedule().max_age_days, Monitor()).retrain:
            live, trainings = day, trainings + 1
    ours, theirs = (np.mean([day.score for day in each]) for each in (days, nightly))
    print(
        f"  when_needed: trained on {trainings} of {len(days) + 1} nights ({trainings / (len(days) + 1):.1%}); "
        f"next-day auc {ours:.4f}, against {theirs:.4f} nightly ({ours - theirs:+.4f})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=PUBLIC_DATA)
    data = parser.parse_args().data
    feeds = {
        "flights": functools.partial(real_flights, data),
        "generated, no drift": functools.partial(sudden_drifts, 0, every=10_000),
        "generated, a drift every 90 days": functools.partial(sudden_drifts, 1, every=90),
        "generated, a drift every 45 days": functools.partial(sudden_drifts, 2, every=45),
    }
    for name, load in feeds.items():
        print(name)
        feed = load()
        nightly = served_nightly(feed)
        if "every" not in name:
            damages = DAMAGES if name == "flights" else {}
            alert_rates(nightly, {kind: damaged_days(feed, damage) for kind, damage in damages.items()})
        when_needed(feed, nightly)


if __name__ == "__main__":
    main()
