"""A second crash, at any stage of an instant restart, loses nothing."""

import itertools
import os
import signal
from functools import partial
from typing import NamedTuple

import pytest

from crash.harm import harm_unless_none
from rigs.restartcut import BALLAST_LOST, RestartTrial
from support.engines import ENGINES
from support.injection import InjectionPoints
from support.modes import DIRECT, MOST_ATTEMPTS, URING, cuts, with_fault
from support.processes import pid_of
from support.servers import wait_for_exit, wait_until

CATCH_UP = RestartTrial.cut_in_catch_up
CLOSED = [
    RestartTrial.cut_in_analysis,
    RestartTrial.cut_before_marker,
    RestartTrial.cut_after_marker,
]
CHECKPOINT = RestartTrial.cut_in_checkpoint

SHORT_LAP = [*CLOSED, CATCH_UP, CATCH_UP, CHECKPOINT]
# Its length is odd, so that stock and walspeed each get every stage in two laps.
LONG_LAP = [*CLOSED, CHECKPOINT, CHECKPOINT, *[CATCH_UP] * 20]

VARIANTS = {
    "plain": {},
    "roomy": {"shared_buffers": "32MB"},
    "rounds": {"walspeed.restart_memory": "128kB"},
    "workers": {"walspeed.restart_workers": 3, "shared_buffers": "1MB"},
    "checkpointer": {"walspeed.restart_workers": 0},
    "direct": DIRECT | URING,
}


class Series(NamedTuple):
    engine: str
    variant: str
    fs: str = "ext4"
    on_disk: str = "cluster"
    stock_first: bool = False


SAMPLE = [
    Series("disk", "plain"),
    Series("disk", "rounds", "xfs", stock_first=True),
    Series("mapped-emulated", "workers"),
    Series("ring-block", "plain", stock_first=True),
]


def matrix():
    """Every engine and variant. With only pg_wal on the disk, every page that was written stays."""
    systems = itertools.cycle(["ext4", "xfs", "ext4", "btrfs", "xfs"])
    places = itertools.cycle(["cluster", "cluster", "cluster", "wal"])
    pairs = itertools.product(["disk", *ENGINES], VARIANTS)
    return [Series(*pair, next(systems), next(places)) for pair in pairs]


def parameters(series, stages, marks=()):
    if series.variant == "checkpointer":  # which rebuilds nothing until the server is open
        stages = [stage for stage in stages if stage not in CLOSED[1:]]
    name = "-".join(map(str, [*series[:4], len(stages)]))
    return pytest.param(series, stages, id=name, marks=marks)


@pytest.fixture
def make_restart_trial(make_trial, work):
    def make(settings, **options):
        points = InjectionPoints(work)
        return make_trial(
            kind=partial(RestartTrial, points=points),
            settings=points.settings | settings,
            recoverer="stock",
            **{"on_disk": "cluster", "latency_us": 0, "jitter_us": 200} | options,
        )

    return make


def test_the_long_run_makes_1000_cuts_of_an_open_server_with_pages_pending():
    assert len(matrix()) * 2 * LONG_LAP.count(CATCH_UP) >= 1000


@pytest.mark.parametrize(
    ("series", "stages"),
    [
        *(parameters(series, SHORT_LAP) for series in SAMPLE),
        *(parameters(series, 2 * LONG_LAP, pytest.mark.long) for series in matrix()),
    ],
)
def test_power_cuts(make_restart_trial, tally, series, stages):
    trial = make_restart_trial(
        VARIANTS[series.variant],
        engine=series.engine,
        fs=series.fs,
        sector=4096 if series.fs == "btrfs" else 512,
        on_disk=series.on_disk,
    )
    assert trial.engine()["engine"] == series.engine.partition("-")[0]

    def hits(stage, by_stock):
        trial.crash()
        hit = stage(trial)
        trial.finish(by_stock=by_stock)
        return hit

    for number, stage in enumerate(stages, series.stock_first):
        assert any(hits(stage, number % 2 == 1) for _ in range(MOST_ATTEMPTS))
    trial.workload.amcheck()

    counts = {name: count for name, count in trial.counts.items() if name[:4] in ("cuts", "reco")}
    acknowledged = len(trial.workload.ledger.committed)
    tally("power cuts in a restart, nothing lost", {"acknowledged commits": acknowledged, **counts})


def mark_aborted(cluster, xids):
    """What is left if pg_xact is written, and the WAL of those transactions is then lost."""
    with (cluster.data / "pg_xact/0000").open("r+b") as file:
        statuses = bytearray(file.read())
        for xid in xids:
            statuses[xid // 4] |= 0b10 << xid % 4 * 2
        file.seek(0)
        file.write(statuses)
        file.flush()
        os.fsync(file.fileno())


@pytest.mark.parametrize("fault", ["none", "no_trim_sync"])
def test_an_abort_that_wal_has_lost_does_not_return(make_restart_trial, fault):
    """Its number goes to a prepared transaction, which a second recovery would then discard."""
    trial = make_restart_trial(with_fault(fault))
    with harm_unless_none(fault, "acknowledged prepared transactions were lost"):
        for attempt in cuts(fault):
            trial.change_ballast()
            last = trial.cluster.scalar("SELECT xmin::text::int FROM ballast LIMIT 1")
            trial.cut_now()
            mark_aborted(trial.cluster, [last + 1])

            trial.points.attach("relations-not-synced")  # that sync might cover pg_xact
            trial.open()
            trial.prepare()
            assert trial.cluster.sql("SELECT transaction FROM pg_prepared_xacts") == [
                (str(last + 1),)
            ]
            trial.cut_now()
            trial.points.detach("relations-not-synced")
            trial.release()
            trial.finish(by_stock=attempt % 2 == 0)


@pytest.mark.parametrize("fault", ["none", "no_checkpoint_wait"])
def test_a_checkpoint_waits_for_pending_pages(make_restart_trial, fault):
    trial = make_restart_trial(with_fault(fault))
    trial.change_ballast()
    trial.cut_now()
    trial.open()
    trial.cluster.sql("CHECKPOINT")
    trial.cut_now()
    with harm_unless_none(fault, BALLAST_LOST):
        trial.finish(by_stock=True)


@pytest.mark.parametrize("fault", ["none", "pending_at_restartpoint"])
def test_a_restartpoint_passes_no_pending_page(make_restart_trial, fault):
    """Redo empties a file that the checkpoint had written. A shutdown makes the restartpoint."""
    # With hot_standby on, any restartpoint in crash recovery fails one of PostgreSQL's assertions.
    trial = make_restart_trial(with_fault(fault) | {"wal_keep_size": "64MB", "hot_standby": False})
    cluster = trial.cluster
    control = cluster.data / "global/pg_control"
    before = control.read_bytes()
    trial.refill_ballast()
    cluster.sql("CHECKPOINT")
    trial.prepare()
    cluster.kill()
    control.write_bytes(before)  # as if the crash had come just before it was updated

    trial.launch("analysis-ends")
    assert "parallel: staying closed, because the crash came as a checkpoint" in trial.log()
    os.kill(cluster.pid, signal.SIGINT)
    wait_until(lambda: "fast shutdown request" in trial.log(), "the shutdown has begun")
    os.kill(pid_of(cluster, "startup"), signal.SIGTERM)  # the postmaster's may be yet to come
    trial.points.detach("analysis-ends")
    wait_for_exit(cluster)
    assert "restartpoint complete" in trial.log() and "redo done" not in trial.log()

    trial.cut_now()
    with harm_unless_none(fault, BALLAST_LOST):
        trial.finish(by_stock=True)
