"""The one way to start a process: its output arrives line by line, and it does not outlive its parent."""

import multiprocessing
import os
import selectors
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from mlcore.environment import exit_process, set_up_process
from mlcore.errors import ConfigError, MlcoreError
from mlcore.records.run import Failure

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

    def __init__(
        self,
        command: Sequence[str],
        *,
        on_line: OnLine,
        env: Mapping[str, str] | None = None,
        pass_fds: Sequence[int] = (),
    ) -> None:
        try:
            self._child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env={**os.environ, "PYTHONUNBUFFERED": "1", **(env or {})},
                pass_fds=pass_fds,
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
        self.on_line = on_line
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

    def describe_ending(self) -> str:
        """How the command ended, as the rest of a sentence."""
        status = self._child.returncode
        if status >= 0:
            last = f" Its last line: {self.last_line}" if self.last_line else ""
            return f"ended with exit status {status}.{last}"
        name = next((known.name for known in signal.Signals if known == -status), f"signal {-status}")
        hint = ", as happens when memory runs out" if name == "SIGKILL" else ""
        return f"was killed by {name}{hint}."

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
            self.on_line(text)


class Interpreter:
    """A new Python process that calls functions, one at a time, and keeps its imports between them.

    It is no fork, so it works after TensorFlow has been used, and `env` can choose another Keras for it.
    """

    def __init__(self, env: Mapping[str, str]) -> None:
        self._pipe, theirs = multiprocessing.Pipe()
        with theirs:
            command = [sys.executable, "-m", __name__, str(theirs.fileno())]
            self._process = Process(command, on_line=print, env=env, pass_fds=[theirs.fileno()])

    def call(self, on_line: OnLine, function: Callable[..., object], *arguments: object) -> None:
        """Begin a call. The function, its arguments and its result are pickled."""
        self._process.on_line = on_line
        with suppress(ConnectionError):  # `result` tells how the process died.
            self._pipe.send((function, arguments))

    def is_done(self, seconds: float = _POLL_SECONDS) -> bool:
        """Whether the call has returned or the process has died. Passes on the output of up to `seconds`."""
        return self._pipe.poll() or self._process.poll(seconds) is not None

    def result(self, name: str) -> Any:
        """Wait for what the function returns, or raise its `MlcoreError`. `name` stands for the process in an error."""
        while not self.is_done():
            pass
        # The last lines, which were written just before the answer.
        self._process.poll(0)
        with suppress(EOFError, ConnectionError):
            if self._pipe.poll():
                value, failure = self._pipe.recv()
                if failure:
                    raise failure.as_error()
                return value
        self._process.wait()
        raise MlcoreError(f"{name} {self._process.describe_ending()}")

    def close(self) -> None:
        self._process.close()
        self._pipe.close()


def _answer_calls(pipe: Connection) -> None:
    # Ctrl-C reaches the whole process group. The parent passes it on as SIGTERM, so that it comes only once.
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    set_up_process()
    with suppress(EOFError, ConnectionError, KeyboardInterrupt):
        while True:
            function, arguments = pipe.recv()
            try:
                pipe.send((function(*arguments), None))
            except MlcoreError as error:
                pipe.send((None, Failure.of(error)))
    exit_process(0)


if __name__ == "__main__":
    _answer_calls(Connection(int(sys.argv[1])))
