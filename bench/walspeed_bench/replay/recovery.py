"""One recovery, from a crashed directory that is the same for every side."""

import shlex
import time
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from walspeed_harness import snapshot
from walspeed_harness.cluster import TIMEOUT_S, Cluster, Settings

from ..common.counters import Counters
from ..common.errors import BenchError
from ..common.testbed import Side, Testbed, identify, signal_file
from . import clients, counters, memory, page_cache, prepared, production
from .cases import Recovery
from .clients import Timeline
from .memory import Memory
from .prepared import Prepared, Store
from .workloads import Workload, share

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
    seconds: float  # from the launch to the first connection
    redo_seconds: float
    wal_bytes: int
    memory: Memory | None  # if it was watched, in which case the times do not count
    counters: Counters | None
    commits: int  # by the clients, in all
    first_commit_seconds: float
    first_commits_seconds: float  # until the recovery's number of commits were complete
    p99_ms: float  # of those
    caught_up_seconds: float | None = None  # if the server opened with pages to rebuild
    catch_up_p99_ms: float | None = None  # of the commits that began before then
    serial_share: float | None = None  # of a parallel restart


def run(
    bed: Bed,
    recovery: Recovery,
    side: Side,
    round_number: int,
    *,
    watch_memory: bool = False,
    at_least_s: int = 0,
) -> tuple[Run, Timeline]:
    """The clients stop once they have made their first commits and the catch-up has ended."""
    crashed = bed.store.get(recovery.workload)
    # A directory for each workload, so that what a run leaves unchanged is not copied again.
    data = bed.testbed.root(recovery.medium) / f"recovering-{recovery.workload.name}"
    cluster = Cluster(side.bindir, bed.sockets / "recovering", data=data)
    cluster.log.unlink(missing_ok=True)
    snapshot.mirror(crashed.data, data)
    settings: Settings = {"shared_buffers": recovery.shared_buffers}
    first = share(recovery.commits, bed.store.percent)
    if recovery.archive_latency_s is not None:
        settings = {**settings, **_use_archive(cluster, crashed, recovery.archive_latency_s)}
    if recovery.followed:
        settings = {**settings, **production.SETTINGS}
    settings = {**settings, **side.settings, **counters.LOG_SETTINGS}

    with cluster, ExitStack() as following:
        followers = None
        if recovery.followed:
            followers = production.Followers(following, cluster, crashed.data, settings)
        page_cache.settle(data, cached=not recovery.cold)
        with ExitStack() as stack:
            if recovery.caps:  # only meanwhile, so that copying and checking need not wait
                disk = bed.testbed.simulated_disk()
                stack.callback(disk.cap)
                disk.cap(*recovery.caps)
            launched, launched_at = time.monotonic(), datetime.now(UTC)

            def recovered() -> bool:
                if not cluster.running:
                    raise cluster.error("the server exited while recovering")
                if time.monotonic() > launched + at_least_s + TIMEOUT_S:
                    raise cluster.error(f"the server did not get to work in {TIMEOUT_S} s")
                return cluster.is_ready() and not counters.is_catching_up(cluster.log_text())

            def enough(commits: int) -> bool:
                return recovered() and commits >= first and time.monotonic() > launched + at_least_s

            cluster.start(settings, wait=False)
            peak = memory.peak_until(cluster, recovered) if watch_memory else None
            # Each refused connection would cost a fork, and most for the side that opens last.
            cluster.wait_until_ready(_POLL_S, accepting=True)
            if followers:
                followers.reconnect()
            transaction = recovery.workload.transaction
            timeline = clients.run(cluster, transaction, bed.store.percent, launched, enough)

        identify(cluster, side)
        log = cluster.log_text()
        found = None
        if counters.expected(side):
            found = counters.from_log(log)
            counters.check(found, "records")
            if int(str(side.settings.get("walspeed.restore_ahead", 0))):
                counters.check(found, "segments_fetched_ahead")
            found |= counters.from_view(cluster)
            counters.check_restart(found, side)
        if followers:
            first_commit_at = launched_at + timedelta(seconds=timeline.ended(1))
            followers.check(len(timeline.commits), first_commit_at, bed.store.percent)
        following.close()
        cluster.stop()
        _verify(cluster, bed.stock_bindir, recovery.workload, crashed, side, len(timeline.commits))

    caught_up_at = counters.caught_up_at(log)
    caught_up = (caught_up_at - launched_at).total_seconds() if caught_up_at else None
    return Run(
        side=side.name,
        round=round_number,
        seconds=timeline.connected,
        redo_seconds=counters.redo_seconds(log),
        wal_bytes=crashed.wal_bytes,
        memory=peak,
        counters=found,
        commits=len(timeline.commits),
        first_commit_seconds=timeline.ended(1),
        first_commits_seconds=timeline.ended(first),
        p99_ms=timeline.p99_ms_of_first(first),
        caught_up_seconds=caught_up,
        catch_up_p99_ms=timeline.p99_ms_before(caught_up) if caught_up else None,
        serial_share=counters.serial_share(log),
    ), timeline


def _use_archive(cluster: Cluster, crashed: Prepared, latency_s: float) -> Settings:
    """Leaves in pg_wal only the segment of the checkpoint, and returns how to get the rest."""
    for name in snapshot.segments(cluster.data / "pg_wal")[1:]:
        (cluster.data / "pg_wal" / name).unlink()
    signal_file(cluster, "recovery.signal")
    archive = shlex.quote(str(crashed.data / "pg_wal")).replace("%", "%%")
    # No connection until recovery has ended.
    return {"restore_command": f"sleep {latency_s}; cp {archive}/%f %p", "hot_standby": False}


def _verify(
    cluster: Cluster,
    stock_bindir: Path,
    workload: Workload,
    crashed: Prepared,
    side: Side,
    acknowledged: int,
) -> None:
    """Has stock read the files that the side left."""
    cluster.bindir = stock_bindir
    signal_file(cluster, "standby.signal")  # a standby's reads write nothing, not even hints
    cluster.start({"wal_level": "logical"})  # in case there is a logical slot
    found = prepared.digest(cluster, workload)
    if found != crashed.digest:
        raise BenchError(
            f'{side.name} did not recover the data of "{workload.name}": the crashed '
            f"server had {crashed.digest}, and the recovered one has {found}"
        )
    if (kept := cluster.scalar(workload.transaction.count)) != acknowledged:
        raise BenchError(
            f'{side.name} acknowledged {acknowledged} commits after recovering "{workload.name}", '
            f"and its files have {kept}"
        )
