"""Watching a running server's system calls, holding them up, and making them fail."""

import shutil
import subprocess
from contextlib import contextmanager

import pytest

from support.processes import SUDO
from support.servers import wait_until
from walspeed_harness.cluster import TIMEOUT_S

# What to inject. A call that is held goes on when the block ends.
HOLD = f"delay_enter={2 * TIMEOUT_S}s"
HOLD_AFTER = f"delay_exit={2 * TIMEOUT_S}s"


@contextmanager
def traced(cluster, pids, calls, *, path=None, inject=None):
    """Yields a function that returns those calls so far, including one that is being held.

    `path` selects the calls on a file: as they spell it, or in full if they take a descriptor.
    """
    if not shutil.which("strace"):
        pytest.skip("strace is not installed")
    output, messages = (cluster.work / f"{kind}-{pids[0]}" for kind in ["trace", "strace"])
    options = [f"--trace={calls}", "--signal=none", *(f"--attach={pid}" for pid in pids)]
    options += [f"--trace-path={path}"] if path else []
    options += [f"--inject={calls}:{inject}"] if inject else []
    with (
        messages.open("w") as stderr,
        subprocess.Popen([*SUDO, "strace", "-o", output, *options], stderr=stderr) as strace,
    ):
        try:
            wait_until(lambda: messages.read_text().count("attach") >= len(pids), "strace runs")
            yield lambda: [line for line in output.read_text().splitlines() if "(" in line]
        finally:
            if strace.poll() is None:
                subprocess.run([*SUDO, "sh", "-c", f"kill {strace.pid}"], check=False)
