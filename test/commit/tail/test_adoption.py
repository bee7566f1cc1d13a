"""A promotion replays the tail as the beginning of the new timeline."""

import pytest

from rigs.datadir import control_fields
from support.ring.steps import NEEDS_DRAIN, pg_walspeed, refusal, shell, single_user, under_stock
from support.ring.tails import (
    FORK_POINT_BYTES,
    following,
    forks,
    harm,
    holds_tail,
    make_standby_of,
    rewind,
    rows,
    wait_until_idle,
    wait_until_promoted,
    with_faults,
)
from support.servers import (
    ARCHIVING,
    archive_everything,
    archived,
    cut_power,
    engine,
    promote,
    wait_for_replay,
    wait_until,
)
from support.wal import PAGE, Wal, emit, flush_position, lsn_text, round_up
from walspeed_harness import builds
from walspeed_harness.cluster import Cluster, give_to_server_user

POINTS = [
    "adoption-before-record",
    "adoption-before-append",
    "adoption-while-appending",
    "adoption-before-history",
    "adoption-before-replay",
    "adoption-before-end-of-recovery",
    "adoption-before-unfencing",
]
ALL = ["before", "tail"]


@with_faults("no_adoption")
def test_a_promotion_adopts_the_tail(tailed, fault):
    standby = tailed.standby
    tailed.start(fault)
    promote(standby)
    with harm(fault, no_adoption="a commit was lost"):
        assert rows(standby) == ALL, "a commit was lost"
        assert forks(standby) == {1: tailed.received}
        assert f"adopted the tail from {lsn_text(tailed.received)} to" in standby.log_text()
        assert not holds_tail(standby)
        assert engine(standby)["tail_bytes"] == 0


@with_faults("fork_after_tail")
def test_stock_rewinds_a_primary_that_lost_the_tail(scene, fault):
    scene.commit("tail")
    emit(scene.primary, 100_000)
    scene.give_tail()
    scene.lose_tail_on_primary()
    scene.commit("other")
    scene.primary.stop()
    scene.start(fault)
    promote(scene.standby)
    with harm(fault, fork_after_tail="no rewind required"):
        said = rewind(scene.primary, scene.standby)
        assert "Done!" in said, said
        with under_stock(scene.primary) as loser:
            make_standby_of(loser, scene.standby)
            assert rows(loser) == ALL


def test_records_that_straddle_either_end_of_the_tail(scene):
    whole = scene.commit("whole")
    straddling = emit(scene.primary, 3 * PAGE)
    last = scene.commit("straddled")
    emit(scene.primary, 3 * PAGE)
    scene.commit("unsent")
    scene.give_tail(round_up(whole + PAGE, PAGE), round_up(last + PAGE, PAGE))
    scene.start()
    promote(scene.standby)
    assert rows(scene.standby) == ["before", "straddled", "whole"]
    assert forks(scene.standby) == {1: straddling}, "the rest of that frame is the old timeline's"
    assert f"to {lsn_text(last + FORK_POINT_BYTES)}" in scene.standby.log_text()
    assert "does not continue" not in scene.standby.log_text()


@pytest.mark.long
def test_a_tail_with_no_whole_record(scene):
    start = flush_position(scene.primary) + FORK_POINT_BYTES
    emit(scene.primary, 3 * PAGE)
    scene.give_tail(start, round_up(start + PAGE, PAGE))
    scene.start()
    promote(scene.standby)
    assert forks(scene.standby) == {1: start}
    assert "because recovery has ended" in scene.standby.log_text()
    assert "does not continue" not in scene.standby.log_text()
    assert not holds_tail(scene.standby)


def crash_cases():
    for point in POINTS:
        for signal in ["as it is", "as a standby"]:
            quick = (point, signal) == ("adoption-before-end-of-recovery", "as it is")
            yield pytest.param(point, signal, marks=[] if quick else pytest.mark.long)


@pytest.mark.parametrize(("point", "signal"), list(crash_cases()))
def test_a_crash_at_each_step(followed, point, signal):
    scene, follower = followed
    standby = scene.standby
    scene.commit("tail")
    scene.give_tail()
    scene.lose_tail_on_primary()
    scene.commit("other")
    scene.interrupt_promotion(point)
    if signal == "as a standby":
        shell(standby, "touch", standby.data / "standby.signal")
    is_standby = (standby.data / "standby.signal").exists()
    scene.start()
    if is_standby:
        promote(standby)
    wait_until_promoted(standby)
    assert rows(standby) == ALL
    assert forks(standby) == {1: scene.received}
    assert not holds_tail(standby)
    make_standby_of(follower, standby)
    assert rows(follower) == ALL


@pytest.mark.long
@with_faults("no_adoption_record")
def test_a_half_made_timeline_does_not_pass_for_another_servers(followed, fault):
    """The other server is promoted at the very fork, and gives its timeline the same number."""
    scene, other = followed
    scene.commit("tail")
    scene.give_tail()
    scene.interrupt_promotion("adoption-before-history", fault)
    scene.primary.kill()
    other.start()
    promote(other)
    scene.start(fault, following(other))
    wait_until(lambda: rows(scene.standby) == ALL, "the tail is replayed")
    with harm(fault, no_adoption_record="it follows a server that lacks the tail"):
        assert "new target timeline" not in scene.latest_log(), (
            "it follows a server that lacks the tail"
        )


@with_faults("no_adoption_flush")
def test_the_new_timeline_is_durable_before_it_is_replayed(make_scene, make_simdisk, fault):
    """Once minRecoveryPoint is on that timeline, no start appends the tail again."""
    point = "adoption-before-end-of-recovery"
    disk = make_simdisk(size="256M")
    scene = make_scene(disk=disk)
    standby = scene.standby
    scene.crash()
    scene.commit("tail")
    scene.give_tail()
    disk.sync()
    scene.start(fault, {"fsync": True})
    scene.points.attach(point)
    standby.sql("SELECT pg_promote(wait => false)")
    scene.points.wait_until_reached(point)
    standby.sql("CHECKPOINT")
    cut_power(standby, disk)
    scene.points.detach(point)
    assert control_fields(standby)["Min recovery ending loc's timeline"] == "2"
    with harm(fault, no_adoption_flush="WAL ends before consistent recovery point"):
        scene.start()
        wait_until_promoted(standby)
        assert rows(standby) == ALL


@pytest.mark.long
def test_a_crash_after_the_closing_checkpoint_raises_no_alarm(tailed):
    """Archive recovery ends with a checkpoint, where a promotion would put that off."""
    standby = tailed.standby
    (standby.data / "standby.signal").rename(standby.data / "recovery.signal")
    tailed.points.attach("adoption-before-unfencing")
    tailed.start(settings={"restore_command": "false"}, wait=False)
    tailed.points.wait_until_reached("adoption-before-unfencing")
    standby.kill()
    assert "moved past its tail" in pg_walspeed(standby, "status", expect=NEEDS_DRAIN)
    pg_walspeed(standby, "drain")
    with under_stock(standby) as stock:
        stock.start()
        assert rows(stock) == ALL


def fail_over_to(other, scene):
    """It has the restarted primary's WAL where the standby has its tail, and takes timeline 2."""
    scene.lose_tail_on_primary()
    scene.commit("other")
    emit(scene.primary, PAGE)
    other.start()
    wait_for_replay(scene.primary, other)
    promote(other)


@pytest.mark.parametrize("source", ["archive", pytest.param("stream", marks=pytest.mark.long)])
@with_faults("adopted_follows")
def test_an_interrupted_promotion_takes_no_other_wal(followed, source, fault):
    scene, other = followed
    standby = scene.standby
    scene.commit("tail")
    scene.give_tail()
    scene.interrupt_promotion("adoption-before-replay", fault)
    adopted = Wal(standby, timeline=2).read(scene.received, scene.end)
    fail_over_to(other, scene)
    other.sql("SELECT pg_switch_wal()")
    restore = {"restore_command": f"test %f != 00000002.history && cp {other.data}/pg_wal/%f %p"}
    scene.start(fault, restore if source == "archive" else following(other))
    wait_until_idle(standby)
    with harm(fault, adopted_follows="the tail was overwritten"):
        ours = Wal(standby, timeline=2).read(scene.received, scene.end)
        assert ours == adopted, "the tail was overwritten"
        assert "a promotion was interrupted" in standby.log_text()
        promote(standby)
        assert rows(standby) == ALL


@pytest.mark.long
@with_faults("adopted_stops_cleanly")
def test_an_interrupted_promotion_cannot_be_rewound(followed, fault):
    scene, other = followed
    standby = scene.standby
    scene.commit("tail")
    scene.give_tail()
    fail_over_to(other, scene)
    scene.interrupt_promotion("adoption-before-end-of-recovery", fault)
    shell(standby, "touch", standby.data / "standby.signal")
    assert "a recovery target cannot be set" in refusal(standby, {"recovery_target": "immediate"})
    scene.start(fault)
    standby.stop()
    with harm(fault, adopted_stops_cleanly="no rewind required"):
        for _ in ["as a standby", "with no signal file"]:
            said = rewind(standby, other)
            assert "single-user mode in target cluster failed" in said, said
            (standby.data / "standby.signal").unlink(missing_ok=True)
        assert "A promotion was interrupted" in single_user(standby, "SELECT 1").stderr
        said = pg_walspeed(standby, "drain", "--drop-tail", expect=NEEDS_DRAIN)
        assert "cannot be dropped" in said
        scene.start()
        wait_until_promoted(standby)
        assert rows(standby) == ALL


@pytest.mark.long
def test_the_archive_gets_the_tail_only_on_the_new_timeline(make_scene, work):
    scene = make_scene({"summarize_wal": True, "max_prepared_transactions": 1})
    primary, standby = scene.primary, scene.standby
    with Cluster(builds.bindir("stock"), work / "restored") as restored:
        primary.tool("pg_basebackup", "-D", restored.data, "-cfast", "--no-sync")
        shell(primary, "cp", restored.data / "backup_manifest", work)
        scene.arm()
        scene.crash()
        scene.commit("tail")
        primary.sql("BEGIN; INSERT INTO t VALUES (1, 'twice'); PREPARE TRANSACTION 'p'")
        scene.give_tail()
        scene.start(settings=ARCHIVING | {"archive_mode": "always"})
        promote(standby)
        standby.sql("COMMIT PREPARED 'p'")
        archive_everything(standby)

        old = Wal(standby, standby.work / "archive").file(scene.end)
        assert old.name not in archived(standby)
        wait_until(lambda: f"{old.name}.partial" in archived(standby), "the partial is archived")
        partial = old.with_suffix(".partial").read_bytes()
        assert partial.rstrip(b"\0") == scene.wal.read(
            scene.received - scene.received % len(partial), scene.received
        ).rstrip(b"\0")

        (restored.data / "recovery.signal").touch()
        give_to_server_user(restored.data / "recovery.signal")
        earlier = f"test %f != {old.name} && cp {scene.wal.directory}/%f %p"
        restored.start({"restore_command": f"cp {old.parent}/%f %p || {{ {earlier}; }}"})
        wait_until_promoted(restored)
        assert rows(restored) == [*ALL, "twice"]
    standby.sql("CHECKPOINT")
    query = "SELECT max(end_lsn) FROM pg_available_wal_summaries() WHERE tli = %s"
    wait_until(lambda: standby.scalar(query, [2]), "the new timeline is summarized")
    assert standby.scalar(query, [1]) == lsn_text(scene.received)
    # PostgreSQL refuses this if the summaries have a gap.
    manifest = f"--incremental={work}/backup_manifest"
    standby.tool("pg_basebackup", "-D", work / "increment", manifest, "-cfast", "--no-sync")


@pytest.mark.long
def test_a_logical_slot_decodes_the_tail_at_the_primarys_positions(make_scene):
    scene = make_scene({"wal_level": "logical"})
    primary, standby = scene.primary, scene.standby
    primary.sql("CREATE PUBLICATION p FOR TABLE t")
    create = "SELECT pg_create_logical_replication_slot('s', 'pgoutput')"
    primary.sql(create)
    with standby.connect() as connection:
        connection.pgconn.send_query(create.encode())
        made = "SELECT 1 FROM pg_replication_slots WHERE confirmed_flush_lsn IS NOT NULL"
        wait_until(
            lambda: primary.sql("SELECT pg_log_standby_snapshot()") and standby.sql(made),
            "it is made",
        )
        while connection.pgconn.get_result():
            pass
    scene.arm()
    scene.crash()
    scene.commit("tail")
    scene.give_tail()
    scene.start()
    promote(standby)
    changes = """SELECT lsn, data FROM pg_logical_slot_peek_binary_changes(
                     's', NULL, NULL, 'proto_version', '1', 'publication_names', 'p')"""
    assert any(b"tail" in data for _, data in standby.sql(changes))
    assert standby.sql(changes) == primary.sql(changes)


@pytest.mark.long
def test_a_recovery_target_keeps_the_tail_out(tailed):
    standby = tailed.standby
    tailed.start(settings={"recovery_target_lsn": lsn_text(tailed.end + PAGE)})
    standby.sql("SELECT pg_promote(wait => false)")
    wait_until(lambda: not standby.running, "the server has given up")
    assert "is not adopted while a recovery target is set" in standby.log_text()
    tailed.start(alone=False)
    wait_for_replay(tailed.primary, standby)
    assert rows(standby) == ALL
