"""The mornings of one pipeline with the default model, which is trained once."""

import datetime as dt
import json
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import mlcore
from mlcore.cli.app import app
from mlcore.config.loading import with_overrides
from mlcore.pipeline.commands.gc import collect
from mlcore.serving.batch.output import serve_day
from mlcore.serving.model_choice import choose_model
from mlcore.serving.score_log import ScoredDays, ScoreLog
from mlcore.storage.workspace import Workspace
from tests.data.sources.databases import stored_bytes
from tests.pipelines import COLOURS, LAST_DAY, days_ago, write_day, write_project

TODAY, TOMORROW = days_ago(-1), days_ago(-2)
TABLE = {"connection": "sqlite:///scores.db", "table": "scores"}


def true_effects(rows):
    effects = {"size": (rows["size"] - 50) / 5, "colour": rows.colour.map(COLOURS), "age": 2 * np.sin(rows.age)}
    return pd.DataFrame(effects | {"noise": 0.0})


def customers(day, count=600):
    random = np.random.default_rng(day.toordinal())
    rows = pd.DataFrame({"id": [f"{each:04}" for each in range(count)], "size": random.normal(50, 10, count).round(2)})
    rows = rows.assign(colour=random.choice(list(COLOURS), count), noise=random.random(count).round(3))
    rows = rows.assign(age=random.uniform(0, 2 * np.pi, count).round(3), worth=1)
    return rows.assign(sold=(true_effects(rows).sum(axis=1) + random.logistic(0, 0.5, count) > 0).astype(int))


def new_rows(day):
    return customers(day).drop(columns=["sold", "worth"])


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    features = {"size": "number", "colour": "category", "age": "number", "noise": "number"}
    settings = {"features": features, "weight": "worth", "model": {}, "train": {}, "validate": {}}
    predict = {"output": TABLE, "key": ["id", "date"]}
    file = write_project(tmp_path_factory.mktemp("mornings"), customers, **settings, predict=predict)
    assert mlcore.run(file, LAST_DAY).went_live
    for day in (TODAY, TOMORROW):
        write_day(file.parent, day, new_rows(day))
    model = choose_model(mlcore.load_config(file))
    return file.parent, model.predictor


@pytest.fixture
def config(trained, tmp_path, monkeypatch):
    monkeypatch.setattr("mlcore.serving.predictor.load_model", lambda location: trained[1])
    return mlcore.load_config(shutil.copytree(trained[0], tmp_path / "shop") / "pipeline.yaml")


def cli(command, config, *options):
    arguments = [command, config.origin.file, *options, "--json"]
    return json.loads(CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout)


def scores(config):
    with closing(sqlite3.connect(config.origin.file.with_name("scores.db"))) as connection:
        return pd.read_sql("select * from scores order by date, id", connection)


def kept(config, day):
    return [value for each in ScoreLog(Workspace.of(config)).read(day) for value in each.outputs["probability"]]


def test_a_day_goes_to_the_table_with_its_key_and_version_and_is_kept_for_the_monitor(config):
    done = cli("predict", config, "--date", TODAY)
    table = scores(config)
    assert list(table) == ["id", "date", "prediction", "probability", "version"]
    assert (set(table.date), set(table.version)) == ({str(TODAY)}, {done["version"]})
    expected = mlcore.predict(config, new_rows(TODAY))
    assert (table.id.tolist(), table.probability.tolist()) == (expected.id.tolist(), expected.probability.tolist())
    assert kept(config, TODAY) == expected.probability.tolist()
    record = ScoredDays(Workspace.of(config)).on(TODAY)
    assert (record.status, record.rows, record.output) == ("done", 600, "scores")


def test_a_rerun_replaces_its_own_day_and_a_backfill_only_fills_gaps(config):
    path = with_overrides(config, {"predict.output": f"{config.origin.file.parent}/out/{{date}}.csv"})
    for each in (config, path):
        serve_day(each, TODAY, choose_model(config))
    served = kept(config, TODAY)
    write_day(config.origin.file.parent, TODAY, new_rows(TODAY)[:500])
    for each in (config, path):
        assert serve_day(each, TODAY, choose_model(config), replace=False) is None
    # The table itself says that the day is there, when retention has removed its record.
    (ScoredDays(Workspace.of(config)).folder(TODAY) / "result.json").delete()
    assert serve_day(config, TODAY, choose_model(config), replace=False) is None
    assert serve_day(config, TOMORROW, choose_model(config), replace=False).rows == 600
    assert (kept(config, TODAY), kept(config, TOMORROW), len(scores(config))) == (served, [], 1200)

    cli("predict", config, "--date", TODAY)
    assert scores(config).groupby("date").size().tolist() == [500, 600]
    assert len(pd.read_csv(config.origin.file.parent / f"out/{TODAY}.csv")) == 600


def test_a_broken_day_writes_nothing_until_it_is_accepted_and_then_vouches_for_the_next(config):
    cli("predict", config, "--date", TODAY)
    before = scores(config)
    for day in (TODAY, TOMORROW):
        write_day(
            config.origin.file.parent, day, new_rows(day).assign(age=lambda rows: rows.age.where(rows.index % 2 > 0))
        )
    with pytest.raises(mlcore.DataError, match=f"'age'.* `mlcore accept .*pipeline.yaml --date {TODAY}`"):
        cli("predict", config, "--date", TODAY)
    record = ScoredDays(Workspace.of(config)).on(TODAY)
    assert (record.status, "'age'" in record.reason) == ("stopped", True)
    assert scores(config).equals(before)
    assert kept(config, TODAY) == before.probability.tolist()

    cli("accept", config, "--date", TODAY)
    assert [cli("predict", config, "--date", day)["rows"] for day in (TODAY, TOMORROW)] == [600, 600]


def test_a_wrong_key_and_an_unreachable_database_are_named_without_a_secret(config, caplog, monkeypatch):
    monkeypatch.setattr("mlcore.data.sources.databases.database.PAUSES", ())
    with pytest.raises(mlcore.DataError, match=r"no column 'customer'.*predict\.key"):
        cli("predict", config, "--date", TODAY, "--set", "predict.key=customer")
    url = "predict.output.connection=duckdb:///no/folder.db?password=s3cret"
    with pytest.raises(mlcore.MlcoreError, match=r"write did not finish.*predict\.output\.connection") as error:
        cli("predict", config, "--date", TODAY, "--set", url)
    assert "s3cret" not in str(error.value) + caplog.text + str(stored_bytes(config.origin.file.parent))
    assert kept(config, TODAY) == []


def test_one_file_of_all_days_gives_only_that_days_chosen_rows(config, tmp_path):
    rows = pd.concat([new_rows(day).assign(at=f"{day} 09:00") for day in (TODAY, TOMORROW)])
    rows.to_csv(tmp_path / "all.csv", index=False)
    data = [f"data.path={tmp_path}/all.csv", "data.time_column=at", "data.where={colour: [red]}"]
    cli("predict", config, "--date", TOMORROW, "--output", tmp_path / "out.csv", *(f"--set={each}" for each in data))
    assert (
        pd.read_csv(tmp_path / "out.csv")["size"].tolist()
        == new_rows(TOMORROW).query("colour == 'red'")["size"].tolist()
    )
    assert kept(config, TOMORROW) == []


def test_the_blends_first_reason_is_the_true_one_and_all_add_up_also_after_retention(config):
    collect(config, now=dt.datetime.now(dt.UTC) + dt.timedelta(days=400))
    cli("predict", config, "--date", TODAY, "--reasons", 4)
    table, truth = scores(config), true_effects(new_rows(TODAY))
    log_odds = table.filter(like="_effect").sum(axis=1) + table.base_value
    assert 1 / (1 + np.exp(-log_odds.to_numpy())) == pytest.approx(table.probability.to_numpy(), abs=1e-5)
    assert (table.reason_1 == truth.abs().idxmax(axis=1)).mean() >= 0.9


def test_a_loaded_model_answers_when_its_store_is_gone(config):
    model, rows = mlcore.load_model(config), new_rows(TODAY)
    whole = model.predict(rows, reasons=1)
    shutil.rmtree(config.root)
    alone = model.predict(rows[:1], reasons=1)
    assert alone.reason_1_effect[0] == pytest.approx(whole.reason_1_effect[0], abs=1e-3)


@pytest.mark.parametrize(
    ("setting", "message"), [("predict.output=scores.csv", "put `{date}`"), ("predict.key=[]", "predict.key: missing")]
)
def test_an_output_needs_a_date_and_a_key(config, setting, message):
    with pytest.raises(mlcore.ConfigError, match=message):
        mlcore.load_config(config.origin.file, [setting])
