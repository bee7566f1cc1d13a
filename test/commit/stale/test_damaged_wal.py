"""Damage in WAL that was durable keeps the server closed, and nothing else does."""

import os
import re
import signal
import sys

import pytest

from support.ring.steps import (
    ERROR,
    RUNNING,
    UNUSABLE,
    contents,
    pg_walspeed,
    refusal,
    run,
    shell,
    single_user,
)
from support.servers import (
    ARCHIVING,
    FAILING_ARCHIVE,
    INSERT,
    KB,
    KEEP_WAL,
    MB,
    archive_everything,
    promote,
    restart,
    row_count,
    wait_for_exit,
    wait_for_log,
    wait_for_replay,
    wait_until,
)
from support.stale import COMMITS, SETTINGS, crash_with_tail, give_up, salvage_directories
from support.wal import PAGE, Wal, emit, lsn_text, parse_lsn, round_up
from walspeed_harness import builds
from walspeed_harness.cluster import Cluster, make_server_dir

NEXT_STEP = "Put the segment back"
UNCHECKED = {"walspeed.debug_fault": "no_damage_check"}


def damage(wal, position):
    """Zeroes a sector, and returns a function that puts it back."""
    file = wal.file(position)
    sound = file.read_bytes()
    wal.lose_sector(position)
    return lambda: file.write_bytes(sound)


def place_for_damage(server):
    """A page in the middle of a new record. Unlike crash_with_tail, this needs no QUIET."""
    return round_up(emit(server, 8 * PAGE) - 4 * PAGE, PAGE)


def assert_refused(server, proof):
    """The server and pg_walspeed agree, and pg_wal stays as it is."""
    before = contents(*server.data.glob("pg_wal/[0a]*"))
    said = refusal(server)
    [cause] = re.findall("FATAL: +walspeed: (WAL is damaged.*)", said)
    assert proof in said and NEXT_STEP in said
    for command in ["status", "drain"]:
        answer = pg_walspeed(server, command, expect=UNUSABLE)
        assert cause in answer and NEXT_STEP in answer
    assert contents(*server.data.glob("pg_wal/[0a]*")) == before
    return cause


@pytest.mark.parametrize("recovery", ["walspeed", "no_damage_check", "stock"])
def test_commits_behind_a_zeroed_sector(make_server, recovery):
    server = make_server(SETTINGS, segment_mb=16)
    wal = Wal(server, segment_mb=16)
    server.sql("CHECKPOINT")
    hole = wal.fill_to_next(PAGE, 2 * KB)
    with server.connect() as connection:
        for _ in range(200):
            with connection.transaction():
                connection.execute("SELECT pg_logical_emit_message(true, '', repeat('x', 102400))")
                connection.execute(INSERT)
    server.stop("immediate")
    repair = damage(wal, hole)

    if recovery == "walspeed":
        assert assert_refused(server, "further than writes in flight can explain") == (
            f'WAL is damaged in segment "{wal.file(hole).name}" at offset {hole % (16 * MB)}, '
            "with 19 MB of WAL behind it"
        )
        assert "WAL is damaged" in single_user(server, "SELECT 1").stderr  # as pg_rewind recovers
        assert "WAL is damaged" in refusal(server, {"walspeed.engine": "stock", "fsync": False})
        assert "WAL is damaged" in refusal(server, {"walspeed.replay": False})
        assert not (server.data / "walspeed_salvage").exists()
        repair()
    elif recovery == "stock":
        server.bindir = builds.bindir("stock")
    server.start(UNCHECKED if recovery == "no_damage_check" else {})
    assert row_count(server) == (200 if recovery == "walspeed" else 0)


@pytest.mark.parametrize(
    ("segment_mb", "distance", "is_damage"),
    [(1, 16 * MB - 2 * PAGE, False), (1, 16 * MB + 2 * PAGE, True), (32, 33 * MB, True)],
)
def test_damage_begins_where_writes_in_flight_end(make_server, segment_mb, distance, is_damage):
    server = make_server(SETTINGS, segment_mb=segment_mb)
    tail = crash_with_tail(server, distance, segment_mb=segment_mb)
    tail.wal.lose_sector(tail.hole)
    if is_damage:
        assert_refused(server, "further than writes in flight")
    else:
        server.start()
        assert tail.is_intact_in(tail.salvaged())


@pytest.mark.parametrize("lost", ["missing", "zeroed"])
def test_wal_is_found_behind_a_long_hole(make_server, lost):
    server = make_server(SETTINGS | {"max_wal_size": "1GB"})
    tail = crash_with_tail(server, 100 * MB)
    segments = tail.wal.files_after(tail.hole)[:97]
    for segment in segments:
        segment.unlink() if lost == "missing" else segment.write_bytes(bytes(MB))
    assert f'"{segments[0].name}" at offset 0' in assert_refused(server, "Valid WAL goes on")


def test_a_bad_checksum_names_every_segment_of_the_record(make_server):
    server = make_server(SETTINGS)
    tail = crash_with_tail(server, 3 * MB, then=lambda: emit(server, 18 * MB))
    tail.wal.lose_sector(round_up(tail.hole, MB) + MB + 2 * KB)
    cause = assert_refused(server, f'runs on to segment "{tail.wal.file(tail.start).name}"')
    assert tail.wal.file(tail.hole).name in cause


@pytest.mark.quick
def test_the_last_checkpoint_is_proof(make_server):
    server = make_server()
    wal = Wal(server)
    wal.fill_to_next(PAGE, KB)
    server.sql("CHECKPOINT")  # which logs the running transactions between its two records
    checkpoint = parse_lsn(server.scalar("SELECT checkpoint_lsn FROM pg_control_checkpoint()"))
    server.stop("immediate")
    wal.write(checkpoint - 16, b"damage")
    assert_refused(server, f"The last checkpoint is at {lsn_text(checkpoint)}")

    give_up(server)
    pg_walspeed(server, "drain")  # which must leave the checkpoint record
    server.start()


def test_a_data_page_is_proof_even_once_redo_has_overwritten_it(make_server):
    server = make_server(SETTINGS)
    table = server.data / server.scalar("SELECT pg_relation_filepath('t')")
    evict = "CREATE EXTENSION pg_buffercache; SELECT pg_buffercache_evict_relation('t')"
    tail = crash_with_tail(server, 64 * KB, then=lambda: server.sql(evict))
    repair = damage(tail.wal, tail.hole)
    assert_refused(server, f'Block 0 of "{table.relative_to(server.data)}"')

    table.write_bytes(bytes(PAGE))
    assert_refused(server, "An earlier start found")
    repair()
    server.start()
    assert row_count(server) == COMMITS
    assert not (server.data / "walspeed_salvage" / "verdict").exists()


def test_pages_of_an_index_build_are_no_proof(make_server):
    """They are written before their WAL is durable."""
    server = make_server(KEEP_WAL)
    server.sql("INSERT INTO t SELECT generate_series(1, 10000); CHECKPOINT")
    hole = place_for_damage(server)
    server.sql("CREATE INDEX i ON t (id)")
    index = server.data / server.scalar("SELECT pg_relation_filepath('i')")
    server.stop("immediate")
    assert int.from_bytes(index.read_bytes()[PAGE + 4 : PAGE + 8], sys.byteorder) > hole
    Wal(server).lose_sector(hole)
    server.start()
    assert salvage_directories(server)


def test_a_slots_position_is_proof(make_server):
    server = make_server({"wal_level": "logical"})
    hole = place_for_damage(server)
    server.sql("SELECT pg_create_logical_replication_slot('reader', 'pgoutput')")
    server.stop("immediate")
    Wal(server).lose_sector(hole)
    assert 'slot "reader"' in pg_walspeed(server, "drain", expect=UNUSABLE)
    assert_refused(server, 'replication slot "reader" has received')
    give_up(server)
    server.start()


@pytest.mark.parametrize("position", ["received", "reserved"])
def test_a_physical_slot_is_proof_unless_it_has_only_reserved_wal(make_server, position):
    server = make_server(KEEP_WAL)
    control = server.data / "global/pg_control"
    earlier_control = control.read_bytes()
    hole = place_for_damage(server)
    server.sql("CHECKPOINT")
    server.sql("SELECT pg_create_physical_replication_slot('standby', true)")
    if position == "received":
        server.sql("SELECT pg_replication_slot_advance('standby', %s)", [lsn_text(emit(server, 9))])
        emit(server, 9)
        server.sql("CHECKPOINT")
    server.stop("immediate")
    control.write_bytes(earlier_control)  # as if no checkpoint had finished
    Wal(server).lose_sector(hole)
    if position == "received":
        assert_refused(server, 'replication slot "standby" has received')
    else:
        server.start()


def test_a_lost_checkpoint_record_cannot_be_given_up(make_server):
    server = make_server()
    checkpoint = parse_lsn(server.scalar("SELECT checkpoint_lsn FROM pg_control_checkpoint()"))
    server.stop("immediate")
    Wal(server).write(checkpoint, bytes(8))
    answers = [refusal(server), pg_walspeed(server, "discard", "--force", expect=UNUSABLE)]
    for answer in [*answers, pg_walspeed(server, "status", expect=UNUSABLE)]:
        assert Wal(server).file(checkpoint).name in answer and "pg_resetwal" in answer


@pytest.mark.parametrize("settings", [ARCHIVING, FAILING_ARCHIVE], ids=["done", "ready"])
def test_a_finished_segment_is_proof(make_server, settings):
    server = make_server(settings)
    wal = Wal(server)
    hole = place_for_damage(server)
    emit(server, MB)
    status = wal.directory / "archive_status" / wal.file(hole).name
    wait_until(
        status.with_suffix(".done" if settings is ARCHIVING else ".ready").exists, "it shows"
    )
    server.stop("immediate")
    wal.lose_sector(hole)
    assert_refused(server, "had been finished")


@pytest.fixture
def promoted(make_server, make_standby):
    """A server that has made no checkpoint since its promotion, and a place for damage before."""
    primary = make_server(KEEP_WAL)
    standby = make_standby(primary)
    earlier = place_for_damage(primary)
    primary.sql(INSERT)
    wait_for_replay(primary, standby)
    pid = standby.scalar("SELECT pid FROM pg_stat_activity WHERE backend_type = 'checkpointer'")
    os.kill(pid, signal.SIGSTOP)
    promote(standby)
    return standby, earlier


def test_the_position_that_a_standby_had_reached_is_proof(promoted):
    server, earlier = promoted
    server.kill()
    wal = Wal(server, timeline=2)
    repair = damage(wal, earlier)
    assert wal.file(earlier).name in assert_refused(server, "As a standby")
    repair()
    server.start()
    assert row_count(server) == 1


def test_drain_follows_a_promotion(promoted):
    server, _ = promoted
    emit(server, 2 * MB)
    server.sql(INSERT)
    hole = place_for_damage(server)
    server.sql(INSERT)
    server.kill()
    Wal(server, timeline=2).lose_sector(hole)
    assert f"between {lsn_text(hole)} and" in pg_walspeed(server, "drain")
    server.bindir = builds.bindir("stock")
    server.start()
    assert row_count(server) == 2


@pytest.mark.parametrize("archive", ["complete", "empty"])
def test_a_damaged_primary_that_starts_as_a_standby_must_get_past_the_damage(make_server, archive):
    server = make_server(ARCHIVING | KEEP_WAL)
    hole = place_for_damage(server)
    emit(server, 2 * MB)
    server.sql(INSERT)
    archive_everything(server)
    server.stop("immediate")
    Wal(server).lose_sector(hole)
    shell(server, "touch", server.data / "standby.signal")

    if archive == "complete":
        server.start({"restore_command": "cp ../archive/%f %p"})
        promote(server)
    else:
        server.start(wait=False)
        wait_for_log(server, "stays closed until")
        wait_for_log(server, "waiting for WAL to become available")
        server.tool("pg_ctl", "promote", "--no-wait")
        wait_for_exit(server)
        assert "WAL ends before consistent recovery point" in server.log_text()
        (server.data / "standby.signal").unlink()
        pg_walspeed(server, "drain", expect=UNUSABLE)
        assert "WAL is damaged" in refusal(server)
        give_up(server)
        server.start()
    assert row_count(server) == (archive == "complete")


def test_a_gap_in_a_restored_backups_wal_is_no_damage(make_server, work):
    server = make_server(ARCHIVING | KEEP_WAL)
    with Cluster(server.bindir, work / "restored") as restored:
        server.tool("pg_basebackup", "-D", restored.data, "-cfast", "--no-sync")
        gap = Wal(restored).file(emit(server, 2 * MB) - MB)
        emit(server, 18 * MB)
        archive_everything(server)
        server.stop()
        shell(server, "cp", "-a", server.data / "pg_wal", restored.data)
        gap.unlink()
        pg_walspeed(restored, "drain")
        restored.start()
        restored.sql(INSERT)
        restart(restored, mode="immediate")
        assert row_count(restored) == 1


def test_another_clusters_segment_is_no_proof(make_server):
    server = make_server(SETTINGS)
    tail = crash_with_tail(server, 18 * MB)
    for segment in tail.wal.files_after(tail.hole):
        with segment.open("r+b") as file:
            file.seek(24)
            file.write(b"stranger")
    server.start()
    assert row_count(server) == 0


def test_giving_up_keeps_the_wal_and_covers_no_later_damage(make_server):
    server = make_server(SETTINGS)
    tail = crash_with_tail(server, 18 * MB)
    assert "nothing was discarded" in pg_walspeed(server, "discard", "--force")
    tail.wal.lose_sector(tail.hole)
    pg_walspeed(server, "discard", expect=ERROR)
    home = make_server_dir(server.data / "walspeed_salvage")
    home.chmod(0o500)
    assert "Nothing has been erased" in pg_walspeed(server, "discard", "--force", expect=ERROR)
    assert_refused(server, "Valid WAL goes on")

    home.chmod(0o700)
    give_up(server)
    assert tail.salvaged().count("Transaction/COMMIT", tail.start, tail.end) == COMMITS
    verdict = (home / "verdict").read_bytes()
    server.start()
    assert row_count(server) == 0

    tail = crash_with_tail(server, 18 * MB)
    tail.wal.lose_sector(tail.hole)
    (home / "verdict").write_bytes(verdict)  # as stock would have left it
    assert_refused(server, "Valid WAL goes on")


def test_a_read_that_fails_once_does_not_end_wal(make_server):
    server = make_server(SETTINGS | {"walspeed.replay": False})
    tail = crash_with_tail(server, 2 * MB)
    once = ["-e", "inject=pread64:error=EIO:when=3", "-P", tail.wal.files_after(tail.hole)[0]]
    postgres = [server.bindir / "postgres", "--single", "postgres"]
    done = run(server, "strace", "-o", "/dev/null", *once, *postgres)
    assert "A second reading got further" in done.stderr
    server.start()
    assert row_count(server) == COMMITS


def test_pg_walspeed_erases_nothing_under_a_server_whose_process_it_cannot_see(make_server):
    server = make_server()
    lock = server.data / "postmaster.pid"
    server.freeze()
    lock.write_bytes(b"4194303\n" + lock.read_bytes().partition(b"\n")[2])
    pg_walspeed(server, "drain", expect=RUNNING)
    pg_walspeed(server, "discard", "--force", expect=RUNNING)
    server.kill()
    pg_walspeed(server, "drain")


def test_pg_walspeed_erases_nothing_under_a_stock_server_that_it_cannot_see(make_server):
    """Stock writes over stale records, so erasing those would race with its commits."""
    server = make_server(SETTINGS)
    tail = crash_with_tail(server, 2 * MB)
    tail.wal.lose_sector(tail.hole)
    walspeed, server.bindir = server.bindir, builds.bindir("stock")
    server.start()
    server.bindir = walspeed
    server.freeze()
    lock = server.data / "postmaster.pid"
    lock.write_bytes(b"4194303\n" + lock.read_bytes().partition(b"\n")[2])
    before = contents(server.data / "pg_wal")

    pg_walspeed(server, "drain", expect=RUNNING)

    assert contents(server.data / "pg_wal") == before
    server.kill()
    assert "Erased the WAL records" in pg_walspeed(server, "drain")
