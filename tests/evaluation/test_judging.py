"""The verdict is the same however the test split is cut into pieces, and wherever their sums are merged."""

import datetime as dt
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
from scipy.special import expit, softmax
from sklearn import metrics as reference

from mlcore.config import Pipeline
from mlcore.data.columns.declared import BLOCK, DAY, NAIVE, TARGET
from mlcore.data.ingest.pieces import as_lists, flat_values
from mlcore.errors import DataError, MlcoreError
from mlcore.evaluation import summing
from mlcore.evaluation.gate import Rules
from mlcore.evaluation.judging import Request, judge_here, judge_on_beam
from mlcore.evaluation.metric_names import default_metric, direction_of
from mlcore.evaluation.piece_scores import ComparedModel
from mlcore.evaluation.seen_rows import RowDigests, SeenRows
from mlcore.records.data import SplitRule, TrainedRows
from mlcore.records.model import ModelSpec
from mlcore.storage import locate
from tests.scores import BINARY, FORECAST, MULTICLASS, REGRESSION

DAYS = [dt.date(2024, 1, 1), dt.date(2024, 1, 2)]
RULE = SplitRule(kind="days", first_day=DAYS[0], last_day=DAYS[1], eval_from=DAYS[0], test_from=DAYS[0])
ROWS = 6000


@dataclass
class Reader:
    """A model that finds its output in a column. It refuses the rows that `refuses` marks."""

    spec: ModelSpec
    column: str

    def outputs(self, table):
        if self.column == "old" and "refuses" in table.column_names and table["refuses"].to_numpy().any():
            raise DataError("It is refused.")
        values, label = flat_values(table[self.column]).to_numpy().astype(np.float32), self.spec.label
        if label.task == "binary":
            return np.stack([1 - expit(values), expit(values)], axis=1)
        return softmax(values.reshape(-1, 3), axis=1) if label.classes else values.reshape(-1, *label.shape)


def examples(label, errors=(1.0, 1.05, 0.95), rows=ROWS, positives=0.3):
    """Columns `new`, `old` and `best` hold three models' outputs, whose mistakes are much alike."""
    rng = np.random.default_rng(0)
    if label.classes:
        index = (rng.random(rows) < positives) * 1 if label is BINARY else rng.integers(3, size=rows)
        truth, target = 2 * index - 1.0 if label is BINARY else np.eye(3)[index], np.array(label.classes)[index]
    else:
        truth = target = 50 + rng.normal(size=(rows, *label.shape))
    shared = rng.normal(size=truth.shape)
    outputs = [
        truth + each * (shared + 0.3 * rng.normal(size=truth.shape)) / (1 if label.classes else 2) for each in errors
    ]
    columns = dict(zip(("new", "old", "best"), outputs, strict=True)) | {TARGET: target}
    if label is FORECAST:
        columns |= {NAIVE: truth + rng.normal(size=truth.shape), BLOCK: np.arange(rows) % 60}
    shops = rng.choice(["a", "b", "c", "rare"], rows, p=[0.5, 0.3, 0.19, 0.01])
    days = np.array(DAYS)[(np.arange(rows) >= rows // 4) * 1]
    return columns | {"shop": shops, "x": rng.random(rows), "w": rng.random(rows), DAY: days}


def request_for(label, columns, rivals=2, seen=(), digests=None, gate=None, skip_gate=False, whole=False):
    table = pa.table({name: as_lists(each) if each.ndim > 1 else each for name, each in columns.items()})
    settings = {"name": "p", "task": "binary" if label.classes else "regression", "label": "y", "weight": "w"}
    settings |= {"features": {"x": "number"}, "data": {"path": "d.csv"}, "gate": gate or {"slices": ["shop"]}}
    spec = ModelSpec(family="network", inputs=[], label=label)

    def compared(column, version):
        trained = [TrainedRows(days=[(DAYS[0], DAYS[column + "!" in seen])])] * any(column in each for each in seen)
        return ComparedModel(partial(Reader, spec, column), SeenRows(RULE, trained, digests), version)

    cuts = [0, table.num_rows] if whole else [0, 700, 700, table.num_rows // 2, table.num_rows]
    config, metric = Pipeline.model_validate(settings), default_metric(label)
    return Request(
        pieces=[partial(table.slice(first, end - first).combine_chunks) for first, end in pairwise(cuts)],
        candidate=compared("new", 0),
        earlier=[compared("old", 7), compared("best", 5)][:rivals],
        config=config,
        rules=Rules(config.gate, metric, direction_of(metric), skip_gate),
    )


@pytest.fixture
def agreed():
    """Judges the rows in pieces and as one, checks that both agree, and returns the verdict from pieces."""

    def judge(label, columns, **options):
        ours, theirs = (judge_here(request_for(label, columns, whole=whole, **options)) for whole in (False, True))
        found, expected = ours.evaluation, theirs.evaluation
        exact = {"passed", "metric", "baseline", "best", "rows", "compared_rows", "notes", "gate_skipped"}
        assert found.model_dump(include=exact) == expected.model_dump(include=exact)
        assert [(each.name, each.outcome) for each in found.checks] == [(e.name, e.outcome) for e in expected.checks]
        assert found.metrics == pytest.approx(expected.metrics, abs=1e-9)
        assert [(each.value, each.rows, each.outcome, each.note) for each in found.slices] == [
            (each.value, each.rows, each.outcome, each.note) for each in expected.slices
        ]
        for one, other in zip(comparisons_of(found), comparisons_of(expected), strict=True):
            assert (one.candidate, one.other) == pytest.approx((other.candidate, other.other), abs=1e-9)
            assert margins_of(one) == pytest.approx(margins_of(other), rel=0.3)
        assert ours.curves.confusion == theirs.curves.confusion
        assert not found.compared_rows or ours.baseline_takes_all == theirs.baseline_takes_all
        return found

    return judge


def margins_of(comparison):
    return [-1 if each is None else each for each in (comparison.margin, comparison.other_error)]


def comparisons_of(evaluation):
    return [*evaluation.comparisons, *(each.comparison for each in evaluation.slices)]


@pytest.mark.parametrize("label", [BINARY, MULTICLASS, REGRESSION, FORECAST], ids=lambda label: label.task)
@pytest.mark.parametrize(("errors", "passed"), [((1, 1.05, 0.99), True), ((1.3, 1, 1), False)])
def test_every_task_gets_the_same_verdict_metrics_and_intervals(agreed, label, errors, passed):
    assert agreed(label, examples(label, errors), gate={"slices": ["shop", "x"]}).passed == passed


@pytest.mark.parametrize(("sampled", "tolerance"), [(50_000, 1e-6), (2000, 5e-4)])
@pytest.mark.parametrize("positives", [0.01, 0.3])
def test_merged_ranges_of_scores_give_the_areas_of_scikit_learn(monkeypatch, sampled, tolerance, positives):
    monkeypatch.setattr(summing, "_SCORES_A_CLASS", sampled)
    columns = examples(BINARY, rows=40_000, positives=positives)
    found = judge_here(request_for(BINARY, columns, rivals=0)).evaluation.metrics
    arrays = {"y_true": columns[TARGET] == "1", "y_score": columns["new"], "sample_weight": columns["w"]}
    expected = [reference.roc_auc_score(**arrays), reference.average_precision_score(**arrays)]
    assert [found["auc"], found["pr_auc"]] == pytest.approx(expected, abs=tolerance)


def test_a_metric_of_the_users_own_is_compared_across_pieces_and_in_slices():
    request = request_for(REGRESSION, examples(REGRESSION, (1.3, 1, 1)))
    extra = {"miss": lambda targets, predictions, weights: np.average(abs(targets - predictions), weights=weights)}
    own, twin = (
        judge_here(replace(request, extra=extra, rules=replace(request.rules, metric=name))).evaluation
        for name in ("miss", "mae")
    )
    assert not own.passed
    for one, other in zip(*([each.comparisons[0], each.slices[0].comparison] for each in (own, twin)), strict=True):
        assert (one.candidate, one.other) == pytest.approx((other.candidate, other.other))
        assert one.margin == pytest.approx(other.margin, rel=0.25)


def test_one_spoiled_slice_rejects(agreed):
    columns = examples(BINARY, (1, 1, 1))
    columns["new"] = np.where(columns["shop"] == "c", columns["new"] + np.sin(np.arange(ROWS)), columns["new"])
    assert "where shop is 'c'" in agreed(BINARY, columns).reason


@pytest.mark.parametrize(
    ("seen", "rows", "compared", "best"),
    [
        ("new", 4500, 4500, "passed"),
        ("old", ROWS, 4500, "passed"),
        ("old!", ROWS, 0, None),
        ("best!", ROWS, ROWS, "not judged"),
        ("new!", 0, 0, None),
    ],
)
def test_rows_that_a_model_has_trained_on_are_left_out(agreed, seen, rows, compared, best):
    """A model has trained on the first day, or with `!` on both."""
    found = agreed(BINARY, examples(BINARY, (1, 1.05, 1)), seen=[seen])
    outcomes = {each.name: each.outcome for each in found.checks}
    assert (found.rows, found.compared_rows, outcomes.get("Best recent version")) == (rows, compared, best)


def test_copies_of_training_rows_are_found_across_pieces(agreed):
    columns = examples(BINARY)
    digests = RowDigests.of([pa.table(columns).slice(0, 3500)], ["x"])
    assert agreed(BINARY, columns, digests=digests).rows == ROWS - 3500


def test_a_baseline_may_refuse_a_whole_piece(agreed):
    assert agreed(BINARY, examples(BINARY) | {"refuses": np.arange(ROWS) < 701}).compared_rows == ROWS - 701


def test_rows_that_both_models_miss_by_far_hide_no_difference(agreed):
    columns = examples(REGRESSION, (1.3, 1, 1))
    columns[TARGET][[5, 4000]] = 999
    found = agreed(REGRESSION, columns)
    assert not found.passed and "2 test rows were not compared" in found.notes[0]


def test_one_output_that_is_not_finite_rejects(agreed):
    columns = examples(BINARY)
    columns["new"][4000] = np.nan
    assert "1 of 6,000" in agreed(BINARY, columns, skip_gate=True).reason


def test_beam_brings_back_the_verdict_or_the_error_and_leaves_nothing(tmp_path):
    request, folder = request_for(BINARY, examples(BINARY)), locate(tmp_path / "passes")
    judged = judge_on_beam(request, folder)
    assert judged.evaluation.metrics == pytest.approx(judge_here(request).evaluation.metrics, abs=1e-9)
    assert (judged.evaluation.passed, judged.evaluation.rows, judged.sample.table.num_rows) == (True, ROWS, 4000)
    broken = replace(request, earlier=[replace(request.earlier[0], load=partial(int, "damaged"))])
    with pytest.raises(MlcoreError, match="cannot be compared with version 7"):
        judge_on_beam(broken, folder)
    assert not folder.exists()
