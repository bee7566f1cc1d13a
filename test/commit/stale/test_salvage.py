"""Stale records are saved before they are erased, if that costs the operator nothing."""

import os
import re
import shutil
import time

import pytest

from support.modes import assert_harm_unless_none
from support.ring.steps import refusal, run
from support.servers import INSERT, KB, MB, committing, cut_power, fill_volume, restart, wait_until
from support.stale import COMMITS, SETTINGS, crash_with_tail, give_up, salvage_directories
from support.wal import Wal, flush_position
from walspeed_harness import builds
from walspeed_harness.cluster import make_server_dir


@pytest.mark.quick
def test_copy_is_outside_pg_wal_logged_and_readable_by_stock(make_server):
    server = make_server(SETTINGS)
    tail = crash_with_tail(server, 2 * MB)
    tail.wal.lose_sector(tail.hole)
    server.start({"walspeed.preallocate": 0})

    copy = tail.salvaged()
    [line] = (line for line in server.log_text().splitlines() if "saved stale WAL" in line)
    assert f'"{copy.directory.relative_to(server.data)}"' in line
    others = {path.name for path in set(tail.wal.directory.iterdir()) - set(tail.wal.files())}
    assert others == {"archive_status", "summaries"}
    server.bindir = builds.bindir("stock")
    assert copy.count("Transaction/COMMIT", tail.start, tail.end) == COMMITS


def test_each_crash_gets_its_own_copy_and_a_plain_restart_none(make_server):
    server = make_server(SETTINGS)
    tails = []
    for _ in range(2):
        tails.append(crash_with_tail(server, 64 * KB))
        tails[-1].wal.lose_sector(tails[-1].hole)
        server.start()
    restart(server, mode="immediate")
    for tail, directory in zip(tails, salvage_directories(server), strict=True):
        assert tail.is_intact_in(Wal(server, directory))


@pytest.mark.parametrize("fault", ["none", "no_salvage_flush"])
def test_copy_survives_a_power_cut(make_server, make_simdisk, fault):
    disk = make_simdisk(size="128M")
    # A sync of the file system beside redo could come late enough to save the copy.
    settings = SETTINGS | {"recovery_init_sync_method": "syncfs", "walspeed.replay": False}
    server = make_server(settings, data=disk.path / "data")

    def is_saved(tail):
        return any(tail.is_intact_in(Wal(server, each)) for each in salvage_directories(server))

    def copy_is_lost():  # unless the kernel has happened to write it
        restart(server)
        tail = crash_with_tail(server, 2 * MB)
        tail.wal.lose_sector(tail.hole)
        server.start({"walspeed.debug_fault": fault})
        assert is_saved(tail)
        cut_power(server, disk)
        (server.data / "postmaster.pid").unlink(missing_ok=True)  # it may be torn
        return not is_saved(tail)

    assert_harm_unless_none(fault, copy_is_lost)


def lose_a_tail(server, size=64 * KB):
    tail = crash_with_tail(server, size)
    tail.wal.lose_sector(tail.hole)
    return tail


def fill_but_for(disk, free):
    ballast = fill_volume(disk.path)
    while shutil.disk_usage(disk.path).free < free:  # root could also take the reserved blocks
        os.truncate(ballast, ballast.stat().st_size - 64 * KB)


def assert_started_with_no_copy(server, tail, cause):
    server.start()
    assert re.search(f"kept no copy of the stale WAL records.*{cause}", server.log_text())
    assert not tail.is_intact_in(tail.wal)
    assert salvage_directories(server) == []
    server.sql(INSERT)


def test_an_unwritable_directory_does_not_stop_a_start(make_server):
    server = make_server(SETTINGS)
    tail = lose_a_tail(server)
    make_server_dir(server.data / "walspeed_salvage").chmod(0o500)
    assert_started_with_no_copy(server, tail, "Permission denied")


def test_a_copy_that_fails_half_way_leaves_nothing(make_server):
    server = make_server(SETTINGS)
    tail = lose_a_tail(server, 3 * MB)
    second = tail.wal.files_after(tail.hole)[0].name
    copy = f"walspeed_salvage/pgsql_tmp.stale.unfinished/{second}"
    full = ["-e", "inject=fsync:error=ENOSPC", "-P", server.data / copy]
    done = run(server, "strace", "-o", "/dev/null", *full, server.bindir / "pg_walspeed", "drain")
    assert done.returncode == 0, done.stderr
    assert re.search("Kept no copy.*No space left", done.stdout)
    assert not (server.data / "walspeed_salvage").exists()
    assert not tail.is_intact_in(tail.wal)


@pytest.mark.parametrize("free_mb", [1, 5], ids=["less than the copy", "just more"])
def test_a_copy_takes_no_space_that_the_start_may_need(make_server, make_simdisk, work, free_mb):
    disk = make_simdisk(size="128M")
    server = make_server(SETTINGS, data=disk.path / "data", wal_dir=work / "wal")
    tail = lose_a_tail(server, 4 * MB)
    fill_but_for(disk, free_mb * MB)
    assert_started_with_no_copy(server, tail, "needs .* MB of free space")
    assert not (server.data / "walspeed_salvage").exists()


def test_failed_starts_keep_the_first_copy_and_add_none(make_server):
    server = make_server(SETTINGS)
    tail = lose_a_tail(server, 3 * MB)
    tail.wal.files_after(tail.hole)[1].chmod(0o400)  # which can be removed instead
    tail.wal.file(tail.hole).chmod(0o400)  # and this cannot
    for _ in range(5):
        assert "could not erase stale WAL" in refusal(server)
    tail.wal.file(tail.hole).chmod(0o600)
    server.start()
    assert tail.is_intact_in(tail.salvaged())


def test_only_the_latest_routine_copies_are_kept_and_only_for_a_week(make_server):
    server = make_server(SETTINGS)
    given_up = lose_a_tail(server, 18 * MB)
    give_up(server)
    server.start()
    [for_good] = salvage_directories(server)
    released = make_server_dir(server.data / "walspeed_salvage" / "00000001_0000000001000800_1")

    tails = []
    for _ in range(6):
        tails.append(lose_a_tail(server))
        server.start()
    routine = [each for each in salvage_directories(server) if each not in (for_good, released)]
    for tail, directory in zip(tails[2:], routine, strict=True):
        assert tail.is_intact_in(Wal(server, directory))

    for directory in [for_good, released, *routine[:3]]:
        os.utime(directory, (0, time.time() - 8 * 24 * 3600))
    server.sql("CHECKPOINT")
    assert set(salvage_directories(server)) == {for_good, released, routine[3]}
    assert given_up.is_intact_in(Wal(server, for_good))


@pytest.mark.parametrize("build", ["check", "stock"])
def test_no_copy_enters_a_base_backup(make_server, work, build):
    server = make_server(SETTINGS)
    lose_a_tail(server)
    server.start()
    assert salvage_directories(server)
    if build == "check":  # stock goes by the names of the copies, and this one is an older name
        (make_server_dir(server.data / "walspeed_salvage" / "00000001_0_1") / "file").touch()
    server.stop()
    server.bindir = builds.bindir(build)
    server.start({"wal_level": "replica", "max_wal_senders": 2})
    server.tool("pg_basebackup", "-D", work / "backup", "-cfast", "--no-sync")
    assert list(work.glob("backup/walspeed_salvage/*")) == []


@pytest.mark.long
def test_power_cuts_under_large_commits_with_a_full_data_volume(make_server, make_simdisk, tally):
    data_disk = make_simdisk(size="128M")
    wal_disk = make_simdisk(size="1G", write_us=5000, jitter_us=5000)
    settings = SETTINGS | {"restart_after_crash": False}
    server = make_server(settings, data=data_disk.path / "data", disk=wal_disk)
    server.sql("CHECKPOINT")
    fill_but_for(data_disk, 256 * KB)  # what stock needs to start

    starts = with_stale_records = 0
    while starts < 8 or with_stale_records == 0:
        assert starts < 60, "no cut left stale records"
        start = flush_position(server)
        with committing(server, "SELECT pg_logical_emit_message(true, '', repeat('x', 409600))"):
            wait_until(lambda start=start: flush_position(server) > start + 8 * MB, "WAL flows")
            cut_power(server, wal_disk)
        server.start()
        starts += 1
        with_stale_records = server.log_text().count("kept no copy")
    tally("starts on a full volume", {"in all": starts, "with stale records": with_stale_records})
