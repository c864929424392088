"""What history features gain, and what they cost.

flights   lateness from the schedule, without and with the departures up to an hour before
cdnow     who orders again, from the log alone, beside LightGBM on the same features made by hand
speed     12 history columns for a million rows from ten million events, beside DuckDB
"""

import argparse
import datetime as dt
import json
import logging
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import mlcore
from benchmarks.measuring import measure
from benchmarks.workload import PUBLIC_DATA

DAY = dt.timedelta(days=1)
LATER_DAYS = 20

FLIGHTS = """
name: {name}
task: binary
label: late
data: {{path: schedule.parquet, time_column: scheduled, window_days: 45}}
events:
  departures: {{path: departures.parquet, time_column: departed}}
# Storms are real days, and nobody is here to accept them.
validate: {{on_anomaly: warn}}
features:
  sched_dep_time: number
  sched_arr_time: number
  distance: number
  weekday: category
  carrier: category
  origin: category
  dest: category
"""
QUEUE = "  {0}_queue: {{type: history, events: departures, by: {0}, of: dep_delay, {1}}}\n"
QUEUE_WINDOWS = "take: [count, mean], over: [1h, 3h, 12h], delay: 1h"

CDNOW = """\
name: cdnow
task: binary
label: returns
events:
  orders: {path: orders.parquet, time_column: ordered}
data:
  each: {events: orders, by: customer, active: 90d}
outcome: {events: orders, by: customer, within: 14d, take: any}
features:
  orders: {type: history, events: orders, by: customer, take: [count, since_last], over: [28d, 90d, 180d]}
  spend: {type: history, events: orders, by: customer, of: amount, take: [sum, mean], over: [28d, 90d, 180d]}
"""

SPEED = """
name: speed
task: binary
label: clicked
data: {path: "rows/{date}.parquet"}
events:
  orders: {path: "orders/{date}.parquet", time_column: ordered}
features:
  spend: {type: history, events: orders, by: customer, of: amount, take: [count, sum, mean, max], over: [7d, 28d, 90d]}
"""
FIRST_DAY, LOG_DAYS, ROW_DAYS = dt.date(2024, 1, 1), 118, 28
LAST_DAY = FIRST_DAY + (LOG_DAYS - 1) * DAY


def flights(data: Path, folder: Path) -> None:
    from sklearn.metrics import roc_auc_score

    rows = pd.read_csv(data / "flights/flights.csv.gz").dropna(subset="dep_delay")
    midnight = pd.to_datetime(rows[["year", "month", "day"]])
    rows["scheduled"] = midnight + pd.to_timedelta(rows.hour * 60 + rows.minute, "min")
    rows["departed"] = rows.scheduled + pd.to_timedelta(rows.dep_delay, "min")
    rows["late"], rows["weekday"] = (rows.arr_delay > 15).astype(int), midnight.dt.day_name()
    keys = ["origin", "carrier", "dest", "tailnum"]
    rows[["departed", "dep_delay", *keys]].to_parquet(folder / "departures.parquet")
    known = ["scheduled", "sched_dep_time", "sched_arr_time", "distance", "weekday", *keys, "late"]
    schedule = rows.dropna(subset="arr_delay")[known].reset_index(drop=True)
    schedule.to_parquet(folder / "schedule.parquet")
    queues = "".join(QUEUE.format(key, QUEUE_WINDOWS) for key in keys)
    print(f"trained to   bare  with history  (AUC on the next {LATER_DAYS} days)")
    for date in (dt.date(2013, 4, 30), dt.date(2013, 7, 31)):
        days = schedule.scheduled.dt.date
        later, scores = schedule[(date < days) & (days <= date + LATER_DAYS * DAY)], []
        for name, more in (("bare", ""), ("history", queues)):
            (file := folder / f"{name}.yaml").write_text(FLIGHTS.format(name=name) + more)
            version = mlcore.run(file, date, promote=False).version
            scores.append(roc_auc_score(later.late, mlcore.predict(file, later, version).probability))
        print(f"{date}  {scores[0]:.3f}  {scores[1]:12.3f}  gain {scores[1] - scores[0]:+.3f}", flush=True)


def cdnow(master: Path, folder: Path) -> None:
    """`master` is CDNOW_master.txt, which the package `lifetimes` has."""
    import lightgbm
    from sklearn.metrics import roc_auc_score

    given = pd.read_csv(master, sep=r"\s+", header=0, names=["customer", "day", "cds", "amount"], dtype={"day": str})
    orders = given.assign(ordered=pd.to_datetime(given.day))[["customer", "ordered", "amount"]]
    orders.to_parquet(folder / "orders.parquet")
    (file := folder / "cdnow.yaml").write_text(CDNOW)
    print(f"run for     mlcore  LightGBM  (AUC on the next {LATER_DAYS} days; {len(CDNOW.splitlines())} lines of YAML)")
    for date in (dt.date(1997, 11, 1), dt.date(1998, 5, 15)):
        result = mlcore.run(file, date, promote=False)
        # The peer stops early on days that its training outcomes do not reach, and then learns from all the days.
        days, options = result.partitions, {"objective": "binary", "learning_rate": 0.05, "verbose": -1}
        train, valid, whole = (_dataset(_by_hand(orders, each)) for each in (days[:-17], days[-4:], days))
        stopping = [lightgbm.early_stopping(50, verbose=False)]
        rounds = lightgbm.train(options, train, 1000, [valid], callbacks=stopping).best_iteration
        later = _by_hand(orders, (date + number * DAY for number in range(1, LATER_DAYS + 1)))
        theirs = lightgbm.train(options, whole, rounds).predict(later.filter(like="_"))
        ours = mlcore.predict(file, later[["customer", "date"]], result.version).probability
        print(
            f"{date}  {roc_auc_score(later.returns, ours):6.3f}  {roc_auc_score(later.returns, theirs):8.3f}",
            flush=True,
        )


def _by_hand(orders: pd.DataFrame, days: Iterable[dt.date]) -> pd.DataFrame:
    frames = []
    for start in map(pd.Timestamp, days):
        age = (start - orders.ordered).dt.days
        rows = pd.DataFrame(index=pd.Index(orders.customer[age.between(1, 90)].unique(), name="customer"))
        for length in (28, 90, 180):
            recent = orders.assign(age=age)[age.between(1, length)].groupby("customer")
            found = recent.agg(
                count=("age", "size"), since=("age", "min"), sum=("amount", "sum"), mean=("amount", "mean")
            )
            rows = rows.join(found.add_suffix(f"_{length}")).fillna({f"count_{length}": 0, f"sum_{length}": 0})
        frames.append(rows.assign(date=start, returns=rows.index.isin(orders.customer[age.between(-13, 0)])))
    return pd.concat(frames).reset_index()


def _dataset(rows: pd.DataFrame) -> Any:
    import lightgbm

    return lightgbm.Dataset(rows.filter(like="_"), rows.returns)


def speed(folder: Path, scale: float) -> None:
    """Each side runs in a process of its own, so that its peak memory is its own."""
    random = np.random.default_rng(0)
    keys = pa.array([f"c{number}" for number in range(int(200_000 * scale))])
    events, rows = int(10_000_000 * scale) // LOG_DAYS, int(1_000_000 * scale) // ROW_DAYS
    for name in ("orders", "rows"):
        (folder / name).mkdir()
    for day in (FIRST_DAY + number * DAY for number in range(LOG_DAYS + 1)):
        times = np.datetime64(day, "us") + np.sort(random.integers(86_400_000_000, size=events))
        amounts = random.lognormal(3, 1, events).round(2)
        orders = {"customer": keys.take(random.integers(len(keys), size=events)), "ordered": times, "amount": amounts}
        pq.write_table(pa.table(orders), folder / f"orders/{day}.parquet")
        if day > LAST_DAY - ROW_DAYS * DAY:
            chosen = keys.take(random.choice(len(keys), rows, replace=False))
            columns = {"customer": chosen, "day": [day] * rows, "clicked": random.integers(2, size=rows)}
            pq.write_table(pa.table(columns), folder / f"rows/{day}.parquet")
    (folder / "speed.yaml").write_text(SPEED)
    print(f"{events * LOG_DAYS:,} events of {len(keys):,} keys, {rows * ROW_DAYS:,} rows")
    print(f"{'':44}{'wall s':>8}{'CPU s':>8}{'peak GB':>9}")
    for side in (*QUERIES, "mlcore"):
        found = measure([sys.executable, "-m", "benchmarks.history", "speed", f"--side={side}", f"--folder={folder}"])
        for step, (wall, cpu, peak) in found.result.items():
            print(f"{step:44}{wall:8.2f}{cpu:8.2f}{peak:9.2f}", flush=True)


def _columns(template: str) -> str:
    return ", ".join(template.format(days=days) for days in (7, 28, 90))


_ORDERS = f"(select * from 'orders/*.parquet' where ordered < date '{LAST_DAY}')"
_ROWS = f"(select * from 'rows/*.parquet' where day <= date '{LAST_DAY}')"
_IN = "(case when age <= {days} then amount end)"
_FRAME = "partition by customer order by day - date '2000-01-01' range between {days} preceding and 1 preceding"
_MEANS = _columns("s{days} / nullif(n{days}, 0) a{days}")
QUERIES = {
    "join and group": f"""
        with r as materialized (select row_number() over () id, * from {_ROWS}),
        pairs as (select id, day - ordered::date age, amount from r join {_ORDERS} using (customer)),
        found as (select id, {_columns(f"count{_IN} n{{days}}, sum{_IN} s{{days}}, max{_IN} m{{days}}")}
                  from pairs where age between 1 and 90 group by id)
        select customer, day, clicked, {_columns("coalesce(n{days}, 0) n{days}, coalesce(s{days}, 0) s{days}")},
            {_MEANS}, {_columns("m{days}")}
        from r left join found using (id)""",
    "window frames": f"""
        select customer, day, clicked, {_columns("count(amount) over w{days} n{days}")},
            {_columns("coalesce(sum(amount) over w{days}, 0) s{days}")}, {_MEANS},
            {_columns("max(amount) over w{days} m{days}")}
        from (select customer, ordered::date as day, amount, null as clicked from {_ORDERS}
              union all select customer, day, null, clicked from {_ROWS})
        window {_columns(f"w{{days}} as ({_FRAME})")}
        qualify clicked is not null""",
}


def _timed(steps: dict[str, Any], name: str, work: Callable[[], Any]) -> Any:
    wall, cpu = time.perf_counter(), time.process_time()
    result = work()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    steps[name] = time.perf_counter() - wall, time.process_time() - cpu, peak
    return result


def _duckdb(folder: Path, name: str) -> dict[str, Any]:
    import duckdb

    steps: dict[str, Any] = {}
    connection = duckdb.connect(config={"file_search_path": str(folder)})
    connection.execute("set enable_progress_bar = false")
    _timed(steps, f"DuckDB, {name}", lambda: connection.execute(f"copy ({QUERIES[name]}) to '{folder}/duckdb.parquet'"))
    return steps


def _mlcore(folder: Path) -> dict[str, Any]:
    """Reading and profiling the files comes first, as it does for any table. The history starts from its shards."""
    from mlcore.data.columns.declared import DAY as DAY_COLUMN
    from mlcore.data.events.logs import read_log
    from mlcore.data.events.needs import Span, role_of
    from mlcore.data.events.rows import EventRows
    from mlcore.data.ingest import parsing  # noqa: F401  Importing Beam and TFDV is no part of any step.
    from mlcore.data.ingest.pieces import read_shards
    from mlcore.data.sources.partitions import find_partitions

    config, steps = mlcore.load_config(folder / "speed.yaml"), dict[str, Any]()
    built = {}
    for night, date in (("first night", LAST_DAY), ("next night", LAST_DAY + DAY)):
        partitions = find_partitions(config, date)[0]
        events = [each for each in partitions if each.role == role_of("orders") and each.files]

        def read(date: dt.date = date, events: Any = events) -> None:
            read_log(config, "orders", events, Span(FIRST_DAY, date), {})

        def build(date: dt.date = date, partitions: Any = partitions) -> Any:
            rows = EventRows.of_run(config, partitions, date, {})
            return rows.build(rows.labelled_days)

        _timed(steps, f"mlcore, {night}: reading and profiling", read)
        built[date] = _timed(steps, f"mlcore, {night}: history", build)
    shards = built[LAST_DAY].partitions[-1].reading.parsed.shards
    ours = read_shards([f"{config.root}/{config.name}/{shard.path}" for shard in shards]).to_pandas()
    theirs = pq.read_table(folder / "duckdb.parquet", filters=[("day", "=", ours[DAY_COLUMN][0])]).to_pandas()
    both = ours.merge(theirs, on="customer", validate="1:1")
    assert len(both) == len(ours) == len(theirs)
    for take, letter in {"count": "n", "sum": "s", "mean": "a", "max": "m"}.items():
        for days in (7, 28, 90):
            np.testing.assert_allclose(both[f"spend_{take}_{days}d"], both[f"{letter}{days}"], rtol=1e-9)
    return steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("which", choices=["flights", "cdnow", "speed"])
    parser.add_argument("--data", type=Path, default=PUBLIC_DATA, help="For cdnow, the file CDNOW_master.txt.")
    parser.add_argument("--scale", type=float, default=1, help="For speed, the share of the full size.")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    logging.disable(logging.WARNING)
    if given.side:
        print(json.dumps(_mlcore(given.folder) if given.side == "mlcore" else _duckdb(given.folder, given.side)))
        return
    with tempfile.TemporaryDirectory() as folder:
        if given.which == "speed":
            speed(Path(folder), given.scale)
        else:
            {"flights": flights, "cdnow": cdnow}[given.which](given.data, Path(folder))


if __name__ == "__main__":
    main()
