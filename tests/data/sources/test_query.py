import datetime as dt
import json
import pickle
import shutil
import sqlite3
from contextlib import closing, nullcontext
from decimal import Decimal
from types import SimpleNamespace

import duckdb
import pytest

import mlcore
from mlcore.config import load_config
from mlcore.config.loading import with_form_overrides
from mlcore.config.schedule import Schedule
from mlcore.data.sources.connections import url_of
from mlcore.data.sources.databases import database, database_at
from mlcore.data.sources.partitions import has_arrived
from mlcore.errors import ConfigError, MissingDataError
from mlcore.pipeline.commands.backtest import Variant, backtest
from mlcore.pipeline.commands.gc import collect
from mlcore.pipeline.stages.plan import plan
from mlcore.pipeline.stages.runner import run_stage
from mlcore.registry.lineage import find_stale
from tests.data.sources.databases import digests, in_sqlite, query_project, rows_of, sqlite_project, stored_bytes
from tests.pipelines import LAST_DAY, days_ago, run_to, sales

pytestmark = pytest.mark.usefixtures("models_loaded_once")


def changed(before, after):
    return [day for day in after if before.get(day) != after[day]]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    file = sqlite_project(tmp_path_factory.mktemp("query"), refresh_days=2)
    run_to(file, "refit")
    return file.parent


def test_a_query_trains_as_its_rows_in_files_do_and_a_correction_makes_the_model_stale(
    trained, cached_project, tmp_path
):
    file = shutil.copytree(trained, tmp_path, dirs_exist_ok=True) / "pipeline.yaml"
    result = mlcore.run(file, LAST_DAY)
    assert (result.status, result.metrics) == ("live", mlcore.run(cached_project(tmp_path / "files"), LAST_DAY).metrics)
    assert b"shop.db" not in stored_bytes(tmp_path)
    assert find_stale(load_config(file)).stale == []
    before = digests(file)

    in_sqlite(
        tmp_path, f"update sales set size = 1 where rowid = (select min(rowid) from sales where day = '{days_ago(3)}')"
    )
    assert [(each.version, each.changed) for each in find_stale(load_config(file)).stale] == [
        (result.version, [days_ago(3)])
    ]
    assert digests(file) == before
    assert changed(
        before, {each.date: each.files[0].digest for each in plan(load_config(file), LAST_DAY).plan.partitions}
    ) == [days_ago(3)]


def test_a_backtest_reads_the_days_on_which_it_does_not_train(trained, tmp_path, monkeypatch):
    file = shutil.copytree(trained, tmp_path / "project") / "pipeline.yaml"
    with closing(sqlite3.connect(file.with_name("shop.db"))) as connection:
        for day in map(days_ago, (-1, -2)):
            sales(day).assign(day=str(day)).to_sql("sales", connection, if_exists="append", index=False)
    # Its scratch store starts with the outputs of the one night on which it trains.
    shutil.copytree(trained / ".mlcore/shop/outputs", tmp_path / "scratch/shop/outputs")
    scratch = SimpleNamespace(TemporaryDirectory=lambda prefix: nullcontext(str(tmp_path / "scratch")))
    monkeypatch.setattr("mlcore.pipeline.commands.backtest.tempfile", scratch)
    weekly = Variant("weekly", load_config(file), every=7)
    assert backtest([weekly], [LAST_DAY, days_ago(-1)]).dates == [days_ago(-1), days_ago(-2)]


def test_rows_that_go_bad_during_a_run_stop_its_model(trained, tmp_path):
    run = run_to(shutil.copytree(trained, tmp_path, dirs_exist_ok=True) / "pipeline.yaml", "refit")
    in_sqlite(tmp_path, f"update sales set sold = null where day = '{LAST_DAY}'")
    with pytest.raises(mlcore.DataError, match="nothing was published"):
        run_stage(run, "publish")


def test_a_snapshot_is_named_by_its_rows_whatever_their_order(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "BATCH_ROWS", 64)
    file = sqlite_project(tmp_path)
    # In one order, the first batch has no colour and only whole sizes.
    in_sqlite(tmp_path, "update sales set colour = null where rowid % 200 between 1 and 70")
    query = "data.query=select iif(colour is null, 5, size) size, colour, sold from sales where day = :date order by "
    first = digests(file, f"{query}rowid")
    assert digests(file, f"{query}random()") == first
    assert len(set(first.values())) == len(list((tmp_path / ".mlcore/shop/outputs/snapshot").iterdir())) == 5


@pytest.mark.parametrize(
    "other",
    [
        "(1, 'b'), (2, 'a')",
        "(1, 'a'), (2, 'b'), (2, 'b')",
        "(1, 'a'), (2, 'B')",
        "(1, 'a'), (2, null)",
        "(1, 'a'), (3, 'b')",
    ],
)
def test_other_rows_get_another_name(tmp_path, other):
    files = (
        query_project(tmp_path, "duckdb:///:memory:", f"from (values {rows})") for rows in ("(1, 'a'), (2, 'b')", other)
    )
    first, second = map(digests, files)
    assert first != second


def test_recent_days_are_queried_again_and_so_are_days_that_were_recent_or_absent_last_time(tmp_path, monkeypatch):
    file = sqlite_project(tmp_path, refresh_days=2)
    in_sqlite(tmp_path, f"update sales set day = 'late' where day = '{days_ago(4)}'")
    with monkeypatch.context() as then:
        then.setattr(Schedule, "local_day", lambda *_: days_ago(1))
        before = digests(file, date=days_ago(1))
    in_sqlite(tmp_path, f"update sales set size = size + 1; update sales set day = '{days_ago(4)}' where day = 'late'")
    after = digests(file)
    assert changed(before, after) == [days_ago(age) for age in (4, 2, 1, 0)]
    in_sqlite(tmp_path, "update sales set size = size + 1")
    assert changed(after, digests(file)) == [days_ago(1), LAST_DAY]


def test_old_days_are_not_taken_from_another_database_or_query(tmp_path):
    file = sqlite_project(tmp_path, refresh_days=1)
    before = digests(file)
    in_sqlite(tmp_path, "update sales set size = size + 1")
    shutil.copy(tmp_path / "shop.db", tmp_path / "other.db")
    assert len(changed(before, digests(file, "data.query=select * from sales where day = :date"))) == 5
    assert len(changed(before, digests(file, "data.connection=sqlite:///other.db"))) == 5


def test_retention_removes_snapshots_and_a_later_run_takes_them_again(tmp_path):
    file = sqlite_project(tmp_path, refresh_days=1)
    before = digests(file)
    collect(load_config(file), now=dt.datetime.now(dt.UTC) + dt.timedelta(days=31))
    assert not list(tmp_path.rglob("*.parquet"))
    assert (digests(file), len(list(tmp_path.rglob("*.parquet")))) == (before, 5)


def test_a_day_has_arrived_once_it_has_rows(tmp_path):
    file = sqlite_project(tmp_path)
    assert [has_arrived(load_config(file), days_ago(age)) for age in (0, -1)] == [True, False]
    with pytest.raises(MissingDataError, match=r"2024-03-07 is missing: `data.query` gives no rows"):
        digests(file, date=days_ago(-1))
    assert not (tmp_path / ".mlcore").exists()


@pytest.mark.parametrize("connection", ["sqlite:///empty.db", "duckdb:///:memory:"])
def test_only_parameters_are_bound(tmp_path, connection):
    sqlite3.connect(tmp_path / "empty.db").close()
    query = "select ' :date 5%;' as \"a:b\", :next_date as b, :land as c -- :other's\n; -- done"
    (row,) = rows_of(tmp_path, connection, query, "data.where.land=o'; --").to_pylist()
    assert list(map(str, row.values())) == [" :date 5%;", "2024-03-07", "o'; --"]


def test_duckdb_keeps_exact_types(tmp_path):
    with duckdb.connect(tmp_path / "shop.duckdb") as connection:
        connection.execute(
            "create table t as select 9007199254740993 id, 1.10::decimal(9, 2) price, [1.5, 2]::double[2] pair, "
            "{'price': 3} basket, interval 1 day wait, true flag, 'a'::enum('a') kind, null::int gap, "
            "timestamptz '2024-03-05 15:30:00+00' as time"
        )
    query = "from t where time >= :date::date and time < :next_date"
    (row,) = rows_of(tmp_path, "duckdb:///shop.duckdb", query, "schedule.timezone=Asia/Tokyo").to_pylist()
    assert row.pop("wait") and row.pop("time") == dt.datetime(2024, 3, 5, 15, 30, tzinfo=dt.UTC)
    assert list(row.values()) == [2**53 + 1, Decimal("1.10"), [1.5, 2], {"price": 3}, True, "a", None]
    assert not has_arrived(load_config(tmp_path / "pipeline.yaml"), LAST_DAY)


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("data.query=select * from sold", "no such table: sold"),
        ("data.query=select * from sales where day = :day", "query failed"),
        ("data.query=delete from sales returning *", "readonly"),
        ("data.query=select size, size from sales", "two columns named 'size'"),
        ("data.connection=sqlite:///gone.db", "no database file"),
        ("data.connection=warehouse", "AIRFLOW_CONN_WAREHOUSE is not set"),
        ("data.connection=nosuch://me:s3cret@127.0.0.1/db", "no driver for nosuch"),
        ("data.connection=postgresql://me:s3cret@127.0.0.1:port/db", "cannot be read"),
        ("data.connection=postgresql://me:a@s3cret@127.0.0.1/db", "%40"),
        ("data.connection=host=db password=s3cret", "expected an Airflow connection's id"),
        ("data.connection=${NO_SUCH_URL}", "NO_SUCH_URL is not set"),
        ("data.connection=null", "needs connection"),
        ("data.path=a.csv", "not both"),
        ("data.path=postgresql://me:s3cret@127.0.0.1/db", "holds a password"),
        ("root=s3://me:a/s3cret@bucket/store", "holds a password"),
    ],
)
def test_a_wrong_query_or_connection_is_named_and_no_secret_is(tmp_path, override, expected):
    with pytest.raises(ConfigError, match=expected) as raised:
        digests(sqlite_project(tmp_path, days=1), override)
    assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize(
    ("definition", "expected"),
    [
        ("postgres://me:p%40ss@db:5433/shop?sslmode=require", "postgresql://me:p%40ss@db:5433/shop?sslmode=require"),
        ("postgres://db/shop?__extra__=%7B%22connect_timeout%22%3A5%7D", "postgresql://db/shop?connect_timeout=5"),
        (
            {"conn_type": "postgres", "host": "db", "login": "me", "password": "p@ss", "schema": "shop", "port": 1},
            "postgresql://me:p%40ss@db:1/shop",
        ),
        ({"conn_type": "generic", "host": "trino://db/a", "login": "me", "extra": '{"b": "c"}'}, "trino://me@db/a?b=c"),
        ({"conn_type": "sqlite", "host": "/data/shop.db"}, "sqlite:////data/shop.db"),
        ("sqlite://%2Fdata%2Fshop.db", "sqlite:////data/shop.db"),
        ("google-cloud-platform://?project=shop", "bigquery://?project=shop"),
    ],
)
def test_airflows_variable_is_read_in_each_of_its_forms(monkeypatch, definition, expected):
    monkeypatch.setenv("AIRFLOW_CONN_WAREHOUSE", definition if isinstance(definition, str) else json.dumps(definition))
    assert url_of("warehouse").render_as_string(hide_password=False) == expected


def test_settings_hide_a_url_and_a_form_can_neither_lose_nor_change_it(tmp_path, monkeypatch):
    monkeypatch.setenv("PASSWORD", "s3cret@/")
    config = load_config(query_project(tmp_path, "postgresql://me:${PASSWORD}@db/shop"))
    assert "s3cret" not in f"{config!r} {config.model_dump()} {config.model_dump_json()} {pickle.dumps(config)!r}"
    assert config.model_copy(deep=True) == config
    assert url_of(with_form_overrides(config, ["train.seed=1"]).data.connection).password == "s3cret@/"
    for override in ("data.connection=postgresql://other/db", "data.query=select 1"):
        with pytest.raises(ConfigError, match="cannot be changed"):
            with_form_overrides(config, [override])


@pytest.mark.parametrize("password", ["s3cret.", "s3cret  phrase"])
def test_a_password_that_a_driver_quotes_is_hidden_whatever_its_characters(monkeypatch, password):
    def refuse(*_):
        raise ValueError(f"no login for {password}")

    monkeypatch.setattr(database.Database, "_has_rows", refuse)
    with pytest.raises(ConfigError, match=r"no login for \*\*\*\. Correct"):
        database_at(f"other://me:{password}@db/shop").has_rows(database.Query("select 1", {}))
