"""The flights DAG on a team's usual stack, all real: Airflow, PostgreSQL, S3 from SeaweedFS, and MLflow."""

import datetime as dt
import shutil
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

from mlcore import run
from mlcore.cli.app import app
from mlcore.storage import locate
from mlcore_airflow.local import LocalAirflow
from tests.postgres import PASSWORD, running_postgres
from tests.registry.targets.mlflow_server import QUIET, running_mlflow
from tests.seaweed import running_seaweed

pytestmark = pytest.mark.engine
EXAMPLES = Path(__file__).parents[2] / "dags"
ROWS = EXAMPLES / "data/flights/2013-06-30/flights.csv"
PIPELINE = """
extends: flights.yaml
root: s3://bucket/store
data:
  path: null
  query: select * from flights where day = :date
  connection: warehouse
schedule: {cron: null}
publish: {mlflow: {tracking_uri: "${MLFLOW_URL}", model: flights}}
"""
DAG = """
from mlcore_airflow import retraining_dag

dag = retraining_dag("team.yaml", aws_conn_id="store", default_args={"retries": 0})
"""


@pytest.fixture
def servers(tmp_path_factory, monkeypatch):
    with (
        running_postgres() as postgres,
        running_seaweed(tmp_path_factory.mktemp("seaweed")) as seaweed,
        running_mlflow(tmp_path_factory.mktemp("mlflow")) as url,
    ):
        for file in sorted(EXAMPLES.glob("data/flights/*/flights.csv")):
            postgres.load("flights", pd.read_csv(file), dt.date.fromisoformat(file.parent.name))
        for name, value in {**QUIET, "MLFLOW_URL": url, "MLFLOW_TRACKING_URI": url}.items():
            monkeypatch.setenv(name, value)
        yield postgres, seaweed


@pytest.mark.timeout(1800)
def test_the_alias_in_mlflow_follows_nights_from_postgresql_and_a_rollback(servers, tmp_path, monkeypatch):
    import mlflow

    postgres, seaweed = servers
    dags = tmp_path / "dags"
    dags.mkdir()
    shutil.copy(EXAMPLES / "flights.yaml", dags)
    (dags / "team.yaml").write_text(PIPELINE)
    (dags / "team.py").write_text(DAG)

    def mlcore(command, *options):
        done = CliRunner().invoke(app, [command, str(dags / "team.yaml"), *map(str, options)], catch_exceptions=False)
        assert done.exit_code == 0, done.output

    def predicted(version):
        mlcore("predict", "--input", ROWS, "--output", tmp_path / "scored.parquet", "--version", version)
        return pd.read_parquet(tmp_path / "scored.parquet")[["prediction", "probability"]]

    def by_alias():
        return mlflow.pyfunc.load_model("models:/flights@live").predict(pd.read_csv(ROWS))

    connections = {"AIRFLOW_CONN_WAREHOUSE": postgres.url, "AIRFLOW_CONN_STORE": seaweed.connection}
    airflow = LocalAirflow(tmp_path / "home", dags, settings=connections)
    # Only this process gets the store's key as variables. Airflow has to take it from the connection.
    for name, value in {**seaweed.variables, **connections}.items():
        monkeypatch.setenv(name, value)
    first = run(dags / "team.yaml", "2013-06-29")
    with airflow:

        def night(date, failing=None, **conf):
            run_id = airflow.api.trigger("flights", date=date, **conf)
            airflow.api.wait_for_run("flights", run_id)
            failed = [name for name, task in airflow.api.tasks("flights", run_id).items() if task["state"] == "failed"]
            log = "\n".join(line for name in failed for line in airflow.api.log("flights", run_id, name))
            assert failed == ([failing] if failing else []), log
            return log if failing else airflow.api.result("flights", run_id, "publish")

        airflow.api.unpause("flights")
        second = night("2013-06-30", skip_gate=True)
        assert (second["went_live"], second["baseline"]) == (True, first.version)

        fallback, live = predicted(first.version), predicted(second["version"])
        assert (live["probability"] - fallback["probability"]).abs().max() > 1e-3
        pd.testing.assert_frame_equal(by_alias(), live, atol=1e-6)
        mlcore("rollback", "--reason", "A drill.")
        pd.testing.assert_frame_equal(by_alias(), fallback, atol=1e-6)

        store = locate("s3://bucket/store/flights")
        records = [locate(file.url).read_bytes() for file in store.files() if file.url.endswith((".json", ".html"))]
        logs = [file.read_bytes() for file in (airflow.home / "logs").rglob("*.log")]
        for secret in (PASSWORD, postgres.url, seaweed.secret):
            assert not any(secret.encode() in content for content in records + logs)

        (store / "registry").delete()
        assert "earlier runs of flights have published" in night("2013-06-30", failing="plan")
