"""One run of a standby on the simulated disk. Its primary is always stock."""

import os
import time
from bisect import bisect_right
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import median
from threading import Event

from walspeed_harness import snapshot
from walspeed_harness.cluster import TIMEOUT_S, Cluster, Settings

from ..common.counters import Counters
from ..common.errors import BenchError
from ..common.interrupts import deferred
from ..common.media import Medium
from ..common.testbed import Side, attach, identify
from . import counters, page_cache
from .cases import IdleCase, LagCase
from .recovery import Bed
from .workloads import TRANSFERS_MADE, Workload

# The primary is only a source of WAL, and must leave the processors to the standby.
_PRIMARY = {
    "fsync": False,
    "full_page_writes": False,
    "autovacuum": False,
    "shared_buffers": "1GB",
    "max_wal_size": "100GB",
}
BATCHES_A_SECOND = 50
_SAMPLE_S = 0.25
_EVICTION_S = 1
_EVICTED_MIN_BYTES = 8 << 20  # the accounts and their index
_IDLE_COMMITS = 250
_IDLE_WARM_UP = 20
_IDLE_PAUSE_S = 0.005


@dataclass(frozen=True)
class Sample:
    seconds: float  # since the load began
    lag_seconds: float
    depth: int | None


@dataclass(frozen=True)
class LagRun:
    side: str
    round: int
    rate: float  # that the primary reached
    samples: list[Sample]
    counters: Counters | None

    @property
    def worst_seconds(self) -> float:
        return max(sample.lag_seconds for sample in self.samples)


@dataclass(frozen=True)
class IdleRun:
    side: str
    round: int
    latency_ms: float  # the median
    counters: Counters | None


@contextmanager
def servers(
    bed: Bed,
    workload: Workload,
    side: Side,
    mode: str,
    medium: Medium = Medium.SIMULATED,
    primary_settings: Settings | None = None,
) -> Iterator[tuple[Cluster, Cluster]]:
    """A primary, and its standby on that medium."""

    def cluster(role: str, on: Medium) -> Cluster:
        data = bed.testbed.root(on) / f"{role}-{workload.name}"
        return Cluster(side.bindir, bed.sockets / role, data=data)

    with (
        cluster("primary", Medium.MACHINE) as primary,
        cluster("standby", medium) as standby,
    ):
        snapshot.mirror(bed.store.get(workload).data, primary.data)
        primary.start({"fsync": False})
        identify(primary, side)  # a standby cannot create the extension
        primary.stop()
        snapshot.mirror(primary.data, standby.data)
        page_cache.settle(primary.data, cached=True)
        page_cache.settle(standby.data, cached=False)

        primary.bindir = bed.stock_bindir
        waits: Settings = {"synchronous_standby_names": "*"} if mode == "sync" else {}
        primary.start({**_PRIMARY, **waits, **(primary_settings or {})})
        attach(standby, primary, side.settings, mode)
        yield primary, standby


def catch_up(primary: Cluster, standby: Cluster) -> None:
    end = primary.scalar("SELECT pg_current_wal_flush_lsn()")
    deadline = time.monotonic() + TIMEOUT_S
    while not standby.scalar("SELECT pg_last_wal_replay_lsn() >= %s", [end]):
        if time.monotonic() > deadline:
            raise standby.error(f"the standby did not catch up in {TIMEOUT_S} s")
        time.sleep(0.1)


def checked_counters(standby: Cluster, side: Side) -> Counters | None:
    found = counters.from_view(standby) if counters.expected(side) else None
    if found is not None:
        counters.check(found, "records")
    return found


def _finish(primary: Cluster, standby: Cluster, side: Side, transfers: int) -> Counters | None:
    """Checks that the standby comes to have every transfer, and returns its counters."""
    catch_up(primary, standby)
    found = checked_counters(standby, side)
    [(count, balanced)] = standby.sql(TRANSFERS_MADE)
    if count != transfers or not balanced:
        raise BenchError(
            f"{side.name}'s standby has {count} of {transfers} transfers, and its balances "
            f"{'agree' if balanced else 'disagree'} with them"
        )
    return found


def lag_seconds(commits: Sequence[tuple[int, float]], replayed: int, now: float) -> float:
    """The age of the oldest commit, given as its position and time, that is not replayed."""
    waiting = bisect_right(commits, replayed, key=lambda commit: commit[0])
    return max(0.0, now - commits[waiting][1]) if waiting < len(commits) else 0.0


def keep_cold(standby: Cluster, done: Event) -> None:
    """Stands in for a database far larger than memory: this one would be cached in seconds."""
    files = page_cache.files_under(standby.data / "base")
    large = [name for name in files if os.path.getsize(name) >= _EVICTED_MIN_BYTES]
    while not done.wait(_EVICTION_S):
        page_cache.evict(large)


def _watch(standby: Cluster, side: Side, done: Event) -> list[tuple[float, int, int | None]]:
    """The time, the replayed position and the depth, at intervals."""
    depth = "(SELECT depth FROM pg_stat_walspeed_replay)" if counters.expected(side) else "NULL"
    seen = []
    with standby.connect() as connection:
        while not done.wait(_SAMPLE_S):
            [(replayed, now_depth)] = connection.execute(
                f"SELECT pg_last_wal_replay_lsn() - '0/0', {depth}"
            )
            seen.append((time.monotonic(), int(replayed), now_depth))
    return seen


def run_batches(
    primary: Cluster, batch: int, batches: int
) -> Generator[tuple[int, float], None, None]:
    """Runs batches of transfers on a schedule, and yields where and when each ended."""
    with primary.connect() as connection:
        connection.execute("SELECT setseed(0); SET synchronous_commit = off")
        started = time.monotonic()
        for number in range(batches):
            time.sleep(max(0.0, started + number / BATCHES_A_SECOND - time.monotonic()))
            connection.execute("CALL transfer(%s)", [batch])
            # Sent now, and not when the WAL writer next wakes.
            [(position,)] = connection.execute(
                "SELECT pg_logical_emit_message(false, '', '', flush => true) - '0/0'"
            )
            yield int(position), time.monotonic()


def run_lag(
    bed: Bed, case: LagCase, side: Side, round_number: int, rate: int, seconds: int
) -> LagRun:
    batch, batches = max(1, rate // BATCHES_A_SECOND), seconds * BATCHES_A_SECOND
    done = Event()
    with servers(bed, case.workload, side, "async") as (primary, standby):
        with ThreadPoolExecutor(2) as pool:
            try:
                with deferred():
                    evicting = pool.submit(keep_cold, standby, done)
                    watching = pool.submit(_watch, standby, side, done)
                started = time.monotonic()
                commits = list(run_batches(primary, batch, batches))
            finally:
                done.set()
        evicting.result()
        found = _finish(primary, standby, side, batch * batches)
    samples = [
        Sample(now - started, lag_seconds(commits, replayed, now), depth)
        for now, replayed, depth in watching.result()
    ]
    if not samples:
        raise BenchError("the standby answered no query during the load: try a larger --seconds")
    reached = batch * batches / max(seconds, commits[-1][1] - started)
    return LagRun(side.name, round_number, reached, samples, found)


def run_idle(bed: Bed, case: IdleCase, side: Side, round_number: int) -> IdleRun:
    latencies_ms = []
    with servers(bed, case.workload, side, "sync") as (primary, standby):
        page_cache.settle(standby.data, cached=True)
        with primary.connect() as connection:
            connection.execute("SELECT setseed(0); SET synchronous_commit = remote_apply")
            for _ in range(_IDLE_WARM_UP + _IDLE_COMMITS):
                time.sleep(_IDLE_PAUSE_S)
                started = time.perf_counter()
                connection.execute("CALL transfer(1)")
                latencies_ms.append((time.perf_counter() - started) * 1000)
        found = _finish(primary, standby, side, len(latencies_ms))
    return IdleRun(side.name, round_number, median(latencies_ms[_IDLE_WARM_UP:]), found)
