"""The monitor, `when_needed` and the backtest on real runs."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.special import expit
from sklearn import metrics
from typer.testing import CliRunner

import mlcore
from mlcore.cli.app import app
from mlcore.data.sources.partitions import current_partition
from mlcore.monitoring.history import History
from mlcore.pipeline.commands.gc import collect
from mlcore.pipeline.stages.plan import plan
from mlcore.pipeline.stages.runner import run_here, run_monitor, run_stage
from mlcore.pipeline.targets import TARGETS
from mlcore.serving.score_log import ScoreLog, Scores
from mlcore.storage.workspace import Workspace
from tests.pipelines import days_ago, network_project, sales, write_day, write_project
from tests.registry.targets import pointer_target

pytestmark = pytest.mark.usefixtures("models_loaded_once")

WHEN_NEEDED = "schedule.retrain=when_needed"


def cli(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    return json.loads(result.stdout)


def monitored(file, back, *more):
    return {day["date"]: day for day in cli("monitor", file, "--date", days_ago(back), *more)["days"]}


def alerts(file, back, *more):
    found = cli("monitor", file, "--date", days_ago(back), *more)["alerts"]
    return [(each["kind"], each["columns"], each["since"]) for each in found]


def run(file, back, *overrides, **options):
    return mlcore.run(mlcore.load_config(file, overrides), days_ago(back), **options)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Two nights, each of whose models went live, and five more days of rows."""
    file = network_project(tmp_path_factory.mktemp("nights"), days=10, gate={"slices": ["colour"], "tolerance": 0.5})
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
    assert [each["kind"] for each in result["alerts"]] == ["input"]
    assert alerts(file, 1, "--set", "validate.drift=false") == [("drift", [], str(days_ago(1)))]
    write_day(file.parent, days_ago(2), sales(days_ago(2)))
    assert monitored(file, 1)[str(days_ago(2))]["metrics"]["auc"] > 0.9


def test_the_scores_that_were_given_are_joined_by_key_and_rows_are_scored_again_only_without_them(trained, file):
    first, second = trained[1]
    config, day = mlcore.load_config(file), days_ago(3)
    rows = sales(day).assign(order=[7, *range(199)])
    write_day(file.parent, day, rows)
    # From the version that was not live, in another order, for some rows only, and with keys that were floats.
    given = rows[20:].sample(frac=1, random_state=0).assign(p=lambda rows: expit(rows["size"] / 10 - 5))
    given = pd.concat([given, rows[:1].assign(p=0.5)])
    with ScoreLog(Workspace.of(config)).replacing(day) as add:
        outputs = {"probabilities": np.column_stack([1 - given.p, given.p])}
        add(Scores(first, {"order": pa.array(given.order.astype(float))}, outputs))

    days = monitored(file, 3, "--set", "predict.key=[order, date]")
    joined = days[str(day)]
    assert [(each["version"], each["kept"]) for each in days.values()][1:] == [(second, False), (first, True)]
    assert (joined["rows"], joined["note"]) == (180, "20 rows have no kept score, or share their key.")
    assert joined["metrics"]["auc"] == pytest.approx(metrics.roc_auc_score(given.sold[:-1], given.p[:-1]))
    assert joined["level"] == pytest.approx({"predicted": given.p[:-1].mean(), "observed": given.sold[:-1].mean()})

    without_key = monitored(file, 3)[str(day)]
    assert (without_key["kept"], without_key["rows"], "`predict.key`" in without_key["note"]) == (False, 200, True)
    monitored(file, 3, "--set", "predict.key=order")
    Workspace.of(config).scores.delete()
    assert monitored(file, 3, "--set", "predict.key=order")[str(day)]["metrics"] == joined["metrics"]


def test_an_alert_names_a_blank_feature_from_its_first_day_until_it_is_repaired_or_accepted(file):
    for day in map(days_ago, (3, 2, 1)):
        write_day(file.parent, day, sales(day).assign(size=None, sold=None))
    assert alerts(file, 3) == alerts(file, 1) == [("input", ["size"], str(days_ago(3)))]
    command = ["monitor", str(file), "--date", str(days_ago(1)), "--fail-on-alert"]
    shown = CliRunner().invoke(app, command)
    assert (shown.exit_code, "'size' is missing in 100.0% of the rows" in shown.stdout) == (5, True)
    assert alerts(file, 0) == []
    cli("accept", file, "--date", days_ago(3))
    assert CliRunner().invoke(app, command).exit_code == 0
    write_day(file.parent, days_ago(0), sales(days_ago(0)).drop(columns="colour"))
    assert alerts(file, 0) == [("input", ["colour"], str(days_ago(0)))]


def all_days(blank_from, unlabelled_from):
    rows = pd.concat(sales(days_ago(back)).assign(day=str(days_ago(back)), back=back) for back in range(10))
    return rows.assign(
        size=rows["size"].mask(rows.back <= blank_from), sold=rows.sold.mask(rows.back <= unlabelled_from)
    )


def test_one_file_with_every_day_is_watched_from_the_first_day_that_was_served(file):
    all_days(blank_from=5, unlabelled_from=5).to_csv(file.with_name("all.csv"))
    one_file = ["--set", "data.path=all.csv", "--set", "data.time_column=day"]
    assert alerts(file, 4, *one_file) == [("input", ["size"], str(days_ago(5)))]


def test_a_night_queries_the_days_whose_labels_are_not_due_and_no_run_gets_those_rows(file):
    def night(rows):
        with closing(sqlite3.connect(file.with_name("shop.db"))) as database:
            rows.to_sql("sales", database, if_exists="replace")
        run_monitor(config, days_ago(3))
        return [(each.columns, each.since) for each in History(Workspace.of(config)).latest().alerts]

    query = {"query": "select size, colour, sold from sales where day = :date", "window_days": 5}
    query["connection"] = f"sqlite:///{file.with_name('shop.db')}"
    write_project(file.parent, days=0, data=query, schedule={"lag_days": 3})
    config = mlcore.load_config(file)
    night(all_days(blank_from=-1, unlabelled_from=2))
    run_stage(plan(config, days_ago(3)), "validate")
    assert night(all_days(blank_from=2, unlabelled_from=2)) == [(["size"], days_ago(2))]
    assert night(all_days(blank_from=-1, unlabelled_from=2)) == []
    assert current_partition(config, "data", days_ago(1)) is None


def test_a_night_that_is_stopped_is_still_monitored_and_a_repeated_day_gets_no_score(file):
    write_day(file.parent, days_ago(4), sales(days_ago(5)))
    write_day(file.parent, days_ago(3), sales(days_ago(3)).assign(sold=lambda rows: 1 - rows.sold))
    with pytest.raises(mlcore.DataError):
        run(file, 3, "validate.drift=true", "monitor.min={auc: 0.8}")
    latest = History(Workspace.of(mlcore.load_config(file))).latest()
    assert (latest.days[-2].metrics, "repeat" in latest.days[-2].note) == ({}, True)
    assert [(each.kind, each.date) for each in latest.alerts] == [("limit", days_ago(3))]


def test_when_needed_skips_until_something_calls_for_training(trained, file, caplog):
    def retrains(back, *overrides, accept=False):
        run = plan(mlcore.load_config(file, [WHEN_NEEDED, *overrides]), days_ago(back), accept=accept)
        run_stage(run, "validate")
        run_monitor(run.config, run.plan.date)
        caplog.clear()
        with caplog.at_level("INFO", "mlcore"):
            run_here(run, "decide")
        return "" if run.result() else caplog.text

    result = run(file, 4, WHEN_NEEDED)
    assert (result.status, result.version, result.went_live) == ("skipped", trained[1][1], False)
    assert "No training was needed" in Path(result.report_path).read_text()
    assert "train" in retrains(4, "train.epochs=5").rpartition("Settings have changed")[2]
    assert "1 days old" in retrains(4, "schedule.max_age_days=1")
    write_day(file.parent, days_ago(3), sales(days_ago(3)).assign(size=lambda rows: rows["size"] + 40))
    assert "data has moved" in retrains(3, accept=True)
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
