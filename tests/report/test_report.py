"""The page, from made-up stage outputs. tests/pipeline/stages/test_evaluate.py reads the reports of real runs."""

import datetime as dt
import json
import shlex
import subprocess
import sys
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pyarrow as pa
import pytest

from mlcore.config import Pipeline
from mlcore.config.gate import Gate
from mlcore.evaluation.gate import Rules
from mlcore.evaluation.judging import decide
from mlcore.evaluation.metric_names import default_metric, direction_of
from mlcore.records.evaluation import CURVES_FILE
from mlcore.records.run import Failure, RunResult, StageRecord
from mlcore.records.training import Checkpoint, Selected, Trained
from mlcore.records.validation import Anomaly, Distribution, LeftOut, ValidationSummary
from mlcore.report import views, write_report
from mlcore.runs.plan import Plan
from mlcore.runs.run import Run
from mlcore.storage.workspace import Workspace
from mlcore.validation.summary import FAILED_SUMMARY
from tests.scores import MULTICLASS, against, binary_pair, forecast, multiclass, regression

DAY = dt.date(2024, 5, 10)
AWKWARD = "<script>'$x_$\" 価格"

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


class Page(HTMLParser):
    def __init__(self, run):
        super().__init__()
        self.tags, self.attributes, self.texts = [], [], []
        write_report(run)
        self.feed(run.report.read_bytes().decode())
        self.text = " ".join(" ".join(text for tag, text in self.texts if tag not in ("style", "title")).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, text):
        if text.strip():
            self.texts.append((self.tags[-1], text))

    def within(self, wanted):
        return [text.strip() for tag, text in self.texts if tag == wanted]


@pytest.fixture
def run(tmp_path):
    settings = {
        "name": "shop",
        "task": "binary",
        "label": "y",
        "features": {AWKWARD: "category"},
        "data": {"path": "{date}.csv"},
        "gate": {"slices": [AWKWARD]},
        "root": str(tmp_path),
    }
    config, now = Pipeline.model_validate(settings), dt.datetime.now(dt.UTC)
    plan = Plan(
        run_id="r", date=DAY, created=now, config=config, promote=True, partitions=[], missing=[DAY.replace(day=3)]
    )
    folder = Workspace.of(config).runs / "r/001"
    plan.write(folder / "plan.json")
    return Run(folder, plan)


def store(run, stage, record):
    output = run.workspace.outputs(stage, type(record)).obtain(stage, lambda _: record)
    run.record_stage(stage, StageRecord(key=stage, seconds=1.5, cached=stage == "select"))
    return output


def curves_of(candidate, baseline):
    return candidate.task.plots(candidate, baseline, candidate.task.outcomes(candidate))


def finish(run, candidate, baseline=None):
    metric = default_metric(candidate.label)
    checkpoints = [
        Checkpoint(step=step, epoch=step / 10, loss=value, scores={metric: value}, file="f", digest="d")
        for step, value in ((10, None), (20, 0.5), (30, 0.4))
    ]
    store(run, "train", Trained(checkpoints=checkpoints, metric=metric, settings={}, trained_rows=[]))
    store(run, "select", Selected(checkpoint=checkpoints[1], reason="Step 20 was best."))
    columns = {AWKWARD: pa.chunked_array([[f"{AWKWARD}{row % 13}" for row in range(len(candidate))]])}
    evaluation = decide(
        against(candidate, baseline, slice_columns=columns),
        Rules(Gate(), metric, direction_of(metric)),
    )
    output = store(run, "evaluate", evaluation.model_copy(update={"request": json.dumps({"instances": [AWKWARD]})}))
    curves_of(candidate, baseline).write(output.files / CURVES_FILE)
    RunResult(
        date=DAY,
        status="live" if evaluation.passed else "rejected",
        reason=evaluation.reason,
        version=8,
        went_live=evaluation.passed,
        baseline=evaluation.baseline,
        base_model=None,
        partitions=[],
        left_out=[],
        rows={},
        metrics=evaluation.metrics,
        evaluation=output.key,
        stages={},
        model_path="model",
        report_path=run.report.url,
    ).write(run.folder / "result.json")
    return evaluation


def named(scored, **changes):
    return replace(scored, label=scored.label.model_copy(update=changes))


def test_a_rejection_comes_first_and_the_comparison_follows(run):
    evaluation = finish(run, *binary_pair(0.8, 0.9))
    page = Page(run)
    assert page.text.startswith(f"rejected shop for {DAY} Version 8 was rejected {evaluation.reason}")
    assert page.within("h2")[:2] == ["Gate", "Candidate against version 7"]
    assert f"{evaluation.comparisons[0].other:.4f}" in page.within("td")
    assert {"ROC", "Calibration", "auc at each checkpoint"} <= set(page.within("b"))
    assert {"candidate", "baseline", "chosen"} <= set(page.within("text"))
    assert "select 1.5 s cached" in page.text


@pytest.mark.parametrize(
    ("candidate", "shown"),
    [
        (binary_pair(0.9, 0.9)[0], "true positive rate"),
        (named(multiclass(), classes=["a", "b", AWKWARD]).condensed(), f"Actual a b {AWKWARD}"),
        (named(regression(0.5), names=[AWKWARD]), f"predicted {AWKWARD} "),
        (named(forecast(0.5, 1), names=[AWKWARD]), f"{AWKWARD}: the median window"),
    ],
)
def test_each_task_gets_its_plots_in_a_page_that_runs_and_loads_nothing(run, candidate, shown):
    finish(run, candidate)
    page = Page(run)
    assert shown in page.text
    assert "script" not in page.tags
    addresses = [value for name, value in page.attributes if name in ("src", "href", "xlink:href")]
    assert all(value.startswith(("#", "data:")) for value in addresses)


def test_the_request_can_be_pasted_into_a_shell(run):
    finish(run, regression(0.5))
    words = shlex.split(Page(run).within("pre")[0].replace("\\\n", ""))
    assert words[:3] == ["curl", "http://localhost:8501/v1/models/shop:predict", "-d"]
    assert json.loads(words[3]) == {"instances": [AWKWARD]}


def test_a_model_that_is_not_finite_still_has_a_report(run):
    finish(run, regression(np.nan))
    assert "was rejected The model's output is not finite" in Page(run).text


def test_a_run_stopped_by_validation_shows_the_anomaly_first(run):
    failure = Failure(stage="validate", error="DataError", message="A bad day.", retryable=False, exit_status=3)
    failure.write(run.folder / "failure.json")
    ValidationSummary(
        date=DAY,
        passed=False,
        rows=9,
        used=[],
        left_out=[LeftOut(date=DAY.replace(day=5), reason="Too few rows.")],
        anomalies=[Anomaly(check="scale", column="x", message="x grew.", examples=[{"x": AWKWARD, "y": None}])],
        distributions=[
            Distribution(column="c", kind="values", labels=[AWKWARD], newest=[1], window=[1]),
            Distribution(column="x", kind="bins", edges=[0, 1, 2], newest=[0, 1], window=[1, 0], anomalous=True),
        ],
    ).write(run.folder / FAILED_SUMMARY)
    page = Page(run)
    assert "stopped in validate x grew. A bad day. No model was live when the run began. DataError." in page.text
    assert "A retry alone will not help. Anomalies x grew." in page.text
    assert f"Example rows x y {AWKWARD} missing" in page.text
    assert "x anomaly" in page.text
    assert "2024-05-05 was left out. Too few rows." in page.text
    assert ("title", "2024-05-03, missing: no files") in page.attributes
    assert "script" not in page.tags


def test_a_run_that_has_only_a_plan_has_a_report(run):
    assert Page(run).within("h1") == ["The run has not reached a verdict"]


def test_a_second_report_is_the_same_and_imports_no_plotting_library(run):
    finish(run, regression(0.5))
    write_report(run)
    first = run.report.read_bytes()
    run.report.delete()
    code = (
        "import sys; from mlcore.report import write_report; from mlcore.runs.run import Run;"
        "write_report(Run.open(sys.argv[1])); print({'matplotlib', 'numpy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, run.folder.url], text=True).strip() == "set()"
    assert run.report.read_bytes() == first


def test_a_confusion_of_many_classes_keeps_every_row():
    label = MULTICLASS.model_copy(update={"classes": [f"c{index}" for index in range(77)]})
    scored = multiclass(label=label)
    scored.targets[0] = -1
    confusion = curves_of(scored.condensed(), None).confusion
    assert (len(confusion.classes), confusion.has_rest, np.sum(confusion.counts)) == (12, True, len(scored))


def test_the_roc_curve_encloses_the_auc(run):
    candidate = binary_pair(0.9, 0.9)[0]
    roc = curves_of(candidate, None).candidate.roc
    area = np.diff(roc.x) @ (np.add(roc.y[1:], roc.y[:-1]) / 2)
    assert area == pytest.approx(finish(run, candidate).metrics["auc"], abs=0.002)


def test_secrets_among_the_settings_are_hidden():
    settings = {"own": {"api_key": "abc", "max_tokens": 5}, "args": ["--db_password=abc", "--runner=x"]}
    assert dict(views.setting_rows(settings)) == {
        "own.api_key": "(hidden)",
        "own.max_tokens": "5",
        "args": "--db_password=(hidden), --runner=x",
    }
