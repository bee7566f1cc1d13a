"""One run of one case, from a starting state that is the same for every side.

The sides take turns on one data directory, restored before each run, so no server is ever idle
beside the measured one.
"""

import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from psycopg.conninfo import make_conninfo

from . import counters, media, pgbench, snapshot
from .cases import LoadCase, Metric
from .cluster import SUPERUSER, Cluster, Settings, scratch_dir
from .counters import Counters
from .errors import BenchError
from .interrupts import deferred, enter_whole
from .machine import describe, require_access
from .media import Medium
from .simdisk import SimDisk
from .workloads import COPY_ROWS, Workload

SIMULATED_LATENCY_US = 1000
# Room for a primary's and a standby's WAL, which checkpoints keep near max_wal_size.
_SIMULATED_SIZE = "3G"
# The pool is what a run needs plus the default min_wal_size, within the default max_wal_size.
_MIN_SPARE_SEGMENTS = 5
_MAX_SPARE_SEGMENTS = 63
_MIN_SEGMENTS_GROWN = 3
_STANDBY_TIMEOUT_S = 60


@dataclass(frozen=True)
class Side:
    """One contender."""

    name: str
    bindir: Path
    settings: Settings
    engine: str | None = None  # what walspeed.engine is set to; None for unpatched PostgreSQL

    def varied(self, name: str, settings: Settings) -> "Side":
        return replace(self, name=name, settings={**self.settings, **settings})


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


class Testbed:
    def __init__(self, stack: ExitStack, directory: Path, stock_bindir: Path) -> None:
        """Works under `directory`. Closing `stack` removes everything."""
        self._stack = stack
        self._stock_bindir = stock_bindir
        self._files = enter_whole(stack, scratch_dir(directory))
        # Apart from the files, since the path of a socket must be short.
        self._sockets = enter_whole(stack, scratch_dir())
        require_access(self._files)
        require_access(self._sockets)
        self._roots = {Medium.MACHINE: self._files}

    def prepare(self, case: LoadCase) -> None:
        """Does the slow set-up that the case's runs share."""
        self.template(case.workload)
        for medium in case.media:
            self.root(medium)

    def root(self, medium: Medium) -> Path:
        """The server user's directory on that medium, which is set up on first use."""
        if medium not in self._roots and medium is Medium.EMULATED:
            self._roots[medium] = enter_whole(self._stack, scratch_dir(media.TMPFS))
        elif medium not in self._roots:
            mount = self._sockets / "simulated"
            disk = SimDisk(
                mount, size=_SIMULATED_SIZE, cache="none", latency_us=SIMULATED_LATENCY_US
            )
            enter_whole(self._stack, disk)
            self._roots[medium] = mount
        return self._roots[medium]

    def with_ring(self, side: Side, medium: Medium | None, name: str = "ring") -> Side:
        """The side, with a directory for its rings. They last until release()."""
        if medium is None or side.engine is None:
            return side
        directory = self.root(medium) / f"rings-{name}"
        return side.varied(side.name, {"walspeed.ring_directory": directory})

    def release(self) -> None:
        """Frees the rings and the memory that a case has used."""
        for medium, root in self._roots.items():
            for path in root.glob("*" if medium is Medium.EMULATED else "rings-*"):
                shutil.rmtree(path)

    def empty_template(self) -> Path:
        """A data directory fresh from stock's initdb."""
        data = self._files / "template"
        if not data.exists():
            cluster = Cluster(self._stock_bindir, self._sockets / "template", data=data)
            with deferred():  # a killed initdb leaves its backend writing
                cluster.init("--no-sync")
        return data

    def template(self, workload: Workload) -> Path:
        """A data directory with the workload's tables, which is made on first use."""
        data = self._files / f"template-{workload.name}"
        if not data.exists():
            snapshot.mirror(self.empty_template(), data)
            with Cluster(self._stock_bindir, self._sockets / "template", data=data) as cluster:
                # Without recycling, only the current segment is left at the end.
                cluster.start({"fsync": False, "wal_recycle": False})
                workload.prepare(cluster)
                cluster.stop()
        return data

    def shared_memory_mb(self, side: Side) -> int:
        cluster = Cluster(side.bindir, self._sockets / "template", data=self.empty_template())
        settings = [f"--{name}={value}" for name, value in side.settings.items()]
        return int(cluster.tool("postgres", "-C", "shared_memory_size", *settings))

    def run(self, case: LoadCase, side: Side, round_number: int, seconds: int) -> Run:
        """Measures one side, after prepare(case)."""
        with self._servers(case, self.with_ring(side, case.ring), seconds) as (primary, standby):
            # What generates the load must not differ between the sides.
            primary.bindir = self._stock_bindir
            run = measure(primary, case, side, round_number, seconds)
            if case.standby and not _is_streaming(primary, case.standby):
                raise primary.error("the standby stopped streaming during the run")
            if standby and case.ring and side.engine:
                run = replace(run, standby_counters=counters.read(standby))
            if run.counters and run.counters["engine"] == "ring":
                # Only a ring that a clean stop has drained is used again by the next run.
                primary.stop()
                if standby:
                    standby.stop()
        if run.counters is not None and side.engine:
            counters.check(run.counters, side.engine)
            counters.check_medium(run.counters, case.ring or case.medium)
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
        self, case: LoadCase, side: Side, seconds: int
    ) -> Iterator[tuple[Cluster, Cluster | None]]:
        state = side, case.workload, case.medium, seconds
        primary = self.restored("primary", *state)
        standby = self.restored("standby", *state) if case.standby else None
        with ExitStack() as running:
            running.enter_context(primary)
            waits = {"synchronous_standby_names": "*"} if case.standby == "sync" else {}
            primary.start({**side.settings, **waits})
            if standby and case.standby:
                attach(running.enter_context(standby), primary, side.settings, case.standby)
            identify(primary, side)
            yield primary, standby

    def restored(
        self, role: str, side: Side, workload: Workload, medium: Medium, seconds: int
    ) -> Cluster:
        """A cluster in the workload's starting state, with spare segments for a run that long."""
        spares = spare_segments(workload, seconds)
        return self.restored_at(role, side, workload, self.root(medium), spares)

    def restored_at(
        self, role: str, side: Side, workload: Workload, wal_root: Path, spares: int
    ) -> Cluster:
        """A cluster in the workload's starting state, with its pg_wal under `wal_root`."""
        data, wal_dir = self._files / role, wal_root / f"{role}-wal"
        if wal_dir.exists() and describe(wal_root).disk_is_memory:
            shutil.rmtree(wal_dir)  # on tmpfs, stores to a mapping may leave a file's time as it is
        snapshot.restore(self.template(workload), data, wal_dir, spares)
        return Cluster(side.bindir, self._sockets / role, data=data)


def spare_segments(workload: Workload, seconds: int) -> int:
    if workload.wal_mb_per_s is None:
        return 0
    needed = workload.wal_mb_per_s * seconds // snapshot.SEGMENT_MB
    return min(_MIN_SPARE_SEGMENTS + needed, _MAX_SPARE_SEGMENTS)


def identify(cluster: Cluster, side: Side) -> None:
    """Checks that the binaries are what the side claims, and makes the counters readable."""
    patched = cluster.scalar("SELECT count(*) > 0 FROM pg_settings WHERE name = 'walspeed.engine'")
    if patched and side.engine is None:
        raise BenchError(f"{side.bindir} is walspeed: --stock-bindir needs unpatched PostgreSQL")
    if side.engine is not None:
        if not patched:
            raise BenchError(f"{side.bindir} is not walspeed: check --walspeed-bindir")
        cluster.sql("CREATE EXTENSION walspeed")


def attach(standby: Cluster, primary: Cluster, settings: Settings, mode: str) -> None:
    # A copy of a cleanly stopped primary is as good as a base backup.
    (standby.data / "standby.signal").touch()
    (standby.data / "standby.signal").chmod(0o666)
    conninfo = make_conninfo(host=primary.host, port=primary.port, user=SUPERUSER)
    standby.start({**settings, "primary_conninfo": conninfo})
    deadline = time.monotonic() + _STANDBY_TIMEOUT_S
    while not _is_streaming(primary, mode):
        if not standby.running or time.monotonic() > deadline:
            raise standby.error("the standby did not start streaming")
        time.sleep(0.02)


def _is_streaming(primary: Cluster, mode: str) -> bool:
    return primary.sql("SELECT state, sync_state FROM pg_stat_replication") == [("streaming", mode)]


def _load_options(case: LoadCase, round_number: int, seconds: int) -> list[str]:
    # Within a round, every side gets the same random numbers and arrival times.
    options = [f"--random-seed={round_number + 1}"]
    if case.workload.transactions:
        options.append(f"--transactions={case.workload.transactions(seconds) // case.clients}")
    else:
        options.append(f"--time={seconds}")
    if case.rate:
        options.append(f"--rate={case.rate}")
    if case.metric is Metric.WORST_LATENCY:
        options.append("--log")
    return options


def measure(cluster: Cluster, case: LoadCase, side: Side, round_number: int, seconds: int) -> Run:
    """Warms a running server up, and times the case's load."""
    script = case.workload.script
    for statement in case.workload.warm_up_sql:
        cluster.sql(statement)
    if count := case.workload.warm_up_transactions:
        pgbench.run(cluster, script, case.clients, [f"--transactions={count}", "--random-seed=0"])

    before = counters.read(cluster) if side.engine else None
    start = counters.wal_position(cluster)
    segments_at_start = len(snapshot.segments(cluster.data / "pg_wal"))
    summary = pgbench.run(cluster, script, case.clients, _load_options(case, round_number, seconds))
    return Run(
        side=side.name,
        round=round_number,
        value=_value(case.metric, summary, cluster),
        transactions=summary.transactions,
        tps=summary.tps,
        mean_latency_ms=summary.mean_latency_ms,
        wal_bytes=counters.wal_position(cluster) - start,
        segments_at_start=segments_at_start,
        segments_at_end=len(snapshot.segments(cluster.data / "pg_wal")),
        counters=counters.since(before, counters.read(cluster)) if before else None,
    )


def _value(metric: Metric, summary: pgbench.Summary, cluster: Cluster) -> float:
    match metric:
        case Metric.TPS:
            return summary.tps
        case Metric.ROWS:
            return summary.tps * COPY_ROWS
        case Metric.MEAN_LATENCY:
            return summary.mean_latency_ms
        case Metric.WORST_LATENCY:
            return pgbench.worst_latency_ms(pgbench.take_log(cluster))
