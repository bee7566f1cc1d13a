"""Stopping a benchmark in mid-run."""

import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest


def assert_sigterm_leaves_nothing(arguments, directory, server):
    """Sends it once a server is ready in a data directory that the glob `server` matches."""
    program = Path(sys.executable).with_name("walspeed-bench")
    with subprocess.Popen([program, *arguments], stderr=subprocess.PIPE, text=True) as bench:
        try:
            pid = None
            while pid is None:
                with pytest.raises(subprocess.TimeoutExpired):
                    bench.wait(0.1)
                with suppress(FileNotFoundError):  # servers come and go meanwhile
                    for file in directory.glob(f"{server}/postmaster.pid"):
                        if "ready" in (text := file.read_text(errors="replace")):
                            pid = text.split()[0]
        finally:
            bench.terminate()
        assert "interrupted" in bench.stderr.read()
    assert bench.returncode == 128 + signal.SIGTERM
    assert not Path("/proc", pid).exists()
    assert list(directory.iterdir()) == []
