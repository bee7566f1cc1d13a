"""A standby's WAL receiver acknowledges from its ring."""

import pytest

from support.engines import each_ring, engine_settings, one_ring
from support.servers import (
    INSERT,
    KEEP_WAL,
    MB,
    WIDE_INSERT,
    commit,
    counting,
    engine,
    make_synchronous,
    promote,
    restart,
    row_count,
    wait_for_replay,
    wait_until,
)
from support.wal import Wal, emit, flush_position, parse_lsn
from walspeed_harness import builds

EAGER = {"wal_retrieve_retry_interval": "100ms"}


@pytest.fixture
def make_pair(make_server, make_standby, memory, name):
    """make_pair(**options): a stock primary, and a synchronous standby with a ring."""

    def make(**options):
        primary = make_server(KEEP_WAL | EAGER, **options)
        primary.bindir = builds.bindir("stock")  # only now, so that the standby has the view
        restart(primary)
        standby = make_standby(primary, engine_settings(name, memory))
        make_synchronous(primary)
        wait_for_replay(primary, standby)
        return primary, standby

    return make


def is_fenced(cluster):
    return (cluster.data / "pg_replslot" / "WAL-RING-NOT-DRAINED").exists()


def commit_into_ring(primary, standby):
    """Commits until some commits are in the standby's ring, and returns how many times."""
    commits = 0

    def in_ring():
        nonlocal commits
        commits += commit(primary, clients=1, each=5)
        return engine(standby)["ring_used_bytes"] > 0

    wait_until(in_ring, "the standby's ring holds WAL")
    return commits


def lose_unsynced_wal(primary, standby):
    """Kills both, and erases from the standby's segment what only its ring has made durable."""
    start, end = parse_lsn(engine(standby)["drained_lsn"]), flush_position(primary)
    standby.kill()  # first, or its receiver would drain the ring as it exits
    primary.kill()
    with Wal(standby).file(start).open("r+b") as segment:
        segment.seek(start % MB)
        segment.write(bytes(min(end - start, MB - start % MB)))


@each_ring
def test_synchronous_commits_go_to_the_ring_and_survive_there(make_pair):
    primary, standby = make_pair()
    commits = commit(primary, WIDE_INSERT)
    primary.sql("SELECT pg_switch_wal()")
    commits += commit_into_ring(primary, standby)
    with counting(standby) as moved:
        commits += commit(primary, clients=1, each=50)
    assert moved["writes"] >= 50
    assert moved["ring_drains"] == 0

    lose_unsynced_wal(primary, standby)
    standby.start()
    promote(standby)
    assert row_count(standby) == commits


@one_ring
def test_crash_after_a_restartpoint_has_removed_the_last_drained_segment(make_pair):
    primary, standby = make_pair()
    restart(standby, {"wal_keep_size": 0})
    commits = commit(primary, WIDE_INSERT)
    previous = Wal(standby).file(parse_lsn(primary.scalar("SELECT pg_switch_wal()")) - 1)
    primary.sql("CHECKPOINT")
    commits += commit_into_ring(primary, standby)
    wait_for_replay(primary, standby)
    standby.sql("CHECKPOINT")
    assert not previous.exists()

    lose_unsynced_wal(primary, standby)
    standby.start()
    promote(standby)
    assert row_count(standby) == commits


@one_ring
def test_segment_larger_than_the_ring(make_pair):
    primary, standby = make_pair(segment_mb=64)
    commits = commit_into_ring(primary, standby)
    with counting(standby) as moved:
        emit(primary, 20 * MB)
        commits += commit_into_ring(primary, standby)
    assert moved["ring_drains"] > 0
    standby.kill()
    primary.kill()
    standby.start()
    promote(standby)
    assert row_count(standby) == commits


@one_ring
def test_ring_is_in_use_only_while_streaming(make_pair):
    primary, standby = make_pair()
    commits = commit_into_ring(primary, standby)
    assert is_fenced(standby)

    primary.stop("immediate")
    wait_until(lambda: not is_fenced(standby), "the receiver has let go of the ring")
    primary.start()
    commits += commit_into_ring(primary, standby)

    standby.sql("SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_wal_receiver")
    commits += commit_into_ring(primary, standby)

    restart(standby, mode="immediate")
    commits += commit_into_ring(primary, standby)

    standby.stop()
    assert not is_fenced(standby)
    primary.stop()
    standby.start({"walspeed.engine": "stock"})
    promote(standby)
    assert row_count(standby) == commits
    assert "PANIC" not in standby.log_text()


@one_ring
def test_cascade_follows_two_promotions(make_engine_server, make_standby, name):
    first = make_engine_server(name, KEEP_WAL | EAGER)
    second = make_standby(first)
    third = make_standby(second)
    commits = commit(first, WIDE_INSERT)
    commits += commit_into_ring(first, third)
    wait_for_replay(first, third)
    first.kill()

    promote(second)
    with counting(second) as moved:
        commits += commit(second, WIDE_INSERT)
    assert moved["commits"] > 0
    wait_for_replay(second, third)
    commits += commit_into_ring(second, third)
    wait_for_replay(second, third)
    third.kill()
    second.kill()

    third.start()
    promote(third)
    third.sql(INSERT)
    restart(third, mode="immediate")
    second.start()
    assert (row_count(second), row_count(third)) == (commits, commits + 1)
    assert third.scalar("SELECT timeline_id FROM pg_control_checkpoint()") == 3
