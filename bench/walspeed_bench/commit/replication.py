"""Synchronous standbys, each with its pg_wal on a simulated disk of its own."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from walspeed_harness import snapshot
from walspeed_harness.cluster import Cluster, Settings, make_server_dir

from ..common import counters
from ..common.errors import BenchError
from ..common.testbed import SIMULATED_LATENCY_US, Side, Testbed, follow, spare_segments
from ..common.workloads import Workload
from . import network

_RING_MB = 64
_SLACK_MB = 192
_TIMEOUT_S = 60


@dataclass(frozen=True)
class Replication:
    """A commit waits for any one of the standbys. The last three are for walspeed's side only."""

    latencies_us: tuple[int, ...] = (SIMULATED_LATENCY_US,)  # of each standby's disk
    round_trip_us: int = 0  # added to that of a Unix socket
    stock_standby: bool = False
    ring: bool = False  # on each standby's disk
    early: bool = False


def settings(replication: Replication | None, side: Side) -> Settings:
    """What the primary needs."""
    if replication is None:
        return {}
    return {"synchronous_standby_names": "ANY 1 (*)", **_early(replication, side)}


def _early(replication: Replication, side: Side) -> Settings:
    return {"walspeed.early_wal": True} if replication.early and side.engine else {}


def restored(
    testbed: Testbed, replication: Replication, side: Side, workload: Workload, seconds: int
) -> list[tuple[Cluster, Settings]]:
    """The standbys in their starting state, with the settings of each."""
    if replication.stock_standby:
        side = Side(side.name, testbed.stock_bindir, {})
    spares = spare_segments(workload, seconds)
    size_mb = spares * snapshot.SEGMENT_MB + _RING_MB + _SLACK_MB
    standbys: list[tuple[Cluster, Settings]] = []
    for number, latency_us in enumerate(replication.latencies_us):
        root = testbed.other_disk(number, latency_us, size_mb).path
        chosen = {**side.settings, **_early(replication, side)}
        if replication.ring and side.engine:
            chosen |= {"walspeed.ring_directory": root / "rings", "walspeed.ring_size": _RING_MB}
        standby = testbed.restored_at(f"standby{number}", side, workload, root, spares)
        standbys.append((standby, chosen))
    return standbys


@contextmanager
def streaming(
    primary: Cluster, standbys: list[tuple[Cluster, Settings]], replication: Replication
) -> Iterator[None]:
    """The standbys follow the running primary during the block."""
    with ExitStack() as running:
        for standby, chosen in standbys:
            host = Path(primary.host)
            if replication.round_trip_us:
                name, relay = f".s.PGSQL.{primary.port}", make_server_dir(standby.work / "relay")
                link = network.delayed(relay / name, host / name, replication.round_trip_us)
                running.enter_context(link)
                host = relay
            follow(running.enter_context(standby), str(host), primary.port, chosen)
        deadline = time.monotonic() + _TIMEOUT_S
        while _streams(primary) < len(standbys):
            for standby, _ in standbys:
                if not standby.running or time.monotonic() > deadline:
                    raise standby.error("a standby did not start streaming")
            time.sleep(0.02)
        yield
        if _streams(primary) < len(standbys):
            raise primary.error("a standby stopped streaming during the run")
        # Only a ring that a clean stop has drained is used again by the next run.
        if replication.early:
            primary.stop()
        for standby, _ in standbys:
            standby.stop()


def _streams(primary: Cluster) -> int:
    query = "SELECT count(*) FROM pg_stat_replication WHERE (state, sync_state) = (%s, %s)"
    return int(primary.scalar(query, ["streaming", "quorum"]))


def check(replication: Replication, moved: counters.Counters) -> None:
    """Fails unless the primary's counters show that WAL was sent early, if it was meant to be."""
    if replication.early and not moved["early_bytes"]:
        raise BenchError(
            "no WAL was sent early, so the run's figures mean nothing: "
            f"pg_stat_walspeed shows {moved}"
        )
