"""Stages that are forked from a server end as those in processes of their own do."""

import os
import signal
import socket
import subprocess
import sys
import uuid

import psutil
import pytest

from mlcore.pipeline import launchers
from mlcore.pipeline.stages import preloading
from mlcore.pipeline.stages.runner import run_stage
from tests.hosts import until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere each stage imports for itself.")

SERVER = """
import os, socket, sys, time
from mlcore.pipeline.stages import preloading
def main():
    print(os.getpid(), os.environ.get("AIRFLOW_CTX_TASK_ID"), flush=True)
    exec(sys.argv[1])
preloading.serve(socket.socket(fileno=int(sys.argv[1])), main)
"""
CLIENT = """
import sys
from mlcore.pipeline.stages import preloading
preloading.hand_over("\\0" + sys.argv[2], is_last=sys.argv[1] == "'last'")
print("not taken")
"""


@pytest.fixture
def served():
    """A server without the libraries, and a function that has it run a line of Python as a stage."""
    name = uuid.uuid4().hex
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"\0{name}")
        listener.listen()
        server = subprocess.Popen([sys.executable, "-c", SERVER, str(listener.fileno())], pass_fds=[listener.fileno()])

    def start(code, **variables):
        command = [sys.executable, "-c", CLIENT, code, name]
        return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env={**os.environ, **variables})

    yield server, start
    server.kill()
    server.wait()


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_each_stage_has_its_own_streams_and_variables_until_the_last(served):
    server, start = served
    assert start("pass", AIRFLOW_CTX_TASK_ID="train").communicate()[0].split()[1] == "train"
    last = start("'last'")
    assert (last.communicate()[0].split()[1], last.returncode, server.wait()) == ("None", 0, 0)
    assert start("pass").communicate()[0] == "not taken\n"


@pytest.mark.parametrize(("code", "status"), [("os._exit(3)", 3), ("1 / 0", 1), ("os.kill(os.getpid(), 9)", -9)])
def test_the_stand_in_ends_as_its_stage_does_and_a_failure_ends_the_server(served, code, status):
    server, start = served
    client = start(code)
    client.communicate()
    assert (client.returncode, server.wait()) == (status, 0)


@pytest.mark.parametrize(
    ("victim", "number"), [("stand-in", signal.SIGTERM), ("stand-in", signal.SIGKILL), ("server", signal.SIGKILL)]
)
def test_no_stage_outlives_its_stand_in_or_its_server(served, victim, number):
    server, start = served
    client = start("time.sleep(600)")
    stage = int(client.stdout.readline().split()[0])
    (server if victim == "server" else client).send_signal(number)
    client.communicate()
    assert client.returncode == -number
    until(lambda: is_gone(stage))
    server.wait()


def test_the_libraries_are_imported_without_being_started():
    """Otherwise a forked stage would lack their threads, and could not use a GPU."""
    check = (
        "import threading; from mlcore.pipeline.stages.preloading import import_libraries; import_libraries(); "
        "from tensorflow.python.eager.context import context; "
        "assert context()._physical_devices is None and threading.active_count() == 1"
    )
    subprocess.run([sys.executable, "-c", check], check=True)


def test_real_stages_share_one_server_and_cached_ones_start_none(planned, pipeline_file):
    (pipeline_file.parent / "own.py").write_text(
        "import os\n"
        "def preprocessing_fn(inputs):\n    print('parent', os.getppid())\n    return inputs\n"
        "def metrics():\n    print('parent', os.getppid())\n    return {}\n"
    )
    run, lines = planned({"module_file": "own.py", "features": {"x": "number"}}), []
    scope = {preloading.SCOPE: uuid.uuid4().hex}
    run_stage(run, "publish", lambda run, name: launchers.start(run, name, on_line=lines.append, env=scope).wait())
    assert run.result().status == "live"
    (server,) = {int(line.split()[1]) for line in lines if line.startswith("parent")}
    assert server != os.getpid()
    until(lambda: is_gone(server))

    launchers.start(run, "export", on_line=lines.append, env=scope | {"PYTHONPROFILEIMPORTTIME": "1"}).wait()
    assert any("mlcore.pipeline.stages.runner" in line for line in lines) and not any(
        "| tensorflow" in line for line in lines
    )
    assert run.stage("export").cached
