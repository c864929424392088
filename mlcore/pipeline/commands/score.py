"""Looks at one model outside the gate: its scores on splits and named sets, and the features that it depends on."""

import datetime as dt
import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from mlcore.config import Pipeline
from mlcore.config.messages import choices_hint
from mlcore.data.ingest.eval_sets import files_of_set, parse_eval_set
from mlcore.data.ingest.splits import Splits
from mlcore.data.ingest.wild_labels import screened
from mlcore.data.readers.settings import parse_settings
from mlcore.data.run_splits import splits_of
from mlcore.errors import ConfigError, DataError
from mlcore.evaluation.metrics import compute_metrics
from mlcore.evaluation.scoring import score
from mlcore.evaluation.user_metrics import user_metrics
from mlcore.learners.labelled import labelled
from mlcore.learners.trained_on import seen_test_rows
from mlcore.pipeline.commands.check import drafted_through
from mlcore.pipeline.stages.export import export_checkpoint
from mlcore.pipeline.stages.plan import draft_plan
from mlcore.records.base import Record
from mlcore.records.data import SPLITS, ParsedPartition
from mlcore.records.evaluation import IMPORTANCE_FILE, Evaluation, Importance
from mlcore.records.registry import Version
from mlcore.registry.log import Registry
from mlcore.registry.targets.serving_folder import held_out_model, model_location
from mlcore.runs.run import Run, latest_run
from mlcore.serving.model_choice import choose_model
from mlcore.storage import Location, locate
from mlcore.storage.workspace import Workspace

log = logging.getLogger(__name__)


class SetScores(Record):
    examples: int
    metrics: dict[str, float | None]


class Scores(Record):
    """What `mlcore score --json` prints."""

    version: int | None = None
    checkpoint: int | None = None
    date: dt.date
    """Of the run whose splits were used."""
    sets: dict[str, SetScores]
    model_path: str


@dataclass(frozen=True)
class EvalSets:
    """A run's splits, and named sets that have been parsed into `folder`."""

    run: Run
    names: Sequence[str]
    named: dict[str, ParsedPartition]
    folder: Location

    def tables(self, name: str) -> Iterator[pa.Table]:
        if split := next((each for each in SPLITS if each == name), None):
            return labelled(self.run, split)
        rule = splits_of(self.run).rule.model_copy(update={"ready_made": ["test"], "wild_labels": []})
        splits = screened(Splits(self.run.config, self.folder, [self.named[name]], rule))
        for wild in splits.rule.wild_labels:
            log.warning("%s: %s", name, wild)
        return labelled(self.run, "test", splits)

    def score(self, model: Location) -> dict[str, SetScores]:
        from mlcore.features.pretrained.embedding import cache_of
        from mlcore.serving.predictor import load_model

        loaded, scores = load_model(model, cache_of(self.run)), {}
        extra = user_metrics(self.run.config, self.run.plan.module)
        for name in self.names:
            try:
                scored = score(loaded, self.tables(name), self.run.config.weight, extra)
            except DataError as error:
                raise DataError(f"{name}: {error}") from None
            scores[name] = SetScores(examples=len(scored), metrics=compute_metrics(scored))
        return scores


@contextmanager
def eval_sets(config: Pipeline, run: Run, names: Sequence[str], usual: Sequence[str]) -> Iterator[EvalSets]:
    """The sets in `names`, or else the `usual` splits and every named set. Those are today's, from `config`."""
    check_set_names(config, names)
    has_eval = splits_of(run).rule.has_eval
    if "eval" in names and not has_eval:
        raise ConfigError("The eval split is switched off. Score on test, or on a set of `data.eval_sets`.")
    names = names or [*(name for name in usual if name != "eval" or has_eval), *config.data.eval_sets]
    settings = parse_settings(run.config, run.plan.code)
    planned = {file.url for partition in run.plan.partitions for file in partition.files}
    with tempfile.TemporaryDirectory(prefix="mlcore-") as folder:
        named = {}
        for name in (each for each in names if each not in SPLITS):
            if shared := planned.intersection(file.url for file in files_of_set(config, name, run.plan.date)):
                log.warning("score: %s is also among the run's own files, so %s is not held out", min(shared), name)
            named[name] = parse_eval_set(config, name, run.plan.date, settings, Path(folder))
        yield EvalSets(run, names, named, locate(folder))


def check_set_names(config: Pipeline, names: Sequence[str]) -> None:
    known = [*SPLITS, *config.data.eval_sets]
    for name in names:
        if name not in known:
            raise ConfigError(f"There is no split or set {name!r}. {choices_hint(name, known)}")


def score_model(
    config: Pipeline, version: int | None, step: int | None, date: dt.date | None, names: Sequence[str] = ()
) -> Scores:
    """Score a checkpoint of the newest training, a version, or else the live model."""
    check_set_names(config, names)
    if step is not None:
        run = latest_run(config, date, done="train")
        model = for_splits = export_checkpoint(run, step).files / "model"
    else:
        chosen = choose_model(config, version)
        version, model = chosen.version, chosen.location
        run, for_splits = _run_for(config, version or 0, date, names)
    with eval_sets(config, run, names, ("eval", "test")) as sets:
        models = {name: for_splits if name in SPLITS else model for name in sets.names}
        scores: dict[str, SetScores] = {}
        for each in {each.url: each for each in models.values()}.values():
            scores |= replace(sets, names=[name for name in models if models[name].url == each.url]).score(each)
    in_order = {name: scores[name] for name in models}
    return Scores(version=version, checkpoint=step, date=run.plan.date, sets=in_order, model_path=model.url)


def _run_for(config: Pipeline, number: int, date: dt.date | None, names: Sequence[str]) -> tuple[Run, Location]:
    """The run that made the version, or a draft for another date; and the model to score on that run's splits."""
    workspace = Workspace.of(config)
    version = Registry(workspace).state().versions[number]
    if date is None:
        run = Run.open((workspace.home / version.run).url)
    else:
        run = drafted_through(
            draft_plan(config, date, looking=True), "transform" if config.derives_label else "validate"
        )
    model, trained_rows = model_location(workspace, version), version.trained_rows
    if version.held_out and seen_test_rows(run, version, trained_rows)[0]:
        log.warning("score: the served model was refitted on these splits, so its held-out model is scored on them")
        model, trained_rows = held_out_model(workspace, version)
    if date and (seen := seen_test_rows(run, version, trained_rows)[0]):
        problem = f"The model may have trained on {seen:,} of this date's test examples"
        if not names:
            raise ConfigError(f"{problem}, so it would score too well. Give a later date, or insist with `--on test`.")
        log.warning("score: %s", problem)
    return run, model


class Explained(Importance):
    """What `mlcore explain --json` prints."""

    version: int


def explain(config: Pipeline, number: int | None = None, rows: int | None = None) -> Explained:
    """Of a version, or else the live one: what its run found if that covers every feature, unless `rows` is given."""
    number = choose_model(config, number).version
    workspace = Workspace.of(config)
    version = Registry(workspace).state().versions[number or 0]
    evaluated = workspace.outputs("evaluate", Evaluation).find(version.outputs["evaluate"])
    found = evaluated and Importance.read_if_present(evaluated.files / IMPORTANCE_FILE)
    if rows or not found or found.unmeasured:
        found = _measured(workspace, version, rows)
    return Explained(version=version.number, **dict(found))


def _measured(workspace: Workspace, version: Version, rows: int | None) -> Importance:
    from mlcore.evaluation.importance import USUAL_ROWS, Sample, importance_of
    from mlcore.features.pretrained.embedding import cache_of
    from mlcore.serving.predictor import load_model

    run = Run.open((workspace.home / version.run).url)
    # The cost grows with the square of the number of features.
    rows = rows or max(250, min(USUAL_ROWS, 10**8 // max(len(run.config.features), 1) ** 2))
    sample = Sample.of(labelled(run, "test"), rows)
    model, _ = held_out_model(workspace, version)
    found = importance_of(load_model(model, cache_of(run)), sample, run.config.features, run.config.weight)
    if found is None:
        raise DataError(f"Version {version.number} has no finite score on its test split. Its report says why.")
    return found
