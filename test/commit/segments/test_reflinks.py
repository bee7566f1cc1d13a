"""On XFS, a reflink of a segment loses no commit, and slows none once the segment is reused."""

import os
import subprocess

import pytest

from support.servers import (
    DIRECT,
    MB,
    QUIET,
    WIDE_INSERT,
    commit,
    cut_power,
    direct_write_unit,
    restart,
    row_count,
)
from support.wal import PAGE, SECTOR, Wal, emit

long = pytest.mark.long

SETTINGS = DIRECT | QUIET | {"walspeed.preallocate": 0}
FILE_SYSTEM_BLOCK = 4096


def reflink_segments(server, disk):
    """Returns the copies."""
    copies = [disk.path / f"copy of {segment.name}" for segment in Wal(server).files()]
    for segment, copy in zip(Wal(server).files(), copies, strict=True):
        subprocess.run(["cp", "--reflink=always", segment, copy], check=True)
    return copies


def least_bytes_for_a_commit(server, disk):
    """The least, since the file system writes its journal now and then."""
    written = []
    for _ in range(10):
        disk.stats(reset=True)
        emit(server, 10)
        written.append(disk.stats()["bytes_written"])
    return min(written)


@pytest.mark.parametrize(
    ("settings", "copy_stays", "recycled", "buffered"),
    [
        pytest.param({}, False, True, False, id="copy gone"),
        pytest.param({}, True, False, False, id="copy stays"),
        pytest.param({"wal_recycle": True}, True, True, True, id="recycling demanded"),
    ],
)
def test_small_writes_stay_direct_in_the_segments_that_follow(
    make_server, make_simdisk, settings, copy_stays, recycled, buffered
):
    disk = make_simdisk(size="320M", fs="xfs", sector=SECTOR)
    server = make_server(SETTINGS | settings, disk=disk)
    wal = Wal(server)
    emit(server, 3 * MB)
    for copy in reflink_segments(server, disk):
        if not copy_stays:
            os.truncate(copy, 0)  # unlink() would free the blocks only later
    disk.sync()  # as the kernel's write-back would have by the time a real checkpoint ends
    server.sql("CHECKPOINT")
    assert (" 0 removed, " if recycled else " 0 recycled;") in server.log_text()

    wal.fill_to_next(MB, 64 * PAGE)
    disk.sync()
    expected = FILE_SYSTEM_BLOCK if buffered else direct_write_unit("xfs", SECTOR)
    assert least_bytes_for_a_commit(server, disk) == expected


@pytest.mark.parametrize("method", ["fdatasync", pytest.param("open_datasync", marks=long)])
def test_commits_to_a_reflinked_segment_survive_a_power_cut(make_server, make_simdisk, method):
    disk = make_simdisk(size="320M", fs="xfs", sector=SECTOR, write_us=500)
    settings = SETTINGS | {"wal_sync_method": method}
    server = make_server(settings, disk=disk)

    def commits_lost(fault):
        restart(server, settings | {"walspeed.debug_fault": fault})
        reflink_segments(server, disk)
        disk.sync()
        expected = row_count(server) + commit(server, WIDE_INSERT, each=10) + commit(server)
        cut_power(server, disk)
        server.start()
        return expected - row_count(server)

    assert commits_lost("none") == 0
    assert any(commits_lost("no_flush") for _ in range(10))
