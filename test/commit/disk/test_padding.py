"""No-op records are bounded, optional, and harmless to every reader of WAL."""

import re

import pytest

from support.servers import (
    KEEP_WAL,
    QUIET,
    alter_system,
    commit,
    commit_until,
    engine,
    restart,
    row_count,
    wait_for_replay,
)
from support.wal import Wal, emit, end_position, flush_position
from walspeed_harness import builds


def padding_in(server, start, end):
    """The number and bytes of no-op records, by pg_waldump."""
    stats = Wal(server).dump(start, end, "--stats=record")
    assert "Transaction/COMMIT" in stats
    row = re.search(r"^XLOG/NOOP +(\d+) \(.*?\) +(\d+)", stats, re.MULTILINE)
    return (int(row[1]), int(row[2])) if row else (0, 0)


@pytest.mark.parametrize("width", [0, 300])
def test_padding_adds_at_most_30_percent_and_is_counted_truly(make_slow_server, width):
    server = make_slow_server(QUIET | KEEP_WAL)
    server.sql("VACUUM pg_class, pg_attribute, pg_proc, pg_type")
    restart(server)  # so that the WAL of setting up has earned no padding
    start = flush_position(server)
    script = f"INSERT INTO t VALUES (0, repeat('x', {width}))"
    commit_until(server, "padding_records", script)
    commit(server, script, each=100)
    counters = engine(server)
    end = emit(server, 0)

    records, size = padding_in(server, start, end)
    assert (records, size) == (counters["padding_records"], counters["padding_bytes"])
    assert size <= 0.3 * (end - start - size)


def test_setting_turns_padding_off(make_slow_server):
    server = make_slow_server(KEEP_WAL)
    commit_until(server, "padding_records")
    alter_system(server, "walspeed.padding", "off")
    start = end_position(server)
    commit(server, each=60)
    assert padding_in(server, start, emit(server, 0)) == (0, 0)


@pytest.mark.quick
def test_stock_streams_dumps_and_recovers_padded_wal(make_slow_server, make_standby):
    server = make_slow_server(KEEP_WAL)
    standby = make_standby(server, {"debug_io_direct": ""}, build="stock")
    start = end_position(server)
    commits = commit_until(server, "padding_records")
    end = emit(server, 0)
    wait_for_replay(server, standby)
    assert row_count(standby) == commits

    server.stop("immediate")
    server.bindir = builds.bindir("stock")
    assert padding_in(server, start, end) > (0, 0)
    server.start()
    assert row_count(server) == commits


def test_logical_decoding_skips_padding(make_slow_server):
    server = make_slow_server({"wal_level": "logical"})
    server.sql("SELECT pg_create_logical_replication_slot('slot', 'test_decoding')")
    commits = commit_until(server, "padding_records")
    changes = server.sql("SELECT data FROM pg_logical_slot_get_changes('slot', NULL, NULL)")
    assert [line.split()[0] for (line,) in changes] == ["BEGIN", "table", "COMMIT"] * commits
