"""A standby gets WAL early, and makes no use of it until the primary confirms it.

The rules are those of docs/internals/early-wal.md.
"""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest

from support.modes import assert_harm_unless_none
from support.processes import bgwriter_stopped, pid_of, wal_writer_stopped
from support.replication import wait_until_asleep
from support.ring.steps import fenced_ring, single_user, under_stock
from support.ring.tails import ask_for_fork_point, set_min_recovery_point
from support.servers import (
    BUFFERED,
    DIRECT,
    INSERT,
    MB,
    WIDE_INSERT,
    alter_system,
    commit,
    counting,
    cut_power,
    engine,
    promote,
    restart,
    row_count,
    wait_for_log,
    wait_for_replay,
    wait_until,
)
from support.strace import traced
from support.wal import Wal, emit, end_position, flush_position, parse_lsn

MARKER = "walspeed_sent_early"
MARKED_INSERT = "INSERT INTO t VALUES (1, 'not yet confirmed')"


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


@contextmanager
def unflushed(pair, statement=MARKED_INSERT, *, sent=True, fork_point=True):
    """The primary has claimed a commit's WAL, and is killed before it writes that.

    Unless it is sure to be `sent` early, the block is told whether it was.
    """
    primary, standby, points = pair
    with ThreadPoolExecutor() as pool, bgwriter_stopped(primary), wal_writer_stopped(primary):
        try:
            if fork_point:
                ask_for_fork_point(primary)
                wait_for_replay(primary, standby)
            before, early_bytes = engine(standby), engine(primary)["early_bytes"]
            points.attach("early-before-write")
            insert = pool.submit(primary.sql, statement)
            points.wait_until_reached("early-before-write")
            if not sent:
                wait_until_asleep(primary, "pg_stat_replication")
            else:
                wait_until(lambda: engine(standby)["writes"] > before["writes"], "it is in a frame")
            yield engine(primary)["early_bytes"] > early_bytes
            assert not insert.done()  # rule 1
        finally:
            primary.kill()
            points.detach("early-before-write")


def settled(pair):
    """Leaves early WAL in force, with nothing on its way, and returns the number of commits."""
    commits = pair.commit_until_early()
    pair.primary.sql("SELECT pg_switch_wal()")  # or what follows might reach a segment's end
    pair.primary.sql("CHECKPOINT")  # after which no process has WAL of its own to write
    wait_for_replay(pair.primary, pair.standby)
    return commits


def just_turned_on(make_pair, fault):
    """Early WAL is in force, and none has been sent."""
    pair = make_pair({"walspeed.early_wal": False}, fault=fault)
    primary, standby, _ = pair
    primary.sql("CHECKPOINT")
    wait_for_replay(primary, standby)
    alter_system(primary, "walspeed.early_wal", "on")
    wait_until(lambda: engine(primary)["early_wal"], "early WAL is in force")
    return pair


def advice(cluster):
    rows = cluster.sql("SELECT finding FROM pg_walspeed_advice WHERE topic = 'early_wal'")
    return " ".join(finding for (finding,) in rows)


@pytest.mark.parametrize(
    ("primary", "standby", "ring"),
    [
        ({}, {}, "ring-block"),
        long(BUFFERED, {}, "ring-block"),
        long({}, BUFFERED, "ring-block"),
        long({}, {}, "ring-emulated"),
        long({"wal_buffers": "64kB"}, {}, "ring-block"),
    ],
)
def test_standby_follows_a_mixed_load(make_pair, primary, standby, ring):
    pair = make_pair(primary, standby, ring=ring)
    primary, standby, _ = pair
    commits = pair.commit_until_early()
    start = flush_position(primary)
    commits += commit(primary, WIDE_INSERT)
    for size in (100_000, 300_000, 900_000, 3 * MB):
        emit(primary, size)
        commits += commit(primary, each=5)
    commits += commit(primary, f"SET synchronous_commit = remote_apply; {INSERT}", each=5)
    assert row_count(standby) == commits

    end = flush_position(primary)
    wait_for_replay(primary, standby)
    primary.sql("CHECKPOINT")  # which drains its ring
    for lsn in range(start - start % MB, end - MB, MB):
        assert Wal(standby).file(lsn).read_bytes() == Wal(primary).file(lsn).read_bytes()
    assert engine(primary)["early_wal"] and engine(standby)["early_wal"]
    assert (advice(primary), advice(standby)) == (
        "WAL is sent early to 1 standby.",
        "WAL is received early.",
    )
    assert "ERROR" not in standby.log_text()

    primary.stop()
    promote(standby)
    assert row_count(standby) == commits


@pytest.mark.long
def test_ring_fills_while_wal_is_unconfirmed(make_pair):
    pair = make_pair(segment_mb=64)
    commits = pair.commit_until_early()
    with counting(pair.standby) as moved:
        commits += commit(pair.primary, clients=3, each=3000)
    assert moved["write_bytes"] > 16 * MB
    pair.standby.kill()
    pair.primary.kill()
    pair.standby.start()
    promote(pair.standby)
    assert row_count(pair.standby) == commits


@pytest.mark.parametrize("early", [True, long(False)])
def test_standby_that_is_refused_aio_writes_one_frame_at_a_time(make_pair, early):
    primary, standby, _ = make_pair(standby=DIRECT | {"walspeed.early_wal": early})
    old = pid_of(standby, "walreceiver")
    with ExitStack() as tracing:
        # A receiver asks only once, so a new one must not connect before it is traced.
        os.kill(primary.pid, signal.SIGSTOP)
        try:
            os.kill(old, signal.SIGTERM)
            wait_until(lambda: pid_of(standby, "walreceiver") != old, "a new receiver runs")
            receiver = pid_of(standby, "walreceiver")
            tracing.enter_context(traced(standby, [receiver], "io_setup", inject="error=EAGAIN"))
        finally:
            os.kill(primary.pid, signal.SIGCONT)
        commits = commit(primary, each=5)
        wait_for_log(standby, "writes one frame at a time: could not set up asynchronous I/O")
    with counting(standby) as moved:
        commits += commit(primary)
    assert moved["writes"] > 0
    assert moved["overlapped_writes"] == 0
    assert (moved["early_bytes"] > 0) == early
    assert standby.log_text().count("fs.aio-max-nr") == 1

    standby.kill()
    primary.kill()
    standby.start()
    promote(standby)
    assert row_count(standby) == commits


@pytest.mark.parametrize(
    "fault", ["none", long("early_confirmed"), long("early_in_pg_wal"), long("early_reported")]
)
def test_unconfirmed_wal_is_neither_in_pg_wal_nor_reported(make_pair, fault):
    """Rules 2 and 3. Nothing is sent early beforehand, since a fault could end the stream."""
    pair = just_turned_on(make_pair, fault)
    primary, standby, _ = pair
    with unflushed(pair):
        flushed = flush_position(primary)

        def is_in_pg_wal():
            return b"not yet confirmed" in Wal(standby).file(flushed).read_bytes()

        def is_reported():
            written = "SELECT written_lsn FROM pg_stat_wal_receiver"
            positions = f"SELECT greatest(pg_last_wal_receive_lsn(), ({written}))::text"
            return parse_lsn(standby.scalar(positions)) > flushed

        if fault == "none":
            wait_until_asleep(standby, "pg_stat_wal_receiver")
            assert fenced_ring(standby).path.read_bytes()[8] == 2  # its format
            assert not is_in_pg_wal()
            assert not is_reported()
            shown = "SELECT greatest(sent_lsn, write_lsn, flush_lsn)::text FROM pg_stat_replication"
            assert parse_lsn(primary.scalar(shown)) == flushed
        else:
            wait_until(is_reported if fault == "early_reported" else is_in_pg_wal, "the harm shows")


@pytest.mark.parametrize("fault", ["none", long("early_kept")])
def test_standby_that_outlives_its_primary_drops_unconfirmed_wal(make_pair, fault):
    """Rule 4."""
    pair = make_pair(fault=fault)
    standby = pair.standby
    commits = settled(pair)
    with unflushed(pair):
        pass
    wait_until(lambda: engine(standby)["drained_lsn"] is None, "the receiver has let go")
    promote(standby)
    assert row_count(standby) == commits + (fault != "none")
    assert ("that the primary had not confirmed" in standby.log_text()) == (fault == "none")


@pytest.mark.parametrize("fault", ["none", long("no_fork_point")])
def test_a_frame_with_no_fork_point_is_not_sent_early(make_pair, fault):
    """Rule 7. No flush has asked for one yet."""
    pair = just_turned_on(make_pair, fault)
    with unflushed(pair, sent=False, fork_point=False) as sent:
        assert sent == (fault != "none")


@pytest.mark.parametrize("fault", ["none", long("checkpoint_early")])
def test_a_checkpoint_is_not_sent_early(make_pair, fault):
    """It names its timeline, so no promotion could adopt it."""
    pair = make_pair(fault=fault)
    settled(pair)
    with unflushed(pair, "CHECKPOINT", sent=False) as sent:
        assert sent == (fault != "none")


@pytest.mark.parametrize("fault", ["none", long("early_unbounded")])
def test_a_frame_that_ends_its_segment_is_not_sent_early(make_pair, fault):
    """Rule 5. test/unit has its other bounds."""
    pair = make_pair(fault=fault)
    primary = pair.primary
    pair.commit_until_early()
    primary.sql("SELECT pg_switch_wal()")
    emit(primary, MB - 40_000)
    wait_for_replay(primary, pair.standby)
    large = "SELECT pg_logical_emit_message(true, '', repeat('x', 50000))"
    with unflushed(pair, large, sent=False) as sent:
        assert sent == (fault != "none")


@pytest.mark.parametrize("fault", ["none", long("early_for_several")])
def test_nothing_is_sent_early_while_commits_wait_for_two_standbys(make_pair, make_standby, fault):
    """Rule 9."""
    pair = make_pair(fault=fault)
    primary = pair.primary
    make_standby(primary, build="stock")
    pair.commit_until_early()
    alter_system(primary, "synchronous_standby_names", "ANY 2 (*)")
    if fault == "none":
        wait_for_log(primary, "wait for more than one standby")
        with counting(primary) as moved:
            commit(primary, each=5)
        assert moved["early_bytes"] == 0
        assert "wait for more than one standby" in advice(primary)
        assert not engine(pair.standby)["early_wal"]
        alter_system(primary, "synchronous_standby_names", "ANY 1 (*)")
    else:
        commit(primary, each=5)
    pair.commit_until_early()


def test_fork_points_leave_nothing_unflushed_and_stock_reads_them(make_pair):
    pair = make_pair()
    primary = pair.primary
    commits = settled(pair)
    with bgwriter_stopped(primary):
        start = flush_position(primary)
        commits += commit(primary, clients=1, each=20)
        end = flush_position(primary)
        assert end_position(primary) == end
    primary.stop()
    # One is left out where it would cross a page.
    assert Wal(primary).count("XLOG/NOOP", start, end) >= 19
    with under_stock(primary) as stock:
        stock.start()
        assert row_count(stock) == commits


@pytest.mark.parametrize("fault", ["none", long("no_early_switch")])
def test_new_commits_lie_past_the_wal_that_a_primary_lost(make_pair, fault):
    """Rule 6."""
    pair = make_pair(fault=fault)
    primary, standby, _ = pair
    commits = settled(pair)
    with unflushed(pair):
        segment_end = (flush_position(primary) // MB + 1) * MB

    assert single_user(primary, "SELECT 1").returncode == 0
    assert (primary.data / MARKER).exists()
    primary.start({"walspeed.early_wal": False, "walspeed.engine": "stock"})
    assert (flush_position(primary) >= segment_end) == (fault == "none")
    primary.sql(INSERT)
    wait_for_replay(primary, standby)
    assert row_count(standby) == commits + 1

    primary.stop()
    assert not (primary.data / MARKER).exists()


@pytest.mark.parametrize("fault", ["none", long("no_marker_flush")])
def test_the_marker_outlasts_a_power_cut(make_pair, make_simdisk, work, fault):
    """Rule 6. WAL is on another disk, so that its flushes commit no journal for the marker."""
    disk = make_simdisk(size="256M")
    own = {"walspeed.early_wal": False, "walspeed.ring_directory": work / "rings"}
    pair = make_pair(own, fault=fault, data=disk.path / "data", wal_dir=work / "wal")
    primary, standby, _ = pair

    def reuses_lost_positions():
        primary.sql("SELECT pg_switch_wal()")
        primary.sql("CHECKPOINT")
        wait_for_replay(primary, standby)
        assert not (primary.data / MARKER).exists()
        disk.sync()
        alter_system(primary, "walspeed.early_wal", "on")
        wait_until(lambda: engine(primary)["early_wal"], "early WAL is in force")
        with unflushed(pair) as sent:
            assert sent
            segment_end = (flush_position(primary) // MB + 1) * MB
        cut_power(primary, disk)
        primary.start({"walspeed.early_wal": False})
        position = flush_position(primary)
        alter_system(primary, "walspeed.early_wal", None)
        restart(primary)
        return position < segment_end

    assert_harm_unless_none(fault, reuses_lost_positions)


@pytest.mark.long
@pytest.mark.parametrize("fault", ["none", "early_inconsistent"])
def test_nothing_comes_early_before_the_minimum_recovery_point(make_pair, fault):
    """After a crash, such WAL would pass for confirmed."""
    pair = make_pair(fault=fault)
    primary, standby, _ = pair
    settled(pair)
    standby.stop()
    wait_until(lambda: not primary.sql("TABLE pg_stat_replication"), "the sender has gone")
    set_min_recovery_point(standby, flush_position(primary) + 200_000)
    standby.start(wait=False)
    said = "WAL is sent early" if fault != "none" else "the standby does not ask for it"
    wait_until(lambda: said in advice(primary), f"the advice says {said!r}")
    if fault == "none":
        wait_for_log(standby, "does not yet have the WAL that makes it consistent")
        emit(primary, 250_000)
        pair.commit_until_early()


def test_setting_follows_reloads_and_both_servers_say_why(make_pair):
    pair = make_pair({"walspeed.early_wal": False}, {"wal_receiver_status_interval": "1s"})
    primary, standby, _ = pair

    def says(cluster, cause):
        wait_until(lambda: cause in advice(cluster), f"the advice says {cause!r}")
        wait_for_log(cluster, cause)
        assert not engine(cluster)["early_wal"]

    says(primary, "walspeed.early_wal is off on this server")
    says(standby, "the primary has not agreed to it")
    commits = commit(primary, each=5)
    assert engine(standby)["early_bytes"] == 0
    assert fenced_ring(standby).path.read_bytes()[8] == 1
    assert not (primary.data / MARKER).exists()

    alter_system(primary, "walspeed.early_wal", "on")
    commits += pair.commit_until_early()
    wait_until(lambda: engine(standby)["ring_used_bytes"] == 0, "the idle standby has drained")

    alter_system(standby, "walspeed.early_wal", "off")
    commits += commit(primary, each=5)
    says(primary, "the standby does not ask for it")
    assert advice(standby) == ""

    restart(standby, {"walspeed.early_wal": True, "walspeed.engine": "disk"})
    says(standby, "this standby has no ring")
    restart(standby, {"walspeed.early_wal": True})
    alter_system(primary, "synchronous_standby_names", "")
    says(primary, "not named in synchronous_standby_names")
    wait_for_replay(primary, standby)
    assert row_count(standby) == commits

    restart(
        primary,
        {"walspeed.early_wal": True, "walspeed.engine": "disk", "synchronous_standby_names": "*"},
    )
    says(primary, "does not write its WAL to a ring on a disk")
    why = "SELECT advice FROM pg_walspeed_advice WHERE topic = 'early_wal'"
    assert "each of the primary's writes whole" in primary.scalar(why)

    standby.stop()
    wait_until(lambda: "no synchronous standby is connected" in advice(primary), "it is missed")


@pytest.mark.long
def test_cascading_standby_gets_only_confirmed_wal(make_pair, make_standby):
    pair = make_pair()
    third = make_standby(pair.standby)
    commits = pair.commit_until_early() + commit(pair.primary)
    wait_for_replay(pair.primary, third)
    assert (row_count(third), engine(third)["early_bytes"]) == (commits, 0)
    assert "this server is itself a standby" in advice(pair.standby)


@pytest.mark.long
def test_primary_that_cannot_make_its_marker_sends_nothing_early(make_pair):
    primary, standby, _ = make_pair({"walspeed.early_wal": False})
    (primary.data / MARKER).mkdir()
    alter_system(primary, "walspeed.early_wal", "on")
    commit(primary)
    assert "could not create its marker" in advice(primary)
    assert engine(standby)["early_bytes"] == 0
