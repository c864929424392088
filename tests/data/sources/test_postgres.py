import datetime as dt
import traceback

import pytest

from mlcore.config import load_config
from mlcore.data.sources.databases import DATABASES, database
from mlcore.data.sources.partitions import has_arrived
from mlcore.errors import ConfigError, MlcoreError
from tests.data.sources.databases import digests, query_project, rows_of
from tests.pipelines import LAST_DAY, days_ago, sales
from tests.postgres import postgres

__all__ = ["postgres"]
pytestmark = pytest.mark.integration

CELLS = {
    "9007199254740993": 2**53 + 1,
    "0.1::float8 + 0.2": 0.1 + 0.2,
    "'-Infinity'::float8": float("-inf"),
    "12345678901234567890.123": "12345678901234567890.123",
    "0::numeric(20, 9)": "0",
    "100.5::numeric(20, 9)": "100.5",
    "100::numeric": "100",
    "true": True,
    "null::int": None,
    "''": "",
    "null::text": None,
    "E'NA, \"é\"\\n\\\\. 5%'": 'NA, "é"\n\\. 5%',
    "'007'": "007",
    ":date::date - 1": days_ago(1),
    "'2024-03-06 01:02:03.000004'::timestamp": dt.datetime(2024, 3, 6, 1, 2, 3, 4),
    ":date::timestamptz": dt.datetime(2024, 3, 5, 18, 30, tzinfo=dt.UTC),
    "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'::uuid": "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
    "'{\"a\": 1}'::jsonb": '{"a": 1}',
}


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(database, "PAUSES", (0, 0))


@pytest.mark.parametrize(
    "more", [{"'infinity'::timestamp": "infinity"}, {"array[1.5, null]::float8[]": [1.5, None], "'ab'::bytea": b"ab"}]
)
def test_values_arrive_exactly_by_copy_and_by_cursor(postgres, tmp_path, more):
    cells = CELLS | more
    query = "select " + ", ".join(f"{cell} as c{number}" for number, cell in enumerate(cells)) + "; -- done"
    (row,) = rows_of(tmp_path, postgres.url, query, "schedule.timezone=Asia/Kolkata").to_pylist()
    assert list(row.values()) == list(cells.values())


@pytest.mark.parametrize("through_sqlalchemy", [False, True])
def test_days_come_by_a_connection_id(postgres, tmp_path, monkeypatch, through_sqlalchemy):
    if through_sqlalchemy:
        monkeypatch.delitem(DATABASES, "postgresql")
    postgres.execute("drop table if exists sales")
    for day in (days_ago(2), LAST_DAY):
        postgres.load("sales", sales(day), day)
    monkeypatch.setenv("AIRFLOW_CONN_WAREHOUSE", postgres.url.replace("://", "+psycopg2://"))
    file = query_project(tmp_path, "warehouse")
    assert [has_arrived(load_config(file), days_ago(age)) for age in (1, 0)] == [False, True]
    assert list(digests(file)) == [days_ago(2), LAST_DAY]
    rows = rows_of(tmp_path, "warehouse", "select * from sales where day = :date").to_pandas()
    assert rows.drop(columns="day").equals(sales(LAST_DAY))


@pytest.mark.parametrize("stop", ["pg_terminate_backend", "pg_cancel_backend"])
@pytest.mark.parametrize("column", ["n", "array[n]"])
def test_a_query_that_breaks_off_is_tried_again_and_leaves_no_half_day(postgres, tmp_path, monkeypatch, stop, column):
    postgres.execute("drop table if exists faults; create table faults as select 40000 as position")
    query = (
        f"select {column} as a, n in (table faults) and {stop}(pg_backend_pid()) as b from generate_series(1, 50000) n"
    )
    with pytest.raises(MlcoreError, match="did not finish") as raised:
        rows_of(tmp_path, postgres.url, query)
    assert raised.value.retryable and not (tmp_path / ".mlcore").exists()
    monkeypatch.setattr(database.log, "warning", lambda *_: postgres.execute("delete from faults"))
    assert rows_of(tmp_path, postgres.url, query).num_rows == 50_000


def test_errors_say_whether_to_retry_and_hold_no_password(postgres, tmp_path, caplog):
    with pytest.raises(ConfigError, match='"nothing" does not exist'):
        rows_of(tmp_path, postgres.url, "select * from nothing")
    postgres.execute("create table kept as select 1 as a; create sequence counter")
    with pytest.raises(ConfigError, match="read-only"):
        rows_of(tmp_path, postgres.url, "select nextval('counter')")
    wrong = postgres.url.replace("%40", "wrong")
    with pytest.raises(MlcoreError, match="password authentication failed") as raised:
        rows_of(tmp_path, wrong, "table kept")
    assert "s3cret" not in "".join(traceback.format_exception(raised.value)) + caplog.text
