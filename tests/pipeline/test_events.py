"""Nights of a pipeline that is built from a log alone. They are run once, and each test looks at a part of them."""

import datetime as dt
import json
import shutil
from types import SimpleNamespace

import pandas as pd
import pyarrow as pa
import pytest
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

import mlcore
from mlcore.cli.app import app
from mlcore.config.loading import with_overrides
from mlcore.errors import DataError
from mlcore.learners.labelled import labelled
from mlcore.monitoring.history import History
from mlcore.pipeline.commands.gc import collect
from mlcore.pipeline.commands.monitor import monitor_through
from mlcore.pipeline.stages.plan import plan
from mlcore.pipeline.stages.runner import run_stage
from mlcore.pipeline.stages.validate import validate
from mlcore.records.data import SPLITS
from mlcore.records.evaluation import Evaluation
from mlcore.registry.lineage import find_stale
from mlcore.runs.run import latest_run
from mlcore.storage.workspace import Workspace
from tests.data.events.shop import CHURN, day, made_up, pipeline, start_of, write_csv, write_days

pytestmark = pytest.mark.usefixtures("models_loaded_once")

EVENTS = made_up(30, days=24, a_day=80)
SETTINGS = {"data": CHURN["data"] | {"window_days": 10}, "model": {"type": "trees"}, "train": {"refit": False}}
# The columns keep their names, and mean something else.
OTHER_HISTORY = {"features.spend.of": "size"}


def cli(*arguments):
    done = CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def rows_on(config, date, folder):
    cli("rows", config.origin.file, "--date", date, "--output", folder / "rows.parquet")
    return pd.read_parquet(folder / "rows.parquet")


@pytest.fixture(scope="module")
def nights(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    write_days(folder / "orders", [each | {"size": 1000 + len(each["customer"] or "")} for each in EVENTS])
    config = pipeline(folder, **SETTINGS)
    changed = with_overrides(config, OTHER_HISTORY)
    first, second = mlcore.run(config, day(17)), mlcore.run(changed, day(22), promote=False)
    return SimpleNamespace(folder=folder, config=config, changed=changed, first=first, second=second)


def test_the_window_ends_with_the_last_closed_outcome_and_a_gap_precedes_the_held_out_days(nights):
    assert (nights.first.status, nights.first.partitions) == ("live", [day(number) for number in range(6, 16)])
    [*_, version] = mlcore.versions(nights.config)
    assert (version["split"]["eval_from"], version["split"]["gap_days"]) == (str(day(12)), 2)


def test_later_events_change_no_row_that_a_model_is_trained_or_judged_on(nights, tmp_path):
    later = [each for each in made_up(31, days=30, a_day=200) if each["at"] >= start_of(day(18))]
    write_days(tmp_path / "orders", [each for each in EVENTS if each["at"] < start_of(day(18))] + later)
    run_stage(run := plan(pipeline(tmp_path, **SETTINGS), day(17)), "validate")
    first = latest_run(nights.config, day(17))
    for split in SPLITS:
        found, expected = (pa.concat_tables(labelled(each, split)) for each in (run, first))
        assert found.equals(expected)


def test_a_caller_gives_the_key_and_the_day_or_the_values(nights, tmp_path):
    rows = rows_on(nights.config, day(24), tmp_path)
    assert list(rows) == ["customer", "date", "spend_count_4d", "spend_sum_4d", "returns"]
    assert rows.returns.isna().all()
    given = mlcore.predict(nights.config, rows.filter(like="spend")).probability
    assert given.nunique() > 3
    for config in (nights.config, nights.changed):
        assert mlcore.predict(config, rows[["customer", "date"]]).probability.equals(given)
    partly = mlcore.predict(nights.config, rows[["customer", "date"]].assign(spend_count_4d=0)).probability
    assert partly.equals(mlcore.predict(nights.config, rows.assign(spend_count_4d=0)).probability)

    rows[["customer"]].to_csv(tmp_path / "keys.csv", index=False)
    files = ("--input", tmp_path / "keys.csv", "--output", tmp_path / "scored.parquet")
    cli("predict", nights.config.origin.file, *files, "--date", day(24))
    assert pd.read_parquet(tmp_path / "scored.parquet").probability.equals(given)


def test_a_history_is_never_filled_in_without_its_time_or_its_events(nights):
    with pytest.raises(DataError, match="`rows` lacks 'date'"):
        mlcore.predict(nights.config, pd.DataFrame({"customer": ["hot"]}))
    with pytest.raises(DataError, match="`rows` lacks 'customer'"):
        mlcore.predict(nights.config, pd.DataFrame({"date": [day(20)]}))
    with pytest.raises(DataError, match=f"missing from the log 'orders' on {day(24)}"):
        mlcore.predict(nights.config, pd.DataFrame({"customer": ["hot"], "date": [day(25)]}))


def test_a_large_batch_whose_keys_find_no_events_is_stopped_and_a_small_one_is_not(nights):
    strangers = pd.DataFrame({"customer": [f"C-{number}" for number in range(100)], "date": day(20)})
    with pytest.raises(DataError, match="The history 'spend_count_4d' is 0 in 100 of 100 values"):
        mlcore.predict(nights.config, strangers)
    assert len(mlcore.predict(nights.config, strangers[:99])) == 99
    assert len(mlcore.predict(with_overrides(nights.config, {"predict.on_anomaly": "warn"}), strangers)) == 100


def auc_of_the_first_version(nights, days, folder):
    rows = pd.concat([rows_on(nights.config, each, folder) for each in days], ignore_index=True)
    return roc_auc_score(rows.returns, mlcore.predict(nights.config, rows).probability)


def test_the_gate_scores_the_baseline_by_its_own_history(nights, tmp_path):
    verdict = Workspace.of(nights.config).outputs("evaluate", Evaluation).find(nights.second.evaluation).value
    assert (verdict.baseline, verdict.compared_rows) == (nights.first.version, verdict.rows)
    [auc] = [each.other for each in verdict.comparisons if each.metric == "auc"]
    assert auc == pytest.approx(auc_of_the_first_version(nights, [day(19), day(20)], tmp_path), abs=0.002)


def test_the_monitor_scores_a_day_by_the_versions_history_once_its_outcomes_have_closed(nights, tmp_path):
    monitor_through(nights.changed, day(23))
    days = {each.date: each for each in History(Workspace.of(nights.config)).days()}
    assert [date for date in days if days[date].metrics] == [day(number) for number in range(18, 22)]
    assert days[day(23)].rows == len(rows_on(nights.config, day(23), tmp_path))
    assert days[day(21)].score == pytest.approx(auc_of_the_first_version(nights, [day(21)], tmp_path), abs=0.01)


def test_a_corrected_event_makes_stale_the_versions_that_saw_its_day(nights, tmp_path):
    config = mlcore.load_config(shutil.copytree(nights.folder, tmp_path / "copy") / "pipeline.yaml")
    assert find_stale(config).stale == []
    file = tmp_path / f"copy/orders/{day(2)}.csv"
    file.write_text(file.read_text() + f"{start_of(day(2))},c1,s0,5,1002\n")
    assert [(each.version, each.changed) for each in find_stale(config).stale] == [(nights.first.version, [day(2)])]


def test_retention_keeps_what_the_next_night_reads(nights, tmp_path, caplog):
    config = mlcore.load_config(shutil.copytree(nights.folder, tmp_path / "copy") / "pipeline.yaml")
    collect(config, now=dt.datetime.now(dt.UTC) + dt.timedelta(days=400))
    with caplog.at_level("INFO"):
        validate(plan(config, day(18)))
    assert "reading 1 of 18 partitions" in caplog.text
    assert "building the rows of 1 of 10 days" in caplog.text


def test_init_drafts_a_pipeline_that_gives_rows(tmp_path):
    orders = [{"order_id": number, **each} for number, each in enumerate(EVENTS)]
    write_csv(tmp_path / "log.csv", orders)
    assert f"--date {day(23)}" in cli("init", tmp_path / "churn", "--events", tmp_path / "log.csv")
    file = tmp_path / "churn/pipeline.yaml"
    config = mlcore.load_config(file)
    assert (config.data.each.by, config.events["log"].time_column) == (["customer"], "at")
    assert {name: each.of for name, each in config.histories.items()} == {
        "events": None,
        "amount": "amount",
        "store": "store",
    }
    done = json.loads(cli("rows", file, "--date", day(15), "--output", tmp_path / "rows.csv", "--json"))
    assert done["rows"] == done["labelled"] > 20


def test_a_morning_stops_at_one_broken_day_of_events_until_that_is_accepted(nights, tmp_path):
    folder = shutil.copytree(nights.folder, tmp_path / "shop")
    last = [each | {"size": 0} for each in EVENTS if each["at"] >= start_of(day(23))]
    write_days(
        folder / "orders", [each | {"amount": each["amount"] if row % 2 else None} for row, each in enumerate(last)]
    )
    file = pipeline(folder, **SETTINGS, predict={"output": "scores/{date}.parquet", "reasons": 2}).origin.file
    with pytest.raises(DataError, match=f"(?s)'amount' is missing.*accept .* --date {day(23)}"):
        cli("predict", file, "--date", day(24))
    assert not (folder / "scores").exists()
    cli("accept", file, "--date", day(23))
    cli("predict", file, "--date", day(24))
    # A morning can be accepted before its own day has any events.
    cli("accept", file, "--date", day(24))
    scores, config = pd.read_parquet(folder / f"scores/{day(24)}.parquet"), mlcore.load_config(file)
    expected = mlcore.predict(config, rows_on(config, day(24), tmp_path))
    assert scores.drop(columns="version").equals(expected[scores.columns[:-1]])
    assert (set(scores.reason_1), set(scores.reason_2)) == ({"spend"}, {None})
