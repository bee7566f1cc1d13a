"""A tail is neither replayed nor given up until pg_wal has the truth about its positions."""

import pytest

from support.ring import ringfile
from support.ring.steps import is_fenced, under_stock
from support.ring.tails import (
    following,
    fork_point,
    forks,
    harm,
    holds_tail,
    position,
    rows,
    wait_until_idle,
    with_faults,
)
from support.servers import (
    cut_power,
    engine,
    promote,
    wait_for_log,
    wait_for_replay,
    wait_until,
)
from support.wal import Wal, emit, flush_position, lsn_text, parse_lsn
from walspeed_harness.cluster import give_to_server_user


@with_faults("tail_replayed", "tail_dropped", "tail_not_reported")
def test_a_tail_is_held_and_counts_only_as_received(tailed, fault):
    standby, start, end = tailed.standby, tailed.received, tailed.end
    with harm(
        fault,
        tail_replayed="unconfirmed WAL was replayed",
        tail_dropped="would lose an election",
        tail_not_reported="would lose an election",
    ):
        for stop in [standby.kill, standby.stop]:
            tailed.start(fault)
            wait_until_idle(standby)
            assert rows(standby) == ["before"], "unconfirmed WAL was replayed"
            assert position(standby, "receive") == end, "this standby would lose an election"
            assert position(standby, "replay") == start
            assert (engine(standby)["tail_bytes"], engine(standby)["durable_lsn"]) == (
                end - start,
                None,
            )
            assert Wal(standby).is_zero(start, end)
            stop()
        tail = ringfile.read_tail(standby.data / ringfile.TAIL_FENCE / "tail")
        assert (tail.start, tail.timeline, tail.wal) == (start, 1, tailed.wal.read(start, end))
        kept = f"kept a tail of unconfirmed WAL from {lsn_text(start)} to {lsn_text(end)}"
        assert standby.log_text().count(kept) == 2
        assert not is_fenced(standby)


@pytest.mark.long
@with_faults("tail_holds_replayed")
def test_wal_that_data_pages_may_need_is_no_tail(make_scene, fault):
    scene = make_scene()
    confirmed = flush_position(scene.primary)
    scene.commit("replayed")
    wait_for_replay(scene.primary, scene.standby)
    scene.standby.sql("CHECKPOINT")
    scene.crash()
    scene.commit("tail")
    scene.give_tail(confirmed)
    scene.start(fault, wait=False)
    wait_until(lambda: "waiting for WAL" in scene.latest_log(), "replay stands")
    with harm(fault, tail_holds_replayed="stays closed"):
        assert "consistent recovery" in scene.latest_log(), "it stays closed"
        scene.standby.wait_until_ready(accepting=True)
        assert rows(scene.standby) == ["before", "replayed"]


@pytest.mark.long
def test_a_ring_that_is_all_confirmed_leaves_no_tail(scene):
    end = scene.commit("confirmed")
    scene.give_tail(end, end)
    scene.start()
    wait_until_idle(scene.standby)
    assert rows(scene.standby) == ["before", "confirmed"]
    assert not holds_tail(scene.standby)


def test_the_same_wal_from_the_primary_replaces_the_tail(tailed):
    tailed.start(alone=False)
    wait_for_log(tailed.standby, "because confirmed WAL has passed its end")
    wait_for_replay(tailed.primary, tailed.standby)
    assert rows(tailed.standby) == ["before", "tail"]
    assert engine(tailed.standby)["tail_bytes"] == 0
    tailed.standby.stop()
    with under_stock(tailed.standby) as stock:
        stock.start()


def test_other_wal_from_the_primary_replaces_the_tail(scene):
    scene.commit("lost")
    emit(scene.primary, 100_000)
    scene.give_tail()
    scene.lose_tail_on_primary()
    scene.commit("other")
    scene.start(alone=False)
    wait_for_log(scene.standby, "because the primary has written other WAL there")
    wait_for_replay(scene.primary, scene.standby)
    assert position(scene.standby, "receive") < scene.end
    promote(scene.standby)
    assert rows(scene.standby) == ["before", "other"]


@pytest.mark.long
def test_reconnecting_drops_nothing_and_neither_does_another_crash(make_scene, make_standby):
    """The standby connects to another standby, which has only the first part of the tail."""
    scene = make_scene()
    upstream = make_standby(scene.primary)
    scene.arm()
    scene.crash()
    first = scene.commit("first")
    wait_for_replay(scene.primary, upstream)
    upstream.stop()
    second = scene.commit("second")
    scene.give_tail()
    scene.primary.kill()
    upstream.start()
    scene.start(settings=following(upstream) | {"walspeed.early_wal": True})
    wait_until(lambda: position(scene.standby, "replay") >= first, "the first part is replayed")
    # While there is a stream, this is what Patroni tells the other candidates.
    written = "SELECT (written_lsn - '0/0')::bigint FROM pg_stat_wal_receiver"
    assert scene.standby.scalar(written) >= second
    advice = "SELECT finding FROM pg_walspeed_advice WHERE topic = 'early_wal'"
    assert "still holds a tail" in scene.standby.scalar(advice)
    scene.standby.kill()
    scene.start()
    promote(scene.standby)
    assert rows(scene.standby) == ["before", "first", "second"]
    assert forks(scene.standby)[1] >= first


@with_faults("tail_not_compared")
def test_two_histories_do_not_join(scene, fault):
    """After other records of equal length, the tail and the restarted primary have a fork point."""
    level = parse_lsn(scene.primary.scalar("SELECT pg_log_standby_snapshot()"))
    scene.commit("lost")
    scene.give_tail()
    scene.primary.configure({"walspeed.restart": "serial"})
    scene.lose_tail_on_primary()
    [checkpoint] = scene.wal.records(scene.received, level)
    assert checkpoint.kind == "XLOG/CHECKPOINT_SHUTDOWN"
    scene.start(fault)
    wait_until_idle(scene.standby)
    other = scene.wal.read(scene.received, level) + fork_point(after=scene.received)
    Wal(scene.standby).write(scene.received, other)
    promote(scene.standby)
    with harm(fault, tail_not_compared="two histories have joined"):
        assert rows(scene.standby) == ["before"], "two histories have joined"


@pytest.mark.long
def test_a_segment_from_the_archive_replaces_the_tail(tailed):
    tailed.lose_tail_on_primary()
    tailed.commit("other")
    tailed.primary.sql("SELECT pg_switch_wal()")
    name = tailed.wal.file(tailed.end).name
    tailed.start(
        settings={"restore_command": f"test %f = {name} && cp {tailed.wal.directory}/%f %p"}
    )
    promote(tailed.standby)
    assert rows(tailed.standby) == ["before", "other"]
    assert not holds_tail(tailed.standby)


@pytest.mark.long
@with_faults("no_tail_drop_flush")
def test_what_replaces_the_tail_is_durable_first(make_scene, make_simdisk, fault):
    """An operator may copy WAL into pg_wal, and nobody syncs that."""
    disk = make_simdisk(size="256M")
    scene = make_scene(disk=disk)
    scene.crash()
    scene.commit("tail")
    scene.give_tail()
    scene.start(fault)
    wait_until_idle(scene.standby)
    disk.sync()
    Wal(scene.standby).write(scene.received, scene.wal.read(scene.received, scene.end))
    wait_for_log(scene.standby, "dropped the tail")
    cut_power(scene.standby, disk)
    scene.start()
    promote(scene.standby)
    with harm(fault, no_tail_drop_flush="a commit was lost"):
        assert rows(scene.standby) == ["before", "tail"], "a commit was lost"


@pytest.mark.long
def test_following_another_timeline_drops_the_tail(make_scene, make_standby):
    scene = make_scene()
    other = make_standby(scene.primary)
    scene.arm()
    wait_for_replay(scene.primary, other)
    scene.crash()
    other.stop()
    emit(scene.primary, 100_000)
    scene.commit("lost")
    scene.give_tail()
    scene.primary.kill()
    other.start()
    promote(other)
    other.sql("INSERT INTO t VALUES (1, 'other')")
    scene.start(settings=following(other))
    wait_for_log(scene.standby, "because recovery has moved to another timeline")
    wait_for_replay(other, scene.standby)
    assert rows(scene.standby) == rows(other)
    assert "saved the tail" in scene.standby.log_text()


@pytest.mark.long
@pytest.mark.parametrize("point", ["tail-before-file", "tail-after-file"])
def test_a_crash_while_the_tail_is_set_aside(tailed, point):
    tailed.points.attach(point)
    tailed.start(wait=False)
    tailed.points.wait_until_reached(point)
    tailed.standby.kill()
    tailed.points.detach(point)
    tailed.start()
    assert position(tailed.standby, "receive") == tailed.end
    promote(tailed.standby)
    assert rows(tailed.standby) == ["before", "tail"]


@pytest.mark.long
@with_faults("tail_trusts_history")
def test_a_history_file_alone_drops_nothing(scene, fault):
    """Another standby was promoted with less confirmed WAL, and died before it sent any."""
    standby = scene.standby
    confirmed = scene.commit("confirmed")
    scene.commit("tail")
    scene.give_tail(confirmed)
    history = standby.data / "pg_wal/00000002.history"
    history.write_text(f"1\t{lsn_text(scene.received)}\tno recovery target specified\n")
    give_to_server_user(history)
    scene.start(fault)
    wait_until_idle(standby)
    promote(standby)
    with harm(fault, tail_trusts_history="a commit was lost"):
        assert rows(standby) == ["before", "confirmed", "tail"], "a commit was lost"
        assert forks(standby) == {1: confirmed}
