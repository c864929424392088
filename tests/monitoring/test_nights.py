"""The monitor, `when_needed` and the backtest on real runs."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from typer.testing import CliRunner

import mlcore
from mlcore.cli.app import app
from mlcore.monitoring.history import History
from mlcore.pipeline.commands.gc import collect
from mlcore.pipeline.stages.plan import plan
from mlcore.pipeline.stages.runner import run_monitor, run_stage
from mlcore.pipeline.targets import TARGETS
from mlcore.storage.workspace import Workspace
from tests.pipelines import days_ago, sales, write_day, write_project
from tests.registry.targets import pointer_target

WHEN_NEEDED = "schedule.retrain=when_needed"


def cli(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    return json.loads(result.stdout)


def monitored(file, back, *more):
    return {day["date"]: day for day in cli("monitor", file, "--date", days_ago(back), *more)["days"]}


def run(file, back, *overrides, **options):
    return mlcore.run(mlcore.load_config(file, overrides), days_ago(back), **options)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Two nights, each of whose models went live, and five more days of rows."""
    file = write_project(tmp_path_factory.mktemp("nights"), days=10, gate={"slices": ["colour"], "tolerance": 0.5})
    return file.parent, [run(file, back).version for back in (6, 5)]


@pytest.fixture
def file(trained, tmp_path):
    return shutil.copytree(trained[0], tmp_path / "project") / "pipeline.yaml"


def assert_scored_as_sklearn_would(file, day, version):
    output = file.with_name("predicted.csv")
    rows = file.parent / f"data/{day['date']}/sales.csv"
    cli("predict", file, "--input", rows, "--output", output, "--version", version)
    rows = pd.read_csv(output)
    expected = {
        "auc": metrics.roc_auc_score(rows.sold, rows.probability),
        "pr_auc": metrics.average_precision_score(rows.sold, rows.probability),
        "log_loss": metrics.log_loss(rows.sold, rows.probability),
        "accuracy": metrics.accuracy_score(rows.sold, rows.prediction),
        "precision": metrics.precision_score(rows.sold, rows.prediction),
        "recall": metrics.recall_score(rows.sold, rows.prediction),
    }
    assert (day["version"], day["rows"]) == (version, len(rows))
    assert day["metrics"] == pytest.approx(expected, abs=1e-5)
    green = rows[rows.colour == "green"]
    score = next(each["score"] for each in day["slices"] if each["value"] == "green")
    assert score == pytest.approx(metrics.roc_auc_score(green.sold, green.probability))


def test_figures_equal_sklearns_across_a_promotion_a_rollback_and_a_corrected_day(trained, file):
    first, second = trained[1]
    before = monitored(file, 4)
    cli("rollback", file)
    write_day(file.parent, days_ago(4), sales(days_ago(40), rows=230))
    after = monitored(file, 3)
    assert list(after) == [str(days_ago(back)) for back in (5, 4, 3)]
    for day, version in zip(after.values(), (first, second, first), strict=True):
        assert_scored_as_sklearn_would(file, day, version)
    assert [after[date] == day for date, day in before.items()] == [True, False]

    collect(mlcore.load_config(file, [f"retention.{key}=1e-9" for key in ("days", "work_days", "unfinished_days")]))
    assert second not in [each["version"] for each in mlcore.versions(file)]
    assert monitored(file, 3) == after


def test_days_without_labels_get_the_check_that_needs_none_and_are_scored_when_they_come(file):
    write_day(file.parent, days_ago(2), sales(days_ago(2)).assign(sold=None))
    write_day(file.parent, days_ago(1), sales(days_ago(1)).assign(size=500).drop(columns="sold"))
    result = cli("monitor", file, "--date", days_ago(1))
    assert [(day["rows"], day["metrics"], day["drifted"]) for day in result["days"][-2:]] == [
        (200, {}, False),
        (200, {}, True),
    ]
    assert [each["kind"] for each in result["alerts"]] == ["drift"]
    write_day(file.parent, days_ago(2), sales(days_ago(2)))
    assert monitored(file, 1)[str(days_ago(2))]["metrics"]["auc"] > 0.9


def test_a_night_that_is_stopped_is_still_monitored_and_a_repeated_day_gets_no_score(file):
    write_day(file.parent, days_ago(4), sales(days_ago(5)))
    write_day(file.parent, days_ago(3), sales(days_ago(3)).assign(sold=lambda rows: 1 - rows.sold))
    with pytest.raises(mlcore.DataError):
        run(file, 3, "validate.drift=true", "monitor.min={auc: 0.8}")
    latest = History(Workspace.of(mlcore.load_config(file))).latest()
    assert (latest.days[-2].metrics, "repeat" in latest.days[-2].note) == ({}, True)
    assert [(each.kind, each.date) for each in latest.alerts] == [("limit", days_ago(3))]


def test_when_needed_skips_until_something_calls_for_training(trained, file, caplog):
    def retrains(back, *overrides):
        run = plan(mlcore.load_config(file, [WHEN_NEEDED, *overrides]), days_ago(back))
        run_stage(run, "validate")
        run_monitor(run.config, run.plan.date)
        caplog.clear()
        with caplog.at_level("INFO", "mlcore"):
            run_stage(run, "decide")
        return "" if run.result() else caplog.text

    result = run(file, 4, WHEN_NEEDED)
    assert (result.status, result.version, result.went_live) == ("skipped", trained[1][1], False)
    assert "No training was needed" in Path(result.report_path).read_text()
    assert "train" in retrains(4, "train.epochs=5").rpartition("Settings have changed")[2]
    assert "1 days old" in retrains(4, "schedule.max_age_days=1")
    write_day(file.parent, days_ago(3), sales(days_ago(3)).assign(size=lambda rows: rows["size"] + 40))
    assert "data has moved" in retrains(3)
    write_day(file.parent, days_ago(3), sales(days_ago(3)).assign(sold=lambda rows: rows.sold ^ (rows.index % 5 == 0)))
    assert "fallen behind" in retrains(3)
    write_day(file.parent, days_ago(6), sales(days_ago(60)))
    assert f"files of {days_ago(6)} have changed" in retrains(4)


@pytest.mark.parametrize("elsewhere", [[], ["stages.publish.queue=release"]])
def test_a_skipped_night_finishes_a_rollback_that_a_target_missed(trained, file, monkeypatch, elsewhere):
    monkeypatch.setitem(TARGETS, "pointer", pointer_target)
    home, first = Workspace.of(mlcore.load_config(file)).home, trained[1][0]
    (home / "down").write_bytes(b"")
    with pytest.raises(mlcore.MlcoreError, match="No answer"):
        cli("rollback", file)
    (home / "down").delete()
    assert run(file, 5, WHEN_NEEDED, *elsewhere).status == "skipped"
    assert int((home / "pointer").read_bytes()) == first
    if elsewhere:
        (home / "down").write_bytes(b"")
        assert run(file, 5, WHEN_NEEDED, *elsewhere).status == "skipped"


def test_a_backtest_compares_cadences_and_leaves_production_untouched(file, monkeypatch):
    def store():
        return {path: path.stat().st_mtime_ns for path in file.with_name(".mlcore").rglob("*")}

    monkeypatch.setattr(TARGETS["mlflow"], "align", lambda *_: pytest.fail("A backtest called a server."))
    server = "publish.mlflow.tracking_uri=http://127.0.0.1:1"
    before = store()
    result = cli("backtest", file, "--from", days_ago(5), "--to", days_ago(4), "--every", 2, "--set", server)
    nightly, slower = result["variants"]
    assert store() == before
    assert result["dates"] == [str(days_ago(4)), str(days_ago(3))]
    assert (nightly["trainings"], slower["trainings"], nightly["daily"][0]) == (2, 1, slower["daily"][0])
    assert nightly["daily"][1] != slower["daily"][1]
    assert nightly["seconds"] > slower["seconds"] > 0
    assert file.with_name("backtest.png").read_bytes().startswith(b"\x89PNG")


def test_a_forecast_from_one_growing_file_is_scored_once_a_day(tmp_path):
    def write(days):
        times = pd.date_range(str(days_ago(11)), periods=24 * days, freq="60min")
        noise = np.random.default_rng(0).normal(0, 0.1, len(times))
        pd.DataFrame({"time": times, "load": np.sin(np.arange(len(times)) / 2) + noise}).to_csv(tmp_path / "all.csv")

    settings = {
        "task": "forecast",
        "label": "load",
        "features": {"load": "number"},
        "data": {"path": "all.csv", "time_column": "time", "window_days": 8},
        "forecast": {"input_window": 6, "horizon": 2},
        "train": {"epochs": 1},
        "gate": {"metric": "mase"},
    }
    file = write_project(tmp_path, days=0, **settings)
    write(10)
    version = run(file, 3, skip_gate=True).version
    (first,) = monitored(file, 1).values()
    write(11)
    again, second = monitored(file, 1).values()
    assert {**again, "source": ""} == {**first, "source": ""}
    assert (second["version"], second["date"]) == (version, str(days_ago(1)))
    assert 0 < second["metrics"]["mae"] < 2
    assert (second["metric"], second["direction"]) == ("mase", "min")
