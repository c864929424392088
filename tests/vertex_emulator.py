"""A stand-in for Vertex AI's CustomJob API on loopback. It runs each replica's command, with Vertex AI's TF_CONFIG.

In a test: `with VertexEmulator() as vertex:`, with VERTEX_EMULATOR_HOST set to `vertex.url`. The image is ignored.
"""

import json
import os
import re
import subprocess
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, urlsplit

from google.cloud.aiplatform_v1 import CustomJob

from tests.gcs_emulator import LoopbackServer
from tests.hosts import free_addresses

ROUTE = re.compile(r"/v1/(?P<parent>projects/[^/]+/locations/[^/]+)/customJobs(?:/(?P<id>\d+)(?P<cancel>:cancel)?)?")
ROLES = ("chief", "worker", "ps", "evaluator")


@dataclass
class Job:
    spec: CustomJob
    replicas: list = field(default_factory=list)
    cancelled: bool = False

    def start(self):
        pools = zip(ROLES, self.spec.job_spec.worker_pool_specs, strict=False)
        tasks = [(role, index, pool.container_spec) for role, pool in pools for index in range(pool.replica_count)]
        cluster = {}
        for (role, _, _), address in zip(tasks, free_addresses(len(tasks)), strict=True):
            cluster.setdefault(role, []).append(address)
        for role, index, container in tasks:
            tf_config = {"cluster": cluster, "environment": "cloud", "task": {"type": role, "index": index}, "job": {}}
            environment = {**os.environ, **({"TF_CONFIG": json.dumps(tf_config)} if len(tasks) > 1 else {})}
            self.replicas.append(subprocess.Popen([*container.command, *container.args], env=environment, cwd="/"))

    def stop(self):
        for replica in self.replicas:
            replica.kill()
            replica.wait()

    def resource(self):
        """The job as it stands. It fails with any replica, and succeeds with the primary one."""
        statuses = [replica.poll() for replica in self.replicas]
        failed = next((status for status in statuses if status), None)
        if self.spec.state.name == "JOB_STATE_RUNNING" and (self.cancelled or failed or statuses[0] == 0):
            self.stop()
            if self.cancelled:
                self.spec.state = "JOB_STATE_CANCELLED"
            elif failed:
                self.spec.state = "JOB_STATE_FAILED"
                self.spec.error = {"code": 3, "message": f"A replica exited with a non-zero status of {failed}."}
            else:
                self.spec.state = "JOB_STATE_SUCCEEDED"
        return json.loads(CustomJob.to_json(self.spec))


def refusal(status, message):
    return status, {"error": {"code": status, "message": message}}


def fault_in(job):
    """What the API's reference forbids."""
    pools = job.job_spec.worker_pool_specs
    faults = {
        "displayName must have 1 to 128 characters": not 0 < len(job.display_name) <= 128,
        "The first worker pool must have one replica": not pools or pools[0].replica_count != 1,
        "imageUri is required": not all(pool.container_spec.image_uri for pool in pools),
        "machineType is required": not all(pool.machine_spec.machine_type for pool in pools),
        "A label is invalid": not all(
            re.fullmatch(r"[a-z0-9_-]{1,63}", t) for pair in job.labels.items() for t in pair
        ),
    }
    return next((message for message, found in faults.items() if found), None)


class VertexEmulator(LoopbackServer):
    def __init__(self):
        super().__init__(Handler)
        self.jobs = []
        self.faults = []
        """For each of the next requests: an HTTP status to answer with, or `drop` to do the work and send no reply."""
        self._lock = threading.Lock()

    def __exit__(self, *_):
        super().__exit__()
        for job in self.jobs:
            job.stop()

    def answer(self, method, url, body):
        with self._lock:
            fault = self.faults.pop(0) if self.faults else None
            if isinstance(fault, int):
                return refusal(fault, "Refused by the test.")
            reply = self._serve(method, urlsplit(url), body)
            return None if fault == "drop" else reply

    def _serve(self, method, url, body):
        route = ROUTE.fullmatch(url.path)
        if route["id"]:
            job = self.jobs[int(route["id"]) - 1]
            job.cancelled |= bool(route["cancel"])
            resource = job.resource()
            return 200, {} if route["cancel"] else resource
        if method == "GET":
            key, value = re.fullmatch(r"labels\.([\w-]+)=([\w-]+)", parse_qs(url.query)["filter"][0]).groups()
            return 200, {"customJobs": [job.resource() for job in self.jobs if job.spec.labels.get(key) == value]}
        job = Job(CustomJob.from_json(body))
        if fault := fault_in(job.spec):
            return refusal(400, fault)
        self.jobs.append(job)
        job.spec.name = f"{route['parent']}/customJobs/{len(self.jobs)}"
        job.spec.state = "JOB_STATE_RUNNING"
        job.start()
        return 200, {**json.loads(CustomJob.to_json(job.spec)), "state": "JOB_STATE_PENDING"}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if reply := self.server.emulator.answer(self.command, self.path, body):
            self.send_response(reply[0])
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(reply[1]).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass
