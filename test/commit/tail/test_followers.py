"""To stock servers and tools, a promotion that adopts a tail is like any other promotion."""

import pytest

from rigs.daemon import Daemon
from support.ring.tails import (
    following,
    forks,
    give_history,
    harm,
    make_standby_of,
    position,
    rewind,
    rows,
    wait_until_idle,
    wait_until_promoted,
    with_faults,
)
from support.servers import promote, restart, wait_for_log, wait_for_replay, wait_until
from support.wal import PAGE, Wal, emit, lsn_text, round_up
from walspeed_harness import builds
from walspeed_harness.cluster import ServerError, make_server_dir

ALL = ["before", "tail"]
REFUSED = "cannot be followed or backed up until it is promoted"
JOINED = "two histories have joined"


def pause_at(follower, leader, lsn):
    target = {"recovery_target_lsn": lsn_text(lsn), "recovery_target_inclusive": False}
    follower.start(following(leader) | target)
    wait_until(lambda: follower.scalar("SELECT pg_is_wal_replay_paused()"), "it is at the target")


@pytest.mark.parametrize(
    ("is_ahead", "fault"),
    [
        (False, "none"),
        pytest.param(False, "no_fork_record", marks=pytest.mark.long),
        (True, "none"),
        pytest.param(True, "one_fork_record", marks=pytest.mark.long),
    ],
)
def test_a_follower_stops_in_a_dead_tail_and_another_failover_follows(
    make_scene, make_standby, is_ahead, fault
):
    """The second failover goes to a standby that has the restarted primary's other WAL.

    A follower that `is_ahead` has the old timeline's WAL past the fork. It crashes before
    pg_control says so, and replays all of that before it turns to the new timeline's file.
    """
    scene = make_scene()
    primary, adopter = scene.primary, scene.standby
    primary.sql("CREATE TABLE u (v text); CREATE EXTENSION pg_buffercache")
    follower, second = (make_standby(primary, build="stock") for _ in "ab")
    second.stop()
    scene.arm()
    scene.crash()
    kept = scene.commit("confirmed") if is_ahead else scene.received
    wait_for_replay(primary, follower)
    follower.kill()
    primary.sql("INSERT INTO u VALUES ('only in the dead tail')")
    within = scene.commit("dead")
    scene.commit("dead too")
    scene.give_tail()
    scene.lose_tail_on_primary(kept)
    for _ in range(3):
        scene.commit("other")  # with the transaction IDs of the dead tail
    emit(primary, PAGE)
    scene.start(fault)
    promote(adopter)
    assert forks(adopter) == {1: scene.received}

    give_history(adopter, 2, follower)
    pause_at(follower, adopter, within)
    assert follower.sql("TABLE u")
    follower.sql("SELECT pg_buffercache_evict_all()")
    follower.stop()
    adopter.kill()

    second.start(following(primary))
    wait_for_replay(primary, second)
    primary.kill()
    give_history(adopter, 2, second)
    promote(second)
    rewind(follower, second)
    give_history(second, 3, follower)
    make_standby_of(follower, second)
    with harm(fault, no_fork_record=JOINED, one_fork_record=JOINED):
        assert follower.sql("TABLE u") == second.sql("TABLE u") == [], JOINED
        assert rows(follower) == rows(second)


@pytest.mark.long
@with_faults("no_fork_record")
def test_a_follower_restarts_within_the_tail(followed, fault):
    scene, follower = followed
    within = scene.commit("tail")
    scene.commit("tail too")
    scene.give_tail()
    scene.start(fault)
    promote(scene.standby)
    pause_at(follower, scene.standby, within)
    assert rows(follower) == ALL
    with harm(fault, no_fork_record="does not contain minimum recovery point"):
        restart(follower, following(scene.standby))
        wait_for_replay(scene.standby, follower)
        assert rows(follower) == [*ALL, "tail too"]


@pytest.mark.long
def test_a_follower_that_has_replayed_past_the_fork_says_so_and_is_rewound(followed):
    scene, follower = followed
    scene.commit("tail")
    follower.start()
    wait_for_replay(scene.primary, follower)
    scene.give_tail()
    scene.primary.kill()
    scene.start()
    promote(scene.standby)
    restart(follower, following(scene.standby))
    wait_for_log(follower, "forked off current database system timeline")
    follower.stop()
    assert "Done!" in rewind(follower, scene.standby)
    make_standby_of(follower, scene.standby)
    assert rows(follower) == ALL


@pytest.mark.long
def test_a_switch_in_the_tail_is_left_out(followed):
    scene, follower = followed
    last = scene.commit("tail")
    scene.primary.sql("SELECT pg_switch_wal()")
    scene.give_tail(end=round_up(last + PAGE, PAGE))
    scene.primary.kill()
    scene.start()
    promote(scene.standby)
    assert f"from {lsn_text(scene.received)} to {lsn_text(last)}" in scene.standby.log_text()
    make_standby_of(follower, scene.standby)
    assert rows(scene.standby) == rows(follower) == ALL


@with_faults("adopted_serves")
def test_an_interrupted_promotion_gives_nobody_its_timeline(followed, fault):
    """Another server could yet take the same number, and pg_rewind would see no difference."""
    scene, follower = followed
    standby = scene.standby
    scene.commit("tail")
    scene.give_tail()
    scene.interrupt_promotion("adoption-before-replay")
    scene.start(fault)
    wait_until_idle(standby)
    follower.start(following(standby))
    wait_until(lambda: REFUSED in follower.log_text() or rows(follower) == ALL, "it is answered")
    with harm(fault, adopted_serves="it has an unannounced timeline"):
        assert rows(follower) == ["before"], "it has an unannounced timeline"
        assert not (follower.data / "pg_wal/00000002.history").exists()
        with pytest.raises(ServerError, match=REFUSED):
            standby.tool("pg_basebackup", "-D", "copy", "-cfast", "--no-sync", "-Xnone")
        promote(standby)
        wait_for_replay(standby, follower)
        assert rows(follower) == ALL


@pytest.mark.long
def test_followers_wait_at_the_fork_until_the_promotion_ends(followed, work):
    scene, follower = followed
    standby = scene.standby
    scene.commit("tail")
    scene.give_tail()
    scene.start(settings={"synchronous_standby_names": "walreceiver"})
    wait_until_idle(standby)
    follower.start(following(standby))
    received = make_server_dir(work / "received")
    command = [builds.bindir("stock") / "pg_receivewal", "--synchronous", "-D", received]
    daemon = Daemon(*command, log=work / "receivewal.log", environment=standby.environment())
    old, new = (Wal(standby, received, timeline=each).file(scene.end) for each in (1, 2))
    try:
        wait_until(old.with_suffix(".partial").exists, "pg_receivewal is on the old timeline")
        scene.points.attach("adoption-before-end-of-recovery")
        standby.sql("SELECT pg_promote(wait => false)")
        waiting = "SELECT count(*) = 2 FROM pg_stat_activity WHERE wait_event = 'Promote'"
        wait_until(lambda: standby.scalar(waiting), "both ask for the new timeline")
        assert position(follower, "replay") == scene.received
        scene.points.detach("adoption-before-end-of-recovery")
        wait_until_promoted(standby)
        standby.sql("INSERT INTO t VALUES (0)")  # which waits for the follower
        standby.sql("SELECT pg_switch_wal()")
        wait_until(new.exists, "pg_receivewal has the segment")
    finally:
        daemon.kill()
    offset = scene.received % len(new.read_bytes())
    assert not any(old.with_suffix(".partial").read_bytes()[offset:])
    first, *rest = Wal(standby, received, timeline=2).records(scene.received, scene.end)
    assert (first.kind, rest[-1].kind) == ("XLOG/END_OF_RECOVERY", "Transaction/COMMIT")
    wait_for_replay(standby, follower)
    assert rows(follower) == ALL
    assert REFUSED not in standby.log_text()
