"""What becomes of a tail when an operator does something other than restart the standby."""

import pytest

from support.ring import ringfile
from support.ring.steps import (
    ERROR,
    NEEDS_DRAIN,
    UNUSABLE,
    fenced_ring,
    pg_walspeed,
    recovery_state,
    refusal,
    refused_by_all,
    shell,
    single_user,
    under_stock,
)
from support.ring.tails import (
    following,
    forks,
    harm,
    holds_tail,
    rows,
    wait_until_promoted,
    with_faults,
)
from support.servers import MB, promote, wait_for_replay, wait_until
from support.wal import Wal, lsn_text
from walspeed_harness import builds

ALL = ["before", "tail"]


@with_faults("tail_unpromoted")
def test_a_start_with_no_signal_file_is_a_promotion(tailed, fault):
    """Single-user mode is refused, and a standby's leftover settings change nothing."""
    standby = tailed.standby
    (standby.data / "standby.signal").unlink()
    refused = single_user(standby, "SELECT 1")
    assert "single-user mode is not possible" in refused.stderr
    assert "--drop-tail" in refused.stderr
    leftovers = {"recovery_min_apply_delay": "1d", "recovery_target": "immediate"}
    tailed.start(fault, leftovers, alone=False)
    wait_until_promoted(standby)
    with harm(fault, tail_unpromoted="a commit was lost"):
        assert rows(standby) == ALL, "a commit was lost"
        assert forks(standby) == {1: tailed.received}


def test_stock_and_pg_walspeed_leave_the_tail_for_walspeed_with_no_ring(tailed):
    standby, ring = tailed.standby, fenced_ring(tailed.standby)
    span = f"{lsn_text(tailed.received)} to {lsn_text(tailed.end)}"
    assert f"tail: {span}" in pg_walspeed(standby, "status", expect=NEEDS_DRAIN)
    assert "--drop-tail" in pg_walspeed(standby, "drain", expect=NEEDS_DRAIN)
    ring.path.unlink()

    before = recovery_state(standby)
    said = pg_walspeed(standby, "status", expect=NEEDS_DRAIN)
    assert said.startswith(f"state: holds a tail\ntail: {span} on timeline 1\n")
    assert span in pg_walspeed(standby, "drain", expect=NEEDS_DRAIN)
    assert "nothing was discarded" in pg_walspeed(standby, "discard", "--force")
    assert "does not take --drop-tail" in pg_walspeed(
        standby, "status", "--drop-tail", expect=ERROR
    )
    with under_stock(standby) as stock:
        assert str(ringfile.TAIL_FENCE) in refusal(stock, {"dynamic_shared_memory_type": "mmap"})
    assert recovery_state(standby) == before

    tailed.start(settings={"walspeed.engine": "stock", "walspeed.ring_directory": ""})
    promote(standby)
    assert rows(standby) == ALL


@pytest.mark.long
def test_dropping_the_tail_lets_stock_catch_up(tailed):
    assert "Dropped the tail" in pg_walspeed(tailed.standby, "drain", "--drop-tail")
    assert "state: clear" in pg_walspeed(tailed.standby, "status")
    with under_stock(tailed.standby) as stock:
        stock.start()
        wait_for_replay(tailed.primary, stock)
        assert rows(stock) == ALL


def test_a_damaged_tail_is_refused_until_it_is_dropped(tailed):
    standby = tailed.standby
    pg_walspeed(standby, "drain", expect=NEEDS_DRAIN)
    ringfile.Ring(standby.data / ringfile.TAIL_FENCE / "tail").flip(ringfile.TAIL_HEADER_BYTES + 30)
    refused_by_all(standby, 'tail" is corrupt', "--drop-tail")
    pg_walspeed(standby, "drain", "--drop-tail")
    tailed.start(alone=False)
    wait_for_replay(tailed.primary, standby)
    assert rows(standby) == ALL


@pytest.mark.long
def test_a_damaged_record_of_adoption_can_only_be_discarded(tailed):
    standby = tailed.standby
    tailed.interrupt_promotion("adoption-before-replay")
    ringfile.Ring(standby.data / ringfile.TAIL_FENCE / "adopted").flip(20)
    refused_by_all(standby, 'adopted" is corrupt', "rebuild this one")
    pg_walspeed(standby, "drain", "--drop-tail", expect=UNUSABLE)
    assert "commits may be lost" in pg_walspeed(standby, "discard", "--force")
    assert not holds_tail(standby)


@pytest.mark.long
def test_a_tail_is_refused_after_pg_resetwal(tailed):
    pg_walspeed(tailed.standby, "drain", expect=NEEDS_DRAIN)
    (tailed.standby.data / "postmaster.pid").unlink()
    tailed.standby.tool("pg_resetwal", "--force", tailed.standby.data)
    refused_by_all(tailed.standby, "perhaps because of pg_resetwal", "--drop-tail")


@pytest.mark.long
def test_a_promotion_saves_a_tail_that_lies_just_behind_damage(tailed):
    pg_walspeed(tailed.standby, "drain", expect=NEEDS_DRAIN)
    Wal(tailed.standby).write(tailed.received - 16, b"x" * 16)
    tailed.start()
    promote(tailed.standby)
    assert "the tail of unconfirmed WAL does not continue" in tailed.standby.log_text()
    [saved] = (tailed.standby.data / "walspeed_salvage").glob("pgsql_tmp.tail.*")
    assert saved.read_bytes() == tailed.wal.read(tailed.received, tailed.end)


@pytest.mark.long
def test_no_promotion_gives_up_a_tail_that_lies_behind_a_damaged_segment(tailed):
    standby, wal = tailed.standby, Wal(tailed.standby)
    pg_walspeed(standby, "drain", expect=NEEDS_DRAIN)
    previous = tailed.received - tailed.received % MB - MB
    start = previous + len(wal.read(previous, previous + MB).rstrip(b"\0")) - 8  # in its switch
    sound = wal.read(start, start + 8)
    wal.write(start, b"x" * 8)
    (standby.data / "standby.signal").unlink()
    tailed.start(wait=False)
    wait_until(lambda: not standby.running, "the server has given up")
    assert "short of the tail" in standby.log_text()
    wal.write(start, sound)
    tailed.start()
    wait_until_promoted(standby)
    assert rows(standby) == ALL


@pytest.fixture
def diverged(make_scene, make_standby):
    """A scene that has gone past the fork of another, promoted standby, and that standby."""
    scene = make_scene()
    other = make_standby(scene.primary)
    wait_for_replay(scene.primary, other)
    promote(other)
    scene.commit("ahead")
    scene.arm()
    return scene, other


@pytest.mark.long
def test_a_rewind_or_a_base_backup_leaves_the_tail_behind(diverged):
    scene, other = diverged
    standby = scene.standby
    scene.crash()
    scene.commit("tail")
    scene.give_tail()
    scene.start()
    standby.tool("pg_basebackup", "-D", "copy", "-cfast", "--no-sync", "-Xfetch")
    assert not [*(standby.work / "copy/pg_replslot").iterdir()]
    standby.stop()

    other.sql("CHECKPOINT")
    source = ["--source-server", following(other)["primary_conninfo"]]
    shell(standby, builds.bindir("stock") / "pg_rewind", "-D", standby.data, "--no-sync", *source)
    assert not holds_tail(standby)
    shell(standby, "touch", standby.data / "standby.signal")
    standby.start(following(other))
    wait_for_replay(other, standby)
    assert rows(standby) == ["before"]


@pytest.mark.long
def test_a_crashed_standby_that_cannot_follow_is_rewound_in_one_step(diverged):
    """It knows the new timeline, so that PostgreSQL would not even start it as a standby."""
    scene, other = diverged
    standby = scene.standby
    standby.sql("CHECKPOINT")
    scene.crash()
    scene.commit("tail")
    scene.give_tail()
    shell(standby, "cp", other.data / "pg_wal/00000002.history", standby.data / "pg_wal")
    assert "does not contain minimum recovery point" in refusal(standby)

    (standby.data / "standby.signal").unlink()
    other.sql("CHECKPOINT")
    source = ["--source-server", following(other)["primary_conninfo"]]
    shell(standby, standby.bindir / "pg_rewind", "-D", standby.data, "--no-sync", *source)
    shell(standby, "touch", standby.data / "standby.signal")
    standby.start(following(other))
    wait_for_replay(other, standby)
    assert rows(standby) == ["before"]
