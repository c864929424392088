"""A day's rows into a table of each real database."""

import datetime as dt
import json
import pickle
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import psycopg2
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mlcore.data.sources.databases import database_at
from mlcore.data.sources.databases.database import Query
from mlcore.data.sources.databases.writing import DayRows
from mlcore.errors import ConfigError
from tests.data.sources.test_mysql import url as mysql
from tests.postgres import postgres

__all__ = ["mysql", "postgres"]

MONDAY, TUESDAY = dt.date(2024, 3, 4), dt.date(2024, 3, 5)
ODD = 'a"; drop table b; -- %s :c'
TEXTS = ["", None, "\\.", 'x,"y"\n\\N', "é'%s"]
SERVERS = [pytest.param(name, marks=pytest.mark.integration) for name in ("postgres", "mysql")]


@pytest.fixture(params=["sqlite", "duckdb", *SERVERS])
def url(request, tmp_path):
    if request.param in ("sqlite", "duckdb"):
        return f"{request.param}:///{tmp_path}/scores.db"
    server = request.getfixturevalue(request.param)
    return getattr(server, "url", server)


@pytest.fixture
def rows(tmp_path):
    def make(table, day, version, keys=TEXTS, replace=True, **more):
        columns = {ODD: keys, "date": [day] * len(keys), "version": [version] * len(keys)}
        pq.write_table(pa.table(columns | more), file := tmp_path / f"{day}-{version}.parquet")
        return DayRows(None, table, day, file, list(columns), replace)

    return make


def read(url, select):
    return database_at(url).read(Query(select, {}), lambda tables: [row for each in tables for row in each.to_pylist()])


def versions(url, table):
    counted = read(url, f"select version, count(*) as n from {table} group by version")
    return {row["version"]: row["n"] for row in counted}


def test_a_day_replaces_only_itself_and_names_and_values_stay_text(url, rows):
    database, quoted = database_at(url), f"`{ODD}`" if "mysql" in url else '"' + ODD.replace('"', '""') + '"'
    assert database.write_day(rows(ODD, MONDAY, 1, replace=False))
    assert database.write_day(rows(ODD, TUESDAY, 2))
    assert not database.write_day(rows(ODD, MONDAY, 3, replace=False))
    assert database.write_day(rows(ODD, TUESDAY, 4, TEXTS[:2], **{"new %": [0.25, None]}))
    assert versions(url, quoted) == {1: 5, 4: 2}
    stored = read(url, f"select * from {quoted}")
    assert {row[ODD] for row in stored if row["version"] == 1} == set(TEXTS)
    assert {row["new %"] for row in stored} == {0.25, None}


def test_a_table_of_something_else_is_left_alone(url, rows):
    database_at(url).write_day(other := rows("sales", MONDAY, 1))
    mine = rows("sales", MONDAY, 2, prediction=[1] * 5)
    with pytest.raises(ConfigError, match="no column 'prediction'"):
        database_at(url).write_day(DayRows(**vars(mine) | {"required": [*other.required, "prediction"]}))
    assert versions(url, "sales") == {1: 5}


@pytest.mark.integration
def test_a_kill_during_the_write_loses_nothing_and_racing_writers_double_nothing(postgres, rows):
    keys = list(map(str, range(70_000)))
    for day, version in [(MONDAY, 1), (TUESDAY, 2)]:
        database_at(postgres.url).write_day(rows("killed", day, version, keys[:9]))
    # Every writer halts at its last row, after its DELETE and a whole COPY, while the test holds the lock.
    postgres.execute(f"""
        create function halt() returns trigger language plpgsql
            as 'begin perform pg_advisory_xact_lock(7); return new; end';
        create trigger halt before insert on killed for each row
            when (new."{ODD.replace('"', '""')}" = '{keys[-1]}') execute function halt()""")

    def until_waiting(count):
        deadline = time.monotonic() + 120
        while len(read(postgres.url, "select pid from pg_locks where not granted")) < count:
            assert time.monotonic() < deadline
            time.sleep(0.1)

    write = "import pickle, sys; database, rows = pickle.load(sys.stdin.buffer); database.write_day(rows)"
    with ThreadPoolExecutor() as pool, closing(psycopg2.connect(postgres.url)) as holder:
        holder.cursor().execute("select pg_advisory_xact_lock(7)")
        with subprocess.Popen([sys.executable, "-c", write], stdin=subprocess.PIPE) as writer:
            with writer.stdin:
                pickle.dump((database_at(postgres.url), rows("killed", TUESDAY, 3, keys)), writer.stdin)
            until_waiting(1)
            assert versions(postgres.url, "killed") == {1: 9, 2: 9}
            writer.kill()
        holder.rollback()
        holder.cursor().execute("select pg_advisory_xact_lock(7)")
        assert versions(postgres.url, "killed") == {1: 9, 2: 9}

        again = rows("killed", TUESDAY, 4, keys)
        racing = [pool.submit(database_at(postgres.url).write_day, again) for _ in range(2)]
        until_waiting(2)
    assert [each.result() for each in racing] == [True, True]
    assert versions(postgres.url, "killed") == {1: 9, 4: 70_000}


def test_bigquery_gets_one_load_job_that_replaces_the_days_partition(rows, monkeypatch):
    """Google's own client against a stand-in for the REST methods tables.get and jobs.insert."""
    loads = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(404)

        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            job = json.loads(next(line for line in body.split(b"\r\n") if line.startswith(b"{")))
            loads.append((job["configuration"]["load"], b"PAR1" in body))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(job | {"status": {"state": "DONE"}}).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        monkeypatch.setenv("BIGQUERY_EMULATOR_HOST", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        assert database_at("bigquery://shop/retail").write_day(rows("scores", MONDAY, 1))
        with pytest.raises(ConfigError, match="without signs"):
            database_at("bigquery://shop/retail").write_day(rows("scores$20240101", MONDAY, 1))
        server.shutdown()
    [(load, has_rows)] = loads
    assert load["destinationTable"] == {"projectId": "shop", "datasetId": "retail", "tableId": "scores$20240304"}
    assert (load["writeDisposition"], load["timePartitioning"]["field"], has_rows) == ("WRITE_TRUNCATE", "date", True)
