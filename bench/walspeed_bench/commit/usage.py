"""What a run takes from the device that holds pg_wal, and from the processors."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from walspeed_harness.cluster import Cluster

_SECTOR_BYTES = 512  # in the kernel's statistics, whatever the device's own


@dataclass(frozen=True)
class Usage:
    """The device's figures are None where pg_wal is not on one block device, as on tmpfs."""

    device_writes: int | None
    bytes_written: int | None
    bytes_read: int | None
    cpu_us: int  # of the server's processes


def read(cluster: Cluster) -> Usage:
    """Running totals, of which only differences mean anything."""
    device = (cluster.data / "pg_wal").stat().st_dev
    statistics = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat")
    if not statistics.exists():
        return Usage(None, None, None, _cpu_us(cluster))
    _, _, sectors_read, _, writes, _, sectors_written, *_ = map(int, statistics.read_text().split())
    return Usage(
        writes, sectors_written * _SECTOR_BYTES, sectors_read * _SECTOR_BYTES, _cpu_us(cluster)
    )


def since(before: Usage, after: Usage) -> Usage:
    def moved(then: int | None, now: int | None) -> int | None:
        return None if then is None or now is None else now - then

    return Usage(
        moved(before.device_writes, after.device_writes),
        moved(before.bytes_written, after.bytes_written),
        moved(before.bytes_read, after.bytes_read),
        after.cpu_us - before.cpu_us,
    )


def _cpu_us(cluster: Cluster) -> int:
    # A backend's time passes to the postmaster when it is reaped. If that happens while we add
    # up, the time would count twice or not at all, so we begin again.
    while True:
        pids = cluster.pids()
        with suppress(FileNotFoundError, ProcessLookupError):
            ticks = sum(map(_ticks, pids))
            if cluster.pids() == pids:
                return ticks * 1_000_000 // os.sysconf("SC_CLK_TCK")
        if not cluster.running:
            raise cluster.error("the server exited during the run")


def _ticks(pid: int) -> int:
    """User and system time, of the process and of the children that it has reaped."""
    fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    return sum(map(int, fields[11:15]))
