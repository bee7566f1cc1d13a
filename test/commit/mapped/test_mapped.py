"""The engine whose WAL buffers are the mapped segments."""

import re

import pytest

from support.engines import EMULATION, each_mapped, engine_settings, engines, one_mapped
from support.processes import mappings
from support.servers import (
    INSERT,
    KEEP_WAL,
    MB,
    NO_WORKER,
    QUIET,
    WIDE_INSERT,
    commit,
    commit_until_crash,
    counting,
    engine,
    fill_volume,
    promote,
    restart,
    row_count,
    wait_for_exit,
    wait_for_replay,
    wait_until,
)
from support.wal import PAGE, Wal, emit, end_position, parse_lsn, round_up
from walspeed_harness import builds

MESSAGE = "SELECT pg_logical_emit_message(true, '', repeat('x', {}))"
SLOW_WARNING = 'WARNING:  walspeed: "pg_wal" is not on persistent memory'


def recover_with_stock(server):
    server.kill()
    server.bindir = builds.bindir("stock")
    server.start()


@each_mapped
def test_stock_recovers_a_crash_and_only_msync_is_called_slow(make_engine_server, name):
    server = make_engine_server(name)
    assert (SLOW_WARNING in server.log_text()) == (name == "mapped-msync")
    commits = commit(server, WIDE_INSERT, each=60)
    recover_with_stock(server)
    assert row_count(server) == commits


@pytest.mark.parametrize("emulation", [{}, EMULATION], ids=["plain", "emulation on"])
def test_auto_does_not_pick_it_without_dax(make_server, memory, emulation):
    server = make_server(emulation, wal_dir=memory / "wal")
    assert (engine(server)["engine"], engine(server)["medium"]) == ("disk", "block")
    assert "walspeed: engine disk (chosen automatically)" in server.log_text()
    assert ('pmem_emulation" has no effect' in server.log_text()) == bool(emulation)


@one_mapped
def test_backend_maps_at_most_three_aligned_segments_and_lets_old_ones_go(make_engine_server, name):
    server = make_engine_server(name, QUIET)
    wal = Wal(server)
    with server.connect() as connection:
        pid = connection.info.backend_pid
        for size in [100, *[MB // 3] * 12, 8 * MB, 100]:
            connection.execute(MESSAGE.format(size))
            mapped = mappings(pid, wal.directory)
            assert 1 <= len(mapped) <= 3
            assert all(each.address % (2 * MB) == 0 and each.size == MB for each in mapped)

        emit(server, 3 * MB)
        connection.execute("SELECT 1")
        wait_until(lambda: not mappings(pid, wal.directory), "old segments are unmapped")


@one_mapped
def test_worker_prepares_segments_ahead(make_engine_server, name):
    server = make_engine_server(name, QUIET | {"walspeed.preallocate": "1MB"})
    first = end_position(server) // MB
    with counting(server) as moved:
        for _ in range(6):
            entered = end_position(server) // MB - first
            wait_until(lambda: engine(server)["segments_prepared"] > entered, "one is prepared")  # noqa: B023
            emit(server, MB // 2)
    assert moved["segments_prepared_inline"] == moved["segments_created_inline"] == 0


@one_mapped
@pytest.mark.parametrize(
    "settings", [{"walspeed.preallocate": 0}, NO_WORKER], ids=["0", "no worker"]
)
def test_writers_prepare_segments_if_the_worker_does_not(make_engine_server, name, settings):
    server = make_engine_server(name, QUIET | settings)
    first = end_position(server) // MB
    with counting(server) as moved:
        commits = commit(server, WIDE_INSERT, each=80)
    entered = (end_position(server) - 1) // MB - first
    assert moved["segments_prepared_inline"] == moved["segments_created_inline"] == entered >= 3
    assert engine(server)["segments_prepared"] == 0
    restart(server, mode="immediate")
    assert row_count(server) == commits


def test_startup_leaves_the_pool_to_the_worker(make_engine_server):
    pool = {"walspeed.preallocate": "10GB", "max_wal_size": "20GB"}
    server = make_engine_server("mapped-emulated", NO_WORKER | pool)
    assert Wal(server).files_after(end_position(server)) == []


@one_mapped
def test_recycled_segments_are_blank_ahead_of_the_insert_point(make_engine_server, name):
    server = make_engine_server(name, QUIET | {"walspeed.preallocate": 0})
    wal = Wal(server)
    emit(server, 4 * MB)
    server.sql("CHECKPOINT")
    start = round_up(end_position(server), MB)
    assert not wal.is_zero(start + MB // 2, start + MB)

    for end in [start + MB // 4, start + MB // 2 + 64, start + MB + MB // 2 - 64]:
        wal.fill_to(end)
        assert wal.is_zero(end, round_up(end, MB))


def test_prepared_segments_have_no_page_headers(make_engine_server):
    server = make_engine_server("mapped-emulated", QUIET | {"walspeed.preallocate": "2MB"})
    wait_until(lambda: engine(server)["segments_prepared"], "a segment is prepared")
    end = Wal(server).fill_to_next(PAGE)
    assert Wal(server).is_zero(end, end + 3 * MB)


@one_mapped
def test_concurrent_records_larger_than_the_write_window(make_engine_server, name):
    server = make_engine_server(name, QUIET | KEEP_WAL)
    start = emit(server, 0)
    script = f"{INSERT}; {MESSAGE.format(17 * MB)}; {INSERT}"
    runs = commit(server, script, clients=3, each=2)
    end = emit(server, 0)
    recover_with_stock(server)
    assert row_count(server) == 2 * runs
    assert sum(record.length > 17 * MB for record in Wal(server).records(start, end)) == runs


@one_mapped
@pytest.mark.parametrize("segment_mb", [1, 64])
def test_segment_switches_among_commits(make_engine_server, name, segment_mb):
    server = make_engine_server(name, QUIET | KEEP_WAL, segment_mb=segment_mb)
    wal = Wal(server, segment_mb=segment_mb)
    start = emit(server, 0)
    each = 10 if segment_mb == 1 else 1
    commits = commit(server, f"{INSERT}; SELECT pg_switch_wal()", clients=3, each=each)
    emit(server, 0)
    switched = parse_lsn(server.scalar("SELECT pg_switch_wal()"))
    assert wal.is_zero(switched, round_up(switched, wal.segment_size))
    commits += commit(server)
    end = emit(server, 0)
    recover_with_stock(server)
    assert row_count(server) == wal.count("Transaction/COMMIT", start, end) == commits


@one_mapped
def test_switch_record_at_the_very_end_of_a_segment(make_engine_server, name):
    server = make_engine_server(name, QUIET)
    gaps = [0, 8, 24, 32]  # the record takes 24 bytes
    for gap in gaps:
        Wal(server).fill_to_next(MB, -gap)
        server.sql("SELECT pg_switch_wal()")
        server.sql(INSERT)
    recover_with_stock(server)
    assert row_count(server) == len(gaps)


@engines("mapped-emulated")
@pytest.mark.parametrize("preallocate", [-1, 0])
def test_segments_are_never_sparse(make_engine_server, name, preallocate):
    sparse = {"wal_init_zero": False, "wal_recycle": False, "walspeed.preallocate": preallocate}
    server = make_engine_server(name, QUIET | sparse)
    commits = commit(server, WIDE_INSERT)
    server.sql("SELECT pg_switch_wal()")
    assert Wal(server).file(emit(server, 0)).stat().st_blocks * 512 >= MB
    restart(server, mode="immediate")
    assert row_count(server) == commits


@one_mapped
def test_promoted_standby_of_stock_takes_it_up(make_server, make_standby, memory, name):
    primary = make_server(KEEP_WAL)
    primary.bindir = builds.bindir("stock")  # only now, so that the standby has the view
    restart(primary)
    wal_dir = memory / "wal" if name == "mapped-emulated" else None
    standby = make_standby(primary, engine_settings(name, memory), wal_dir=wal_dir)
    commits = commit(primary, WIDE_INSERT)
    wait_for_replay(primary, standby)

    promote(standby)
    with counting(standby) as moved:
        more = commit(standby, WIDE_INSERT)
    assert moved["commits"] > 0
    assert engine(standby)["engine"] == "mapped"
    recover_with_stock(standby)
    assert row_count(standby) == commits + more


@pytest.mark.parametrize("wal_init_zero", [True, False])
def test_full_volume_is_a_clear_error_and_loses_nothing(
    small_tmpfs, make_engine_server, wal_init_zero
):
    settings = {"restart_after_crash": False, "wal_init_zero": wal_init_zero}
    server = make_engine_server("mapped-emulated", QUIET | settings, wal_dir=small_tmpfs / "wal")
    wait_until(lambda: engine(server)["segments_prepared"], "a segment is prepared")
    ballast = fill_volume(small_tmpfs)
    with server.connect() as connection:
        acknowledged = commit_until_crash(connection)
    wait_for_exit(server)
    assert re.search('PANIC: .*"pg_wal/.*: No space left on device', server.log_text())
    assert "bus error" not in server.log_text().lower()

    ballast.unlink()
    server.start()
    assert row_count(server) == acknowledged > 0
