"""Against a real server whose own clock is at -08:00."""

import datetime as dt
import subprocess

import pymysql
import pytest

from mlcore.errors import ConfigError
from tests.data.sources.databases import digests, query_project, rows_of
from tests.hosts import free_addresses
from tests.programs import listens, program, server

pytestmark = pytest.mark.engine
QUERY = "select * from t # don't\nwhere at >= :date and at < :next_date order by at"
TABLE = """
    create database shop; use shop; set time_zone = '+00:00';
    create table t (at timestamp, clock datetime, flag bit(1), price decimal(20, 9));
    insert into t values ('2024-03-05 20:00', null, 0, 0), ('2024-03-06 12:00', '2024-03-06 12:00', 1, 1.5),
        ('2024-03-07 03:00', null, null, null)
"""


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mysql")
    [address] = free_addresses(1)
    host, port = address.split(":")
    command = [program("mysqld"), "--no-defaults", "--user=root", f"--datadir={folder}/data", "--mysqlx=OFF"]
    subprocess.run([*command, "--initialize-insecure"], check=True, capture_output=True)
    command += [f"--bind-address={host}", f"--port={port}", "--socket=", "--default-time-zone=-08:00"]
    with server(command, folder, listens(address)):
        with pymysql.connect(host=host, port=int(port), user="root", autocommit=True) as connection:
            for statement in TABLE.split(";"):
                connection.query(statement)
        yield f"mysql://root@{address}/shop"


@pytest.mark.parametrize(("zone", "hours"), [("UTC", [12]), ("Asia/Tokyo", [20, 12]), ("America/Chicago", [12, 3])])
def test_a_day_is_that_of_the_schedule_and_a_timestamp_is_an_instant(url, tmp_path, zone, hours):
    rows = rows_of(tmp_path, url, QUERY, f"schedule.timezone={zone}").to_pylist()
    assert [row["at"].astimezone(dt.UTC).hour for row in rows] == hours
    noon = dt.datetime(2024, 3, 6, 12)
    assert {"at": noon.replace(tzinfo=dt.UTC), "clock": noon, "flag": 1, "price": "1.5"} in rows


def test_a_change_of_the_clocks_needs_the_servers_zone_tables(url, tmp_path):
    with pytest.raises(ConfigError, match="mysql_tzinfo_to_sql"):
        digests(query_project(tmp_path, url, QUERY), "schedule.timezone=America/Chicago", date=dt.date(2024, 3, 10))
