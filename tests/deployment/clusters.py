"""Flink and Spark on two machines' worth of processes. Their ports bind every interface, so use `private_network`."""

import json
import os
import socket
import subprocess
import sys
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from tests.hosts import descendants, hiding
from tests.programs import TOOLS, listens, program, server

FLINK = Path(__file__).resolve().parents[2] / "docker/flink"
POMS = {"flink": FLINK / "pom.xml", "spark": Path(__file__).with_name("spark-pom.xml")}
MACHINES = (2, 3)
"""Each has a Python worker on 127.0.0.N, which its Java process knows as `worker`."""
QUICK_START = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData -Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
OPENED = ["java.lang", "java.lang.invoke", "java.nio", "java.util", "sun.nio.ch"]


def fetch_jars(engine):
    """Call this before leaving the network."""
    if not (TOOLS / engine).exists():
        partial = TOOLS / f"{engine}.partial"
        fetch = ["--file", POMS[engine], "dependency:copy-dependencies", f"-DoutputDirectory={partial}"]
        subprocess.run([program("mvn"), "--quiet", "--batch-mode", *fetch], check=True)
        partial.rename(TOOLS / engine)


class Cluster:
    """Its Python workers find `private` empty, and keep their temporary files there, each on a disk of its own."""

    def __init__(self, folder, private, stack):
        self.folder, self.private, self._stack, self.processes = folder, private, stack, {}
        self.args = [
            *["--runner=PortableRunner", "--job_endpoint=127.0.0.1:8099"],
            *["--environment_type=EXTERNAL", "--environment_config=worker:50000", "--sdk_location=container"],
        ]

    def start_worker(self, machine, **variables):
        address = f"127.0.0.{machine}:50000"
        command = [*hiding([self.private], cwd=self.private), sys.executable, FLINK / "worker.py", address]
        self._start(f"worker-{machine}", command, listens(address), TMPDIR=str(self.private), **variables)

    def kill(self, name):
        with suppress(psutil.NoSuchProcess):
            for each in [psutil.Process(self.processes[name].pid), *descendants(self.processes[name].pid)]:
                each.kill()
        self.processes[name].wait()

    def _start(self, name, command, is_ready, **variables):
        (folder := self.folder / name).mkdir(exist_ok=True)
        self.processes[name] = self._stack.enter_context(server(command, folder, is_ready, env=os.environ | variables))
        self._stack.callback(self.kill, name)

    def _start_java(self, name, command, is_ready, machine=1, **variables):
        hosts = self.folder / f"hosts-{machine}"
        hosts.write_text(f"127.0.0.1 localhost jobmanager {socket.gethostname()}\n127.0.0.{machine} worker\n")
        options = f"{QUICK_START} -Djdk.net.hosts.file={hosts} -Djava.io.tmpdir={self.folder / name}"
        self._start(name, command, is_ready, JAVA_TOOL_OPTIONS=options, **variables)


class Flink(Cluster):
    """As docker/flink starts it."""

    def start(self):
        self.args += ["--flink_master=127.0.0.1:8081", "--parallelism=2"]
        self._flink("jobmanager", "jobmanager", listens("127.0.0.1:8081"))
        self._flink("jobserver", "jobserver", listens("127.0.0.1:8099"))

    def start_executor(self, machine):
        def registered():
            return {each["id"] for each in _get("8081/taskmanagers")["taskmanagers"]}

        before = registered()
        self._flink(f"executor-{machine}", "taskmanager", lambda: registered() - before, machine)

    def running_jobs(self):
        return [job for job in _get("8081/jobs")["jobs"] if job["status"] not in ("FINISHED", "FAILED", "CANCELED")]

    def _flink(self, name, role, is_ready, machine=1):
        self._start_java(name, [FLINK / "start.sh", role], is_ready, machine, JARS=str(TOOLS / "flink"))


class Spark(Cluster):
    """A standalone master and two of its workers."""

    MASTER = "spark://127.0.0.1:7077"

    def start(self):
        (self.folder / "jars").symlink_to(TOOLS / "spark")
        self._spark("master", ["org.apache.spark.deploy.master.Master", "--host", "127.0.0.1"], "127.0.0.1:8080")
        driver = [
            "-Dspark.ui.enabled=false",
            FLINK / "JobServer.java",
            "org.apache.beam.runners.spark.SparkJobServerDriver",
        ]
        self._spark("jobserver", [*driver, f"--spark-master-url={self.MASTER}"], "127.0.0.1:8099")

    def start_executor(self, machine):
        name, port = f"executor-{machine}", 8080 + machine
        options = ["--cores", "1", "--memory", "2g", "--work-dir", self.folder / name, "--webui-port", str(port)]
        self._spark(
            name, ["org.apache.spark.deploy.worker.Worker", *options, self.MASTER], f"127.0.0.1:{port}", machine
        )

    def running_jobs(self):
        return _get("8080/json/")["activeapps"]

    def _spark(self, name, arguments, address, machine=1):
        opens = [f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in OPENED]
        command = [program("java"), "-Xmx1g", *opens, "-cp", f"{TOOLS}/spark/*", *arguments]
        variables = {"SPARK_HOME": str(self.folder), "SPARK_SCALA_VERSION": "2.12", "SPARK_LOCAL_IP": "127.0.0.1"}
        self._start_java(name, command, listens(address), machine, **variables)


@contextmanager
def running_cluster(engine, folder, private):
    """The processes' logs are in `folder`. They take this process's environment, with its bucket's key."""
    with ExitStack() as stack:
        cluster = {"flink": Flink, "spark": Spark}[engine](folder, private, stack)
        cluster.start()
        for machine in MACHINES:
            cluster.start_executor(machine)
            cluster.start_worker(machine)
        yield cluster


def _get(path):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://127.0.0.1:{path}") as answer:
        return json.load(answer)
