import json
import subprocess
import sys

import pytest

from tests.data.sources.databases import sqlite_project, stored_bytes
from tests.pipelines import LAST_DAY

TASKS = """
import json, sys
sys.modules.update(dict.fromkeys(["pyarrow", "numpy", "pandas", "tensorflow"]))
from mlcore_airflow import retraining_dag
from tests.airflow_provider.contexts import DagRun

dag = retraining_dag(sys.argv[1])
early = DagRun(dag, conf={"date": "2024-03-07"})
sensor = dag.get_task("wait_for_data")
with sensor.running() as environment:
    assert not sensor.poke(early.context())
planned = DagRun(dag, conf={"date": "2024-03-06", "epochs": 2}).execute("wait_for_data", "plan")
print(json.dumps([planned["run"], list(environment)]))
"""


@pytest.mark.parametrize(
    ("connection", "variable"), [("warehouse", "AIRFLOW_CONN_WAREHOUSE"), ("sqlite:///shop.db", "MLCORE_CONNECTION")]
)
def test_airflows_process_waits_and_plans_without_pyarrow(tmp_path, monkeypatch, connection, variable):
    file = sqlite_project(tmp_path)
    file.write_text(file.read_text().replace("sqlite:///shop.db", connection))
    # In a secrets backend, which the process that takes the snapshots cannot ask.
    (tmp_path / "secrets.json").write_text(
        json.dumps({"warehouse": {"conn_type": "sqlite", "host": f"{tmp_path}/shop.db"}})
    )
    monkeypatch.setenv("AIRFLOW__SECRETS__BACKEND", "airflow.secrets.local_filesystem.LocalFilesystemBackend")
    monkeypatch.setenv(
        "AIRFLOW__SECRETS__BACKEND_KWARGS", json.dumps({"connections_file_path": f"{tmp_path}/secrets.json"})
    )
    done = subprocess.run([sys.executable, "-c", TASKS, file], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    run, variables = json.loads(done.stdout.splitlines()[-1])
    home = tmp_path / ".mlcore/shop"
    assert json.loads((home / run / "plan.json").read_text())["partitions"][-1]["date"] == str(LAST_DAY)
    assert (variables, len(list(home.glob("runs/*")))) == ([variable], 1)
    assert "shop.db" not in done.stdout + done.stderr + str(stored_bytes(tmp_path))
