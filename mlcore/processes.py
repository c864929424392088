"""Runs one command, streams its output line by line, and sees to it that it does not outlive its parent."""

import os
import selectors
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence

from mlcore.errors import ConfigError

OnLine = Callable[[str], None]

# Airflow allows a cleared task five seconds before it kills it. Both of these have to end within that.
CANCEL_SECONDS = 4
_GRACE_SECONDS = 3
_POLL_SECONDS = 0.1
_CHUNK_BYTES = 1 << 16

# A parent that is killed outright runs no clean-up, but the system closes its pipes. The watchdog waits for that. It
# is a process of its own, so it works for any command, on any system, and while the child is stuck in native code.
_WATCHDOG = """
import contextlib, os, signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
signal.signal(signal.SIGTERM, signal.SIG_IGN)
sys.stdin.read()
with contextlib.suppress(ProcessLookupError):
    os.kill(int(sys.argv[1]), signal.SIGKILL)
"""


class Process:
    """A command, started with no shell and in the caller's process group.

    `on_line` gets each line of its stdout and stderr, in the thread that waits. `env` is added to this process's own.
    """

    def __init__(self, command: Sequence[str], *, on_line: OnLine, env: Mapping[str, str] | None = None) -> None:
        try:
            self._child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env={**os.environ, "PYTHONUNBUFFERED": "1", **(env or {})},
            )
        except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
            raise ConfigError(
                f"Cannot run {command[0]}: {error.strerror}. Set `python` under `stages` to an interpreter that has "
                "mlcore installed."
            ) from None
        self._watchdog = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _WATCHDOG, str(self._child.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        assert self._child.stdout
        self._output = self._child.stdout
        self._on_line = on_line
        self._partial = b""
        self.last_line = ""

    def wait(self) -> int:
        """Stream the output to its end, and return the exit status, which is negative for a signal."""
        try:
            while (status := self.poll(_POLL_SECONDS)) is None:
                pass
            return status
        finally:
            self.close()

    def poll(self, seconds: float) -> int | None:
        """Pass on the output that arrives within `seconds`. Returns the exit status once all has been passed on."""
        # The end is the child's exit, not the end of the pipe, which a process that it left behind may hold open.
        status = self._child.poll()
        with selectors.DefaultSelector() as selector:
            selector.register(self._output, selectors.EVENT_READ)
            ready = selector.select(seconds if status is None else 0)
        chunk = os.read(self._output.fileno(), _CHUNK_BYTES) if ready else b""
        if chunk:
            *lines, self._partial = (self._partial + chunk).split(b"\n")
            self._pass_on(lines)
            return None
        if status is None and ready:
            self._has_ended_within(seconds)
        elif status is not None and self._partial:
            self._pass_on([self._partial])
            self._partial = b""
        return status

    def cancel(self) -> None:
        """End the command if it still runs. Safe in a signal handler, from another thread, and more than once."""
        self._child.terminate()
        if not self._has_ended_within(_GRACE_SECONDS):
            self._child.kill()
            self._has_ended_within(_GRACE_SECONDS)

    def close(self) -> None:
        """End the command if it still runs, and release all that belongs to it."""
        self.cancel()
        self._watchdog.kill()
        self._watchdog.wait()
        assert self._watchdog.stdin
        self._watchdog.stdin.close()
        self._output.close()

    def _has_ended_within(self, seconds: float) -> bool:
        try:
            self._child.wait(seconds)
        except subprocess.TimeoutExpired:
            return False
        return True

    def _pass_on(self, lines: list[bytes]) -> None:
        for line in lines:
            text = line.decode(errors="replace").rstrip("\r")
            self.last_line = text.strip() or self.last_line
            self._on_line(text)


def labelled(on_line: OnLine, worker: int) -> OnLine:
    """Marks the lines of every worker but the chief."""
    return on_line if worker == 0 else lambda line: on_line(f"[worker {worker}] {line}")


def describe_exit(status: int) -> str:
    """How a process ended, as the rest of a sentence."""
    if status >= 0:
        return f"ended with exit status {status}"
    name = next((known.name for known in signal.Signals if known == -status), f"signal {-status}")
    hint = ", as happens when memory runs out" if name == "SIGKILL" else ""
    return f"was killed by {name}{hint}"
