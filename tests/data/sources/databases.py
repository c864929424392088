"""Pipelines that read made-up sales from a database."""

import sqlite3
from contextlib import closing

import pyarrow as pa
import pyarrow.parquet as pq

from mlcore.config import load_config
from mlcore.data.sources.partitions import find_partitions
from tests.pipelines import LAST_DAY, days_ago, sales, write_project

QUERY = "select size, colour, sold from sales where day = :date"


def in_sqlite(folder, statements):
    with closing(sqlite3.connect(folder / "shop.db")) as connection:
        connection.executescript(statements)


def sqlite_project(folder, days=6, **data):
    with closing(sqlite3.connect(folder / "shop.db")) as connection:
        for day in map(days_ago, range(days)):
            sales(day).assign(day=str(day)).to_sql("sales", connection, if_exists="append", index=False)
    return query_project(folder, "sqlite:///shop.db", **data)


def query_project(folder, connection, query=QUERY, **data):
    return write_project(folder, days=0, data={"query": query, "connection": connection, "window_days": 5, **data})


def digests(file, *overrides, date=LAST_DAY):
    return {each.date: each.files[0].digest for each in find_partitions(load_config(file, overrides), date)[0]}


def rows_of(folder, connection, query, *overrides) -> pa.Table:
    config = load_config(query_project(folder, connection, query, window_days=1), overrides)
    return pq.read_table(find_partitions(config, LAST_DAY)[0][0].files[0].url)


def stored_bytes(folder):
    return b"".join(file.read_bytes() for file in (folder / ".mlcore").rglob("*") if file.is_file())
