"""pg_waldump works on a pg_wal that is mostly segments not written yet.

Given positions and no file, it takes the segment size from whichever segment the directory lists
first. Patroni calls it that way.
"""

from support.servers import MB, QUIET, restart, wait_until
from support.wal import Wal, emit, end_position, lsn_text
from walspeed_harness import builds

SPARES = 12


def assert_stock_dumps_by_position(server):
    start = end_position(server)
    end = emit(server, 0)
    wal = Wal(server)
    assert len(wal.files_after(end)) >= SPARES
    server.bindir = builds.bindir("stock")
    span = ["--start", lsn_text(start), "--end", lsn_text(end)]
    assert "LogicalMessage" in server.tool("pg_waldump", "--path", wal.directory, *span)


def test_among_segments_created_ahead(make_server):
    server = make_server(QUIET | {"walspeed.preallocate": SPARES, "wal_recycle": False})
    server.sql("CHECKPOINT")
    wal = Wal(server)
    wait_until(lambda: len(wal.files_after(end_position(server))) == SPARES, "they are ready")
    assert_stock_dumps_by_position(server)


def test_among_recycled_segments_after_a_restart(make_server):
    server = make_server(QUIET | {"walspeed.preallocate": 0})
    emit(server, 13 * MB)
    restart(server)
    assert_stock_dumps_by_position(server)
