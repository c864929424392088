"""A real Kubernetes control plane on loopback, and a stand-in for the kubelet.

etcd, kube-apiserver and kube-controller-manager validate Jobs, make their pods, and collect what they own. The
stand-in takes every pod, and runs its first container's command as a local process. It ignores the image and volumes.
"""

import base64
import datetime as dt
import os
import re
import secrets
import ssl
import subprocess
import threading
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, urlsplit

import httpx
import yaml

from tests.gcs_emulator import LoopbackServer
from tests.hosts import free_addresses
from tests.programs import program, server

NAMESPACE = "ml"
NODE = "stand-in"
MISSING_IMAGE = "example.com/missing"
PATCH = {"Content-Type": "application/merge-patch+json"}


@dataclass
class Cluster:
    api: httpx.Client
    """Logged in as the administrator."""
    kubeconfig: str
    """Logs in as `airflow`, who has only the rights that a test grants."""
    kubelet: "Kubelet" = None

    def path(self, kind):
        groups = {"jobs": "apis/batch/v1", "networkpolicies": "apis/networking.k8s.io/v1"}
        group = groups.get(kind, "apis/rbac.authorization.k8s.io/v1" if "role" in kind else "api/v1")
        return f"/{group}/namespaces/{NAMESPACE}/{kind}"

    def all(self, kind):
        return self.api.get(self.path(kind)).raise_for_status().json()["items"]

    def create(self, kind, name, **fields):
        reply = self.api.post(self.path(kind), json={**fields, "metadata": {"name": name}})
        assert reply.is_success, reply.text


@contextmanager
def running_cluster(folder):
    etcd, peer, address = free_addresses(3)
    tokens = {user: secrets.token_hex(16) for user in ("admin", "airflow")}
    (folder / "tokens.csv").write_text(f"{tokens['admin']},admin,1,system:masters\n{tokens['airflow']},airflow,2\n")
    certificate = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=127.0.0.1"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(["openssl", *certificate.split(), *names], cwd=folder, check=True, capture_output=True)
    for user, token in tokens.items():
        endpoint = {"server": f"https://{address}", "certificate-authority": str(folder / "cert.pem")}
        settings = {
            "clusters": [{"name": "test", "cluster": endpoint}],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": user, "namespace": NAMESPACE}}],
        }
        (folder / f"{user}.yaml").write_text(yaml.safe_dump({**settings, "current-context": "test"}))
    store = [
        *[program("etcd"), "--data-dir=etcd", f"--listen-client-urls=http://{etcd}"],
        *[f"--advertise-client-urls=http://{etcd}", f"--listen-peer-urls=http://{peer}"],
    ]
    api_server = [
        *[program("kube-apiserver"), f"--etcd-servers=http://{etcd}", f"--secure-port={address.split(':')[1]}"],
        *["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"],
        *["--tls-cert-file=cert.pem", "--tls-private-key-file=key.pem", "--cert-dir=.", "--token-auth-file=tokens.csv"],
        *["--service-account-key-file=key.pem", "--service-account-signing-key-file=key.pem"],
        *["--service-account-issuer=https://127.0.0.1", "--service-cluster-ip-range=192.0.2.0/24"],
        *["--authorization-mode=RBAC", "--kubelet-preferred-address-types=InternalIP"],
    ]
    controllers = [
        *[program("kube-controller-manager"), "--kubeconfig=admin.yaml", "--secure-port=0", "--leader-elect=false"],
        *["--controllers=job,garbagecollector,serviceaccount", f"--flex-volume-plugin-dir={folder}"],
    ]
    trust = ssl.create_default_context(cafile=folder / "cert.pem")
    login = {"Authorization": f"Bearer {tokens['admin']}"}
    with ExitStack() as stack:
        api = httpx.Client(base_url=f"https://{address}", verify=trust, headers=login, timeout=60, trust_env=False)
        cluster = Cluster(stack.enter_context(api), str(folder / "airflow.yaml"))

        def is_ready():
            with suppress(httpx.TransportError):
                return api.get("/readyz").is_success

        stack.enter_context(server(store, folder, lambda: True))
        stack.enter_context(server(api_server, folder, is_ready))
        api.post("/api/v1/namespaces", json={"metadata": {"name": NAMESPACE}}).raise_for_status()
        stack.enter_context(server(controllers, folder, lambda: cluster.all("serviceaccounts")))
        cluster.kubelet = stack.enter_context(Kubelet(cluster, folder))
        yield cluster


@dataclass
class Container:
    process: subprocess.Popen
    lines: list = field(default_factory=list)

    def collect(self):
        with self.process.stdout as output:
            for line in output:
                self.lines.append(dt.datetime.now(dt.UTC).strftime("%Y-%m-%dT%H:%M:%S.%f000Z ").encode() + line)


class Kubelet(LoopbackServer):
    def __init__(self, cluster, folder):
        super().__init__(Logs)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(folder / "cert.pem", folder / "key.pem")
        self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.containers = {}
        self._cluster, self._readers, self._addresses = cluster, {}, {}
        self._stopped = threading.Event()
        self._loop = threading.Thread(target=self._run)
        status = {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self._server.server_port}},
        }
        cluster.api.post("/api/v1/nodes", json={"metadata": {"name": NODE}, "status": status}).raise_for_status()

    def __enter__(self):
        self._loop.start()
        return super().__enter__()

    def __exit__(self, *_):
        self._stopped.set()
        self._loop.join()
        for container in self.containers.values():
            container.process.kill()
            container.process.wait()
        super().__exit__()

    def _run(self):
        while not self._stopped.wait(0.3):
            for pod in self._cluster.all("pods"):
                self._tend(pod)

    def _tend(self, pod):
        api, name = self._cluster.api, pod["metadata"]["name"]
        path, container = f"{self._cluster.path('pods')}/{name}", self.containers.get(name)
        is_deleted = "deletionTimestamp" in pod["metadata"]
        if "nodeName" not in pod["spec"]:
            api.post(f"{path}/binding", json={"metadata": {"name": name}, "target": {"name": NODE}})
        elif pod["status"]["phase"] in ("Succeeded", "Failed"):
            if is_deleted:
                api.delete(path, params={"gracePeriodSeconds": 0})
        else:
            if is_deleted and container:
                container.process.kill()
            phase, state = self._state(pod) if container or not is_deleted else ("Failed", {})
            first, *others = pod["spec"]["containers"]
            # The other containers are taken for servers, which end only with their pod.
            phase = "Running" if others and "terminated" in state and not is_deleted else phase
            status = {"name": first["name"], "image": first["image"], "imageID": "", "ready": False, "state": state}
            if is_deleted or [state] != [each["state"] for each in pod["status"].get("containerStatuses", [])]:
                body = {"status": {"phase": phase, "containerStatuses": [{**status, "restartCount": 0}]}}
                api.patch(f"{path}/status", json=body, headers=PATCH)

    def _state(self, pod):
        name, first = pod["metadata"]["name"], pod["spec"]["containers"][0]
        if first["image"] == MISSING_IMAGE:
            return "Pending", {"waiting": {"reason": "ImagePullBackOff", "message": f"Cannot pull {MISSING_IMAGE}"}}
        if name not in self.containers:
            try:
                self._start(pod)
            except LookupError as error:
                return "Pending", {"waiting": {"reason": "CreateContainerConfigError", "message": f"No {error}"}}
        status = self.containers[name].process.poll()
        if status is None or self._readers[name].is_alive():
            return "Running", {"running": {"startedAt": pod["metadata"]["creationTimestamp"]}}
        end = {"exitCode": 128 - status if status < 0 else status, "reason": "Error" if status else "Completed"}
        return "Failed" if status else "Succeeded", {"terminated": end}

    def _start(self, pod):
        name, first = pod["metadata"]["name"], pod["spec"]["containers"][0]
        stored = {each["metadata"]["name"]: each.get("data", {}) for each in self._cluster.all("secrets")}
        env = {}
        for source in first.get("envFrom", []):
            env |= {key: base64.b64decode(value).decode() for key, value in stored[source["secretRef"]["name"]].items()}
        for each in first["env"]:
            if "valueFrom" in each:
                kind, key = re.fullmatch(
                    r"metadata\.(\w+)\['(.+)'\]", each["valueFrom"]["fieldRef"]["fieldPath"]
                ).groups()
            env[each["name"]] = pod["metadata"][kind][key] if "valueFrom" in each else expanded(each["value"], env)
        if "TF_CONFIG" in env:
            env["TF_CONFIG"] = re.sub(r"([\w-]+)\.([\w-]+):\d+", self._resolved, env["TF_CONFIG"])
        command = [expanded(word, env) for word in [*first["command"], *first["args"]]]
        # Of this process's environment, only what an image would bring, and what keeps clients off the network.
        names = {"PATH", "PYTHONPATH", "NO_GCE_CHECK", "AWS_EC2_METADATA_DISABLED"}
        kept = {key: value for key, value in os.environ.items() if key in names}
        process = subprocess.Popen(command, env=kept | env, cwd="/", stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        self.containers[name] = Container(process)
        self._readers[name] = threading.Thread(target=self.containers[name].collect, daemon=True)
        self._readers[name].start()

    def _resolved(self, found):
        """In place of DNS, which knows a pod by its host name under a headless Service that selects it."""
        host, subdomain = found.groups()
        service = {each["metadata"]["name"]: each["spec"] for each in self._cluster.all("services")}[subdomain]
        selected = {
            (pod["spec"].get("hostname"), pod["spec"].get("subdomain"), service["clusterIP"]): found[0]
            for pod in self._cluster.all("pods")
            if service["selector"].items() <= pod["metadata"].get("labels", {}).items()
        }
        return self._addresses.setdefault(selected[host, subdomain, "None"], free_addresses(1)[0])


def expanded(text, env):
    return re.sub(r"\$\$|\$\((\w+)\)", lambda found: env.get(found[1], found[0]) if found[1] else "$", text)


class Logs(BaseHTTPRequestHandler):
    """Answers the API server's requests for /containerLogs/<namespace>/<pod>/<container>."""

    def do_GET(self):
        url = urlsplit(self.path)
        since = dict(parse_qsl(url.query)).get("sinceTime", "")[:19].encode()
        lines = self.server.emulator.containers[url.path.split("/")[3]].lines
        body = b"".join(line for line in list(lines) if line >= since)
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
