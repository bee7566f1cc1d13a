"""Early WAL among servers and tools that know nothing of it, and among other standbys."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from psycopg.conninfo import make_conninfo

from operations.early import EARLY, commit_left_in_tail, commit_until_early, position, replayed
from operations.steps import audit, cases, contents, crash_under_load, start_workload, transfer
from rigs.daemon import Daemon
from support.engines import engine_settings
from support.injection import InjectionPoints
from support.processes import bgwriter_stopped, wal_writer_stopped
from support.ring.steps import fenced_ring
from support.ring.tails import ask_for_fork_point
from support.servers import (
    KEEP_WAL,
    alter_system,
    cut_power,
    engine,
    make_synchronous,
    promote,
    wait_for_replay,
    wait_until,
)
from support.wal import Wal, flush_position, parse_lsn
from walspeed_harness import builds
from walspeed_harness.cluster import SUPERUSER, Cluster, make_server_dir

RING = engine_settings("ring-block", None)
SMALL = {"shared_buffers": "16MB", "autovacuum": False, "wal_retrieve_retry_interval": "200ms"}
NO_TIMEOUTS = {"wal_sender_timeout": 0, "wal_receiver_timeout": 0}
WRITE = "early-before-write"

# What a node is built from, and what it has set.
NODES = {
    "stock": ("stock", {}),
    "unset": ("check", RING),
    "no-ring": ("check", EARLY),
    "early": ("check", RING | EARLY),
}


@pytest.fixture
def points(work):
    return InjectionPoints(work)


@pytest.fixture
def make_primary(make_cluster, points):
    """make_primary(kind, settings): the workload of a running server."""

    def make(kind="early", settings=None):
        build, own = NODES[kind]
        primary = make_cluster(builds.bindir(build))
        primary.configure(SMALL | NO_TIMEOUTS | KEEP_WAL | (settings or {}))
        primary.own_settings = own | (points.settings if build == "check" else {})
        primary.start(primary.own_settings)
        workload = start_workload(primary)
        if build == "check":
            primary.sql("CREATE EXTENSION walspeed")
        return workload

    return make


@pytest.fixture
def follow(work, make_cluster, make_simdisk, held):
    """follow(source, kind, settings, on_disk=): a running standby. Its `disk` may be simulated."""
    names = (f"standby{number}" for number in itertools.count())

    def make(source, kind="early", settings=None, *, on_disk=False):
        build, own = NODES[kind]
        name, disk = next(names), make_simdisk(size="192M") if on_disk else None
        standby = Cluster(builds.bindir(build), work / name, data=disk and disk.path / "data")
        held.enter_context(standby)
        source.tool("pg_basebackup", "-D", standby.data, "-cfast", "--no-sync", "-R")
        conninfo = make_conninfo(host=source.host, user=SUPERUSER, dbname="postgres")
        standby.disk = disk
        standby.own_settings = own | {"cluster_name": name, "primary_conninfo": conninfo}
        standby.own_settings |= settings or {}
        if disk:
            disk.sync()
        standby.start(standby.own_settings)
        return standby

    return make


def start_again(standby, settings=None):
    (standby.data / "postmaster.pid").unlink(missing_ok=True)  # it may be torn
    standby.start(standby.own_settings | (settings or {}))


def require_standbys(primary, names):
    make_synchronous(primary)
    alter_system(primary, "synchronous_standby_names", names)


def take_over(standby, workload):
    promote(standby)
    alter_system(standby, "synchronous_standby_names", "")
    audit(workload, standby)


@contextmanager
def sent_but_not_flushed(workload, standby, points):
    """The standby has WAL that the primary holds back. The block may kill the primary."""
    primary = workload.cluster
    # Far from a segment's end, where no WAL would go early.
    primary.sql("SELECT pg_switch_wal()")
    commit_until_early(workload, standby)
    with ThreadPoolExecutor() as pool, bgwriter_stopped(primary), wal_writer_stopped(primary):
        ask_for_fork_point(primary)
        wait_for_replay(primary, standby)
        before = engine(standby)["early_bytes"]
        points.attach(WRITE)
        try:
            pool.submit(primary.sql, "SELECT pg_logical_emit_message(true, '', repeat('x', 90000))")
            wait_until(lambda: engine(standby)["early_bytes"] > before, "it has come early")
            yield
        finally:
            points.detach(WRITE)


@cases(
    ["sender", "receiver"],
    ("early", "stock"),
    ("stock", "early"),
    ("early", "unset"),
    ("unset", "early"),
    ("early", "no-ring"),
    ("no-ring", "early"),
    short=[("stock", "early")],
)
def test_a_pair_that_cannot_agree_replicates_as_ever(make_primary, follow, sender, receiver):
    workload = make_primary(sender)
    primary, standby = workload.cluster, follow(workload.cluster, receiver)
    make_synchronous(primary)
    transfer(workload)
    wait_for_replay(primary, standby)
    assert contents(standby) == contents(primary)
    crash_under_load(workload)
    take_over(standby, workload)
    assert "walspeed: sending WAL early" not in primary.log_text()
    assert "walspeed: receiving WAL early" not in standby.log_text()


def test_nobody_else_sees_unconfirmed_wal(make_primary, follow, points, work, held):
    """Not pg_receivewal, though it is synchronous too, nor a stock standby, nor a cascade."""
    workload = make_primary()
    primary = workload.cluster
    standby = follow(primary)
    others = [follow(primary, "stock"), follow(standby, "early")]
    received = make_server_dir(work / "received")
    command = [builds.bindir("stock") / "pg_receivewal", "--synchronous", "-D", received]
    daemon = Daemon(*command, log=work / "server.log", environment=primary.environment())
    held.callback(daemon.kill)
    require_standbys(primary, "ANY 1 (*)")
    voters = "SELECT count(*) = 3 FROM pg_stat_replication WHERE sync_state = 'quorum'"
    wait_until(lambda: primary.scalar(voters), "all three can acknowledge")

    with sent_but_not_flushed(workload, standby, points):
        flushed = flush_position(primary)
        query = "SELECT max(greatest(write_lsn, flush_lsn, replay_lsn)) FROM pg_stat_replication"
        assert parse_lsn(primary.scalar(query)) <= flushed
        for node in [standby, *others]:
            assert position(node) <= flushed
            assert b"x" * 100 not in Wal(node).read(flushed, flushed + 8192)
        assert not any(b"x" * 100 in file.read_bytes() for file in received.glob("*.partial"))

    transfer(workload)
    end = flush_position(primary)
    primary.sql("SELECT pg_switch_wal()")
    wait_until(Wal(primary, received).file(end).exists, "pg_receivewal has the segment")
    wanted = Wal(primary).read(flushed, end)
    assert b"x" * 100 in wanted
    assert Wal(primary, received).read(flushed, end) == wanted
    for node in [standby, *others]:
        wait_until(lambda node=node: replayed(node) >= end, "it has caught up")
        assert Wal(node).read(flushed, end) == wanted
    assert engine(others[1])["early_bytes"] == 0


@pytest.mark.long
@pytest.mark.parametrize("fault", ["none", "tail_not_reported"])
def test_a_crashed_standby_outranks_one_that_lacks_its_commit(make_primary, follow, fault):
    workload = make_primary()
    primary = workload.cluster
    crashed, other = follow(primary, on_disk=True), follow(primary, "stock")
    require_standbys(primary, "ANY 1 (*)")
    with commit_left_in_tail(workload, crashed, other):
        cut_power(crashed, crashed.disk)
        primary.kill()
    start_again(crashed, {"walspeed.debug_fault": fault})
    assert (position(crashed) > position(other)) == (fault == "none")

    take_over(crashed, workload)
    assert "walspeed: adopted the tail" in crashed.log_text()
    # The other needs no rewind, and gets the tail as the start of the new timeline.
    other.stop()
    start_again(other, {"primary_conninfo": make_conninfo(host=crashed.host, user=SUPERUSER)})
    transfer(workload)
    wait_for_replay(crashed, other)
    assert contents(other) == contents(crashed)


@pytest.mark.long
@pytest.mark.parametrize("fault", ["none", "no_early_switch"])
def test_a_dead_tail_does_not_outrank_newer_commits(make_primary, follow, points, fault):
    workload = make_primary()
    primary = workload.cluster
    crashed, other = follow(primary, on_disk=True), follow(primary)
    require_standbys(primary, "ANY 1 (*)")
    with sent_but_not_flushed(workload, crashed, points):
        flushed = flush_position(primary)
        wait_until(lambda: framed_end(crashed) > flushed + 90000, "the ring has it")
        cut_power(crashed, crashed.disk)
        primary.kill()
    primary.start(primary.own_settings | {"walspeed.debug_fault": fault})
    with primary.connect() as connection:
        workload.client(connection).tiny()
    primary.kill()

    start_again(crashed)
    assert "walspeed: kept a tail" in crashed.log_text()
    assert (position(other) > position(crashed)) == (fault == "none")
    take_over(other, workload)


def framed_end(standby):
    return max((frame.end_lsn for frame in fenced_ring(standby).frames()), default=0)


@pytest.mark.long
def test_a_failover_slot_goes_on_through_an_adopted_tail(make_primary, follow):
    """The subscriber has seen a commit of the tail, and misses none that it has not seen."""
    workload = make_primary(settings={"wal_level": "logical"})
    primary = workload.cluster
    primary.sql("SELECT pg_create_physical_replication_slot('standby')")
    standby = follow(
        primary,
        settings={"primary_slot_name": "standby", "hot_standby_feedback": True},
        on_disk=True,
    )
    make_synchronous(primary)
    alter_system(primary, "synchronized_standby_slots", "standby")
    primary.sql(
        "SELECT pg_create_logical_replication_slot('sub', 'test_decoding', failover => true)"
    )

    def is_synchronized():
        primary.sql("SELECT pg_log_standby_snapshot()")
        primary.sql("SELECT count(*) FROM pg_logical_slot_get_changes('sub', NULL, NULL)")
        wait_for_replay(primary, standby)
        standby.sql("SELECT pg_sync_replication_slots()")
        return standby.sql("SELECT 1 FROM pg_replication_slots WHERE synced AND NOT temporary")

    wait_until(is_synchronized, "the standby has the slot")
    peek = "SELECT lsn, data FROM pg_logical_slot_peek_changes('sub', NULL, NULL)"
    with commit_left_in_tail(workload, standby):
        seen = primary.sql(peek)
        cut_power(standby, standby.disk)
        primary.kill()
    assert any(f"id[bigint]:{max(workload.ledger.committed)}" in data for _, data in seen)

    start_again(standby)
    take_over(standby, workload)
    assert "walspeed: adopted the tail" in standby.log_text()
    assert standby.sql(peek)[: len(seen)] == seen
