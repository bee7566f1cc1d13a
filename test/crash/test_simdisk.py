"""The simulated disk loses what a real one may lose, and nothing else."""

import errno
import mmap
import os
import time
from contextlib import contextmanager

import pytest

from walspeed_harness.simdisk import SimDiskError

CHUNK = 32 << 10
CHUNKS = 40
SAVED_UP_S = 0.05  # of a cap's allowance
OLD, NEW = b"o", b"n"


@contextmanager
def direct_file(disk):
    """A file of durable OLD bytes, open for direct I/O, which leaves nothing in the page cache."""
    (disk.path / "file").write_bytes(OLD * CHUNK * CHUNKS)
    disk.sync()
    descriptor = os.open(disk.path / "file", os.O_RDWR | os.O_DIRECT)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def overwrite(descriptor, chunks=None):
    with mmap.mmap(-1, CHUNK) as aligned:
        aligned.write(NEW * CHUNK)
        for chunk in chunks or range(CHUNKS):
            os.pwrite(descriptor, aligned, chunk * CHUNK)


def after_cut(disk):
    disk.cut(1)
    disk.restore()
    return (disk.path / "file").read_bytes()


def kinds(data, size):
    """The sets of bytes that make up pieces of that size."""
    return {bytes(sorted(set(data[at : at + size]))) for at in range(0, len(data), size)}


@pytest.mark.parametrize("sector", [512, 4096])
def test_unflushed_writes_are_lost_kept_or_torn_between_sectors(make_simdisk, sector):
    disk = make_simdisk(size="32M", sector=sector)
    with direct_file(disk) as file:
        overwrite(file)
    data = after_cut(disk)
    assert kinds(data, CHUNK) == {OLD, NEW, NEW + OLD}
    assert kinds(data, sector) == {OLD, NEW}
    assert NEW + OLD in kinds(data, 2 * sector)


@pytest.mark.parametrize("fs", ["ext4", "xfs", "btrfs"])
def test_flushed_writes_survive(make_simdisk, fs):
    disk = make_simdisk(size="320M", fs=fs)
    with direct_file(disk) as file:
        overwrite(file)
        os.fdatasync(file)
    assert kinds(after_cut(disk), CHUNK) == {NEW}


def test_without_a_cache_a_completed_write_survives(make_simdisk):
    disk = make_simdisk(size="320M", fs="xfs", reflink=False, cache="none")
    with direct_file(disk) as file:
        overwrite(file)
    assert disk.stats()["flushes"] == 0
    assert kinds(after_cut(disk), CHUNK) == {NEW}


def test_a_delayed_cut_strikes_the_chosen_request(make_simdisk):
    disk = make_simdisk(size="32M", cache="none")
    with direct_file(disk) as file:
        overwrite(file, [0])  # reads whatever metadata the later writes need
        disk.cut(after=3)
        overwrite(file, [1, 2])
        assert disk.stats()["powered"] == 1
        with pytest.raises(OSError, match=os.strerror(errno.EIO)):
            overwrite(file, [3])
    assert disk.stats()["powered"] == 0


def test_only_the_next_flush_fails(make_simdisk):
    disk = make_simdisk(size="32M")
    with direct_file(disk) as file:
        overwrite(file)
        disk.fail_flush()
        with pytest.raises(OSError, match=os.strerror(errno.EIO)):
            os.fdatasync(file)
        os.fdatasync(file)


def test_a_bad_sector_fails_reads_until_it_is_healed_or_written(make_simdisk):
    disk = make_simdisk(size="32M")
    path = disk.path / "file"
    with direct_file(disk) as file, mmap.mmap(-1, CHUNK) as buffer:
        for cure, contents in [(disk.heal, OLD), (lambda: overwrite(file, [2]), NEW)]:
            disk.fail_reads(path, 2 * CHUNK + 700)
            assert os.preadv(file, [buffer], CHUNK) == CHUNK
            with pytest.raises(OSError, match=os.strerror(errno.EIO)):
                path.read_bytes()
            cure()
            assert path.read_bytes()[2 * CHUNK + 700] == ord(contents)


def seconds_to_overwrite(file):
    """The tests bound this only from below, which no load on the machine can break."""
    start = time.monotonic()
    overwrite(file)
    return time.monotonic() - start


@pytest.mark.parametrize(
    ("cap", "chunks_a_second"), [({"iops": 100}, 100), ({"mbps": 4}, (4 << 20) / CHUNK)]
)
def test_a_cap_holds_writes_back(make_simdisk, cap, chunks_a_second):
    disk = make_simdisk(size="8M", cache="none", **cap)
    with direct_file(disk) as file:
        assert seconds_to_overwrite(file) >= CHUNKS / chunks_a_second - SAVED_UP_S


def test_a_disk_in_use_can_be_capped(make_simdisk):
    disk = make_simdisk(size="8M", cache="none")
    with direct_file(disk) as file:
        disk.cap(iops=100)
        assert seconds_to_overwrite(file) >= CHUNKS / 100 - SAVED_UP_S


def test_a_stall_holds_writes_back(make_simdisk):
    disk = make_simdisk(size="8M", cache="none")
    with direct_file(disk) as file:
        disk.stall(100_000, writes=3)
        assert seconds_to_overwrite(file) >= 0.3


def test_a_disk_without_a_cache_has_no_flush_to_fail(make_simdisk):
    with pytest.raises(SimDiskError, match="gets no flushes"):
        make_simdisk(size="32M", cache="none").fail_flush()
