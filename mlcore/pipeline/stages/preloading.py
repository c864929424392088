"""Forks the stages of one DAG run from a server that has imported the libraries, so that they are imported once.

The process that a launcher starts stands in for the forked stage. It hands over its arguments, environment and
streams, passes signals on, and ends as the stage ends. If it is killed, so is the stage. The server runs no stage
itself, so no state passes from one to the next. Linux only. Imports nothing but the standard library.
"""

import hashlib
import importlib
import multiprocessing
import os
import signal
import socket
import struct
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from mlcore.environment import exit_process, heavy_imports, set_up_process

SCOPE = "MLCORE_PRELOAD"
"""The variable that names the stages which may share a server. Unset or empty, each imports for itself."""
IDLE_SECONDS = 15
_POLL_SECONDS = 0.02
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
    try:
        with socket.socket(socket.AF_UNIX) as peer:
            peer.connect(address)
            if not _is_same_user(peer):
                return
            socket.send_fds(peer, [b"!"], _STREAMS)
            server = Connection(peer.detach())
        server.send((sys.argv, dict(os.environ), is_last))
        stage = server.recv()
    except (ConnectionError, EOFError):
        return
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda number, _: _signal_group(stage, number))
    try:
        status = server.recv()
    except (ConnectionError, EOFError):  # The server was killed, so nobody would see the stage's end.
        _signal_group(stage, signal.SIGKILL)
        status = -signal.SIGKILL
    if status < 0:
        if status != -signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    sys.exit(status)


def serve(listener: socket.socket, main: Callable[[], None]) -> None:
    """Until the run's last stage has begun, a stage has failed, or none has come for IDLE_SECONDS."""
    stages: dict[Connection, Any] = {}
    is_open = True
    while stages or (is_open and wait([listener], IDLE_SECONDS)):
        ready = wait([*stages, *[listener] * is_open], _POLL_SECONDS)
        for client, stage in list(stages.items()):
            if client in ready:  # A client sends nothing after its request, so it is gone.
                _signal_group(stage.pid, signal.SIGKILL)
            if not stage.is_alive():
                with client, suppress(ConnectionError):
                    client.send(stages.pop(client).exitcode)
                is_open &= stage.exitcode == 0
        if is_open and listener in ready:
            try:
                is_open = _accept(listener, stages, main)
            except (ConnectionError, EOFError):  # The client was killed while it waited.
                is_open = False
        if not is_open:
            listener.close()


def _accept(listener: socket.socket, stages: dict[Connection, Any], main: Callable[[], None]) -> bool:
    """Start the next client's stage, and add it to `stages`. Returns whether more stages may follow."""
    with listener.accept()[0] as peer:
        if not _is_same_user(peer):
            return True
        streams = socket.recv_fds(peer, 1, len(_STREAMS))[1]
        client = Connection(peer.detach())
    arguments, variables, is_last = client.recv()
    go_ahead, announce = multiprocessing.Pipe(duplex=False)

    def become_stage() -> None:
        os.setpgid(0, 0)
        listener.close()
        for each in (announce, *stages):
            each.close()
        # Only once the client knows of it. If the server is killed sooner, the client runs the stage itself.
        with go_ahead:
            go_ahead.recv()
        for stream, number in zip(streams, _STREAMS, strict=True):
            os.dup2(stream, number)
            os.close(stream)
        # The others are the same already, but for those that the imports have set.
        for name in [name for name in os.environ if "AIRFLOW" in name]:
            del os.environ[name]
        os.environ.update(variables)
        sys.argv = arguments
        main()

    stage: Any = multiprocessing.get_context("fork").Process(target=become_stage)
    stages[client] = stage
    stage.start()
    os.setpgid(stage.pid, stage.pid)
    for stream in streams:
        os.close(stream)
    with go_ahead, announce:
        client.send(stage.pid)
        announce.send(None)
    return not is_last


def _signal_group(stage: int, number: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(stage, number)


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
