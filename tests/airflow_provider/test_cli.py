import signal
import subprocess
import sys

import pytest

from mlcore.config import load_config
from mlcore.data.sources.partitions import has_arrived
from mlcore_airflow.local import Api
from mlcore_airflow.local.demo import demo_project
from tests.airflow_provider.projects import YESTERDAY, processes_in

UP = [sys.executable, "-c", "from mlcore_airflow.cli import main; main()", "up"]


def test_a_folder_that_is_not_there_is_refused(tmp_path):
    done = subprocess.run([*UP, "absent"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, "absent is not a folder" in done.stderr) == (2, True)
    assert list(tmp_path.iterdir()) == []


def test_an_old_demo_gets_new_data_and_keeps_its_edits(tmp_path):
    file = demo_project(tmp_path) / "pipeline.yaml"
    file.write_text(file.read_text() + "train: {seed: 5}\n")
    file.with_name("data").joinpath(str(YESTERDAY)).rename(tmp_path / "gone")
    config = load_config(demo_project(tmp_path) / "pipeline.yaml")
    assert has_arrived(config, YESTERDAY)
    assert config.train.seed == 5


@pytest.mark.integration
def test_up_shows_the_demo_behind_a_login_and_leaves_nothing_after_ctrl_c(tmp_path):
    with subprocess.Popen(UP, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as up:
        try:
            address, username, password = (up.stdout.readline().split()[1] for _ in range(3))
            Api(address, username, password).wait_for_dag("flights")
            assert len(processes_in(tmp_path / ".airflow")) >= 3
        finally:
            up.send_signal(signal.SIGINT)
    assert up.returncode == 0
    assert processes_in(tmp_path / ".airflow") == []
