"""Quotas of processor time, under either version of control groups."""

import math
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PERIOD_US = 100_000


def _own_group() -> Path:
    """In a container only its own part of the path may exist, as the root of the mount."""
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    paths = {
        name: line.split(":", 2)[2] for line in lines for name in line.split(":")[1].split(",")
    }
    controller = "cpu" if "cpu" in paths else ""
    return Path("/sys/fs/cgroup", controller, paths.get(controller, "").lstrip("/"))


def _quota(group: Path) -> float:
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join((group / name).read_text() for name in names).split())
            if quota > 0:
                return math.ceil(quota / period)
    return math.inf


def usable_processors() -> int:
    group = _own_group()
    return int(min(len(os.sched_getaffinity(0)), *map(_quota, [group, *group.parents])))


@contextmanager
def limited_to(processors: float) -> Iterator[None]:
    """Moves this process, and so what it starts, to a new group. Raises OSError if it may not.

    Those processes must have exited by the end of the block.
    """
    own = _own_group()
    group = Path(tempfile.mkdtemp(prefix="walspeed-", dir=own))
    try:
        group.chmod(0o755)
        quota_us = round(processors * _PERIOD_US)
        if (group / "cpu.max").exists():
            (group / "cpu.max").write_text(f"{quota_us} {_PERIOD_US}")
        else:
            (group / "cpu.cfs_period_us").write_text(str(_PERIOD_US))
            (group / "cpu.cfs_quota_us").write_text(str(quota_us))
        (group / "cgroup.procs").write_text(str(os.getpid()))
        try:
            yield
        finally:
            (own / "cgroup.procs").write_text(str(os.getpid()))
    finally:
        group.rmdir()
