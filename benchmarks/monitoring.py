"""How often the monitor raises an alert on undamaged days, and how soon it finds a fault.

`mlcore run` trains the default model once in every 56 days. The days that it serves are judged in memory, by the
functions that the monitor calls, so that hundreds of trials cost no more than those few trainings.
"""

import argparse
import datetime as dt
import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.optimize import brentq
from sklearn.metrics import roc_auc_score
from stand_in import GENERATED, generated
from workload import CATEGORIES, NUMBERS, PUBLIC_DATA, flights

import mlcore
from mlcore.data.columns.declared import columns_of
from mlcore.data.ingest.profiles import Profile, ProfileSettings
from mlcore.data.ingest.statistics import Profiler
from mlcore.evaluation.evidence import Evidence
from mlcore.monitoring.alerts import input_alerts, score_alerts
from mlcore.monitoring.figures import labelled_figures, prediction_quantiles
from mlcore.monitoring.history import RECENT_DAYS
from mlcore.monitoring.inputs import input_anomalies, prediction_drift
from mlcore.records.monitoring import MonitoredDay
from mlcore.serving.predictor import Predictor, load_model
from mlcore.storage import locate
from mlcore.tasks.scored import Scored
from mlcore.validation.drift import GoodDay

WINDOW_DAYS = 28
SERVES_DAYS = 56
LOSS = 0.05
Damage = Callable[[pd.DataFrame, np.ndarray], pd.DataFrame]
"""It gets a day's rows, and a mask of those to damage."""
Measured = tuple[MonitoredDay, Profile]


def damages(label: str, feature: str) -> dict[str, Damage]:
    def masked(name: str, values: Callable[[pd.Series], object]) -> Damage:
        return lambda rows, chosen: rows.assign(**{name: rows[name].mask(chosen, values(rows[name]))})

    return {
        f"{feature} zeroed": masked(feature, lambda _: 0),
        f"{feature} blanked": masked(feature, lambda _: np.nan),
        "labels flipped": masked(label, lambda cells: 1 - cells),
        f"{feature} shuffled": masked(feature, lambda cells: np.random.default_rng(0).permutation(cells)),
    }


@dataclass
class Watched:
    """The monitor's memory."""

    days: list[MonitoredDay] = field(default_factory=list)
    good: list[GoodDay] = field(default_factory=list)


class Feed:
    def __init__(self, folder: Path, rows: pd.DataFrame, label: str, features: dict[str, str], serves: int) -> None:
        self.label, self.features, self.serves = label, features, serves
        self.days = [day[[*features, label]] for _, day in rows.groupby("day")]
        self.dates: list[dt.date] = sorted(set(rows.day))
        (folder / "data").mkdir(parents=True, exist_ok=True)
        for date, day in zip(self.dates, self.days, strict=True):
            day.to_csv(folder / f"data/{date}.csv", index=False)
        settings = {"name": folder.name, "task": "binary", "label": label, "features": features}
        (folder / "pipeline.yaml").write_text(json.dumps(settings | {"data": {"path": "data/{date}.csv"}}))
        self.config = mlcore.load_config(folder / "pipeline.yaml")
        self.columns = [column for column in columns_of(self.config) if column.role == "feature"]
        self.profiling = ProfileSettings.of(self.config).model_copy(update={"columns": self.columns})
        self.models = [self._trained(folder, date) for date in self.dates[WINDOW_DAYS - 1 : -2 : serves]]
        self.served = range(WINDOW_DAYS, min(len(self.days), WINDOW_DAYS + serves * len(self.models)))

    def _trained(self, folder: Path, date: dt.date) -> Predictor:
        """In a store of its own, so that the run has no earlier version to monitor or to compare with."""
        store = folder / f"store-{date}"
        if not store.exists():
            mlcore.run(mlcore.load_config(folder / "pipeline.yaml", root=str(store)), date)
        return load_model(locate(max(store.glob("*/serving/[0-9]*"))))

    def table(self, rows: pd.DataFrame) -> pa.Table:
        kinds = {name: float if kind == "number" else object for name, kind in self.features.items()}
        return pa.Table.from_pandas(rows[list(kinds)].astype(kinds), preserve_index=False)

    def profile(self, rows: pd.DataFrame) -> Profile:
        profiler = Profiler(self.profiling)
        profiler.add(self.table(rows))
        return profiler.finish()[0]

    def model(self, number: int) -> Predictor:
        return self.models[(number - WINDOW_DAYS) // self.serves]

    def damaged(self, number: int, damage: Damage, share: float) -> pd.DataFrame:
        rows = self.days[number]
        return damage(rows, np.random.default_rng(number).random(len(rows)) < share)

    def measured(self, number: int, rows: pd.DataFrame) -> Measured:
        model = self.model(number)
        outputs = model.outputs(self.table(rows))
        figures = labelled_figures(Evidence(Scored(model.spec.label, rows[self.label].to_numpy(), outputs)), "auc")
        figures |= {"rows": len(rows), "predictions": prediction_quantiles(outputs[:, 1])}
        day = MonitoredDay(date=self.dates[number], version=1, metric="auc", direction="max", **figures)
        return day, self.profile(rows)

    def share_that_loses(self, damage: Damage) -> float:
        def auc(share: float) -> float:
            days = {number: self.damaged(number, damage, share) for number in self.served[::12]}
            scores = {number: self.model(number).outputs(self.table(rows))[:, 1] for number, rows in days.items()}
            return float(np.mean([roc_auc_score(days[number][self.label], scores[number]) for number in days]))

        whole = auc(0)
        return float(brentq(lambda share: whole - auc(share) - LOSS, 0, 1, rtol=0.03))

    def after(self, before: Watched, day: MonitoredDay, profile: Profile) -> Watched:
        anomalies = input_anomalies(day.date, profile, before.good, self.columns, self.config.validation)
        day = day.model_copy(update={"anomalies": anomalies, **prediction_drift(day, before.days)})
        good = before.good if anomalies else [*before.good, GoodDay(day.date, profile)]
        return Watched([*before.days, day][-RECENT_DAYS:], good[-WINDOW_DAYS:])

    def alerts(self, watched: Watched) -> list[str]:
        return [each.kind for each in input_alerts(watched.days) or score_alerts(watched.days, self.config.monitor)]


def undamaged(feed: Feed) -> dict[int, Watched]:
    """Prints the false alerts. Returns the monitor's memory on the eve of each day on which a trial may start."""
    watched = Watched(good=[GoodDay(feed.dates[each], feed.profile(feed.days[each])) for each in range(WINDOW_DAYS)])
    eves, raised, scores = {}, [], []
    for number in feed.served:
        if len(raised) >= 14 and not raised[-1]:
            eves[number] = watched
        watched = feed.after(watched, *feed.measured(number, feed.days[number]))
        raised.append(feed.alerts(watched))
        scores.append(watched.days[-1].score)
    listed = [f"{feed.dates[number]} {kinds[0]}" for number, kinds in zip(feed.served, raised, strict=True) if kinds]
    print(f"  undamaged, auc {np.mean(scores):.3f}, deviation {np.std(scores):.3f}: ", end="")
    print(f"alerts on {len(listed)} of {len(raised)} days ({len(listed) / len(raised):.1%}) {listed}", flush=True)
    return eves


def trials(feed: Feed, eves: dict[int, Watched], name: str, damage: Damage, share: float) -> None:
    days = {number: feed.measured(number, feed.damaged(number, damage, share)) for number in feed.served[14:]}

    def is_caught(start: int) -> bool:
        watched = eves[start]
        return any(feed.alerts(watched := feed.after(watched, *days[start + count])) for count in range(3))

    caught = [is_caught(start) for start in eves if start + 2 in days]
    print(
        f"  {name} in {share:.1%} of the rows, auc {np.mean([day.score for day, _ in days.values()]):.3f}: "
        f"an alert within 3 days in {np.mean(caught):.1%} of {len(caught)} trials",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=PUBLIC_DATA)
    parser.add_argument("--folder", type=Path, help="Keeps the trained models for the next time.")
    arguments = parser.parse_args()
    of_flights = dict.fromkeys(NUMBERS, "number") | dict.fromkeys(CATEGORIES, "category")
    feeds = {
        "flights": (flights(arguments.data), "late", of_flights, "dep_delay", SERVES_DAYS),
        "generated": (generated(0, 10_000, days=128, rows=300), "y", dict.fromkeys(GENERATED, "number"), "x6", 100),
    }
    with tempfile.TemporaryDirectory() as scratch:
        for name, (rows, label, features, strongest, serves) in feeds.items():
            print(name)
            feed = Feed((arguments.folder or Path(scratch)) / name, rows, label, features, serves)
            eves = undamaged(feed)
            for kind, damage in damages(label, strongest).items():
                share = feed.share_that_loses(damage)
                for times in (1, 2) if kind == "labels flipped" else (1,):
                    trials(feed, eves, kind, damage, times * share)


if __name__ == "__main__":
    main()
