"""`walspeed-bench load`: runs each case's sides in turn, on servers started for that case.

A side's first load is not timed, so its first round starts with the second. Each run ends with a
checkpoint, which leaves its server with nothing to do while another is measured.
"""

import argparse
import itertools
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import psycopg

from walspeed_harness import snapshot
from walspeed_harness.cluster import Cluster, Settings, scratch_dir

from ..common import counters, header, media, pgbench
from ..common.dispatch import dispatch
from ..common.errors import BenchError
from ..common.header import STOCK, WALSPEED
from ..common.interrupts import enter_whole
from ..common.options import Options
from ..common.progress import Progress
from ..common.render import figure
from ..common.results import Skipped
from ..common.stats import rotated
from ..common.testbed import Side, Testbed, identify
from . import render, results
from .cases import (
    ALWAYS_SYNC,
    ALWAYS_WAL,
    BYSTANDER_CLIENTS,
    BYSTANDER_RATE,
    SMALL_POOL,
    BulkCase,
    select,
)
from .results import BulkReport, BulkResult, BulkRun

_SETTINGS = {
    "wal_level": "minimal",
    "max_wal_senders": 0,
    "shared_buffers": "8GB",
    "autovacuum": False,
}
# Stock's server serves all three of its sides.
_THRESHOLDS = {ALWAYS_WAL: "1TB", ALWAYS_SYNC: "0"}
_ROOM_MB = 4096
_MAX_SPARE_SEGMENTS = 32
# Longer, the runs beside small commits would fill the simulated disk.
_BYSTANDER_SECONDS = 2


@dataclass(frozen=True)
class Session:
    """Where one side's loads run."""

    side: Side
    cluster: Cluster
    connection: psycopg.Connection[tuple[Any, ...]]


def run(arguments: argparse.Namespace, options: Options) -> None:
    dispatch(arguments, select(arguments.case), partial(measure, options=options), render)


def measure(cases: Sequence[BulkCase], options: Options) -> BulkReport:
    report = BulkReport(**vars(header.begin("load", options)), cases=[])
    lacking = {
        medium: media.unavailable_reason(medium, options.directory, _ROOM_MB)
        for medium in {case.medium for case in cases}
    }
    runs = sum(1 + len(case.rivals) for case in cases if not lacking[case.medium])

    with Progress(options.rounds * runs) as progress, ExitStack() as stack:
        testbed = Testbed(stack, options.directory, options.stock_bindir)
        sockets = enter_whole(stack, scratch_dir())
        for case in cases:
            if reason := lacking[case.medium]:
                report.cases.append(Skipped(case.name, reason))
                continue
            progress.begin(f"{case.name}: setting up")
            with open_sessions(case, options, testbed, sockets) as sessions:
                report.cases.append(_measure_case(case, sessions, options, progress))
    return report


def _servers(case: BulkCase, options: Options) -> list[Side]:
    engine = options.walspeed_settings.get("walspeed.engine", "auto").lower()
    if engine == "stock":
        raise BenchError('with walspeed.engine = "stock", loads take PostgreSQL\'s own path')
    ours = Side(WALSPEED, options.walspeed_bindir, options.walspeed_settings, engine)
    small = [ours.varied(SMALL_POOL, {"shared_buffers": "128MB"})]
    return [Side(STOCK, options.stock_bindir, {}), ours, *small * (SMALL_POOL in case.rivals)]


def _loads_a_run(case: BulkCase, seconds: int) -> int:
    return max(1, round(seconds * 1000 / case.load.rough_ms))


@contextmanager
def open_sessions(
    case: BulkCase,
    options: Options,
    testbed: Testbed,
    sockets: Path,
    settings: Settings | None = None,
) -> Iterator[list[Session]]:
    # Enough to log a whole run without creating a segment, as in a steady state.
    run_mb = _loads_a_run(case, options.seconds) * case.load.megabytes
    spares = int(min(5 + run_mb / snapshot.SEGMENT_MB, _MAX_SPARE_SEGMENTS))
    spares = _MAX_SPARE_SEGMENTS if case.bystanders else spares
    shared = {**_SETTINGS, "min_wal_size": f"{spares * snapshot.SEGMENT_MB}MB", **(settings or {})}
    root = testbed.root(case.medium)

    with ExitStack() as running:
        sessions = []
        for server in _servers(case, options):
            data = root / server.name
            snapshot.restore(testbed.empty_template(), data, root / f"{server.name}-wal", spares)
            cluster = running.enter_context(
                Cluster(server.bindir, sockets / server.name, data=data)
            )
            cluster.start({**shared, **server.settings})
            identify(cluster, server)
            cluster.bindir = options.stock_bindir  # for pgbench
            cluster.sql(case.load.set_up_sql)
            served = {STOCK, *_THRESHOLDS} if server.name == STOCK else {server.name}
            for name in sorted(served & {WALSPEED, *case.rivals}):
                connection = running.enter_context(cluster.connect())
                connection.prepare_threshold = None
                if name in _THRESHOLDS:
                    connection.execute(f"SET wal_skip_threshold = '{_THRESHOLDS[name]}'")
                sessions.append(Session(replace(server, name=name), cluster, connection))
        yield sessions


def _measure_case(
    case: BulkCase, sessions: Sequence[Session], options: Options, progress: Progress
) -> BulkResult:
    for session in sessions:
        if case.bystanders:
            session.cluster.sql("CREATE TABLE beside (id int)")
        time_loads(case, session, 0, [0])
    runs = []
    for number in range(options.rounds):
        for session in rotated(sessions, number):
            activity = f"{case.name} round {number + 1} {session.side.name}"
            progress.begin(activity)
            if case.bystanders:
                runs.append(_run_beside_commits(case, session, number))
            else:
                runs.append(
                    time_loads(case, session, number, range(_loads_a_run(case, options.seconds)))
                )
            progress.step_done(f"{activity}: {figure(runs[-1].value)} {case.unit}")
    return results.judge(case, runs)


def time_loads(
    case: BulkCase, session: Session, round_number: int, numbers: Iterable[int]
) -> BulkRun:
    """Times a load for each number, and then removes what they made."""
    execute, engine = session.connection.execute, session.side.engine

    before = counters.read(session.cluster) if engine else None
    wal_start = counters.wal_position(session.cluster)
    loads, seconds, commit_seconds = 0, 0.0, 0.0
    for number in numbers:
        statements = f"BEGIN; {case.load.load_sql(number)}"
        start = time.perf_counter()
        execute(statements)
        loaded = time.perf_counter()
        execute("COMMIT")
        end = time.perf_counter()
        loads += 1
        seconds += end - start
        commit_seconds += end - loaded
    wal_bytes = counters.wal_position(session.cluster) - wal_start

    moved = counters.since(before, counters.read(session.cluster)) if before else None
    if moved and engine:
        counters.check(moved, engine)
        if moved["skip_logged_relations"] + moved["skip_synced_relations"] < loads:
            raise BenchError(f"the loads did not skip WAL: pg_stat_walspeed shows {moved}")
    for statement in [*case.load.clean_up_sql(loads), "CHECKPOINT"]:
        execute(statement)
    name, rate = session.side.name, loads / seconds
    return BulkRun(name, round_number, rate, loads, seconds, commit_seconds, wal_bytes, moved)


def _run_beside_commits(case: BulkCase, session: Session, round_number: int) -> BulkRun:
    """Loads follow one another for as long as pgbench runs."""
    script = "INSERT INTO beside VALUES (1);\n"
    arrivals = [f"--rate={BYSTANDER_RATE}", f"--random-seed={round_number + 1}"]
    options = [*arrivals, f"--time={_BYSTANDER_SECONDS}", "--log"]
    with ThreadPoolExecutor(1) as pool:
        commits = pool.submit(pgbench.run, session.cluster, script, BYSTANDER_CLIENTS, options)
        numbers = itertools.takewhile(lambda n: n == 0 or not commits.done(), itertools.count())
        run = time_loads(case, session, round_number, numbers)
        commits.result()
    return replace(run, value=pgbench.p99_latency_ms(pgbench.take_log(session.cluster)))
