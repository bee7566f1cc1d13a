"""A steady commit to persistent memory asks nothing of the kernel."""

import re
import shutil
import subprocess
import time
from collections import Counter

import pytest

from support.engines import each_emulated
from support.processes import SUDO, wal_writer_stopped
from support.servers import MB, QUIET
from support.wal import end_position

COMMITS = 1500
# Touches no table, so the only I/O that it can need is for WAL. Statistics left pending would set
# a timer, and so does authentication; either could go off in a slow run.
COMMIT = "SELECT pg_logical_emit_message(true, '', repeat('x', 3000)), pg_stat_force_next_flush()"
STEADY = QUIET | {"authentication_timeout": "10min", "walspeed.preallocate": 0}
SEGMENT_MB = 64


def trace_commits(server):
    """A backend's calls before and after it answers, by name; and the bytes of WAL it wrote."""
    if not shutil.which("strace"):
        pytest.skip("strace is not installed")
    with wal_writer_stopped(server), server.connect() as connection:
        for _ in range(50):
            connection.execute(COMMIT)
        start = end_position(server)
        output = server.work / "trace"
        command = [*SUDO, "strace", "-o", output, "-p", str(connection.info.backend_pid)]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as strace:
            try:
                assert "attached" in strace.stderr.readline()
                for _ in range(COMMITS):
                    connection.execute(COMMIT)
                connection.execute("SELECT 'last'")
            finally:
                connection.close()
    end = end_position(server)
    assert end < 2 * SEGMENT_MB * MB, "the segment changed"

    before, after = Counter(), Counter()
    calls = after
    for line in output.read_text().partition("SELECT 'last'")[0].splitlines():
        name = re.match(r"\w*", line)[0]
        if name == "recvfrom" and "EAGAIN" not in line:
            calls = before
        elif name == "sendto":
            calls = after
            calls["answer"] += 1
        elif name == "kill" and "SIGURG" in line:
            calls["wake"] += 1
        elif name not in ("recvfrom", "epoll_wait", "epoll_pwait"):
            calls[name] += 1
    assert after.pop("answer") == COMMITS
    return before, after, end - start


@each_emulated
def test_none_on_persistent_memory(make_engine_server, tally, name):
    server = make_engine_server(name, STEADY, segment_mb=SEGMENT_MB)
    began = time.monotonic()
    before, after, written = trace_commits(server)
    # In a slow run, each pause of over a second lets the worker doze until a commit rouses it.
    pauses = int(time.monotonic() - began)
    tally(f"system calls in {COMMITS} commits under {name}", dict(before + after))
    huge_pages = written // (2 * MB) + 1
    # The worker is woken for each eighth of the ring, which is as much.
    assert before <= Counter(wake=pauses + (huge_pages if name == "ring-emulated" else 0))
    assert after <= Counter(madvise=huge_pages + 1)


def test_some_under_the_disk_engine(make_server, memory):
    server = make_server(STEADY, wal_dir=memory / "wal", segment_mb=SEGMENT_MB)
    before, _, _ = trace_commits(server)
    assert sum(count for name, count in before.items() if name.startswith("pwrite")) > COMMITS / 2
