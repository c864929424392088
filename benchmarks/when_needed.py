"""What `schedule.retrain: when_needed` saves and loses.

The figures, the alerts and the policy are the product's own. The model is a stand-in that always passes the gate.
"""

import argparse
import functools
from pathlib import Path

import numpy as np
from stand_in import WINDOW_DAYS, Feed, real_flights, sudden_drifts
from workload import PUBLIC_DATA

from mlcore.config.monitor import Monitor
from mlcore.config.schedule import Schedule
from mlcore.evaluation.evidence import Evidence
from mlcore.monitoring.figures import labelled_figures
from mlcore.monitoring.retraining import LiveModel, decide
from mlcore.records.model import LabelSpec
from mlcore.records.monitoring import MonitoredDay
from mlcore.tasks.scored import Scored

FIRST = WINDOW_DAYS - 1


def monitored(feed: Feed, trained: int, day: int) -> MonitoredDay:
    labels = feed.days[day][feed.label].to_numpy()
    probability = feed.predict(trained, day)
    label = LabelSpec(task="binary", names=[feed.label], classes=["0", "1"])
    figures = labelled_figures(Evidence(Scored(label, labels, np.column_stack([1 - probability, probability]))), "auc")
    return MonitoredDay(date=feed.dates[day], version=trained, metric="auc", direction="max", **figures)


def served_nightly(feed: Feed) -> list[MonitoredDay]:
    return [monitored(feed, day - 1, day) for day in range(FIRST + 1, len(feed.days))]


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
        "generated, a drift every 90 days": functools.partial(sudden_drifts, 1, every=90),
        "generated, a drift every 45 days": functools.partial(sudden_drifts, 2, every=45),
    }
    for name, load in feeds.items():
        print(name)
        feed = load()
        when_needed(feed, served_nightly(feed))


if __name__ == "__main__":
    main()
