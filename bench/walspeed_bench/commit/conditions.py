"""What the simulated disk does to a server, besides taking 1 ms for each request."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum

from walspeed_harness.cluster import Cluster, Settings
from walspeed_harness.simdisk import SimDisk

BUSY_MS = 100
STALL_MS = 2000

_EVERY_WRITE = 10**9


@dataclass(frozen=True)
class Volume:
    """The simulated disk with a cloud volume's caps. It holds the whole cluster."""

    name: str
    iops: int
    mbps: int


IOPS_3000 = Volume("iops3000", 3000, 125)
IOPS_500 = Volume("iops500", 500, 125)
MBPS_30 = Volume("mbps30", 3000, 30)
VOLUMES = (IOPS_3000, IOPS_500, MBPS_30)


class Upset(Enum):
    """A slow spell of the disk, which is over before the clients begin."""

    BUSY_START = "busy-start"
    STALL = "stall"


@contextmanager
def capped(disk: SimDisk, volume: Volume) -> Iterator[None]:
    """The caps hold only within this, so that restoring a cluster need not wait for them."""
    disk.cap(volume.iops, volume.mbps)
    try:
        yield
    finally:
        disk.cap()


def start_upset(cluster: Cluster, settings: Settings, disk: SimDisk, upset: Upset) -> None:
    """Starts the server, whose pg_wal is on that disk."""
    if upset is Upset.BUSY_START:
        with _slowed(disk, BUSY_MS):
            cluster.start(settings)
    else:
        cluster.start(settings)
        # Were only one write slowed, another than the commit's might be the one.
        with _slowed(disk, STALL_MS):
            cluster.sql("SELECT pg_logical_emit_message(true, '', '')")


@contextmanager
def _slowed(disk: SimDisk, ms: int) -> Iterator[None]:
    disk.stall(1000 * ms, _EVERY_WRITE)
    try:
        yield
    finally:
        disk.stall(0, 0)
