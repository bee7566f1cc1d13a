"""One run of a load on one side, and the checks that it measured what it claims."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from walspeed_harness import snapshot
from walspeed_harness.cluster import Cluster

from ..common import counters, pgbench, readers
from ..common.counters import Counters
from ..common.errors import BenchError
from ..common.readers import Reader
from ..common.testbed import Side, Testbed, attach, identify, is_streaming
from ..common.workloads import COPY_ROWS
from . import clients, conditions, neighbour, replication, usage
from .cases import LoadCase, Metric
from .usage import Usage

_MIN_SEGMENTS_GROWN = 3


@dataclass(frozen=True)
class Run:
    side: str
    round: int
    value: float  # of the case's metric
    transactions: int
    tps: float
    mean_latency_ms: float
    wal_bytes: int
    segments_at_start: int
    segments_at_end: int
    counters: Counters | None
    standby_counters: Counters | None = None  # of a standby with a ring, since it started
    usage: Usage | None = None
    catch_up_s: float | None = None  # how long the readers of WAL took after the last commit
    archived: int | None = None  # segments


def prepare(testbed: Testbed, case: LoadCase) -> None:
    """Does the slow set-up that the case's runs share."""
    testbed.template(case.workload)
    for medium in case.media:
        testbed.root(medium)
    if case.metric is Metric.NEIGHBOUR:
        neighbour.prepare(testbed.root(case.medium))


def run(testbed: Testbed, case: LoadCase, side: Side, round_number: int, seconds: int) -> Run:
    """Measures one side, after prepare()."""
    with _servers(testbed, case, testbed.with_ring(side, case.ring), seconds) as (primary, standby):
        # What generates the load must not differ between the sides.
        primary.bindir = testbed.stock_bindir
        run = measure(primary, case, side, round_number, seconds)
        if case.standby and not is_streaming(primary, case.standby):
            raise primary.error("the standby stopped streaming during the run")
        if standby and case.ring and side.engine:
            run = replace(run, standby_counters=counters.read(standby))
        if run.counters and run.counters["engine"] == "ring" and not case.replication:
            # Only a ring that a clean stop has drained is used again by the next run.
            primary.stop()
            if standby:
                standby.stop()
    if run.counters is not None and side.engine:
        counters.check(run.counters, side.engine)
        counters.check_medium(run.counters, case.ring or case.medium)
        if case.replication:
            replication.check(case.replication, run.counters)
    if run.standby_counters and case.ring:
        counters.check(run.standby_counters, "ring", standby=True)
        counters.check_medium(run.standby_counters, case.ring)
    grown = run.segments_at_end - run.segments_at_start
    if case.workload.wal_mb_per_s is None and grown < _MIN_SEGMENTS_GROWN:
        raise BenchError(
            f"{side.name}'s pg_wal grew by only {grown} segments, so the run did not measure "
            "growth: try a larger --seconds"
        )
    return run


@contextmanager
def _servers(
    testbed: Testbed, case: LoadCase, side: Side, seconds: int
) -> Iterator[tuple[Cluster, Cluster | None]]:
    state = side, case.workload, case.medium, seconds, case.volume is not None
    primary = testbed.restored("primary", *state)
    standby = testbed.restored("standby", *state) if case.standby else None
    others = []
    if case.replication:
        others = replication.restored(testbed, case.replication, side, case.workload, seconds)
    with ExitStack() as running:
        if case.volume:
            running.enter_context(conditions.capped(testbed.simulated_disk(), case.volume))
        running.enter_context(primary)
        waits = {"synchronous_standby_names": "*"} if case.standby == "sync" else {}
        settings = {**side.settings, **waits, **readers.settings(case.readers)}
        settings |= replication.settings(case.replication, side)
        if case.upset:
            conditions.start_upset(primary, settings, testbed.simulated_disk(), case.upset)
        else:
            primary.start(settings)
        if standby and case.standby:
            attach(running.enter_context(standby), primary, side.settings, case.standby)
        if case.replication:
            running.enter_context(replication.streaming(primary, others, case.replication))
        identify(primary, side)
        yield primary, standby


def measure(cluster: Cluster, case: LoadCase, side: Side, round_number: int, seconds: int) -> Run:
    """Warms a running server up, and times the case's load."""
    for statement in case.workload.warm_up_sql:
        cluster.sql(statement)
    if Reader.ARCHIVER in case.readers and case.metric is not Metric.DELIVERY:
        readers.approach_segment_end(cluster)
    with ExitStack() as beside:
        beside.enter_context(readers.attached(cluster, case.readers))
        mark = None
        if case.metric is Metric.NEIGHBOUR:
            mark = beside.enter_context(neighbour.reading(cluster.data.parent))
        clients.warm_up(cluster, case)
        readers.catch_up(cluster, case.readers)
        return _timed(cluster, case, side, round_number, seconds, mark)


def _timed(
    cluster: Cluster,
    case: LoadCase,
    side: Side,
    round_number: int,
    seconds: int,
    mark: Callable[[], neighbour.Mark] | None,
) -> Run:
    archiving = Reader.ARCHIVER in case.readers
    archived_before = readers.archived_segments(cluster) if archiving else 0
    before = counters.read(cluster) if side.engine else None
    start = counters.wal_position(cluster)
    segments_at_start = len(snapshot.segments(cluster.data / "pg_wal"))
    used = usage.read(cluster)

    first_mark = mark() if mark else None
    began = time.monotonic()
    summary = clients.run(cluster, case, round_number, seconds)
    ended = time.monotonic()
    reads = neighbour.reads_a_second(first_mark, mark()) if first_mark and mark else 0
    end = counters.wal_position(cluster)
    # What a reader has put off is part of the run's cost.
    if archiving and case.metric is Metric.DELIVERY:
        readers.archive_everything(cluster)
    readers.catch_up(cluster, case.readers)
    delivered = time.monotonic()
    used = usage.since(used, usage.read(cluster))

    return Run(
        side=side.name,
        round=round_number,
        value=_value(case.metric, summary, cluster, delivered - began, reads),
        transactions=summary.transactions,
        tps=summary.tps,
        mean_latency_ms=summary.mean_latency_ms,
        wal_bytes=end - start,
        segments_at_start=segments_at_start,
        segments_at_end=len(snapshot.segments(cluster.data / "pg_wal")),
        counters=counters.since(before, counters.read(cluster)) if before else None,
        usage=used,
        catch_up_s=delivered - ended if case.readers else None,
        archived=readers.archived_segments(cluster) - archived_before if archiving else None,
    )


def _value(
    metric: Metric, summary: pgbench.Summary, cluster: Cluster, delivery_s: float, reads: float
) -> float:
    match metric:
        case Metric.TPS:
            return summary.tps
        case Metric.ROWS:
            return summary.tps * COPY_ROWS
        case Metric.MEAN_LATENCY:
            return summary.mean_latency_ms
        case Metric.WORST_LATENCY:
            return pgbench.worst_latency_ms(pgbench.take_log(cluster))
        case Metric.DELIVERY:
            return delivery_s
        case Metric.NEIGHBOUR:
            return reads
