"""A server's processes as the kernel sees them."""

import ctypes
import os
import platform
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from rigs.replayer import children
from support.servers import KB, wait_until

SUDO = [] if os.geteuid() == 0 else ["sudo", "--non-interactive"]

_EPOLL_WAIT = {"x86_64": "232", "aarch64": "22"}


class Mapping(NamedTuple):
    address: int
    size: int
    offset: int
    path: str


def mappings(pid, directory):
    """The process's mappings of files in that directory, deleted ones included."""
    found = []
    for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
        span, _, offset, *_, path = line.split(maxsplit=5)
        if path.startswith(f"{directory.resolve()}/"):
            start, end = (int(address, 16) for address in span.split("-"))
            found.append(Mapping(start, end - start, int(offset, 16), path))
    return found


def _status(pid, field):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(line.split()[1] for line in lines if line.startswith(f"{field}:"))


def private_bytes(pid):
    return int(_status(pid, "RssAnon")) * KB


def stop_if_idle(pid):
    """Anywhere but in the wait for its latch, it might hold a lock."""
    os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: _status(pid, "State") == "T", "the process has stopped")
    idle = Path(f"/proc/{pid}/syscall").read_text().split()[0] == _EPOLL_WAIT[platform.machine()]
    if not idle:
        os.kill(pid, signal.SIGCONT)
    return idle


def sleeps(pid):
    """How often the process has gone to sleep."""
    return int(_status(pid, "voluntary_ctxt_switches"))


def latch_timeout_ms(pid):
    """For how long the process means to wait for its latch: -1 for ever, or None if it is awake."""
    number, *arguments = Path(f"/proc/{pid}/syscall").read_text().split()
    if number != _EPOLL_WAIT[platform.machine()]:
        return None
    return ctypes.c_int32(int(arguments[3], 16)).value


def latch_is_signalled(pid):
    """Of a stopped process."""
    return bool(int(_status(pid, "ShdPnd"), 16) >> (signal.SIGURG - 1) & 1)


def pid_of(cluster, title):
    """Waits for a process with that title, which a new one takes only once it gets to run."""
    return wait_until(lambda: children(cluster, title), f"the {title} runs")[0]


def give_priority(pid):
    """Where root is to be had, the process then runs whenever it is woken."""
    command = [*SUDO, "chrt", "--fifo", "--pid", "1", str(pid)]
    with suppress(FileNotFoundError):
        subprocess.run(command, capture_output=True, check=False)


def worker_stopped(cluster):
    """The worker does nothing during the block, and nobody stands in for it."""
    return _stopped(cluster, "walspeed worker")


def wal_writer_stopped(cluster):
    """A long wal_writer_delay is not enough: the first round may come late."""
    return _stopped(cluster, "walwriter")


def bgwriter_stopped(cluster):
    return _stopped(cluster, "background writer")


@contextmanager
def _stopped(cluster, title):
    pid = pid_of(cluster, title)
    wait_until(lambda: stop_if_idle(pid), f"the {title} is idle")
    try:
        yield
    finally:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)
