"""Runs with a real plan, store and publish stage, whose training is replaced by a few labelled bytes.

That makes a run cost milliseconds, so that the registry can be taken through thousands of them.
"""

import datetime as dt
from dataclasses import dataclass, field
from pathlib import Path

from mlcore.config import load_config
from mlcore.pipeline.stages import publish as publish_stage
from mlcore.pipeline.stages import publish as rejudge_stage
from mlcore.pipeline.stages.plan import plan
from mlcore.records.data import ParsedPartition, SplitRule, TrainedRows
from mlcore.records.evaluation import Check, Evaluation
from mlcore.records.model import SPEC_FILE, LabelSpec, ModelSpec
from mlcore.records.run import StageRecord
from mlcore.records.training import ExampleFile, Exported, Refitted, Trained, Transformed
from mlcore.records.validation import Validated
from mlcore.registry.log import Registry
from mlcore.storage.fingerprints import fingerprint
from mlcore.storage.workspace import Workspace

MODEL_FILES = ("assets/vocabulary", "saved_model.pb", "variables/variables.data", "variables/variables.index")
LABEL = LabelSpec(task="binary", names=["y"])
PIPELINE = """
{name: p, task: binary, label: y, features: {x: number}, data: {path: 'data/{date}/*.csv', window_days: 3},
 train: {refit: false}}
"""


def day(number):
    return dt.date(2020, 1, 1) + dt.timedelta(days=number - 1)


def version(number, revision=1):
    return int(f"{day(number):%Y%m%d}{revision:03}")


@dataclass
class Nights:
    folder: Path
    root: str
    judged: list = field(default_factory=list)
    """The baseline and the validate key of each second judgement."""
    passes_again: bool = True
    release: int = 1
    """Each makes other weights of the same inputs."""

    def __post_init__(self):
        self.file = self.folder / "pipeline.yaml"
        self.file.write_text(PIPELINE)
        self.workspace = Workspace.of(self.config())

    def replace_heavy_stages(self, monkeypatch):
        monkeypatch.setattr(rejudge_stage, "validate", self._validate)
        monkeypatch.setattr(rejudge_stage, "judge", self._judge_again)
        return self

    def config(self, *overrides):
        return load_config(self.file, overrides, self.root)

    def state(self):
        return Registry(self.workspace).state()

    def write_day(self, number, text="x,y\n1,1\n"):
        file = self.folder / f"data/{day(number)}/part.csv"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)

    def prepare(self, number, *overrides, seed=0, passes=True, identity=None, aliases=(), refits=False, **options):
        """A run that has done every stage but publish."""
        if not (self.folder / f"data/{day(number)}").exists():
            self.write_day(number)
        run = plan(self.config(f"train.seed={seed}", *overrides), day(number), **options)
        validated = self._validate(run)
        key = fingerprint(validated.key, seed, run.plan.base_model, self.release)

        def transform(files):
            (files / "train-0").write_bytes(b"examples")
            (files / "graph/saved_model.pb").write_bytes(b"graph")
            examples = {"train": [ExampleFile(name="train-0", rows=1)]}
            return Transformed(
                rule=SplitRule(kind="days", first_day=day(number - 2), last_day=day(number)),
                **{"trained_rows": TrainedRows(days=None), "files": examples, "rows": {}, "inputs": [], "tensors": []},
                label=LABEL,
            )

        def train(_):
            base = run.plan.base_model
            return Trained(checkpoints=[], metric="auc", settings={}, network="", base_model=base, trained_rows=[])

        def export(files):
            for name in MODEL_FILES:
                (files / "model" / name).write_bytes(key.encode())
            spec = ModelSpec(family="network", inputs=[], label=LABEL)
            if run.config.publish.mlflow:  # Its signature is made of this.
                spec.write(files / "model" / SPEC_FILE)
            own, others = (next(iter(aliases), f"{key}-held-out"), []) if refits else (identity or key, aliases)
            return Exported(spec=spec, identity=own, aliases=others, trained_rows=[])

        def refit(files):
            export(files)
            return Refitted(identity=identity or key)

        outputs = {
            "validate": validated,
            "transform": self.workspace.outputs("transform", Transformed).obtain(validated.key, transform),
            "train": self.workspace.outputs("train", Trained).obtain(key, train),
            "export": self.workspace.outputs("export", Exported).obtain(key, export),
            "evaluate": self._verdict(key, run.plan.baseline, validated, passes, run.plan.skip_gate),
        }
        if refits:
            outputs["refit"] = self.workspace.outputs("refit", Refitted).obtain(f"{key}-refit", refit)
        for name, output in outputs.items():
            run.record_stage(name, StageRecord(key=output.key, seconds=0, cached=output.cached))
        return run

    def publish(self, run):
        output = publish_stage.publish(run)
        run.record_stage("publish", StageRecord(key=output.key, seconds=0, cached=output.cached))
        published = publish_stage.outcome(run, claim=True)
        published.write(run.folder / "result.json")
        return published

    def run(self, *arguments, **options):
        return self.publish(self.prepare(*arguments, **options))

    def served(self):
        """The versions that a server would try to load, lowest first. Each must be whole."""
        found = []
        for name in self.workspace.serving.children():
            folder = self.workspace.serving / name
            if (folder / "saved_model.pb").exists():
                export = self.state().versions[int(name)].outputs["export"]
                assert [(folder / file).read_bytes() for file in MODEL_FILES] == [export.encode()] * len(MODEL_FILES)
                found.append(int(name))
        return found

    def _validate(self, run):
        def parse(partition):
            key = fingerprint(partition.date, [file.digest for file in partition.files])
            parsed = ParsedPartition(key=key, date=partition.date, role=partition.role, shards=[], rows=1)
            return self.workspace.outputs("partition", ParsedPartition).obtain(key, lambda _: parsed).value

        partitions = [parse(partition) for partition in run.plan.partitions]
        validated = Validated(partitions=partitions, partition_keys=[each.key for each in partitions])
        return self.workspace.outputs("validate", Validated).obtain(fingerprint(validated), lambda _: validated)

    def _judge_again(self, run, baseline, validated):
        self.judged.append((baseline, validated.key))
        return self._verdict(run.stage("export").key, baseline, validated, self.passes_again, False)

    def _verdict(self, export, baseline, validated, passes, skipped):
        evaluation = Evaluation(
            passed=passes or skipped,
            gate_skipped=skipped,
            reason="Good." if passes else "Worse.",
            metric="auc",
            metrics={"auc": 0.75},
            baseline=baseline,
            checks=[Check(name="Baseline", outcome="passed" if passes else "failed", text="")],
        )
        key = fingerprint(export, validated.key, evaluation)
        return self.workspace.outputs("evaluate", Evaluation).obtain(key, lambda _: evaluation)
