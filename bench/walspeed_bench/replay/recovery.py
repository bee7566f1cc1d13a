"""One recovery, from a crashed directory that is the same for every side."""

import shlex
import time
from dataclasses import dataclass
from pathlib import Path

from walspeed_harness import snapshot
from walspeed_harness.cluster import Cluster, Settings, give_to_server_user

from ..common.counters import Counters
from ..common.errors import BenchError
from ..common.testbed import Side, Testbed, identify
from . import counters, memory, page_cache, prepared
from .cases import Recovery
from .memory import Memory
from .prepared import Prepared, Store

_POLL_S = 0.002


@dataclass(frozen=True)
class Bed:
    """What the runs of a benchmark share."""

    testbed: Testbed
    store: Store
    sockets: Path
    stock_bindir: Path


@dataclass(frozen=True)
class Run:
    side: str
    round: int
    seconds: float  # from the start to the first connection
    redo_seconds: float
    wal_bytes: int
    memory: Memory | None  # if it was watched, in which case the times do not count
    counters: Counters | None


def signal_file(cluster: Cluster, name: str) -> None:
    (cluster.data / name).touch()
    give_to_server_user(cluster.data / name)


def run(
    bed: Bed, recovery: Recovery, side: Side, round_number: int, *, watch_memory: bool = False
) -> Run:
    crashed = bed.store.get(recovery.workload)
    # A directory for each workload, so that what a run leaves unchanged is not copied again.
    data = bed.testbed.root(recovery.medium) / f"recovering-{recovery.workload.name}"
    cluster = Cluster(side.bindir, bed.sockets / "recovering", data=data)
    cluster.log.unlink(missing_ok=True)
    snapshot.mirror(crashed.data, data)
    settings: Settings = {"shared_buffers": recovery.shared_buffers}
    if recovery.archive_latency_s is not None:
        settings = {**settings, **_use_archive(cluster, crashed, recovery.archive_latency_s)}
    page_cache.settle(data, cached=not recovery.cold)

    with cluster:
        started = time.monotonic()
        cluster.start({**settings, **side.settings}, wait=False)
        peak = memory.peak_until_ready(cluster) if watch_memory else None
        cluster.wait_until_ready(_POLL_S, accepting=True)
        with cluster.connect():
            seconds = time.monotonic() - started

        identify(cluster, side)
        log = cluster.log_text()
        found = None
        if counters.expected(side):
            found = counters.from_log(log)
            counters.check(found, "records")
            if int(str(side.settings.get("walspeed.restore_ahead", 0))):
                counters.check(found, "segments_fetched_ahead")
            found = counters.from_view(cluster) | found
        cluster.stop()
        _verify(cluster, bed.stock_bindir, recovery, crashed, side)
    redo_seconds = counters.redo_seconds(log)
    return Run(side.name, round_number, seconds, redo_seconds, crashed.wal_bytes, peak, found)


def _use_archive(cluster: Cluster, crashed: Prepared, latency_s: float) -> Settings:
    """Leaves in pg_wal only the segment of the checkpoint, and returns how to get the rest."""
    for name in snapshot.segments(cluster.data / "pg_wal")[1:]:
        (cluster.data / "pg_wal" / name).unlink()
    signal_file(cluster, "recovery.signal")
    archive = shlex.quote(str(crashed.data / "pg_wal")).replace("%", "%%")
    # No connection until recovery has ended.
    return {"restore_command": f"sleep {latency_s}; cp {archive}/%f %p", "hot_standby": False}


def _verify(
    cluster: Cluster, stock_bindir: Path, recovery: Recovery, crashed: Prepared, side: Side
) -> None:
    """Has stock read the files that the side left."""
    cluster.bindir = stock_bindir
    signal_file(cluster, "standby.signal")  # a standby's reads write nothing, not even hints
    cluster.start()
    found = prepared.digest(cluster, recovery.workload)
    if found != crashed.digest:
        raise BenchError(
            f'{side.name} did not recover the data of "{recovery.workload.name}": the crashed '
            f"server had {crashed.digest}, and the recovered one has {found}"
        )
