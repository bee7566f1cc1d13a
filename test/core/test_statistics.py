"""PostgreSQL's own statistics and wait events tell the truth about the engine."""

import pytest

from support.servers import (
    BUFFERED,
    DIRECT,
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
    ("path", "fsyncs_a_write"), [(BUFFERED, 1), (DIRECT, 0)], ids=["fdatasync", "open_datasync"]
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


def test_wait_events_name_the_write_the_flush_and_the_wait_for_another(make_server, make_simdisk):
    disk = make_simdisk(size="64M", write_us=3000, flush_us=3000)
    server = make_server(DIRECT | {"wal_sync_method": "fdatasync"}, disk=disk)
    unseen = {("IO", "WalWrite"), ("IO", "WalSync"), ("Extension", "WalspeedFlush")}
    query = "SELECT wait_event_type, wait_event FROM pg_stat_activity WHERE query ^@ 'INSERT'"

    def all_seen():
        unseen.difference_update(server.sql(query))
        return not unseen

    with committing(server):
        wait_until(all_seen, "each wait event is seen")
    assert server.sql("SELECT type FROM pg_wait_events WHERE name = 'WalspeedFlush'") == [
        ("Extension",)
    ]
