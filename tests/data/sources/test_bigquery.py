"""Google's own client against a stand-in for the REST method jobs.query."""

import datetime as dt
import json
import threading
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from google.auth.exceptions import RefreshError, TransportError

from mlcore.config import load_config
from mlcore.data.sources.databases import BigQuery, database
from mlcore.data.sources.partitions import has_arrived
from mlcore.errors import ConfigError
from tests.data.sources.databases import rows_of
from tests.pipelines import LAST_DAY, days_ago

CELLS = {"INTEGER": "9007199254740993", "NUMERIC": "1.25", "STRING": None, "TIMESTAMP": "1709683200000001"}


@pytest.fixture
def requests(monkeypatch):
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            seen.append({"path": self.path, **request})
            rows = [{"f": [{"v": cell} for cell in CELLS.values()]}] * (str(LAST_DAY) in str(request))
            fields = [{"name": kind.lower(), "type": kind} for kind in CELLS]
            reply = {"jobComplete": True, "schema": {"fields": fields}, "rows": rows, "totalRows": str(len(rows))}
            refused = "from sales" not in request["query"]
            self.send_response(404 if refused else 200)
            self.end_headers()
            self.wfile.write(json.dumps({"error": {"message": "Not found: Table"}} if refused else reply).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        monkeypatch.setenv("BIGQUERY_EMULATOR_HOST", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield seen
        server.shutdown()


def test_the_day_is_a_named_parameter_and_types_are_kept(requests, tmp_path):
    rows = rows_of(tmp_path, "bigquery://shop/retail?location=EU", "select * from sales where day = :date;")
    moment = dt.datetime(2024, 3, 6, 0, 0, 0, 1, dt.UTC)
    assert rows.to_pylist() == [{"integer": 2**53 + 1, "numeric": Decimal("1.25"), "string": None, "timestamp": moment}]
    (request,) = requests
    assert request["path"].startswith("/bigquery/v2/projects/shop/queries")
    assert (request["query"], request["location"]) == ("select * from sales where day = @date", "EU")
    assert (request["parameterMode"], request["defaultDataset"]["datasetId"]) == ("NAMED", "retail")
    assert request["queryParameters"] == [
        {"name": "date", "parameterType": {"type": "DATE"}, "parameterValue": {"value": "2024-03-06"}}
    ]
    assert [has_arrived(load_config(tmp_path / "pipeline.yaml"), days_ago(age)) for age in (1, 0)] == [False, True]


def test_a_missing_table_is_not_retried(requests, tmp_path):
    with pytest.raises(ConfigError, match="Not found: Table"):
        rows_of(tmp_path, "bigquery://shop", "select * from other")
    assert len(requests) == 1


def test_an_outage_of_the_token_service_is_retried(requests, tmp_path, monkeypatch):
    def fails_once(self):
        monkeypatch.setattr(BigQuery, "_credentials", usual)
        raise RefreshError("no token") from TransportError("timed out")

    usual = BigQuery._credentials
    monkeypatch.setattr(BigQuery, "_credentials", fails_once)
    monkeypatch.setattr(database, "PAUSES", (0,))
    assert rows_of(tmp_path, "bigquery://shop", "select * from sales where day = :date").num_rows == 1
