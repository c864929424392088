"""mlcore beside its peers, on the M1, M3 and Tourism competitions, grocery sales and generated short series.

`forecast_peers.py` writes the folder that this reads. Each case is a whole run with default settings on the history,
and `predict` from its end. No model has seen the values that are scored.
"""

import argparse
import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

import mlcore
from mlcore.config import Pipeline
from mlcore.config.loading import with_overrides
from mlcore.records.training import Selected
from mlcore.runs.run import latest_run
from mlcore.serving.batch import predict_file
from mlcore.serving.model_choice import choose_model


@dataclass(frozen=True)
class Case:
    file: str
    season: int
    input_window: int
    horizon: int
    point: str = "median"


CASES = {
    "tourism-quarterly": Case("tourism-quarterly", 4, 12, 8),
    "tourism-monthly": Case("tourism-monthly", 12, 36, 24),
    "grocery": Case("grocery", 7, 56, 14),
    "grocery-mean": Case("grocery", 7, 56, 14, "mean"),
    "spend": Case("spend", 1, 12, 1),
    "trending-years": Case("trending-years", 1, 12, 6),
    "trending-quarters": Case("trending-quarters", 4, 12, 8),
    "few-short": Case("few-short", 4, 12, 8),
    # The peers read all of a series, so the window is long too: eight seasons, as `mlcore init` drafts.
    # Only m3-monthly and m3-quarterly have informed a default. Never tune on the others.
    **{
        f"{name}-{kind}": Case(f"{name}-{kind}", *sizes)
        for name in ("m1", "m3")
        for kind, sizes in {"yearly": (1, 12, 6), "quarterly": (4, 32, 8), "monthly": (12, 96, 18)}.items()
    },
}


def forecasts(name: str, rows: pd.DataFrame, work: Path, overrides: list[str]) -> pd.DataFrame:
    """The rows after the history, with mlcore's columns beside the peers'."""
    case, columns = CASES[name], ["series", "time", "value"]
    is_future = rows.drop(columns=columns).notna().any(axis=1)
    history, future = rows[~is_future], rows[is_future]
    history[columns].to_parquet(work / f"{name}.parquet", index=False)
    window = {"input_window": case.input_window, "horizon": case.horizon, "series_key": "series", "point": case.point}
    settings = {
        "name": name,
        "task": "forecast",
        "label": "value",
        "features": {"time": "timestamp"},
        "data": {"path": str(work / f"{name}.parquet"), "window_days": 20_000},
        "forecast": window | {"quantiles": [0.1, 0.5, 0.9]},
        "root": str(work / "store"),
    }
    config = with_overrides(Pipeline.model_validate(settings), overrides)
    result = mlcore.run(config, history.time.max().date())
    parts = []
    for start in sorted(set(future.time))[:: case.horizon]:
        rows[rows.time < start][columns].to_parquet(work / "input.parquet", index=False)
        predict_file(config, work / "input.parquet", work / "output.parquet", choose_model(config, result.version))
        parts.append(pd.read_parquet(work / "output.parquet").astype({"time": future.time.dtype}))
    changes = history.groupby("series").value.diff(case.season).abs()
    sizes = history.assign(change=changes).groupby("series").agg(scale=("change", "mean"), level=("value", "mean"))
    joined = future.merge(pd.concat(parts), on=["series", "time"], validate="1:1").join(sizes, on="series")
    assert len(joined) == len(future), "every step is forecast"
    blend = latest_run(config).output("select", Selected).value.checkpoint
    members = {each.name: [each.weight, each.scores["loss"], each.scores["mae"]] for each in blend.members}
    print(
        name,
        "weight, eval loss and MAE",
        json.dumps(members | {"blend": [1, blend.scores["loss"], blend.scores["mae"]]}),
    )
    return joined.assign(status=result.status)


def figures(rows: pd.DataFrame) -> dict[str, object]:
    rows, found = rows.assign(both=(rows.ets + rows.theta) / 2) if "ets" in rows else rows, {}
    for name in rows.columns.intersection(["prediction", "ets", "both", "lightgbm"]):
        errors, slow = rows[name] - rows.value, rows.level < 1
        found[name] = {
            "mase": (errors.abs() / rows.scale)[rows.scale > 0].mean(),
            "mae": errors.abs().mean(),
            "bias": errors.sum() / rows.value.sum(),
            "bias of slow sellers": errors[slow].sum() / rows.value[slow].sum() if slow.any() else None,
            "negative": (rows[name] < 0).mean(),
        }
    return {"status": rows.status.iloc[0], **found, "coverage": rows.value.between(rows.p10, rows.p90).mean()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", choices=CASES, action="append")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="such as train.seed=1")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        for name in args.only or [name for name in CASES if (args.folder / f"{CASES[name].file}.parquet").exists()]:
            rows = pd.read_parquet(args.folder / f"{CASES[name].file}.parquet")
            print(name, json.dumps(figures(forecasts(name, rows, Path(work), args.set))), flush=True)


if __name__ == "__main__":
    main()
