"""Forecast errors beside their baselines: real weather, real bike rentals, and 2,000 generated shops.

Each case is a whole run with the default model and training settings. Errors are those of the held-out model on the
run's test windows.
"""

import argparse
import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

import mlcore
from mlcore.config import Pipeline
from mlcore.config.loading import with_overrides
from mlcore.data.columns.declared import SLICE
from mlcore.data.run_splits import splits_of
from mlcore.evaluation.metrics import compute_metrics
from mlcore.evaluation.scoring import score
from mlcore.learners.labelled import labelled
from mlcore.records.training import Exported
from mlcore.runs.run import Run, latest_run
from mlcore.serving.predictor import load_model

MONTH_ENDS = {"March": "2013-03-31", "June": "2013-06-30", "September": "2013-09-30", "December": "2013-12-30"}
Row = tuple[str, float, float]
"""A name, the model's MAE, and the baseline's."""


class Bench:
    def __init__(self, data: Path, work: Path, overrides: list[str]) -> None:
        self.data, self.work, self.overrides = data, work, overrides

    def config(self, name: str, **settings: Any) -> Pipeline:
        given = {"name": name, "task": "forecast", "root": str(self.work / "store"), **settings}
        return with_overrides(Pipeline.model_validate(given), self.overrides)

    def weather(self) -> Iterator[Row]:
        numbers = dict.fromkeys(["temp", "dewp", "wind_speed", "pressure"], "number")
        for month, date in MONTH_ENDS.items():
            config = self.config(
                f"weather-{month}",
                label="temp",
                features={**numbers, "time_hour": "timestamp"},
                data={"path": str(self.data / "weather/weather.csv.gz"), "window_days": 365},
                forecast={"input_window": 48, "horizon": 24, "series_key": "origin"},
                split={"test_days": 28},
            )
            metrics = mlcore.run(config, date).metrics
            yield f"weather, {month}, against a day earlier", metrics["mae"], metrics["naive_mae"]

    def bike(self) -> Iterator[Row]:
        rows = pd.read_csv(self.data / "bike/hour.csv.gz")
        rows["time"] = pd.to_datetime(rows.dteday) + pd.to_timedelta(rows.hr, "h")
        rows.to_csv(self.work / "bike.csv", index=False)
        config = self.config(
            "bike",
            label="cnt",
            features={"cnt": "number", "time": "timestamp", "workingday": "category"},
            data={"path": str(self.work / "bike.csv"), "window_days": 730},
            forecast={"input_window": 168, "horizon": 24, "known_future": ["workingday"]},
            split={"test_days": 14},
        )
        result = mlcore.run(config, "2012-09-30")
        yield "bike, against a day earlier", result.metrics["mae"], result.metrics["naive_mae"]
        # The same windows, with the naive forecast of another season.
        run = latest_run(config)
        splits = splits_of(run)
        weekly = splits.rule.model_copy(update={"windowing": splits.rule.windowing.model_copy(update={"season": 168})})
        windows = list(labelled(run, "test", replace(splits, rule=weekly)))
        yield "bike, against a week earlier", *_errors(run, windows)

    def shops(self) -> Iterator[Row]:
        generated_shops().to_parquet(self.work / "shops.parquet")
        config = self.config(
            "shops",
            label="sales",
            features={"sales": "number", "promotion": "number", "day": "timestamp"},
            data={"path": str(self.work / "shops.parquet"), "window_days": 180},
            forecast={"input_window": 28, "horizon": 7, "series_key": "shop", "known_future": ["promotion"]},
            gate={"slices": ["size"]},
        )
        mlcore.run(config, "2024-06-28")
        run = latest_run(config)
        windows = pa.concat_tables(labelled(run, "test"))
        for size in ("1 to 10", "10 to 100", "100 to 1,000"):
            chosen = windows.filter(pa.array(windows[SLICE + "size"].to_numpy() == size))
            yield f"shops of {size} a day, against a week earlier", *_errors(run, [chosen])


def generated_shops(shops: int = 2000, days: int = 180) -> pd.DataFrame:
    """Each shop has its own size, weekly pattern and drifting level. A promotion adds 50%, and noise is 10%."""
    random = np.random.default_rng(0)
    decades = random.uniform(0, 3, (shops, 1))
    week = random.normal(0, 0.2, (shops, 7))[:, np.arange(days) % 7]
    drift = random.normal(0, 0.01, (shops, days)).cumsum(axis=1)
    promotion = random.random((shops, days)) < 0.1
    sales = 10**decades * np.exp(week + drift + random.normal(0, 0.1, (shops, days))) * (1 + 0.5 * promotion)
    columns = {
        "shop": np.arange(shops).repeat(days),
        "size": np.array(["1 to 10", "10 to 100", "100 to 1,000"])[decades.astype(int).ravel()].repeat(days),
        "day": np.tile(pd.date_range("2024-01-01", periods=days), shops),
        "promotion": promotion.ravel().astype(int),
        "sales": sales.ravel(),
    }
    return pd.DataFrame(columns)


def _errors(run: Run, windows: list[pa.Table]) -> tuple[float, float]:
    """Of the held-out model. The served one was refitted on these windows."""
    metrics = compute_metrics(score(load_model(run.output("export", Exported).files / "model"), windows))
    return metrics["mae"], metrics["naive_mae"]


def main() -> None:
    cases = ["weather", "bike", "shops"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("MLCORE_DATA", "../shared/data"))
    parser.add_argument("--only", choices=cases, action="append")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="such as train.seed=1")
    args = parser.parse_args()
    print("| Case | MAE | Baseline | Lower by |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as work:
        bench = Bench(args.data.resolve(), Path(work), args.set)
        for case in args.only or cases:
            for name, error, baseline in getattr(bench, case)():
                print(f"| {name} | {error:#.3g} | {baseline:#.3g} | {1 - error / baseline:.1%} |", flush=True)


if __name__ == "__main__":
    main()
