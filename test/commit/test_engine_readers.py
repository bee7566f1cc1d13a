"""Whatever reads WAL gets it, even while it is only in a ring."""

import re
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.engines import engines
from support.processes import worker_stopped
from support.servers import (
    ARCHIVING,
    INSERT,
    KB,
    KEEP_WAL,
    MB,
    QUIET,
    WIDE_INSERT,
    alter_system,
    archive_everything,
    archived,
    commit,
    committing,
    engine,
    promote,
    restart,
    row_count,
    wait_for_replay,
    wait_until,
)
from support.wal import PAGE, Wal, emit, flush_position, lsn_text, parse_lsn
from walspeed_harness import builds
from walspeed_harness.cluster import Cluster

under_both = engines("ring-emulated", "mapped-emulated", long=["ring-block", "mapped-msync"])
under_ring = engines("ring-emulated", long=["ring-block", "mapped-emulated", "mapped-msync"])

FEW_BUFFERS = {"wal_buffers": "64kB"}
TOTALS = "SELECT count(*), sum(id), sum(length(filler)) FROM t"


@pytest.fixture
def make(make_engine_server, name):
    return lambda settings=None: make_engine_server(name, FEW_BUFFERS | KEEP_WAL | (settings or {}))


@contextmanager
def out_of_reach(server):
    """What the block writes has left the buffers. Under a ring, it is in no segment either."""
    start = emit(server, 0)
    yield
    end = emit(server, 128 * KB)
    if engine(server)["engine"] == "ring":
        assert Wal(server).is_zero(start, end)


def load(server):
    """About three segments."""
    return commit(server, WIDE_INSERT, clients=4, each=180)


def forget_walspeed(cluster):
    conf = cluster.data / "postgresql.conf"
    conf.write_text(re.sub(r"(?m)^walspeed\..*\n", "", conf.read_text()))
    cluster.bindir = builds.bindir("stock")


def assert_restores(work, server, data):
    """Stock must be able to start a backup: it may depend on no ring."""
    with Cluster(server.bindir, work / "restored", data=data) as restored:
        forget_walspeed(restored)
        restored.start({"fsync": False})
        assert restored.sql(TOTALS) == server.sql(TOTALS)


@under_both
def test_stock_standby_catches_up_and_follows(work, make):
    primary = make()
    with primary.standby(work / "standby") as standby, worker_stopped(primary):
        forget_walspeed(standby)
        with out_of_reach(primary):
            commits = load(primary)
        standby.start({"fsync": False})
        commits += load(primary)
        wait_for_replay(primary, standby)
        assert row_count(standby) == commits
    assert "ERROR" not in primary.log_text()  # the standby would have reconnected


@under_both
def test_logical_decoding(make):
    server = make({"wal_level": "logical"})
    server.sql("CREATE SEQUENCE ids")
    server.sql("SELECT pg_create_logical_replication_slot('slot', 'test_decoding')")
    insert = "INSERT INTO t VALUES (nextval('ids'), repeat('x', 4000))"
    query = r"""
        SELECT substring(data, 'id\[integer\]:(\d+)')::int
        FROM pg_logical_slot_get_changes('slot', NULL, NULL) WHERE data ^@ 'table'"""
    commits, decoded = 0, []
    with worker_stopped(server):
        for each in [1, 150, 3]:
            with out_of_reach(server):
                commits += commit(server, insert, clients=4, each=each)
            decoded += [number for (number,) in server.sql(query)]
    assert sorted(decoded) == list(range(1, commits + 1))


@under_both
def test_commit_prepared(make):
    server = make(QUIET | {"max_prepared_transactions": 5})
    with worker_stopped(server):
        with out_of_reach(server), server.connect() as connection:
            connection.execute(f"BEGIN; {INSERT}")
            Wal(server).fill_to_next(MB, -64)
            connection.execute("PREPARE TRANSACTION 'across segments'")
        server.sql("COMMIT PREPARED 'across segments'")
        with out_of_reach(server):
            server.sql(f"BEGIN; {INSERT}; PREPARE TRANSACTION 'before a checkpoint'")
        server.sql("CHECKPOINT")
        with out_of_reach(server):
            server.sql(f"BEGIN; {INSERT}; PREPARE TRANSACTION 'before a crash'")
        server.kill()
    server.start()
    assert row_count(server) == 1
    server.sql("COMMIT PREPARED 'before a checkpoint'")
    server.sql("COMMIT PREPARED 'before a crash'")
    assert row_count(server) == 3


@under_ring
def test_pg_walinspect_at_rest_and_on_the_heels_of_writers(make):
    server = make()
    server.sql("CREATE EXTENSION pg_walinspect")

    def inspect(start):
        query = """
            SELECT count(*) FILTER (WHERE record_type = 'COMMIT'), max(end_lsn)
            FROM pg_get_wal_records_info(%s, 'FFFFFFFF/FFFFFFFF')"""
        wait_until(lambda: flush_position(server) > start + 4 * PAGE, "there is more to read")
        [(count, end)] = server.sql(query, [lsn_text(start)])
        return count, parse_lsn(end)

    start = emit(server, 0)
    with worker_stopped(server):
        with out_of_reach(server):
            commits = load(server)
        seen, position = inspect(start)
    assert seen == commits

    with committing(server, WIDE_INSERT, clients=2):
        while position < start + 10 * MB:
            count, position = inspect(position)
            seen += count
    server.sql("SELECT pg_switch_wal()")
    assert seen == Wal(server).count("Transaction/COMMIT", start, position)


@under_ring
def test_pg_waldump_after_a_switch_and_after_a_stop(make):
    server = make(QUIET)
    wal = Wal(server)
    start = emit(server, 0)
    with worker_stopped(server):
        with out_of_reach(server):
            commits = load(server)
        end = parse_lsn(server.scalar("SELECT pg_switch_wal()"))
        assert wal.count("Transaction/COMMIT", start, end) == commits
    commits += commit(server)
    end = emit(server, 0)
    server.stop()
    assert wal.count("Transaction/COMMIT", start, end) == commits


@under_both
def test_archiver_gets_only_complete_segments(make):
    server = make(ARCHIVING)
    start = emit(server, 0)
    with worker_stopped(server), out_of_reach(server):
        commits = load(server)
    commits += load(server)
    end = emit(server, 0)
    archive_everything(server)

    archive = Wal(server, server.work / "archive")
    assert archive.count("Transaction/COMMIT", start, end) == commits
    assert archived(server) == [segment.name for segment in archive.files()]
    for segment in archive.files():
        assert segment.read_bytes() == (Wal(server).directory / segment.name).read_bytes()


@under_ring
def test_archive_timeout_needs_no_worker(make):
    server = make(ARCHIVING)
    archive = Wal(server, server.work / "archive")
    with worker_stopped(server):
        with out_of_reach(server):
            start = emit(server, 0)
            commits = commit(server)
            end = emit(server, 0)
        alter_system(server, "archive_timeout", "1s")
        wait_until(lambda: archive.file(end).name in archived(server), "the segment is archived")
    assert archive.count("Transaction/COMMIT", start, end) == commits


@pytest.mark.parametrize("method", ["stream", "fetch"])
@under_ring
def test_base_backup(work, make, method):
    server = make()
    backup = server.work / "backup"
    with worker_stopped(server):
        with out_of_reach(server):
            load(server)
        with committing(server, "SELECT pg_logical_emit_message(true, '', 'x')", clients=1):
            server.tool("pg_basebackup", "-D", backup, "-X", method, "-cfast", "--no-sync")
    server.tool("pg_verifybackup", backup)
    assert_restores(work, server, backup)


@under_ring
def test_summarizer_and_incremental_backup(work, make):
    server = make({"summarize_wal": True})
    full, incremental, combined = (server.work / name for name in ["full", "more", "combined"])
    options = ["-cfast", "--no-sync"]
    with worker_stopped(server):
        load(server)
        server.tool("pg_basebackup", "-D", full, *options)
        server.sql("UPDATE t SET id = 1 WHERE ctid < '(20,0)'")
        commit(server, WIDE_INSERT, each=10)
        end = lsn_text(emit(server, 128 * KB))
        read = "SELECT pending_lsn >= %s FROM pg_get_wal_summarizer_state()"
        wait_until(lambda: server.scalar(read, [end]), "the summarizer has read it all")
        server.tool("pg_basebackup", "-D", incremental, "-i", full / "backup_manifest", *options)

    table = Path(server.scalar("SELECT pg_relation_filepath('t')"))
    assert (incremental / table.with_name(f"INCREMENTAL.{table.name}")).exists()
    server.tool("pg_combinebackup", "--no-sync", "-o", combined, full, incremental)
    assert_restores(work, server, combined)
    assert "ERROR" not in server.log_text()  # the summarizer would have started over


@pytest.mark.parametrize("method", [pytest.param("stream", marks=pytest.mark.long), "fetch"])
@under_ring
def test_base_backup_of_a_standby(work, make, make_standby, method):
    primary = make()
    standby = make_standby(primary)
    load(primary)
    wait_for_replay(primary, standby)
    backup = standby.work / "backup"
    standby.tool("pg_basebackup", "-D", backup, "-X", method, "-cfast", "--no-sync")
    assert_restores(work, primary, backup)


@under_ring
def test_pg_rewind_of_a_crashed_primary(make, make_standby):
    old = make()
    new = make_standby(old)
    commits = load(old)
    wait_for_replay(old, new)
    promote(new)
    with worker_stopped(old):
        with out_of_reach(old):
            old.sql("UPDATE t SET id = 1")
        old.kill()
    commits += commit(new)

    source = f"host='{new.host}' port={new.port} dbname=postgres"
    old.tool("pg_rewind", "-D", old.data, "--source-server", source, "-R", "--no-sync")
    old.start()
    commits += commit(new)
    wait_for_replay(new, old)
    assert old.sql("SELECT count(*), sum(id) FROM t") == [(commits, 0)]
    restart(old, mode="immediate")
    promote(old)
    assert old.sql("SELECT count(*), sum(id) FROM t") == [(commits, 0)]
