"""What the text of a query means in each database, and queries that give a row for several days."""

import datetime as dt
from decimal import Decimal

import pyarrow as pa
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from mlcore.data.columns.cells import as_text
from mlcore.data.sources.databases import database, database_at
from mlcore.data.sources.databases.database import Query
from mlcore.errors import ConfigError
from tests.data.sources.databases import digests, sqlite_project

DAY = dt.date(2024, 3, 1)


@pytest.mark.parametrize(
    ("dialect", "text"),
    [
        ("mysql", "select 1 # don't\nwhere day = :date and a = 'b'"),
        ("mysql", r"select 'it\'s :x' where day = :date and a = 'b' # :x"),
        ("bigquery", "select '''it's :x''' where day = :date and a = 'b'"),
        ("snowflake", "select 1 // don't :x\nwhere day = :date and a = 'b'"),
        ("postgresql", r"select a #> b, a # b where a like b escape '\' and day = :date and a = ':x'"),
        ("postgresql", r"select E'it\'s', $$it's :x$$ where day = :date and a = 'b'"),
        ("duckdb", "select 7 // 2 where day = :date"),
    ],
)
def test_comments_and_strings_are_those_of_the_database(dialect, text):
    query = Query.on(text, DAY, {"x": ["1"]}).in_dialect(dialect)
    assert (query.values, query.written_with("@{}")) == ({"date": DAY}, text.replace(":date", "@date"))


def test_a_date_in_a_comment_does_not_give_every_day_the_whole_table():
    with pytest.raises(ConfigError, match="only in a comment"):
        Query.on("select * from t # where day = :date", DAY).in_dialect("mysql")


@pytest.mark.parametrize(
    ("columns", "condition"),
    [
        ("*", "day between :date and :next_date"),
        ("colour, sold", "day >= :date and day <= :next_date"),
        ("*", "day in (:date, :next_date)"),
        ("*", "day = :date or day = :next_date"),
        ("*", "iif(rowid % 200, day || ' 12:00', day) between :date and :next_date"),
        ("*", "day >= date(:date, '-1 day') and day < :next_date"),
        ("size, colour, sold", "day between :date and date(:date, '+1 day')"),
        ("*", "day >= :date"),
        ("*", "day < :next_date"),
    ],
)
def test_a_query_that_gives_rows_for_two_days_is_refused(tmp_path, columns, condition):
    with pytest.raises(ConfigError, match=r"would count twice\. BETWEEN"):
        digests(sqlite_project(tmp_path), f"data.query=select {columns} from sales where {condition}")


@pytest.mark.parametrize(
    "query",
    [
        "select rowid % 200 customer, 1 sold from sales where day = date(:date)",
        "select rowid % 200 customer, 1 sold from sales where day >= :date and day < :next_date",
        "select colour, sold from sales where day between :date and date(:next_date, '-1 day')",
        "select colour, sold from sales where day >= :date and day < date(:date, '+1 day')",
        "select round(size, 2) size, colour, sold from sales where day > date(:date, '-1 day') and day <= :date",
        "select *, :date as today from sales where day <= :date",
    ],
)
def test_days_may_have_equal_rows_of_their_own(tmp_path, query):
    assert len(digests(sqlite_project(tmp_path), f"data.query={query}")) == 5


def test_a_decimal_is_written_as_its_number_whatever_its_scale():
    cells = [Decimal(text) for text in ("0E-9", "1.500000000", "-100.000000000", "0.000000010")]
    expected = ["0", "1.5", "-100", "0.00000001"]
    assert as_text(pa.array(cells, pa.decimal128(38, 9))).to_pylist() == database._column(cells).to_pylist() == expected


def test_airflows_snowflake_connection_keeps_its_schema_and_its_key(tmp_path, monkeypatch):
    key, layout = ec.generate_private_key(ec.SECP256R1()), serialization.PrivateFormat.PKCS8
    locked = serialization.BestAvailableEncryption(b"phrase")
    (tmp_path / "key.p8").write_bytes(key.private_bytes(serialization.Encoding.PEM, layout, locked))
    extras = f"account=ab1&region=eu-west-1&database=shop&private_key_file={tmp_path}/key.p8"
    monkeypatch.setenv("AIRFLOW_CONN_SNOW", f"snowflake://me:phrase@/sales?{extras}")
    url, arguments = database_at("snow", "Asia/Tokyo")._login()
    assert url.render_as_string(False) == "snowflake://me@ab1.eu-west-1?account=ab1&database=shop&schema=sales"
    assert arguments["session_parameters"] == {"TIMEZONE": "Asia/Tokyo"}
    assert serialization.load_der_private_key(arguments["private_key"], None).public_key() == key.public_key()
    plain = "snowflake://me:word@ab1/shop/sales?warehouse=small"
    assert database_at(plain)._login()[0].render_as_string(False) == plain
