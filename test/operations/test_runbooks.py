"""The manual's steps for failed storage work as they are written."""

import re
import shutil
from pathlib import Path

import pytest

from rigs import manual
from support.engines import each_emulated
from support.processes import worker_stopped
from support.ring.steps import (
    ROWS,
    UNDISTURBED,
    crash,
    fenced_ring,
    insert,
    refusal,
    run,
    undrained,
    wait_for_drain,
)
from support.servers import (
    ARCHIVING,
    KEEP_WAL,
    MB,
    archive_everything,
    engine,
    make_synchronous,
    row_count,
    wait_for_exit,
    wait_for_replay,
    wait_until,
)
from support.wal import PAGE, Wal, emit, round_up
from walspeed_harness import builds
from walspeed_harness.cluster import Cluster, make_server_dir

START = "Start without the device"


def follow(server, heading, page="failures", *, status=0, **variables):
    """Runs a section's commands. The test starts and stops the server, so that none outlives it."""
    environment = server.environment() | {name: str(value) for name, value in variables.items()}
    environment["PATH"] = f"{server.bindir}:{environment['PATH']}"
    for line in manual.example(page, heading).splitlines():
        command = line.removesuffix(" &&")
        if command == 'export PGDATA="$NEW"':
            server.data = Path(variables["NEW"])
            environment["PGDATA"] = str(server.data)
        elif command == "pg_ctl start":
            server.start()
        elif command == "pg_ctl stop":
            server.stop()
        else:
            done = run(server, "bash", "-uc", command, env=environment)
            assert done.returncode == (status if command == line else 0), command + done.stderr


def test_no_step_runs_after_one_that_failed():
    blocks = re.findall(r"```sh\n(.*?)```", manual.page("failures"), re.DOTALL)
    assert blocks
    assert all(line.endswith(" &&") for block in blocks for line in block.splitlines()[:-1])


def lose_the_device(server, *, of_ring):
    """The server dies, and the ring or pg_wal with it."""
    lost = fenced_ring(server).path.parent if of_ring else server.wal_dir
    server.kill()
    shutil.rmtree(lost)
    assert ("is missing" if of_ring else "pg_wal") in refusal(server)


def assert_in_service(server, rows, name):
    wait_until(lambda: not server.scalar("SELECT pg_is_in_recovery()"), "recovery has ended")
    insert(server, 1)
    assert row_count(server) == rows + 1
    assert engine(server)["engine"] == name


@pytest.mark.parametrize(("new", "name"), [("l'autre disque é", "ring"), ("", "disk")])
def test_move_the_ring(make_engine_server, work, new, name):
    server = make_engine_server("ring-block", {"walspeed.engine": "auto"})
    insert(server)
    follow(server, "Move the ring", NEW=work / new if new else "")
    shutil.rmtree(server.work / "rings")
    assert_in_service(server, ROWS, name)
    server.kill()
    server.start()
    assert row_count(server) == ROWS + 1


def test_move_pg_wal(make_engine_server, work):
    server = make_engine_server("mapped-emulated")
    insert(server)
    server.configure({"walspeed.engine": "auto"})  # as on a real device
    follow(server, "Move `pg_wal`", NEW=work / "l'autre disque é")
    shutil.rmtree(server.wal_dir)
    assert_in_service(server, ROWS, "disk")


def test_drain_a_ring_from_elsewhere(make_engine_server, work):
    server = make_engine_server("ring-block", UNDISTURBED)
    ring = crash(server).path.rename(work / "the ring")
    assert "is missing" in refusal(server)
    follow(server, "Drain a ring from elsewhere", RING=ring)
    follow(server, START)
    assert_in_service(server, ROWS, "disk")


def test_a_ring_whose_disk_fails_under_the_server_and_comes_back(make_engine_server, make_simdisk):
    disk = make_simdisk(size="64M")
    settings = {"walspeed.ring_directory": disk.path / "rings", "restart_after_crash": False}
    server = make_engine_server("ring-block", UNDISTURBED | settings)
    with undrained(server):
        insert(server)
        disk.cut()
        assert run(server, server.bindir / "psql", "-c", "INSERT INTO t VALUES (1)").returncode != 0
    wait_for_exit(server)
    assert "PANIC" in server.log_text()
    disk.restore()
    server.start()
    assert_in_service(server, ROWS, "ring")


@each_emulated
def test_fail_over(make_engine_server, make_standby, work, memory, name):
    server = make_engine_server(name)
    standby = make_standby(server, {"walspeed.ring_directory": memory / "the standby's"})
    make_synchronous(server)
    insert(server)
    lose_the_device(server, of_ring=name.startswith("ring"))

    follow(server, "Fail over", PGHOST=standby.host, NEW=work / "new")
    follow(server, START)
    assert_in_service(standby, ROWS, name.split("-")[0])
    wait_for_replay(standby, server)
    assert row_count(server) == ROWS + 1


@each_emulated
def test_restore_a_backup(make_engine_server, work, name):
    server = make_engine_server(name, ARCHIVING)
    server.tool("pg_basebackup", "-D", work / "backup", "-cfast", "--no-sync")
    insert(server)
    archive_everything(server)
    insert(server)
    has_ring = name.startswith("ring")
    if has_ring:
        wait_for_drain(server)
    lose_the_device(server, of_ring=has_ring)

    if has_ring:
        follow(server, "Give up the ring")
    archive = server.work / "archive"
    follow(server, "Restore a backup", BACKUP=work / "backup", ARCHIVE=archive, NEW=work / "new")
    follow(server, START)
    assert_in_service(server, 2 * ROWS if has_ring else ROWS, "disk")


@pytest.mark.parametrize(
    ("name", "lost"), [("ring", "the ring"), ("ring", "`pg_wal`"), ("mapped", "`pg_wal`")]
)
def test_give_up_then_dump_and_reload(make_engine_server, work, memory, name, lost):
    server = make_engine_server(f"{name}-emulated", UNDISTURBED, wal_dir=memory / "wal")
    server.sql(f"CREATE TABLESPACE far LOCATION '{make_server_dir(work / 'far')}'")
    server.sql("ALTER TABLE t SET TABLESPACE far")
    table = server.scalar("SELECT pg_relation_filepath('t')")
    insert(server)
    server.sql("CHECKPOINT")
    with worker_stopped(server):
        insert(server)
        lose_the_device(server, of_ring=lost == "the ring")

    follow(server, "Copy what is left", NEW=work / "copy", status=int(lost != "the ring"))
    assert (work / "copy" / table).resolve().is_relative_to(work / "copy")
    follow(server, f"Give up {lost}")
    follow(server, START)
    follow(server, "Dump and reload", NEW=work / "new")
    assert server.scalar("SHOW data_directory") == str(work / "new")
    assert_in_service(server, ROWS, "disk")


@pytest.mark.parametrize("holds_wal", [False, True], ids=["past the end", "among commits"])
def test_clear_a_bad_block(make_engine_server, make_simdisk, work, holds_wal):
    """test/dax has bad blocks in persistent memory; here a disk refuses to read one."""
    disk = make_simdisk(size="64M")
    server = make_engine_server("mapped-msync", UNDISTURBED, disk=disk)
    server.sql("SELECT pg_switch_wal(); CHECKPOINT")
    insert(server)
    middle = emit(server, 50_000) - 25_000
    insert(server)
    bad = middle if holds_wal else emit(server, 0) + 50_000
    where = "SELECT file_name, file_offset FROM pg_walfile_name_offset('0/0'::pg_lsn + %s)"
    [(segment, offset)] = server.sql(where, [bad])
    server.kill()
    disk.sync()
    disk.fail_reads(server.wal_dir / segment, offset)
    if holds_wal:
        assert re.search(f"FATAL: .*{segment}.*Input/output error", refusal(server))

    follow(server, "Clear a bad block", FILE=f"pg_wal/{segment}", NEW=work / "new")
    follow(server, START)
    assert row_count(server) == (ROWS if holds_wal else 2 * ROWS)
    assert ("walspeed_salvage" in server.log_text()) == holds_wal


def commit_behind_a_place_for_damage(server):
    server.sql("CHECKPOINT")
    hole = round_up(emit(server, 2 * MB) - MB, PAGE)
    emit(server, 18 * MB)
    insert(server)
    return hole


def damage(server, hole):
    """Returns the segment that the refusal names."""
    wal = Wal(server)
    server.kill()
    server.tool("pg_walspeed", "drain")
    wal.lose_sector(hole)
    [segment] = re.findall(r'FATAL: .*WAL is damaged in segment "(\w+)"', refusal(server))
    assert segment == wal.file(hole).name
    return segment


@pytest.mark.parametrize(
    ("name", "source"), [("mapped-msync", "archive"), ("ring-block", "standby")]
)
def test_put_a_segment_back(make_engine_server, make_standby, work, name, source):
    server = make_engine_server(name, ARCHIVING | KEEP_WAL)
    standby = make_standby(server) if source == "standby" else None
    hole = commit_behind_a_place_for_damage(server)
    if standby:
        wait_for_replay(server, standby)
    else:
        archive_everything(server)
    segment = damage(server, hole)

    sound = standby.data / "pg_wal" if standby else server.work / "archive"
    follow(server, "Put a segment back", SEGMENT=segment, SOUND=sound / segment, NEW=work / "new")
    assert_in_service(server, ROWS, name.split("-")[0])


def test_give_up_damaged_wal_then_dump_and_reload(make_server, work):
    server = make_server(KEEP_WAL)
    insert(server, 5)
    damage(server, commit_behind_a_place_for_damage(server))
    follow(server, "Copy what is left", NEW=work / "copy")
    follow(server, "Give up damaged WAL")
    follow(server, "Dump and reload", NEW=work / "new")
    assert_in_service(server, 5, "disk")


def test_trying_persistent_memory(work, memory):
    with Cluster(builds.bindir("check"), make_server_dir(work / "trial")) as server:
        follow(server, "Trying it without the hardware", "persistent-memory", TMPFS=memory)
        assert "walspeed: engine mapped" in server.log_text()
        assert "emulated, so commits are not durable" in server.log_text()
