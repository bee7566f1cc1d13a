"""What a synchronous standby acknowledged from its ring survives a cut, without the primary."""

import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from crash.harm import LOST, commit_some, harm_unless_none, long
from rigs.workload import MIXED, TINY
from support.injection import InjectionPoints
from support.servers import make_synchronous, wait_for_log, wait_until
from walspeed_harness import builds
from walspeed_harness.cluster import SUPERUSER, Cluster, as_server_user

# With direct I/O, the receiver has several frames in flight.
OVERLAPPING = "ring-block-direct"


@pytest.fixture
def points(work):
    """Frames are written as if they might overlap, even those of one client."""
    return InjectionPoints(work, "frames-crowded")


@pytest.fixture
def make_pair(make_trial, work, points):
    """A trial whose cluster is a synchronous standby, and whose workload goes to the primary."""

    def make(engine, fault="none"):
        # With open_datasync, the receiver's own writes would be durable without the ring.
        path = "fdatasync-direct" if engine == OVERLAPPING else "fdatasync-buffered"
        engine = engine.removesuffix("-direct")
        trial = make_trial(
            path, engine=engine, settings=points.settings, on_disk="cluster", ring_apart=True
        )
        standby = trial.cluster

        # A stream begins at the start of a segment. So its first message holds new WAL.
        standby.sql("SELECT pg_switch_wal()")
        standby.stop()
        for command in (["cp", "-aT", standby.data, primary.data], ["touch", "standby.signal"]):
            subprocess.run(as_server_user(*command), check=True, cwd=standby.data)
        standby.configure({"primary_conninfo": make_conninfo(host=primary.host, user=SUPERUSER)})
        trial.disk.sync()

        primary.start({"wal_keep_size": "1GB", "fsync": False})
        trial.workload.cluster = primary
        commit_some(trial)
        standby.start(trial.settings | {"walspeed.debug_fault": fault})
        make_synchronous(primary)
        wait_until(lambda: commit_some(trial) or trial.engine()["writes"], "the ring is in use")
        return trial

    with Cluster(builds.bindir("check"), work / "primary") as primary:
        yield make


def promote_alone(trial):
    trial.workload.cluster.kill()
    trial.workload.cluster = trial.cluster
    trial.recover()


@pytest.mark.parametrize(
    ("engine", "fault", "harm"),
    [
        ("ring-emulated", "none", None),
        ("ring-block", "none", None),
        (OVERLAPPING, "none", None),
        long(OVERLAPPING, "no_flush", f"{LOST}|is corrupt"),
        long("ring-emulated", "no_flush", LOST),
        long("ring-block", "no_flush", LOST),
        long("ring-emulated", "no_drain_flush", "ring .* is newer than the data directory"),
        long("ring-block", "no_drain_flush", "ring .* is newer than the data directory"),
    ],
)
def test_commits_that_only_the_ring_holds_survive(make_pair, engine, fault, harm):
    trial = make_pair(engine, fault)
    commit_some(trial)
    trial.cut_now(survival=0)
    with harm_unless_none(fault, harm):
        promote_alone(trial)
        [(start, end)] = re.findall(
            r"drained ring .* from (\S+) to (\S+)", trial.cluster.log_text()
        )
        assert start != end


@pytest.mark.parametrize("fault", ["none", long("publish_early")])
def test_frame_that_overtakes_an_earlier_one_is_not_reported(make_pair, points, fault):
    trial = make_pair(OVERLAPPING, fault)
    primary, standby = trial.workload.cluster, trial.cluster

    def commit_once():
        with suppress(psycopg.OperationalError), primary.connect() as connection:
            trial.workload.client(connection).tiny()

    with ThreadPoolExecutor() as pool:
        try:
            points.attach("oldest-frame-held")
            first = pool.submit(commit_once)
            points.wait_until_reached("oldest-frame-held")
            writes = trial.engine()["writes"]
            second = pool.submit(commit_once)
            wait_until(lambda: trial.engine()["writes"] > writes, "a later frame is durable")
            if fault != "none":
                first.result(), second.result()
            else:
                # A frame after that shows that the receiver has had its chance to report.
                writes = trial.engine()["writes"]
                pool.submit(commit_once)
                wait_until(lambda: trial.engine()["writes"] > writes, "a third frame is durable")
                assert standby.scalar("SELECT flushed_lsn < written_lsn FROM pg_stat_wal_receiver")
                assert not first.done()
            trial.cut_now()
        finally:
            primary.kill()
    points.detach("oldest-frame-held")
    with harm_unless_none(fault, f"{LOST}|is corrupt"):
        promote_alone(trial)


@pytest.mark.long
def test_frame_that_fails_is_not_reported(make_pair):
    trial = make_pair(OVERLAPPING)
    primary = trial.workload.cluster
    trial.ring_disk.cut()
    with ThreadPoolExecutor() as pool:
        try:
            waiting = pool.submit(commit_some, trial)
            wait_for_log(trial.cluster, "PANIC:  could not write to ring")
            assert not waiting.done()
        finally:
            primary.kill()
    trial.cut_now()
    promote_alone(trial)


@pytest.mark.long
@pytest.mark.parametrize("engine", ["ring-emulated", "ring-block", OVERLAPPING])
def test_cuts_under_load(make_pair, engine):
    """Each cut must leave a standby that can go on, and the last one all that was acknowledged."""
    trial = make_pair(engine)
    overlapped = 0
    with trial.workload.running([*TINY[:4], *MIXED]):
        for _ in range(8):
            trial.workload.wait_for_commits(300)
            overlapped += trial.engine()["overlapped_writes"]
            trial.cut_now()
            (trial.cluster.data / "postmaster.pid").unlink(missing_ok=True)  # it may be torn
            trial.cluster.start(trial.settings)
        trial.workload.wait_for_commits(300)
        trial.cut_now()
    promote_alone(trial)
    trial.workload.amcheck()
    assert (overlapped > 0) == (engine == OVERLAPPING)
