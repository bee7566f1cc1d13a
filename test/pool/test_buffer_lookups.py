"""Look-ups leave no buffer behind. The server's own scan checks each, and is seen to notice."""

import os
from contextlib import suppress

import psycopg
import pytest

from rigs import bulk
from support.servers import (
    KB,
    QUIET,
    commit,
    committing,
    counting,
    engine,
    fill_volume,
    restart,
    wait_for_exit,
    wait_until,
)

POOL = {"shared_buffers": "128MB", "restart_after_crash": False}
MISSED = "PANIC:  look-ups missed the"
CHECKPOINTS = "SELECT num_requested FROM pg_stat_checkpointer"

STATEMENTS = {
    "drop": "DROP TABLE victim",
    "truncate": "TRUNCATE victim",
    "rewrite": "VACUUM FULL victim",
    "move": "ALTER TABLE victim SET TABLESPACE space",
    "shorten": "VACUUM victim",
}


def fill(server, pages=20):
    """Each row fills a page. The later half are dead, so that VACUUM shortens the table."""
    server.sql("DROP TABLE IF EXISTS victim")
    server.sql("CREATE TABLE victim (id int PRIMARY KEY, filler char(5000) STORAGE PLAIN)")
    server.sql(f"INSERT INTO victim SELECT generate_series(1, {pages}), 'x'")
    server.sql(f"DELETE FROM victim WHERE id > {pages // 2}")
    return server.data / server.scalar("SELECT pg_relation_filepath('victim')")


def buffers_past_the_end(server, file):
    query = "SELECT count(*) FROM pg_buffercache WHERE relfilenode = %s AND relblocknumber >= %s"
    return server.scalar(query, [int(file.name), file.stat().st_size // (8 * KB)])


@pytest.fixture
def make_pool(make_server, memory):
    def make(settings=None, space=memory):
        server = make_server(POOL | (settings or {}))
        server.sql("CREATE EXTENSION pg_buffercache")
        bulk.create_tablespace(server, space)
        if space is memory:
            server.sql("ALTER DATABASE postgres RESET default_tablespace")
        return server

    return make


def assert_caught(server, statement):
    with suppress(psycopg.Error):
        server.sql(statement)
    assert MISSED in server.log_text()
    wait_for_exit(server)


@pytest.mark.quick
@pytest.mark.parametrize("settings", [{}, QUIET], ids=["replica", "minimal"])
def test_small_relations_are_looked_up_and_large_ones_scanned_for(make_pool, settings):
    server = make_pool(settings)
    for name, statement in STATEMENTS.items():
        for pages in [1200, 20]:
            file = fill(server, pages)
            with counting(server) as moved:
                server.sql(statement)
            if pages == 20:
                assert moved["buffer_lookups"] > 0 and moved["buffer_scans"] == 0, name
            else:
                assert moved["buffer_scans"] > 0, name
            assert buffers_past_the_end(server, file) == 0, name
        if name not in ("drop", "truncate"):
            assert server.scalar("SELECT sum(id) FROM victim") == 55, name


@pytest.mark.parametrize("mode", ["serial", "instant"])
def test_buffers_that_recovery_loaded_are_found(make_pool, mode):
    server = make_pool({"walspeed.restart": mode})
    file = fill(server)
    restart(server, mode="immediate")
    server.sql("CHECKPOINT")  # which waits for every page to be rebuilt
    assert server.scalar("SELECT count(*) FROM pg_buffercache WHERE relfilenode = %s", [file.name])
    with counting(server) as moved:
        server.sql("DROP TABLE victim")
    assert (moved["buffer_lookups"], moved["buffer_scans"]) == (1, 0)
    assert buffers_past_the_end(server, file) == 0


@pytest.mark.parametrize("replay", [True, False])
def test_under_the_stock_engine_only_replay_looks_up(make_pool, replay):
    server = make_pool({"walspeed.engine": "stock", "walspeed.replay": replay})
    fill(server)
    server.sql("DROP TABLE victim")
    assert engine(server)["buffer_lookups"] == 0
    restart(server, mode="immediate")
    assert (engine(server)["buffer_lookups"] > 0) == replay
    with counting(server) as moved:
        server.sql("DROP TABLE t")
    assert (moved["buffer_lookups"], moved["buffer_scans"]) == (0, 0)


@pytest.mark.parametrize(
    "statement",
    [
        STATEMENTS["drop"],
        STATEMENTS["move"],
        "BEGIN; CREATE TABLE new AS SELECT 1; TRUNCATE new; ROLLBACK",
        "SET wal_skip_threshold = 0; CREATE TABLE new AS SELECT 1",
    ],
    ids=["drop", "flush", "truncate", "sync"],
)
def test_the_cross_check_notices_a_bound_that_is_too_low(make_pool, statement):
    server = make_pool(QUIET)
    fill(server)
    restart(server, {"walspeed.debug_fault": "low_bound", "bgwriter_lru_maxpages": 0})
    server.sql("INSERT INTO victim VALUES (0, 'x')")
    assert_caught(server, statement)


def fail_an_extension(server, file):
    ballast = fill_volume(file.resolve().parents[3])
    with pytest.raises(psycopg.errors.DiskFull, match="could not extend"):
        server.sql("INSERT INTO victim SELECT generate_series(100, 200), 'x'")
    ballast.unlink()


def read_past_the_end(server, file, setting="off"):
    server.sql("CHECKPOINT")
    server.sql("SELECT pg_buffercache_evict_relation('victim')")
    os.truncate(file, 8 * KB)
    with pytest.raises(psycopg.errors.DataCorrupted, match="could not read"):
        server.sql(
            f"SET zero_damaged_pages = {setting}; SET enable_seqscan = off; "
            "SET enable_bitmapscan = off; SELECT filler FROM victim WHERE id = 9"
        )


def read_past_the_end_zeroing(server, file):
    read_past_the_end(server, file, "on")


def cut_the_file_short(server, file):
    os.truncate(file, 8 * KB)


def remove_the_file(server, file):
    server.sql("CHECKPOINT")  # which could not sync a missing file
    server.sql("UPDATE victim SET filler = NULL")
    file.unlink()


@pytest.mark.parametrize("fault", ["none", "file_size_bound"])
@pytest.mark.parametrize(
    "mishap",
    [
        fail_an_extension,
        read_past_the_end,
        read_past_the_end_zeroing,
        cut_the_file_short,
        remove_the_file,
    ],
)
def test_buffers_beyond_the_end_of_the_file_are_dropped(make_pool, small_tmpfs, mishap, fault):
    """Another session leaves them. The fault shows that they are there."""
    settings = {"walspeed.debug_fault": fault, "bgwriter_lru_maxpages": 0}
    server = make_pool(settings, small_tmpfs)
    mishap(server, fill(server))
    if fault != "none":
        assert_caught(server, "DROP TABLE victim")
        return
    with counting(server) as moved:
        server.sql("DROP TABLE victim")
    assert (moved["buffer_lookups"], moved["buffer_scans"]) == (1, 0)
    server.sql("CHECKPOINT")


def test_nothing_is_missed_while_others_evict_and_checkpoint(make_server):
    server = make_server(QUIET | {"shared_buffers": "4MB", "wal_skip_threshold": 0})
    server.sql("INSERT INTO t SELECT generate_series(1, 100), repeat('x', 5000)")
    server.sql("CREATE TABLE large (LIKE t INCLUDING STORAGE)")
    server.sql("INSERT INTO large SELECT t.* FROM t, generate_series(1, 8)")
    mine = "mine:client_id"
    script = f"""
        BEGIN; CREATE TABLE {mine} (LIKE t INCLUDING STORAGE);
        INSERT INTO {mine} SELECT * FROM t WHERE id <= 6; END;
        DELETE FROM {mine} WHERE id > 3; VACUUM {mine};
        SELECT 1 / (sum(id) = 6)::int FROM {mine}; DROP TABLE {mine}"""
    churn = "SELECT count(*) FROM large WHERE ctid > '(0,0)' AND ctid < '(9999,0)'; CHECKPOINT"
    server.sql("ALTER DATABASE postgres SET enable_seqscan = off")
    with committing(server, churn, clients=1), counting(server) as moved:
        # Both write the same script file, so the first must have read it.
        wait_until(lambda: server.scalar(CHECKPOINTS) > 2, "the churn has begun")
        rounds = commit(server, script, clients=3, each=25)
    assert moved["buffer_lookups"] >= rounds


def test_a_flush_puts_wal_before_pages(make_pool):
    server = make_pool(QUIET | {"wal_writer_delay": "10s", "bgwriter_lru_maxpages": 0})
    fill(server)
    with server.connect() as connection, connection.transaction():
        connection.execute("UPDATE victim SET filler = 'y' WHERE id < 5")
        [(changed,)] = connection.execute("SELECT pg_current_wal_insert_lsn()")
        connection.execute(STATEMENTS["move"])
        assert server.scalar("SELECT pg_current_wal_flush_lsn() >= %s::pg_lsn", [changed])


@pytest.mark.long
def test_a_run_of_dirty_buffers_may_cross_into_the_next_file(make_pool):
    server = make_pool(QUIET | {"shared_buffers": "5GB", "wal_skip_threshold": 0})
    rows = 60000  # a page each; with fewer, so many look-ups would not pay
    first = 128 * KB + 15 - rows  # a file holds 128k blocks
    with counting(server) as moved, server.connect() as connection, connection.transaction():
        connection.execute("CREATE TABLE new (id int, filler char(5000) STORAGE PLAIN)")
        [(file,)] = connection.execute("SELECT pg_relation_filepath('new')")
        os.truncate(server.data / file, first * 8 * KB)
        connection.execute("INSERT INTO new SELECT generate_series(1, %s), 'x'", [rows])
    assert (moved["buffer_lookups"], moved["buffer_scans"]) == (1, 0)
    restart(server, mode="immediate")
    found = server.scalar(f"SELECT sum(id) FROM new WHERE ctid > '({first - 1},0)'")
    assert found == rows * (rows + 1) // 2
