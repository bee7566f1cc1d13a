"""One run of a case that shows whether a cost grows with a setting."""

import time
from dataclasses import dataclass
from pathlib import Path

from walspeed_harness.cluster import Cluster

from ..common import counters, machine
from ..common.errors import BenchError
from ..common.testbed import Side, Testbed, identify
from ..common.workloads import INSERTS
from .cases import Cost, ScalingCase

_RING_SIZE = "walspeed.ring_size"
_MESSAGE_KB = 64


@dataclass(frozen=True)
class Sample:
    size_mb: int
    round: int
    value: float  # of the case's cost
    counters: counters.Counters


def prepare(testbed: Testbed, case: ScalingCase, side: Side, size_mb: int) -> Side:
    """The side for that size. Its ring, if it has one, exists afterwards."""
    settings = {case.setting: f"{size_mb}MB"}
    if case.setting != _RING_SIZE:
        settings["max_wal_size"] = f"{case.sizes_mb[1]}MB"  # which limits preallocation
    side = side.varied(f"{size_mb} MB", settings)
    if case.engine == "ring":
        side = testbed.with_ring(side, case.medium, str(size_mb))
        with _restored(testbed, case, side) as cluster:
            cluster.start(side.settings)
            cluster.stop()
    return side


def run(testbed: Testbed, case: ScalingCase, side: Side, size_mb: int, round_number: int) -> Sample:
    with _restored(testbed, case, side) as cluster:
        cluster.log.unlink(missing_ok=True)
        if case.cost is Cost.PRIVATE_MEMORY:
            value = _private_kb(cluster, side, case.sizes_mb[1] // 2)
        else:
            if case.crash:
                _crash(cluster, side)
            value = _startup_s(cluster, side)
        identify(cluster, side)
        found = counters.read(cluster)
        cluster.stop()

    counters.check(found, case.engine)
    counters.check_medium(found, case.medium)
    if case.setting == _RING_SIZE and round(found["ring_bytes"] / 2**20) != size_mb:
        raise BenchError(f"the ring is not of {size_mb} MB: pg_stat_walspeed shows {found}")
    if "creating ring" in cluster.log_text():
        raise cluster.error("the server made a new ring, so the run means nothing")
    if case.crash != ("drained ring" in cluster.log_text()):
        raise cluster.error("a ring must be replayed after a crash, and only then")
    return Sample(size_mb, round_number, value, found)


def _restored(testbed: Testbed, case: ScalingCase, side: Side) -> Cluster:
    return testbed.restored("primary", side, INSERTS, case.medium, seconds=0)


def _crash(cluster: Cluster, side: Side) -> None:
    cluster.start(side.settings)
    cluster.sql("INSERT INTO narrow SELECT 0, generate_series(1, 10000)")
    cluster.kill()


def _startup_s(cluster: Cluster, side: Side) -> float:
    """Up to the first commit, so that work which is merely put off counts too."""
    start = time.monotonic()
    cluster.start(side.settings)
    cluster.sql("INSERT INTO narrow VALUES (0, 0)")
    return time.monotonic() - start


def _private_kb(cluster: Cluster, side: Side, wal_mb: int) -> float:
    """The peak of a backend's anonymous memory and page tables while it commits that much WAL."""
    cluster.start(side.settings)
    with cluster.connect() as connection:
        # Messages, since rows would add shared buffers to the page tables.
        message = f"SELECT pg_logical_emit_message(true, '', repeat('x', {_MESSAGE_KB << 10}))"
        status = Path(f"/proc/{connection.info.backend_pid}/status")
        # A switch makes the backend drain. Otherwise only a small ring might, by filling up, and
        # the buffers for that would hide what a large one costs.
        connection.execute(f"{message} FROM generate_series(1, 64); SELECT pg_switch_wal()")
        peak = 0
        for _ in range(wal_mb):
            for _ in range(1024 // _MESSAGE_KB):
                connection.execute(message)
            peak = max(peak, machine.proc_kb(status, "RssAnon", "VmPTE"))
        return peak
