"""Made-up logs, and a naive reference that looks at every event for every row."""

import csv
import datetime as dt
import math
import zoneinfo

import numpy as np
import pyarrow as pa
import yaml

from mlcore.config import load_config
from mlcore.data.events.rows import Look, rows_on
from mlcore.data.ingest.pieces import read_shards
from mlcore.storage.workspace import Workspace

DAY = dt.timedelta(days=1)
FIRST = dt.date(2024, 10, 20)
"""Chicago's clocks go back on day 14."""
TAKES = ["count", "sum", "mean", "min", "max", "last", "distinct", "since_last"]
ORDERS = {"path": "orders/{date}.csv", "time_column": "at"}
SAME = {"events": "orders", "by": "customer"}
CHURN = {
    "name": "shop",
    "task": "binary",
    "label": "returns",
    "events": {"orders": ORDERS},
    "data": {"each": {**SAME, "active": "5d"}, "window_days": 8},
    "outcome": {**SAME, "within": "3d"},
    "features": {"spend": {"type": "history", **SAME, "of": "amount", "take": ["count", "sum"], "over": ["4d"]}},
}


def day(number):
    return FIRST + number * DAY


def start_of(date, zone="UTC"):
    return dt.datetime.combine(date, dt.time(), zoneinfo.ZoneInfo(zone)).astimezone(dt.UTC)


def moved(moment, duration, zone, sign=-1):
    if duration.endswith("d"):
        return (moment.astimezone(zoneinfo.ZoneInfo(zone)) + sign * int(duration[:-1]) * DAY).astimezone(dt.UTC)
    return moment + sign * dt.timedelta(hours=int(duration[:-1]))


def made_up(seed, days=20, zone="UTC", a_day=40):
    """On a grid of half hours, so that times are equal and lie on cutoffs. A third are one customer's."""
    random, events = np.random.default_rng(seed), []
    for date in map(day, range(days)):
        slots = (start_of(date + DAY, zone) - start_of(date, zone)) // dt.timedelta(minutes=30)
        for _ in range(a_day):
            who = random.choice(["hot", None, f"c{int(random.exponential(12))}"], p=[0.33, 0.05, 0.62])
            amount = None if random.random() < 0.1 else round(float(random.integers(1, 12) * 1.1), 1)
            at = start_of(date, zone) + int(random.integers(slots)) * dt.timedelta(minutes=30)
            events.append({"at": at, "customer": who, "store": f"s{random.integers(2)}", "amount": amount})
    return events


def write_csv(file, rows, names=None):
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("w", newline="") as stream:
        writer = csv.DictWriter(stream, names or list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def write_days(folder, rows, zone="UTC"):
    dates = [row["at"].astimezone(zoneinfo.ZoneInfo(zone)).date() for row in rows]
    for date in set(dates):
        write_csv(folder / f"{date}.csv", [row for row, own in zip(rows, dates, strict=True) if own == date])


def pipeline(folder, **settings):
    """Keywords replace whole sections of CHURN."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "pipeline.yaml").write_text(yaml.safe_dump({**CHURN, **settings}, sort_keys=False))
    return load_config(folder / "pipeline.yaml")


def table_of(config, parsed):
    return read_shards([(Workspace.of(config).home / shard.path).url for shard in parsed.shards])


def rows_of(config, date):
    table = table_of(config, rows_on(config, date, Look()).partitions[0].reading.parsed)
    return table.select([field.name for field in table.schema if not pa.types.is_date(field.type)]).to_pylist()


def events_of(events, row, by=("customer",)):
    keys = [row[name] for name in by]
    return [] if None in keys else [each for each in events if [each[name] for name in by] == keys]


def summary(take, window, of, cutoff):
    """None for a missing value."""
    held = [each for each in window if of and each[of] is not None]
    values = [each[of] for each in held]
    if take in ("count", "distinct", "sum"):
        return len(window) if take == "count" else len(set(values)) if take == "distinct" else math.fsum(values)
    if take == "since_last":
        return (cutoff - max(each["at"] for each in window)) / DAY if window else None
    if not values:
        return None
    last = max((each["at"], each[of]) for each in held)[1]
    return {"mean": math.fsum(values) / len(values), "min": min(values), "max": max(values), "last": last}[take]


def history(events, name, feature, cutoff, zone="UTC"):
    """`events` are the row's own."""
    return {
        f"{name}_{take}_{over}": summary(
            take,
            [each for each in events if moved(cutoff, over, zone) <= each["at"] < cutoff],
            feature.get("of"),
            cutoff,
        )
        for take in feature["take"]
        for over in feature["over"]
    }
