"""Segments are created ahead of need, within limits, and never at the server's cost."""

import os
import shutil
import signal
import socket
import time

import pytest

from support.servers import (
    ARCHIVING,
    INSERT,
    MB,
    QUIET,
    alter_system,
    archive_everything,
    archived,
    counting,
    engine,
    reload,
    restart,
    row_count,
    wait_for_log,
    wait_for_replay,
    wait_until,
    worker_pid,
)
from support.wal import Wal, emit, end_position, flush_position


def spares(cluster, position=None):
    return len(Wal(cluster).files_after(position or flush_position(cluster)))


def wait_for_spares(cluster, count, position=None):
    wait_until(lambda: spares(cluster, position) >= count, f"{count} segments are ready")


def leave_free(disk, size):
    with (disk.path / "ballast").open("wb") as ballast:
        os.posix_fallocate(ballast.fileno(), 0, shutil.disk_usage(disk.path).free - size)


@pytest.mark.quick
def test_writers_find_the_next_segment_ready(make_server):
    server = make_server()
    with counting(server) as moved:
        for _ in range(4):
            wait_for_spares(server, 1)
            emit(server, MB // 2)
    assert moved["segments_created_inline"] == 0
    wait_until(lambda: engine(server)["segments_preallocated"] >= 2, "they are counted")


def test_faster_writing_keeps_more_ready(make_server):
    server = make_server(QUIET | {"wal_recycle": False})
    wait_until(lambda: emit(server, MB // 2) and spares(server) > 1, "more segments are ready")


def test_zero_turns_it_off(make_server):
    server = make_server(QUIET | {"walspeed.preallocate": 0})
    with counting(server) as moved:
        emit(server, 4 * MB)
    assert moved["segments_created_inline"] >= 4
    assert engine(server)["segments_preallocated"] == spares(server) == 0


def test_explicit_size_is_followed_across_a_reload(make_server):
    server = make_server(QUIET | {"walspeed.preallocate": "5MB"})
    wait_for_spares(server, 5)
    emit(server, 2 * MB)
    wait_for_spares(server, 5)
    assert spares(server) == 5

    alter_system(server, "walspeed.preallocate", "9MB")
    wait_for_spares(server, 9)
    ahead = Wal(server).files_after(flush_position(server))
    assert [path.stat().st_size for path in ahead] == [MB] * 9
    assert all(path.stat().st_blocks * 512 >= MB for path in ahead), "some are sparse"


def test_pg_wal_stays_within_max_wal_size(make_server):
    limits = {"min_wal_size": "2MB", "max_wal_size": "8MB"}
    server = make_server(QUIET | limits | {"walspeed.preallocate": "1GB"})
    wal = Wal(server)
    for limit_mb in [8, 12]:
        alter_system(server, "max_wal_size", f"{limit_mb}MB")
        wait_until(lambda: len(wal.files()) >= limit_mb, "pg_wal is full")  # noqa: B023
        time.sleep(0.3)  # its chance to overshoot
        assert len(wal.files()) == limit_mb


def test_nearly_full_volume_gets_none_until_space_is_freed(make_server, make_simdisk):
    disk = make_simdisk(size="64M")
    server = make_server(QUIET | {"walspeed.preallocate": 0}, disk=disk)
    leave_free(disk, 3 * MB)
    alter_system(server, "walspeed.preallocate", "8MB")
    wait_for_log(server, "not creating WAL segments ahead: the volume is nearly full")
    wait_until(lambda: engine(server)["preallocation_backoffs"], "that is counted")
    assert spares(server) == 0

    (disk.path / "ballast").unlink()
    wait_for_spares(server, 8)


def test_spares_are_given_back_when_the_volume_fills(make_server, make_simdisk):
    disk = make_simdisk(size="64M")
    server = make_server(QUIET | {"walspeed.preallocate": "12MB"}, disk=disk)
    wait_for_spares(server, 12)
    leave_free(disk, MB // 2)
    wait_until(lambda: shutil.disk_usage(disk.path).free >= 4 * MB, "space is given back")
    assert spares(server) < 12

    emit(server, 10 * MB)  # through what is left of the spares, and beyond
    server.sql(INSERT)
    server.stop("immediate")
    (disk.path / "ballast").unlink()
    server.start()
    assert row_count(server) == 1


@pytest.mark.parametrize("build", ["stock", "check"])
def test_wal_that_just_fits_for_stock_fits(make_server, make_simdisk, build):
    disk = make_simdisk(size="64M")
    server = make_server(QUIET | {"walspeed.preallocate": 0}, build=build, disk=disk)
    leave_free(disk, 12 * MB + MB // 2)
    server.configure({"walspeed.preallocate": "1GB"})
    reload(server)
    last_segment = end_position(server) // MB + 12
    while end_position(server) // MB < last_segment:
        emit(server, MB // 4)
    server.sql(INSERT)
    assert row_count(server) == 1
    assert shutil.disk_usage(disk.path).free < MB


def test_terminated_worker_is_survived(make_server):
    server = make_server(QUIET | {"walspeed.preallocate": "2MB"})
    wait_for_spares(server, 2)
    pid = worker_pid(server)
    with server.connect() as session, counting(server) as moved:
        os.kill(pid, signal.SIGTERM)
        wait_until(lambda: worker_pid(server) != pid, "the worker has gone")
        emit(server, 4 * MB)
        session.execute(INSERT)  # a crash restart would have ended the session
    assert moved["segments_created_inline"] + moved["segments_preallocated"] >= 2
    restart(server, mode="immediate")
    assert row_count(server) == 1


def test_standby_keeps_segments_ready(make_server, make_standby):
    primary = make_server()
    standby = make_standby(primary, {"walspeed.preallocate": "4MB"})
    for _ in range(2):
        end = emit(primary, 3 * MB)
        primary.sql(INSERT)
        wait_for_replay(primary, standby)
        wait_for_spares(standby, 4, end)
    assert engine(standby)["segments_preallocated"] >= 4
    assert row_count(standby) == 2


@pytest.mark.parametrize("archive_mode", ["on", "always"])
def test_promotion_archives_no_spare_of_the_old_timeline(make_server, make_standby, archive_mode):
    primary = make_server()
    settings = ARCHIVING | {"archive_mode": archive_mode, "walspeed.preallocate": "6MB"}
    standby = make_standby(primary, settings)
    end = emit(primary, MB)
    wait_for_replay(primary, standby)
    wait_for_spares(standby, 6, end)
    standby.sql("SELECT pg_promote(wait_seconds => 300)")

    # Checkpoints offer the archiver every segment that they are about to remove.
    for _ in range(2):
        emit(standby, 5 * MB)
        standby.sql("CHECKPOINT")
        standby.sql(INSERT)
        archive_everything(standby)
    assert Wal(standby).files_after(end + MB) == []
    archive = standby.work / "archive"
    blank = [name for name in archived(standby) if (archive / name).read_bytes()[:2] == bytes(2)]
    assert blank == []


def test_no_spare_appears_on_a_timeline_that_has_sent_nothing(make_server, make_standby):
    primary = make_server()
    standby = make_standby(primary, {"wal_retrieve_retry_interval": "50ms"})
    primary.sql(INSERT)
    wait_for_replay(primary, standby)
    primary.stop()
    stopped = "SELECT count(*) = 0 FROM pg_stat_activity WHERE backend_type = 'walreceiver'"
    wait_until(lambda: standby.scalar(stopped), "the stream has ended")
    fork = standby.scalar("SELECT pg_last_wal_receive_lsn()")
    (standby.data / "pg_wal/00000002.history").write_text(f"1\t{fork}\telsewhere\n")
    wait_for_log(standby, "new target timeline is 2")

    # The new primary never answers, so the receiver stays "streaming".
    with socket.socket(socket.AF_UNIX) as silent:
        silent.bind(f"{standby.work}/.s.PGSQL.1")
        os.chmod(silent.getsockname(), 0o777)
        silent.listen()
        alter_system(standby, "primary_conninfo", f"host={standby.work} port=1")
        with silent.accept()[0]:
            time.sleep(1.5)  # several rounds of the worker
            assert Wal(standby, timeline=2).files() == []
            standby.sql("SELECT pg_promote(wait_seconds => 300)")
    assert row_count(standby) == 1
