"""PostgreSQL's own statistics and wait events tell the truth about the engine."""

import pytest

from support.servers import (
    BUFFERED,
    DIRECT,
    INSERT,
    KEEP_WAL,
    MB,
    QUIET,
    assert_come_to_agree,
    commit,
    commit_until,
    committing,
    engine,
    restart_with_no_statistics,
    wait_until,
)
from support.wal import Wal, emit, parse_lsn

DIRECT_FDATASYNC = DIRECT | {"wal_sync_method": "fdatasync"}
OTHER_CLIENTS = "SELECT count(*) - 1 FROM pg_stat_activity WHERE backend_type = 'client backend'"


def test_pg_stat_wal_agrees_with_pg_waldump_on_padded_wal(make_slow_server):
    server = make_slow_server(QUIET | KEEP_WAL)
    restart_with_no_statistics(server)
    start = parse_lsn(server.scalar("SELECT checkpoint_lsn FROM pg_control_checkpoint()"))
    commit_until(server, "padding_records")

    def measure():
        _, *records = Wal(server).records(start, emit(server, 0))
        wait_until(lambda: server.scalar(OTHER_CLIENTS) == 0, "sessions have reported")
        reported = server.sql("SELECT wal_records, wal_bytes FROM pg_stat_wal")
        return reported, [(len(records), sum(record.length for record in records))]

    assert_come_to_agree(measure)


def assert_pg_stat_io_agrees(server, fsyncs_a_write):
    def measure():
        [reported] = server.sql(
            "SELECT sum(writes), sum(write_bytes), sum(fsyncs) FROM pg_stat_io "
            "WHERE object = 'wal' AND context = 'normal'"
        )
        row = engine(server)
        return reported, (row["writes"], row["write_bytes"], row["writes"] * fsyncs_a_write)

    assert_come_to_agree(measure)


@pytest.mark.parametrize(
    ("path", "fsyncs_a_write"),
    [({}, 1), (BUFFERED, 1), (DIRECT, 0), ({"fsync": False}, 0)],
    ids=["default", "fdatasync", "open_datasync", "no fsync"],
)
def test_pg_stat_io_agrees_with_the_counters(make_server, path, fsyncs_a_write):
    server = make_server(QUIET | path | {"wal_buffers": "256kB"})
    restart_with_no_statistics(server)
    commit(server)
    emit(server, 3 * MB)
    assert_pg_stat_io_agrees(server, fsyncs_a_write)
    assert engine(server)["write_bytes"] > 3 * MB


def test_pg_stat_io_agrees_while_pages_are_zeroed_ahead(make_slow_server):
    server = make_slow_server(QUIET)
    restart_with_no_statistics(server)
    commit_until(server, "overlapped_writes")
    assert_pg_stat_io_agrees(server, fsyncs_a_write=0)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("disk-block", {}),
        ("disk-block", DIRECT_FDATASYNC),
        ("ring-block", DIRECT_FDATASYNC),
        pytest.param("disk-block", BUFFERED, marks=pytest.mark.long),
        pytest.param("mapped-msync", {}, marks=pytest.mark.long),
        pytest.param("stock-block", {}, marks=pytest.mark.long),
    ],
)
def test_a_slow_disk_shows_in_the_time_of_fsyncs(make_engine_server, make_simdisk, name, settings):
    """With no cache to flush, a direct write leaves its fdatasync nothing to wait for."""
    disk = make_simdisk(size="96M", cache="none", write_us=5000)
    if name == "ring-block":
        settings = settings | {"walspeed.ring_directory": disk.path / "rings"}
    server = make_engine_server(name, QUIET | settings | {"track_wal_io_timing": True}, disk=disk)
    with server.connect() as connection:
        for _ in range(20):
            connection.execute(INSERT)
        connection.execute("SELECT pg_stat_force_next_flush()")
        [(fsyncs, fsync_ms)] = connection.execute(
            "SELECT fsyncs, fsync_time FROM pg_stat_get_backend_io(pg_backend_pid()) "
            "WHERE object = 'wal' AND context = 'normal'"
        )
    assert fsyncs >= 10  # the WAL writer may have made a few
    assert fsync_ms >= 4 * fsyncs  # the disk is never faster than 5 ms


@pytest.mark.parametrize(
    ("path", "event", "other"),
    [(DIRECT_FDATASYNC, "WalSync", "WalWrite"), (DIRECT, "WalWrite", "WalSync")],
    ids=["fdatasync", "open_datasync"],
)
def test_the_wait_for_the_disk_has_stocks_event(make_slow_server, path, event, other):
    server = make_slow_server(path)
    query = "SELECT wait_event FROM pg_stat_activity WHERE query ^@ 'INSERT'"
    seen = set()

    def all_seen():
        seen.update(name for (name,) in server.sql(query))
        return {event, "WalspeedFlush"} <= seen

    with committing(server):
        wait_until(all_seen, "each wait event is seen")
    assert other not in seen
    assert server.sql("SELECT type FROM pg_wait_events WHERE name = 'WalspeedFlush'") == [
        ("Extension",)
    ]
