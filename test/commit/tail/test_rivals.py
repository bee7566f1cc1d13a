"""Another server is promoted while this one holds a tail, or has adopted it."""

import pytest

from support.engines import engine_settings
from support.ring.steps import NEEDS_DRAIN, pg_walspeed, shell
from support.ring.tails import (
    Scene,
    following,
    forks,
    give_history,
    harm,
    holds_tail,
    rows,
    set_min_recovery_point,
    wait_until_idle,
    with_faults,
)
from support.servers import MB, promote, wait_for_log, wait_for_replay, wait_until
from support.wal import Wal, emit, lsn_text, round_up

ALL = ["before", "first", "second"]
TAKEN = "another server has taken timeline 2"


@pytest.fixture
def twins(make_scene, make_standby, memory):
    """Two standbys have crashed with the same tail, and the second has been promoted.

    Gives the first's scene, the promoted server, the end of the row "first", and a stopped stock
    standby that has none of the tail.
    """
    scene = make_scene()
    primary = scene.primary
    twin = Scene(primary, make_standby(primary, engine_settings("ring-block", memory)))
    stock = make_standby(primary, build="stock")
    twin.arm()
    scene.arm()
    for standby in (twin.standby, stock):
        wait_for_replay(primary, standby)
    stock.stop()
    scene.crash()
    twin.standby.kill()
    twin.received = scene.received
    first = scene.commit("first")
    emit(primary, 200_000)
    scene.commit("second")
    scene.give_tail()
    twin.give_tail()
    primary.kill()
    twin.start()
    promote(twin.standby)
    return scene, twin.standby, first, stock


def give_beginning(leader, end, target):
    """What a follower has if the leader dies when it has sent that much of its timeline."""
    give_history(leader, 2, target)
    shell(target, "cp", Wal(leader, timeline=2).file(end), target.data / "pg_wal")
    Wal(target, timeline=2).write(end, bytes(round_up(end, MB) - end))


@pytest.mark.parametrize("source", ["stream", pytest.param("pg_wal", marks=pytest.mark.long)])
@with_faults("tail_left_early")
def test_part_of_an_adopted_tail_does_not_replace_ours(twins, source, fault):
    scene, leader, first, stock = twins
    standby = scene.standby
    if source == "pg_wal":
        give_beginning(leader, first, standby)
        scene.start(fault)
        wait_until_idle(standby)
    else:
        give_beginning(leader, first, stock)
        stock.start({"primary_conninfo": ""})
        wait_until_idle(stock)
        scene.start(fault, following(stock))
        query = "SELECT 1 FROM pg_stat_wal_receiver WHERE received_tli = 2 AND flushed_lsn >= %s"
        wait_until(lambda: standby.sql(query, [lsn_text(first)]), "it has that part")
    promote(standby)
    with harm(fault, tail_left_early="a commit was lost"):
        assert rows(standby) == ALL, "a commit was lost"
        assert forks(standby) == {1: scene.received}


@pytest.mark.long
def test_all_of_an_adopted_tail_replaces_ours(twins):
    scene, leader, *_ = twins
    scene.start(settings=following(leader))
    wait_for_log(scene.standby, "because recovery has moved to another timeline")
    wait_for_replay(leader, scene.standby)
    assert rows(scene.standby) == ALL


@pytest.mark.long
def test_a_timeline_that_ends_within_the_tail_is_followed(twins):
    """Its server died before it had sent the rest, and a third was promoted with what it had."""
    scene, leader, first, stock = twins
    give_beginning(leader, first, stock)
    stock.start({"primary_conninfo": ""})
    promote(stock)
    scene.start(settings=following(stock))
    wait_for_log(scene.standby, "saved the tail")
    wait_for_replay(stock, scene.standby)
    assert rows(scene.standby) == ["before", "first"]


@pytest.mark.long
def test_only_the_server_gives_up_a_tail_for_another_timeline_unasked(tailed):
    """It saves a copy, which pg_walspeed would not."""
    standby = tailed.standby
    pg_walspeed(standby, "drain", expect=NEEDS_DRAIN)
    set_min_recovery_point(standby, tailed.received, timeline=2)
    assert "--drop-tail" in pg_walspeed(standby, "drain", expect=NEEDS_DRAIN)
    assert holds_tail(standby)


@pytest.mark.parametrize("when", ["before", pytest.param("after", marks=pytest.mark.long)])
@with_faults("timeline_reused")
def test_an_interrupted_promotion_does_not_reuse_anothers_timeline(followed, when, fault):
    """The other is promoted `when` this one has started again, and at the same fork."""
    scene, other = followed
    standby = scene.standby
    scene.commit("tail")
    scene.give_tail()
    scene.primary.kill()
    scene.interrupt_promotion("adoption-before-replay")
    archive = {"restore_command": f"cp {other.data}/pg_wal/%f %p"}
    other.start()
    if when == "before":
        promote(other)
        (standby.data / "standby.signal").unlink()
        scene.start(fault, archive, wait=False)
    else:
        scene.start(fault, archive)
        promote(other)
        standby.sql("SELECT pg_promote(wait => false)")
    opened = "database system is ready to accept connections"
    wait_until(lambda: not standby.running or opened in scene.latest_log(), "it is decided")
    with harm(fault, timeline_reused="two servers write timeline 2"):
        assert TAKEN in scene.latest_log(), "two servers write timeline 2"
        (standby.data / "standby.signal").unlink(missing_ok=True)
        scene.start()  # with no archive, as the hint allows
        wait_until(lambda: opened in scene.latest_log(), "it is promoted")
        assert rows(standby) == ["before", "tail"]


@pytest.mark.long
def test_its_own_history_in_the_archive_does_not_stop_a_promotion(tailed):
    standby = tailed.standby
    tailed.interrupt_promotion("adoption-before-replay")
    tailed.start(settings={"restore_command": "test %f = 00000002.history && cp pg_wal/%f %p"})
    promote(standby)
    assert 'restored log file "00000002.history"' in tailed.latest_log()
    assert rows(standby) == ["before", "tail"]
