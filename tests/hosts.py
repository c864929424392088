"""Network namespaces and process checks, for tests of servers that listen on every interface."""

import ctypes
import os
import shlex
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

CLONE_NEWNET = 0x40000000


@contextmanager
def private_network():
    """Within the block this thread, and whatever it starts, has a network that holds only its own loopback."""
    libc = ctypes.CDLL(None, use_errno=True)
    with Path("/proc/thread-self/ns/net").open() as home:
        if libc.unshare(CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), "Cannot make a network namespace. Run this test as root.")
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield
        finally:
            assert libc.setns(home.fileno(), CLONE_NEWNET) == 0


@dataclass(frozen=True)
class Host:
    pid: int
    """A process that holds the host's network namespace."""
    address: str

    def command(self, *words):
        return ["nsenter", f"--net=/proc/{self.pid}/ns/net", *map(str, words)]

    def ip(self, *words):
        subprocess.run(self.command("ip", *words), check=True)


@contextmanager
def two_hosts():
    """Two network namespaces, joined by a cable and to nothing else."""
    with ExitStack() as stack:
        hosts = []
        for number in (1, 2):
            with private_network():
                holder = stack.enter_context(subprocess.Popen(["cat"], stdin=subprocess.PIPE))
            stack.callback(holder.kill)
            hosts.append(Host(holder.pid, f"192.0.2.{number}"))
        hosts[0].ip("link", "add", "cable", "type", "veth", "peer", "cable", "netns", hosts[1].pid)
        for host in hosts:
            host.ip("address", "add", f"{host.address}/24", "dev", "cable")
            host.ip("link", "set", "cable", "up")
        yield hosts


def free_addresses(count):
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{listener.getsockname()[1]}" for listener in listeners]


def until(condition, seconds=300):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Still false after {seconds} s: {condition}"
        time.sleep(0.05)
    return value


def is_running(process):
    """A zombie has ended. In a container with no init, nobody may ever collect it."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def descendants(pid=None):
    return psutil.Process(pid or os.getpid()).children(recursive=True)


def hiding(folders, cwd):
    """The start of a command line. What follows it finds these folders empty, as another machine would."""
    mounts = [f"mount -t tmpfs none {shlex.quote(str(folder))}" for folder in folders]
    # The root of a chroot is no mount point, and its propagation cannot be set.
    steps = [
        "if mountpoint -q /; then mount --make-rprivate /; fi",
        *mounts,
        f"cd {shlex.quote(str(cwd))}",
        'exec "$@"',
    ]
    return ["unshare", "--mount", "--propagation=unchanged", "sh", "-ec", "; ".join(steps), "sh"]
