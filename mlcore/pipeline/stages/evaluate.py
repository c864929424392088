"""Scores the exported model and earlier versions on the test split, and gives a verdict."""

import functools
import logging
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from mlcore.config.gate import ThresholdTarget
from mlcore.evaluation.metric_names import gate_metric
from mlcore.evaluation.wording import figure
from mlcore.records.evaluation import CURVES_FILE, DIGESTS_FILE, IMPORTANCE_FILE, Evaluation
from mlcore.records.registry import Version
from mlcore.records.training import Exported
from mlcore.records.validation import Validated
from mlcore.registry.log import Registry
from mlcore.runs.run import Run
from mlcore.storage import Location
from mlcore.storage.fingerprints import fingerprint, library_line
from mlcore.storage.outputs import Output

if TYPE_CHECKING:
    import pyarrow as pa

    from mlcore.evaluation.importance import Sample
    from mlcore.evaluation.piece_scores import ComparedModel
    from mlcore.evaluation.scoring import Scorable

logger = logging.getLogger(__name__)
REVISION = 6
_IMPORTANCE_SHARE = 0.08
"""Of the run's time so far."""
_LEAST_IMPORTANCE_SECONDS = 0.3


def evaluate(run: Run) -> Output[Evaluation]:
    return judge(run, run.plan.baseline, run.output("validate", Validated))


def judge(run: Run, baseline: int | None, validated: Output[Validated]) -> Output[Evaluation]:
    """The verdict on the run's export, against this version and on this data."""
    versions, outputs = _versions_to_compare(run, baseline), run.workspace.outputs("evaluate", Evaluation)
    return outputs.obtain(_key(run, versions, validated), lambda folder: _evaluate(run, versions, validated, folder))


def evaluate_key(run: Run) -> str:
    return _key(run, _versions_to_compare(run, run.plan.baseline), run.output("validate", Validated))


def _key(run: Run, versions: list[Version], validated: Output[Validated]) -> str:
    config, plan, exported = run.config, run.plan, run.output("export", Exported)
    return fingerprint(
        REVISION,
        library_line(),
        exported.key,
        [(version.number, version.outputs["export"]) for version in versions],
        [partition.key for partition in validated.value.partitions],
        (plan.date, config.data.window_days, config.split, config.forecast, config.weight),
        config.gate.model_dump(exclude={"on_reject", "approval"}),
        gate_metric(config, exported.value.spec.label),
        plan.skip_gate,
        plan.module and plan.module.digest(),
    )


def _versions_to_compare(run: Run, baseline: int | None) -> list[Version]:
    """The baseline, and then the best recent version if that is another."""
    state = Registry(run.workspace).state()
    own = state.version_of(run.plan.date, run.output("export", Exported).key)
    if own and own.number == baseline:
        # A rerun finds its own version live. Comparing that with itself says nothing, so the first comparison stands.
        baseline = own.baseline
    best = baseline and state.best_before(baseline, run.config.gate.recent_versions)
    return [state.versions[number] for number in (baseline, best) if number]


def _evaluate(run: Run, versions: list[Version], validated: Output[Validated], folder: Location) -> Evaluation:
    started = time.perf_counter()
    from mlcore.data.run_splits import splits_of
    from mlcore.evaluation.gate import Rules
    from mlcore.evaluation.judging import Request, judge_here, judge_on_beam
    from mlcore.evaluation.piece_scores import ComparedModel
    from mlcore.evaluation.request import sample_request
    from mlcore.evaluation.seen_rows import SeenRows
    from mlcore.evaluation.threshold import threshold_notes
    from mlcore.evaluation.user_metrics import user_metrics
    from mlcore.learners.labelled import labelled, read_labelled
    from mlcore.learners.trained_on import lineage_digests
    from mlcore.pipeline.stages.earlier_versions import earlier_versions

    config, exported = run.config, run.output("export", Exported)
    spec, splits = exported.value.spec, splits_of(run, validated)
    extra = user_metrics(config, run.plan.module)
    on_beam = bool(config.beam.args) and not extra
    # What goes to Beam's workers has to be pickled, and each of them keeps its own models.
    opened = functools.partial(_load_model, run)
    load_model = opened if on_beam else functools.cache(opened)

    digests = lineage_digests(run)
    if digests:
        (folder / DIGESTS_FILE).write_bytes(digests.to_bytes())

    earlier = earlier_versions(run, versions, spec, splits, validated, load_model)
    load = functools.partial(load_model, exported.files / "model")
    request = Request(
        pieces=[functools.partial(read_labelled, run, piece) for piece in earlier.rows.pieces()],
        candidate=ComparedModel(load, SeenRows(splits.rule, exported.value.trained_rows, digests)),
        earlier=earlier.models,
        config=config,
        rules=Rules(config.gate, *gate_metric(config, spec.label), run.plan.skip_gate, earlier.recorded),
        extra=extra,
    )
    if config.beam.args and extra:
        logger.info("evaluate: your own metrics need all test rows at once, so this runs here and not on Beam")
    judged = judge_on_beam(request, folder / "passes") if on_beam else judge_here(request)
    evaluation = judged.evaluation
    judged.curves.write(folder / CURVES_FILE)
    # Shuffling a feature means nothing to a baseline that takes other columns.
    takes_sample = evaluation.compared_rows and judged.baseline_takes_all and not earlier.rows.models
    baseline = request.earlier[0] if takes_sample else None
    _write_importance(run, load(), baseline, judged.sample, started, folder)

    if config.model.student:
        evaluation = _with_teacher(run, evaluation, exported, labelled(run, "test", splits), judged.sample)

    for note in evaluation.notes:
        logger.warning("evaluate: %s", note)
    on_threshold = threshold_notes(config.threshold, spec.threshold, evaluation.metrics)
    for note in on_threshold:
        logger.log(logging.INFO if isinstance(config.threshold, ThresholdTarget) else logging.WARNING, "%s", note)
    notes = [*evaluation.notes, *on_threshold]
    example = sample_request(judged.sample.table, spec)
    return evaluation.model_copy(update={"notes": notes, "request": example})


def _load_model(run: Run, location: Location) -> "Scorable":
    from mlcore.features.pretrained.embedding import cache_of
    from mlcore.serving.predictor import load_export, load_model

    is_own = location == run.output("export", Exported).files / "model"
    return (load_export if is_own else load_model)(location, cache=cache_of(run))


def _with_teacher(
    run: Run, evaluation: Evaluation, exported: Output[Exported], tables: Iterable["pa.Table"], sample: "Sample"
) -> Evaluation:
    """The verdict is on the student alone, so it stands where a clean-up has removed the teacher's checkpoint."""
    from mlcore.features.pretrained.embedding import cache_of
    from mlcore.learners.from_run import selected_model, valid_of
    from mlcore.learners.student.comparison import served, served_teacher
    from mlcore.learners.student.learner import teacher_of
    from mlcore.serving.predictor import load_model

    model, folder = teacher_of(selected_model(run)), exported.files / "model"
    if not (model and model.exists):
        return evaluation
    teacher = served_teacher(model, valid_of(run), tables, sample.table, cache_of(run))
    student = served(load_model(folder), folder, evaluation.metrics, sample.table)
    for name, each in (("teacher", teacher), ("student", student)):
        quality = f"{evaluation.metric} {figure(each.metrics.get(evaluation.metric))}"
        speed = f"{each.latency * 1000:.2f} ms for one row, {each.rows_a_second:,.0f} rows a second"
        logger.info("evaluate: the %s has %s, %.1f MB, %s", name, quality, each.size / 1e6, speed)
    return evaluation.model_copy(update={"student": student, "teacher": teacher})


def _write_importance(
    run: Run, model: "Scorable", earlier: "ComparedModel | None", sample: "Sample", started: float, folder: Location
) -> None:
    """The verdict stands without it, and `mlcore explain` can measure it later."""
    from mlcore.evaluation.importance import Baseline, importance_of

    before = sum(record.seconds for name, record in run.stages().items() if name != "evaluate")
    seconds = max(_IMPORTANCE_SHARE * (before + time.perf_counter() - started), _LEAST_IMPORTANCE_SECONDS)
    baseline = Baseline(earlier.version, earlier.load()) if earlier and earlier.load else None
    try:
        found = importance_of(model, sample, run.config.features, run.config.weight, baseline, seconds)
    except Exception as error:
        logger.warning("evaluate: the features' importance could not be measured: %s", error)
        return
    if found:
        found.write(folder / IMPORTANCE_FILE)
