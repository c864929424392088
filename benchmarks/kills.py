"""Kills a night's run, a rollback, its undoing and gc with SIGKILL at random moments, while a reader watches.

    python -m benchmarks.kills [--kills 300] [--seed 0] [--no-mlflow]

The model is the default one, with its refit, and it is published to an MLflow server too, which `make tools` installs.
Each piece of work is killed several times over and then left to finish. The exit status is 1 if the reader met a
version that did not load or gave other predictions, or if the work ended otherwise than it does undisturbed.
Every process is forked from a parent that has imported the libraries but has not used them. Linux only.
"""

import argparse
import datetime as dt
import hashlib
import importlib
import itertools
import json
import multiprocessing
import os
import random
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

import mlcore
from mlcore.pipeline.commands import gc, intervene
from mlcore.pipeline.stages.preloading import import_libraries
from mlcore.pipeline.targets import targets_behind
from mlcore.registry.log import Registry
from mlcore.storage.workspace import Workspace
from tests.registry.targets.mlflow_server import running_mlflow

STAGES = ["plan", "validate", "transform", "train", "select", "export", "evaluate", "refit", "publish", "report"]
KILLS_A_ROUND = {"train": 2, "refit": 3, "publish": 3, "rollback": 2, "undo": 2, "gc": 2}
"""The others get one."""
FIRST, SECOND = dt.date(2020, 1, 4), dt.date(2020, 1, 5)
PIPELINE = """\
name: tiny
task: binary
label: y
features: {x: number, kind: category}
data: {path: "data/{date}/*.csv", window_days: 4}
split: {eval_days: 1, test_days: 1}
model: {hidden_units: [8]}
train: {epochs: 6, learning_rate: 0.05}
"""
SETTINGS = {"model.type": "auto", "train.epochs": 3, "gate.tolerance": 1}
FORK = multiprocessing.get_context("fork")


def write_project(folder):
    """A pipeline file and five small days of data."""
    draw = random.Random(0)
    for age in range(5):
        xs = [draw.gauss(0, 1) for _ in range(200)]
        rows = [f"{x:.3f},{draw.choice('abc')},{int(x + draw.gauss(0, 0.5) > 0)}\n" for x in xs]
        file = folder / f"data/{SECOND - dt.timedelta(days=age)}/part.csv"
        file.parent.mkdir(parents=True)
        file.write_text("x,kind,y\n" + "".join(rows))
    (folder / "pipeline.yaml").write_text(PIPELINE)
    return folder / "pipeline.yaml"


def live_predictions(serving):
    """The highest number in a serving folder, and what that model predicts."""
    number = max(int(folder.name) for folder in Path(serving).iterdir())
    return number, predictions(f"{serving}/{number}")


def predictions(folder):
    """By TensorFlow alone."""
    import tensorflow as tf

    model = tf.saved_model.load(str(folder))
    found = model.signatures["serving_default"](x=tf.constant([-1.0, 0.1, 0.7]), kind=tf.constant(["a", "b", "new"]))
    return found["probability"].numpy().tolist()


class Child:
    """A call in a forked process with a process group of its own."""

    def __init__(self, function, *arguments):
        self._answer, sender = FORK.Pipe(duplex=False)

        def work():
            os.setpgid(0, 0)
            try:
                sender.send((function(*arguments), None))
            except Exception:
                sender.send((None, traceback.format_exc()))

        self.process = FORK.Process(target=work)
        self.process.start()
        sender.close()
        with suppress(ProcessLookupError):
            os.setpgid(self.process.pid, self.process.pid)

    def result(self):
        value, error = self._answer.recv()
        self.process.join()
        if error:
            raise RuntimeError(error)
        return value

    def kill(self):
        """False if the call had ended already."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.join()
        with suppress(EOFError):
            self.result()
            return False
        return True


def keep_reading(serving, stop):
    """Reads the top version's files again and again, and loads each content that is new. Returns every outcome."""
    reads, known, last = [], {}, False
    while not last:
        last = stop.wait(0.05)
        folder = max(Path(serving).iterdir(), key=lambda each: int(each.name))
        try:
            before = folder.stat().st_ino
            files = {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}
            if folder.stat().st_ino != before:
                continue
        except FileNotFoundError:
            if not folder.exists():  # It was withdrawn meanwhile.
                continue
            files = {}
        digest = hashlib.sha256(b"".join(bytes(name) + content for name, content in sorted(files.items()))).digest()
        if digest not in known:
            known[digest] = predictions_from(files)
        reads.append((int(folder.name), known[digest]))
    return reads, len(known)


def predictions_from(files):
    with tempfile.TemporaryDirectory() as copy:
        for name, content in files.items():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            (copy / name).write_bytes(content)
        try:
            return predictions(copy)
        except Exception as error:
            return repr(error)


def night(config, date=SECOND):
    """Returns when each stage ended."""
    result = mlcore.run(config, date)
    assert result.status == "live" and result.trained_through == date, result.reason
    folder = Path(result.report_path).parent
    return [(folder / f"stages/{name}.json").stat().st_mtime for name in STAGES[:-1]]


def roll_back(config):
    """To a named version, so that doing it twice goes no further."""
    intervene.rollback(config, sorted(Registry(Workspace.of(config)).state().versions)[-2])


def undo(config):
    registry = Registry(Workspace.of(config))
    if registry.state().rollbacks or targets_behind(config, registry, registry.state()):
        intervene.undo_rollback(config, reason="It was sound.")


def collect(config):
    gc.collect(config, now=dt.datetime.now(dt.UTC) + dt.timedelta(days=100))


WORK = {"night": night, "rollback": roll_back, "undo": undo, "gc": collect}


def standing(config):
    """All that must be the same whether or not the work was killed on the way."""
    workspace = Workspace.of(config)
    state = Registry(workspace).state()
    found = {
        "log": [(entry.live, entry.withdrawn, entry.restored, entry.removed) for entry in state.history],
        "serving": workspace.serving.children(),
        "exports": [(workspace.home / state.versions[each].model / "saved_model.pb").exists() for each in state.served],
    }
    if settings := config.publish.mlflow:
        from mlflow import MlflowClient

        client = MlflowClient(settings.tracking_uri, settings.tracking_uri)
        versions = client.search_model_versions(f"name='{settings.model}'")
        found["mlflow"] = sorted((each.tags["mlcore.version"], each.tags["mlcore.status"]) for each in versions)
        found["alias"] = client.get_model_version_by_alias(settings.model, settings.alias).tags["mlcore.version"]
    return found


def kill_in(work, part, delay, config):
    """Start the work, and kill it this long after that part began. Returns the part that it died in, if it did."""
    runs = Path(Workspace.of(config).runs.url)
    earlier = set(runs.iterdir())

    def reached():
        done = {
            record.stem for folder in set(runs.iterdir()) - earlier for record in folder.glob("[0-9]*/stages/*.json")
        }
        return next(name for name in STAGES if name not in done) if work == "night" else work

    victim = Child(WORK[work], config)
    while work == "night" and STAGES.index(reached()) < STAGES.index(part) and victim.process.is_alive():
        time.sleep(0.005)
    time.sleep(delay)
    return reached() if victim.kill() else None


def undisturbed(config):
    """For each piece of work, the seconds that its parts take and how it leaves things. And every model's outputs."""
    serving, seconds, standings = Workspace.of(config).serving.url, {}, {}
    expected = dict([Child(live_predictions, serving).result()])
    for work, function in WORK.items():
        started = time.time()
        ends = [started, *(Child(function, config).result() or []), time.time()]
        seconds[work] = dict(zip(STAGES if work == "night" else [work], np.diff(ends), strict=True))
        standings[work] = Child(standing, config).result()
        expected.update([Child(live_predictions, serving).result()])
    return seconds, standings, expected


def measure(folder, kills, draw, mlflow):
    file, root, saved = write_project(folder), folder / "root", folder / "two-nights"
    # So that gc has a version to remove.
    for date in (FIRST - dt.timedelta(days=1), FIRST):
        Child(night, mlcore.load_config(file, SETTINGS, root=root), date).result()
    shutil.copytree(root, saved)
    names = (f"round{number}" for number in itertools.count())

    def restored():
        shutil.rmtree(root)
        shutil.copytree(saved, root)
        name = next(names)
        target = {"publish.mlflow": {"tracking_uri": mlflow, "model": name, "experiment": name}} if mlflow else {}
        return mlcore.load_config(file, SETTINGS | target, root=root)

    seconds, standings, expected = undisturbed(restored())
    hits, reads, loads, faults = Counter(), 0, 0, []
    while hits.total() < kills:
        config, stop = restored(), FORK.Event()
        reader = Child(keep_reading, Workspace.of(config).serving.url, stop)
        try:
            for work, parts in seconds.items():
                aims = [part for part in parts for _ in range(KILLS_A_ROUND.get(part, 1))]
                hit = []
                for part in aims if kills >= len(STAGES) else draw.sample(aims, 1):
                    if hits.total() < kills and (died := kill_in(work, part, draw.uniform(0, parts[part]), config)):
                        hit.append(died)
                        hits[died] += 1
                        time.sleep(0.1)  # For the reader to see what the kill has left.
                Child(WORK[work], config).result()
                if (found := Child(standing, config).result()) != standings[work]:
                    faults.append(f"After kills in {hit}, {work} ended with {found} and not {standings[work]}.")
        except RuntimeError as error:
            faults.append(f"After kills in {hit}, {work} failed: {error}")
        finally:
            stop.set()
            seen, distinct = reader.result()
        reads, loads = reads + len(seen), loads + distinct
        wrong = ((number, found) for number, found in seen if not agrees(found, expected.get(number)))
        faults += dict.fromkeys(f"The reader got {found} from version {number}." for number, found in wrong)
        print(f"{hits.total()} of {kills} kills, {len(faults)} faults", file=sys.stderr, flush=True)
        if len(faults) > kills:
            break
    return {"kills": hits.total(), "by_stage": hits, "reads": reads, "loads": loads, "faults": faults}


def agrees(found, expected):
    return isinstance(found, list) and expected is not None and np.allclose(found, expected, rtol=0, atol=1e-6)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-mlflow", action="store_true", help="publish to the serving folder alone")
    arguments = parser.parse_args()
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    import_libraries()
    for module in ["lightgbm", "mlcore.api", "mlcore.learners.exporting", *["mlflow"] * (not arguments.no_mlflow)]:
        importlib.import_module(module)
    with ExitStack() as stack:
        # What a killed run leaves among the temporary files goes with the rest.
        tempfile.tempdir = stack.enter_context(tempfile.TemporaryDirectory(prefix="mlcore-kills-"))
        folder = Path(tempfile.tempdir)
        mlflow = None if arguments.no_mlflow else stack.enter_context(running_mlflow(folder))
        figures = measure(folder, arguments.kills, random.Random(arguments.seed), mlflow)
    print(json.dumps(figures, indent=2))
    return bool(figures["faults"])


if __name__ == "__main__":
    sys.exit(main())
