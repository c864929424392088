"""How often the gate rejects an equal model, how often a worse one, and what it costs.

seeds       trains on the flights with several seeds, and judges every ordered pair of those models
simulation  judges made-up scores of a known AUC
nights      judges a line of equal models, each against the live one and the best recent one
cost        times the verdict on made-up scores, in CPU seconds
"""

import argparse
import itertools
import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import expit, ndtri

from mlcore.config import Pipeline
from mlcore.config.gate import Gate
from mlcore.evaluation.evidence import EarlierScores, Evidence
from mlcore.evaluation.gate import Rules
from mlcore.evaluation.judging import decide
from mlcore.evaluation.metric_names import direction_of
from mlcore.evaluation.scoring import score
from mlcore.learners.labelled import labelled
from mlcore.pipeline.stages.plan import plan
from mlcore.pipeline.stages.runner import run_stage
from mlcore.records.model import LabelSpec
from mlcore.records.training import Exported
from mlcore.serving.predictor import load_model
from mlcore.tasks.scored import Scored

NUMBERS = ["hour", "sched_dep_time", "sched_arr_time", "distance", "dep_delay"]
CATEGORIES = ["weekday", "carrier", "origin", "dest"]
SLICES = ["carrier", "origin"]
DATES = ["2013-03-31", "2013-05-31", "2013-06-30"]
POSITIVES = 0.25
LABEL = LabelSpec(task="binary", names=["late"], classes=["0", "1"], shares=[1 - POSITIVES, POSITIVES])


def write_flights(data: Path, folder: Path) -> None:
    rows = pd.read_csv(data / "flights/flights.csv.gz").dropna(subset="arr_delay")
    days = pd.to_datetime(rows[["year", "month", "day"]])
    rows = rows.assign(weekday=days.dt.weekday, late=(rows.arr_delay > 15).astype(int))
    for day, flights in rows[["late", *NUMBERS, *CATEGORIES]].groupby(days.dt.date):
        flights.to_csv(folder / f"{day}.csv", index=False)


def trained(folder: Path, date: str, seed: int) -> Evidence:
    """One model's scores on the test split, for the network with default settings."""
    settings = {
        "name": "flights",
        "task": "binary",
        "label": "late",
        "features": dict.fromkeys(NUMBERS, "number") | dict.fromkeys(CATEGORIES, "category"),
        "data": {"path": "{date}.csv"},
        "model": {"type": "network"},
        "train": {"seed": seed},
    }
    run = plan(Pipeline.model_validate(settings, context={"folder": folder}), date)
    run_stage(run, "export")
    rows = pa.concat_tables(labelled(run, "test"))
    model = load_model(run.output("export", Exported).files / "model")
    return Evidence(score(model, [rows]), slice_columns={name: rows[name] for name in SLICES})


def with_rivals(models: list[Evidence], aucs: list[float], new: int, old: int) -> Evidence:
    """The best recent version is the other seed that does best on these very rows, which is the hardest case."""
    best = max((each for each in range(len(models)) if each != new), key=aucs.__getitem__)
    earlier = [EarlierScores(2, models[old].candidate), EarlierScores(1, models[best].candidate)]
    return replace(models[new], earlier=earlier)


def seeds(data: Path, dates: list[str], count: int, metrics: list[str]) -> None:
    with tempfile.TemporaryDirectory() as name:
        write_flights(data, Path(name))
        for date in dates:
            models = [trained(Path(name), date, seed) for seed in range(count)]
            aucs = [decide(each, Rules(Gate(), "auc", "max")).metrics["auc"] for each in models]
            print(f"{date}: {len(models[0].candidate):,} test rows, AUC {min(aucs):.4f} to {max(aucs):.4f}")
            pairs = [with_rivals(models, aucs, new, old) for new, old in itertools.permutations(range(count), 2)]
            for metric in metrics:
                direction = direction_of(metric)
                verdicts = [decide(each, Rules(Gate(), metric, direction)) for each in pairs]
                rejected = sum(not each.passed for each in verdicts)
                strict = sum(not decide(each, Rules(Gate(tolerance=0), metric, direction)).passed for each in pairs)
                judged = sum(each.outcome != "not judged" for each in verdicts[0].slices)
                print(
                    f"  {metric:9} {rejected} of {len(pairs)} pairs rejected, with {judged} slices judged; "
                    f"{strict} with no tolerance"
                )


def made_up(rng: np.random.Generator, rows: int, aucs: tuple[float, float], correlation: float) -> Evidence:
    """Normal scores for each class, as far apart as each AUC needs, whose noise the two models partly share."""
    targets, shared = (rng.random(rows) < POSITIVES).astype(int), rng.normal(size=rows)

    def scored(auc: float) -> Scored:
        noise = np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * rng.normal(size=rows)
        positive = expit(noise + np.sqrt(2) * ndtri(auc) * (targets - 0.5)).astype(np.float32)
        return Scored(LABEL, targets, np.stack([1 - positive, positive], axis=1))

    return Evidence(scored(aucs[0]), [EarlierScores(1, scored(aucs[1]))])


def simulation(trials: int) -> None:
    rng = np.random.default_rng(0)
    for correlation, auc in itertools.product((0.9, 0.5, 0.0), (0.89, 0.91)):
        pairs = (made_up(rng, 10_000, (auc, 0.91), correlation) for _ in range(trials))
        rejected = sum(not decide(each, Rules(Gate(), "auc", "max")).passed for each in pairs)
        print(f"AUC {auc} against 0.91, correlation {correlation}: {rejected / trials:.1%} of {trials} rejected")


def nights(count: int) -> None:
    """Each model has a skill of its own, as seeds have, and each night has new test rows."""
    rng = np.random.default_rng(0)
    kinds = [("binary", 0.001), ("binary", 0.002), ("regression", 0.005), ("long tail", 0.005)]
    for rows, (task, spread) in itertools.product((1700, 20_000), kinds):
        metric = "auc" if task == "binary" else "rmse"
        skill, live, best, rejected = rng.normal(0, spread, count + 1), 0, None, 0
        for night in range(1, count + 1):
            candidate, baseline, earlier = equal_models(rng, task, rows, skill[[night, live, best or 0]])
            recent = [] if best is None else [EarlierScores(best, earlier)]
            evidence = Evidence(candidate, [EarlierScores(live, baseline), *recent])
            verdict = decide(evidence, Rules(Gate(beat_trivial=False), metric, direction_of(metric)))
            rejected += not verdict.passed
            if verdict.passed:
                is_recent = verdict.best is not None and night - verdict.best < Gate().recent_versions
                live, best = night, verdict.best if is_recent else None
        print(f"{task}, skills of sd {spread}, {rows:,} test rows: {rejected} of {count} nights rejected")


def equal_models(rng: np.random.Generator, task: str, rows: int, skills: np.ndarray) -> list[Scored]:
    """A skill is added to the AUC, or as a share to the error."""
    shared, signal = rng.normal(size=(2, rows))
    noises = np.sqrt(0.9) * shared + np.sqrt(0.1) * rng.normal(size=(len(skills), rows))
    if task == "binary":
        targets = (rng.random(rows) < POSITIVES).astype(int)
        positives = expit(noises + np.sqrt(2) * ndtri(0.93 + skills)[:, None] * (targets - 0.5))
        return [Scored(LABEL, targets, np.stack([1 - each, each], axis=1)) for each in positives]
    values = signal if task == "regression" else signal + rng.lognormal(0, 1.5, rows) - np.exp(1.5**2 / 2)
    label = LabelSpec(task="regression", names=["y"], mean=[0], scale=[1])
    return [Scored(label, values, signal + each) for each in 0.5 * noises * (1 + skills[:, None])]


def cost() -> None:
    rng = np.random.default_rng(0)
    for rows in (70_000, 700_000):
        columns = {f"of {values}": pa.chunked_array([rng.integers(values, size=rows)]) for values in (3, 16)}
        evidence = replace(made_up(rng, rows, (0.91, 0.91), 0.9), slice_columns=columns)
        started = time.process_time()
        verdict = decide(evidence, Rules(Gate(), "auc", "max"))
        print(f"{rows:,} rows, {len(verdict.slices)} slices: {time.process_time() - started:.2f} s of CPU")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["seeds", "simulation", "nights", "cost"])
    parser.add_argument("--data", type=Path, default=os.environ.get("MLCORE_DATA", "../shared/data"))
    parser.add_argument("--dates", nargs="+", default=DATES)
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--metrics", nargs="+", default=["auc"])
    parser.add_argument("--trials", type=int, default=500)
    arguments = parser.parse_args()
    if arguments.part == "seeds":
        seeds(arguments.data, arguments.dates, arguments.seeds, arguments.metrics)
    elif arguments.part == "simulation":
        simulation(arguments.trials)
    elif arguments.part == "nights":
        nights(arguments.trials)
    else:
        cost()


if __name__ == "__main__":
    main()
