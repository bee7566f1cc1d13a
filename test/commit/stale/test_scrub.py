"""Records past the end of WAL are erased at startup, and nothing else is."""

import re

import pytest

from support.modes import assert_harm_unless_none
from support.ring.steps import pg_walspeed, refusal
from support.servers import (
    FAILING_ARCHIVE,
    INSERT,
    KB,
    MB,
    commit,
    cut_power,
    engine,
    restart,
    row_count,
)
from support.stale import COMMITS, SETTINGS, crash_with_tail, give_up, salvage_directories
from support.wal import PAGE, SECTOR, Wal, emit, end_position, round_up
from walspeed_harness import builds


def assert_saved_and_erased(server, tail):
    assert row_count(server) == 0
    assert tail.wal.is_zero(round_up(end_position(server), PAGE), round_up(tail.end, PAGE))
    assert tail.is_intact_in(tail.salvaged())
    assert engine(server)["stale_bytes_erased"] > 0


@pytest.mark.parametrize(
    ("build", "settings", "drained", "returns"),
    [
        ("check", {}, False, False),
        ("check", {"walspeed.engine": "stock"}, False, False),
        ("check", {"walspeed.debug_fault": "no_scrub"}, False, True),
        ("stock", {}, False, True),
        ("stock", {}, True, False),
    ],
    ids=["disk engine", "stock engine", "no_scrub", "stock", "stock after a drain"],
)
def test_discarded_commit_returns_only_without_the_scrub(
    make_server, build, settings, drained, returns
):
    server = make_server(SETTINGS | settings, build=build)
    wal = Wal(server)
    server.sql("CHECKPOINT")
    hole = wal.fill_to_next(PAGE, 4 * SECTOR)
    last_start = wal.fill_to(hole + 512 * KB)
    boundary = wal.fill_to_next(PAGE)
    server.sql(INSERT)
    server.stop("immediate")
    wal.lose_sector(hole)
    if drained:
        server.bindir = builds.bindir("check")
        assert "Erased" in pg_walspeed(server, "drain")
        server.bindir = builds.bindir(build)
    server.start()
    assert row_count(server) == 0

    # New WAL happens to end with a record just where the one before the lost commit was.
    wal.fill_to(last_start)
    wal.fill_to(boundary)
    restart(server, mode="immediate")
    assert row_count(server) == int(returns)


@pytest.mark.parametrize("fault", ["none", "no_scrub_flush"])
def test_erasure_survives_a_power_cut(make_server, make_simdisk, fault):
    disk = make_simdisk(size="64M")
    server = make_server(SETTINGS, disk=disk)

    def records_come_back():  # unless the kernel has happened to write the zeros
        restart(server)
        tail = crash_with_tail(server, 2 * MB)  # in a file that nothing else will flush
        tail.wal.lose_sector(tail.hole)
        disk.sync()
        server.start({"walspeed.debug_fault": fault})
        cut_power(server, disk)
        return not tail.wal.is_zero(tail.start, tail.end)

    assert_harm_unless_none(fault, records_come_back)


def test_scrub_follows_records_for_more_than_16_mb(make_server):
    """Stock can leave that much unflushed in one large segment."""
    server = make_server(SETTINGS | {"walspeed.preallocate": 0}, segment_mb=64)
    tail = crash_with_tail(server, 20 * MB, segment_mb=64)
    tail.wal.lose_sector(tail.hole)
    server.start()
    assert_saved_and_erased(server, tail)
    assert tail.salvaged().count("Transaction/COMMIT", tail.start, tail.end) == COMMITS


@pytest.mark.quick
def test_records_on_a_page_that_lost_its_header_are_found(make_server):
    server = make_server(SETTINGS)
    tail = crash_with_tail(server, SECTOR, hole_offset=0)
    assert tail.end < tail.hole + PAGE
    tail.wal.lose_sector(tail.hole)
    server.start()
    assert row_count(server) == 0
    assert tail.is_intact_in(tail.salvaged())
    assert not tail.is_intact_in(tail.wal)


def test_records_behind_a_missing_segment_are_found(make_server):
    server = make_server(SETTINGS)
    tail = crash_with_tail(server, 2 * MB)
    tail.wal.files_after(tail.hole)[0].unlink()
    server.start()
    assert_saved_and_erased(server, tail)


def test_fragment_of_a_record_that_was_cut_short_stays(make_server):
    server = make_server(SETTINGS)
    tail = crash_with_tail(server, 3 * MB)
    cut = round_up(tail.hole, MB) + MB + 5 * PAGE
    fragment = tail.wal.read(tail.hole, cut)
    tail.wal.lose_sector(cut)
    server.start()
    assert_saved_and_erased(server, tail)
    unchanged = tail.wal.read(tail.hole, cut) == fragment
    assert unchanged
    assert tail.wal.records(cut, emit(server, 0))[0].kind == "XLOG/OVERWRITE_CONTRECORD"


def test_erased_segments_are_withdrawn_from_the_archiver(make_server):
    server = make_server(FAILING_ARCHIVE)
    wal = Wal(server)
    hole = round_up(end_position(server), MB) + MB
    end = emit(server, 5 * MB)
    server.stop("immediate")

    def is_ready(position):
        return (wal.directory / "archive_status" / f"{wal.file(position).name}.ready").exists()

    erased = range(hole, end - MB, MB)
    assert all(map(is_ready, erased))
    wal.lose_sector(hole)
    give_up(server)
    server.start()
    assert not any(map(is_ready, erased))
    assert is_ready(hole - MB)


@pytest.mark.parametrize("mode", ["fast", "immediate"])
def test_recycled_segments_are_not_taken_for_stale_records(make_server, mode):
    server = make_server({"walspeed.preallocate": 0})
    wal = Wal(server)
    commits = 0
    for size in [3 * MB, 8 * MB]:  # the second runs through what the first has left
        commits += commit(server)
        emit(server, size)
        server.sql("CHECKPOINT")
        next_segment = round_up(end_position(server) + 1, MB)
        assert not wal.is_zero(next_segment, next_segment + PAGE), "nothing was recycled"
        restart(server, mode=mode)
    assert row_count(server) == commits
    assert salvage_directories(server) == []


def test_unreadable_sector_past_the_end_is_overwritten(make_server, make_simdisk):
    disk = make_simdisk(size="64M")
    server = make_server(SETTINGS, disk=disk)
    tail = crash_with_tail(server, 64 * KB)
    bad = round_up(tail.end, PAGE) + 4 * PAGE
    disk.sync()
    disk.fail_reads(tail.wal.file(bad), bad % MB)
    server.start()
    assert "cannot be read, and are being overwritten" in server.log_text()
    emit(server, 16 * PAGE)
    server.sql(INSERT)
    cut_power(server, disk)
    server.start()
    assert row_count(server) == COMMITS + 1


def test_unreadable_sector_stops_startup_with_nothing_erased(make_server, make_simdisk):
    disk = make_simdisk(size="64M")
    server = make_server(SETTINGS, disk=disk)
    tail = crash_with_tail(server, 3 * MB)
    bad = round_up(tail.hole, MB) + MB + 64 * PAGE
    disk.sync()
    disk.fail_reads(tail.wal.file(bad), bad % MB)
    assert re.search(f"FATAL: .*could not read.*{tail.wal.file(bad).name}", refusal(server))

    disk.heal()
    server.start()
    assert row_count(server) == COMMITS
