"""Forks the stages of one DAG run from a server that has imported the libraries, so that they are imported once.

The process that a launcher starts stands in for the forked stage. It hands over its arguments, environment and
streams, passes signals on, and ends as the stage ends. If it is killed, so is the stage. The server runs no stage
itself, so no state passes from one to the next. Linux only. Imports nothing but the standard library.
"""

import hashlib
import importlib
import json
import os
import select
import signal
import socket
import struct
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from mlcore.environment import exit_process, heavy_imports, set_up_process

SCOPE = "MLCORE_PRELOAD"
"""The variable that names the stages which may share a server. Unset or empty, each imports for itself."""
IDLE_SECONDS = 15
_POLL_SECONDS = 0.02
_NUMBER = struct.Struct("i")
_STREAMS = [0, 1, 2]
_HEAVY_MODULES = (
    "mlcore.data.ingest.parsing",
    "mlcore.validation.schema",
    "mlcore.features.transform.transforming",
    "mlcore.learners.network.loop",
    "mlcore.serving.export.writing",
    "mlcore.evaluation.gate",
    "mlcore.report.plots",
)


def import_libraries() -> None:
    """Those that nearly every run needs. None is put to use, so the process can still fork."""
    with heavy_imports():
        for name in _HEAVY_MODULES:
            importlib.import_module(name)


def server_address(scope: str) -> str:
    """Processes share a server only if a fresh interpreter would be the same for each, down to its container."""
    variables = sorted(pair for pair in os.environ.items() if "AIRFLOW" not in pair[0])
    place = [os.getuid(), Path("/proc/self/ns/mnt").readlink(), Path("/proc/self/cgroup").read_text(), Path.cwd()]
    return f"\0mlcore-{hashlib.sha256(repr([scope, sys.executable, place, variables]).encode()).hexdigest()[:32]}"


def start_server(address: str) -> None:
    """It listens from now on, and answers once its imports are done."""
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            listener.bind(address)
        except OSError:  # A task on another branch has just started one.
            return
        listener.listen()
        # Outside this task's process group, and without its streams, which Airflow reads to their end.
        subprocess.Popen(
            [sys.executable, "-m", __name__],
            stdin=listener.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )


def hand_over(address: str, *, is_last: bool) -> None:
    """Have the server run this process's stage, and end as that ends. Returns if no server takes it."""
    with socket.socket(socket.AF_UNIX) as server:
        try:
            server.connect(address)
            if not _is_same_user(server):
                return
            socket.send_fds(server, [b"!"], _STREAMS)
            server.sendall(json.dumps([sys.argv, dict(os.environ), is_last]).encode() + b"\n")
            stage = _number_from(server)
        except (ConnectionError, EOFError):
            return

        def pass_on(number: int, _: object = None) -> None:
            with suppress(ProcessLookupError):
                os.killpg(stage, number)

        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, pass_on)
        try:
            status = _number_from(server)
        except (ConnectionError, EOFError):  # The server was killed, so nobody would see the stage's end.
            pass_on(signal.SIGKILL)
            status = -signal.SIGKILL
    if status < 0:
        if status != -signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    sys.exit(status)


def serve(listener: socket.socket, main: Callable[[], None]) -> None:
    """Until the run's last stage has begun, a stage has failed, or none has come for IDLE_SECONDS."""
    stages: dict[int, socket.socket] = {}
    is_open, busy = True, time.monotonic()
    while stages or (is_open and time.monotonic() < busy + IDLE_SECONDS):
        ready, _, _ = select.select([*stages.values(), *[listener] * is_open], [], [], _POLL_SECONDS)
        for stage, client in list(stages.items()):
            busy = time.monotonic()
            if client in ready:  # A client sends nothing after its request, so it is gone.
                os.killpg(stage, signal.SIGKILL)
            ended, status = os.waitpid(stage, os.WNOHANG)
            if ended:
                with stages.pop(stage), suppress(ConnectionError):
                    client.sendall(_NUMBER.pack(os.waitstatus_to_exitcode(status)))
                is_open &= status == 0
        if is_open and listener in ready:
            client = listener.accept()[0]
            if not _is_same_user(client):
                client.close()
                continue
            try:
                is_open = not _fork(client, stages, listener, main)
            except (ConnectionError, ValueError):  # The client was killed while it waited.
                is_open = False
        if not is_open:
            listener.close()


def _fork(
    client: socket.socket, stages: dict[int, socket.socket], listener: socket.socket, main: Callable[[], None]
) -> bool:
    """Start the client's stage and add it to `stages`. Returns whether it is the run's last."""
    streams = socket.recv_fds(client, 1, len(_STREAMS))[1]
    with client.makefile() as request:
        arguments, variables, is_last = json.loads(request.readline())
    if not (stage := os.fork()):
        for each in (listener, client, *stages.values()):
            each.close()
        _become_stage(streams, arguments, variables, main)
    os.setpgid(stage, stage)
    stages[stage] = client
    for stream in streams:
        os.close(stream)
    client.sendall(_NUMBER.pack(stage))
    return bool(is_last)


def _become_stage(
    streams: list[int], arguments: list[str], variables: dict[str, str], main: Callable[[], None]
) -> NoReturn:
    status = 1
    try:
        os.setpgid(0, 0)
        for stream, number in zip(streams, _STREAMS, strict=True):
            os.dup2(stream, number)
            os.close(stream)
        # The others are the same already, but for those that the imports have set.
        for name in [name for name in os.environ if "AIRFLOW" in name]:
            del os.environ[name]
        os.environ.update(variables)
        sys.argv = arguments
        main()
        exit_process(0)
    except SystemExit as ending:
        status = int(ending.code or 0)
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(status)


def _number_from(server: socket.socket) -> int:
    content = server.recv(_NUMBER.size, socket.MSG_WAITALL)
    if len(content) < _NUMBER.size:
        raise EOFError
    return int(_NUMBER.unpack(content)[0])


def _is_same_user(peer: socket.socket) -> bool:
    """An abstract socket has no permissions of its own."""
    credentials = struct.Struct("iII")
    _, user, _ = credentials.unpack(peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, credentials.size))
    return bool(user == os.getuid())


if __name__ == "__main__":
    from mlcore.pipeline.stages.process import main

    # Moved off the standard input, which stays open so that no stream of a client gets its number.
    _listener = socket.socket(fileno=os.dup(0))
    os.dup2(1, 0)
    set_up_process()
    import_libraries()
    serve(_listener, main)
    exit_process(0)
