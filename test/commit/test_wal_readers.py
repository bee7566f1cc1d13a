"""Parts of the server that read WAL back: two-phase commit and the summarizer."""

from pathlib import Path

import pytest

from support.servers import (
    INSERT,
    KEEP_WAL,
    MB,
    QUIET,
    WIDE_INSERT,
    both_write_paths,
    commit,
    restart,
    row_count,
)
from support.wal import Wal, emit, end_position
from walspeed_harness.cluster import Cluster


@pytest.mark.quick
@both_write_paths
def test_prepare_record_that_spans_two_segments_is_read_back(make_server, path):
    two_phase = {"max_prepared_transactions": 5, "wal_buffers": "512kB"}
    server = make_server(path | QUIET | KEEP_WAL | two_phase)
    wal = Wal(server)

    def prepare(name):
        with server.connect() as connection:
            connection.execute(f"BEGIN; {INSERT}")
            start = wal.fill_to_next(MB, -64)
            connection.execute(f"PREPARE TRANSACTION '{name}'")
        [record] = wal.records(start, end_position(server))
        assert record.kind == "Transaction/PREPARE"
        assert record.length > 64

    prepare("in the buffers")
    server.sql("COMMIT PREPARED 'in the buffers'")
    prepare("in the files")
    emit(server, MB)
    server.sql("COMMIT PREPARED 'in the files'")
    prepare("rolled back")
    server.sql("ROLLBACK PREPARED 'rolled back'")
    prepare("before a crash")
    restart(server, mode="immediate")
    assert row_count(server) == 2
    server.sql("COMMIT PREPARED 'before a crash'")
    assert row_count(server) == 3


@both_write_paths
def test_incremental_backup_has_every_change(work, make_server, path):
    server = make_server(path | {"summarize_wal": True, "wal_buffers": "256kB"})
    commit(server, WIDE_INSERT)
    full, incremental = server.work / "full", server.work / "incremental"
    options = ["--checkpoint=fast", "--no-sync"]
    server.tool("pg_basebackup", "-D", full, *options)
    server.sql("UPDATE t SET id = 1 WHERE ctid < '(20,0)'")
    commit(server, WIDE_INSERT)
    server.tool("pg_basebackup", "-D", incremental, "-i", full / "backup_manifest", *options)

    table = Path(server.scalar("SELECT pg_relation_filepath('t')"))
    assert (incremental / table.with_name(f"INCREMENTAL.{table.name}")).exists()
    with Cluster(server.bindir, work / "restored") as restored:
        server.tool("pg_combinebackup", "--no-sync", "-o", restored.data, full, incremental)
        restored.start({"fsync": False})
        totals = "SELECT count(*), sum(id), sum(length(filler)) FROM t"
        assert restored.sql(totals) == server.sql(totals)
    assert "ERROR" not in server.log_text()  # the summarizer would have started over
