"""Whatever drops, copies or checkpoints a relation treats a pending page as a dirty buffer."""

import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest

from restart.held import CAUGHT_UP, Held, recover_with_stock, workers
from rigs.history import copy_tree
from rigs.replayer import children
from support import tables
from support.deadline import fail_instead_of_hanging  # noqa: F401
from support.modes import long, with_fault
from support.processes import mappings, pid_of
from support.servers import alter_system, wait_for_exit, wait_for_log, wait_until
from walspeed_harness import builds
from walspeed_harness.cluster import Cluster

FIRST, SECOND, THIRD, *OTHERS = tables.PLAIN
PREPARED = tables.PLAIN[-1]
REST = tables.ALL[3:]

REBUILDS = "catch-up-rebuilds"
STORES = "catch-up-stores-free-space"


def forks(file):
    return sorted(file.parent.glob(f"{file.name}*"))


@pytest.fixture
def background():
    """Runs what is expected to wait. A test that fails leaves that to end with its server."""
    pool = ThreadPoolExecutor()
    yield pool.submit
    pool.shutdown(wait=False)


# ---- Drops ----


@pytest.mark.parametrize("name", ["tables", long("tables-no-images")])
def test_drops_cancel_pending_pages(make_held, name):
    held = make_held(name=name)
    held.rebuild_catalogs()
    files = [held.file(each) for each in [FIRST, SECOND, f"{FIRST}_pkey", "gin_tags_idx"]]
    rebuilt = held.view()["pages_rebuilt"]
    for statement in [f"DROP TABLE {FIRST}", f"TRUNCATE {SECOND}", "DROP INDEX gin_tags_idx"]:
        before = held.pending()
        held.sql(f"BEGIN; {statement}; ROLLBACK")
        assert held.pending() == before
        with held.meeting_pending_pages(3):
            held.sql(statement)
    with held.meeting_pending_pages():
        held.sql("SELECT pg_truncate_visibility_map(%s)", [THIRD])
    assert held.view()["pages_rebuilt"] == rebuilt

    held.catch_up()
    held.sql("CHECKPOINT")
    assert [fork for file in files for fork in forks(file)] == []
    assert held.file(THIRD, "_vm").stat().st_size == 0
    assert held.scalar(f"SELECT count(*) FROM {SECOND}") == 0
    held.assert_contents([THIRD, *REST])


def test_a_drop_that_is_rolled_back_or_prepared_loses_nothing(make_held):
    held = make_held()
    held.sql(f"BEGIN; SAVEPOINT s; DROP TABLE {FIRST}; ROLLBACK TO s; COMMIT")
    for table in [SECOND, THIRD]:
        held.sql(f"BEGIN; DROP TABLE {table}; PREPARE TRANSACTION '{table}'")
    held.sql(f"ROLLBACK PREPARED '{SECOND}'")
    with held.meeting_pending_pages(20):
        held.sql(f"COMMIT PREPARED '{THIRD}'")
    with held.meeting_pending_pages(40):
        held.assert_contents([FIRST, SECOND])
    held.sql("CHECKPOINT")


def test_vacuum_truncates_and_the_table_grows_again(make_held):
    """The catch-up has yet to store the free space of the pages that go."""
    held = make_held()
    held.sql("ROLLBACK PREPARED 'left'")
    size = held.file(FIRST).stat().st_size
    with held.meeting_pending_pages(20):
        held.sql(f"DELETE FROM {FIRST} WHERE id > 100")
        held.sql(f"VACUUM {FIRST}")
    assert held.file(FIRST).stat().st_size < size / 10
    held.sql(f"INSERT INTO {FIRST} {tables.rows(101, 800)}")
    expected = tables.contents(held.cluster, [FIRST])
    size = held.file(FIRST).stat().st_size
    held.catch_up()
    held.sql("CHECKPOINT")
    assert held.file(FIRST).stat().st_size == size
    assert tables.contents(held.cluster, [FIRST]) == expected
    recover_with_stock(held.cluster)
    assert tables.contents(held.cluster, [FIRST]) == expected


def test_dropping_a_database_cancels_its_pages(make_held):
    held = make_held()
    oid = held.scalar("SELECT oid FROM pg_database WHERE datname = 'other'")
    held.rebuild("true")
    before = held.view()
    held.sql("DROP DATABASE other")
    after = held.view()
    assert after["pages_pending"] == 0
    assert after["pages_rebuilt"] - before["pages_rebuilt"] < 5 < before["pages_pending"]
    assert not (held.cluster.data / f"base/{oid}").exists()
    held.assert_contents()


def test_without_cancelling_a_drop_stops_all_checkpoints(make_held):
    held = make_held(with_fault("no_cancelling"))
    held.sql(f"DROP TABLE {FIRST}")
    with pytest.raises(psycopg.Error, match="checkpoint request failed"):
        held.sql("CHECKPOINT")
    assert "No such file or directory" in held.cluster.log_text()


def stop_the_catch_up_at(held, point):
    """It stops at a page of FIRST, as all else is done or gone."""
    held.sql("COMMIT PREPARED 'left'")
    held.sql(f"DROP TABLE {', '.join(tables.ALL[1:])}")
    held.sql(f"ALTER TABLE {FIRST} DROP CONSTRAINT {FIRST}_pkey")
    with held.cluster.connect("other") as other:
        other.execute("DROP TABLE t")
    held.rebuild("true", "other")
    held.rebuild(f"oid <> '{FIRST}'::regclass")
    # Its maps are done too, since a scan need not read them.
    held.sql(f"SELECT pg_prewarm('{FIRST}', 'buffer', unnest('{{vm,fsm}}'::text[]))")
    assert held.pending() > 0
    held.points.attach(point)
    held.release()
    held.points.wait_until_reached(point)


@pytest.mark.parametrize(
    ("point", "count"), [(REBUILDS, 1), (STORES, 1), long(REBUILDS, 0), long(STORES, 0)]
)
def test_a_drop_waits_for_the_catch_up_to_finish_its_page(make_held, background, point, count):
    held = make_held(workers(count))
    file = held.file(FIRST)
    stop_the_catch_up_at(held, point)
    dropping = background(held.sql, f"DROP TABLE {FIRST}")
    held.wait_for_event("WalspeedCatchUp")
    held.points.detach(point)
    dropping.result()
    wait_for_log(held.cluster, CAUGHT_UP)
    buffers = "SELECT count(*) FROM pg_buffercache WHERE relfilenode = %s"
    assert held.scalar(buffers, [file.name]) == 0
    held.sql("CHECKPOINT")
    assert forks(file) == []
    held.assert_no_crash()


def test_without_the_lock_the_catch_up_extends_a_dropped_file(make_held):
    """An assertion stops it. Without one, it would leave a dirty buffer that has no file."""
    held = make_held(with_fault("no_catch_up_lock") | {"restart_after_crash": False})
    free_space_map = held.file(FIRST, "_fsm")
    stop_the_catch_up_at(held, STORES)
    held.sql(f"DROP TABLE {FIRST}")
    assert not free_space_map.exists()
    held.points.detach(STORES)
    wait_for_exit(held.cluster)
    assert re.search(r'failed Assert\("InRecovery"\).*xlogutils', held.cluster.log_text())


def test_a_session_waits_for_the_page_that_a_worker_has(make_held, background):
    held = make_held()
    stop_the_catch_up_at(held, REBUILDS)
    reading = background(held.assert_contents, [FIRST])
    held.wait_for_event("BufferIo")
    held.points.detach(REBUILDS)
    reading.result()


# ---- Copies and changes ----

REWRITES = [
    "ALTER TABLE {0} SET TABLESPACE space",
    "ALTER INDEX {0}_pkey SET TABLESPACE space",
    "VACUUM FULL {0}",
    "CLUSTER {0} USING {0}_pkey",
    "REINDEX TABLE {0}",
    "REINDEX TABLE CONCURRENTLY {0}",
    "CREATE INDEX ON {0} (word)",
    "ALTER TABLE {0} ALTER number TYPE bigint",
    "UPDATE {0} SET id = id",
]


@pytest.mark.parametrize("name", ["tables", long("tables-no-images")])
def test_copies_have_the_pending_pages(make_held, name):
    held = make_held(name=name)
    held.sql("ROLLBACK PREPARED 'left'")
    held.rebuild_catalogs()
    for statement, table in zip(REWRITES, tables.PLAIN, strict=False):
        with held.meeting_pending_pages(3):
            held.sql(statement.format(table))
    with held.meeting_pending_pages(20):
        held.sql("CREATE DATABASE copied TEMPLATE other STRATEGY wal_log")
    for _ in range(2):
        held.assert_contents()
        assert tables.other_contents(held.cluster, "copied") == held.notes["other"]
        held.cluster.tool("pg_amcheck", "--schema=public", "--heapallindexed")
        recover_with_stock(held.cluster)


def test_without_a_rebuild_a_moved_table_has_old_rows(make_held):
    held = make_held(with_fault("no_rebuild_for_copy"))
    held.sql(f"ALTER TABLE {FIRST} SET TABLESPACE space")
    [(rows, _)] = held.sql(tables.digest(FIRST))
    assert rows == tables.ROWS != held.notes["contents"][FIRST][0]


def cancel_a_move(held, background, table):
    """The session stands at the table's first page, and heeds the request some pages later."""
    held.points.attach(STORES)
    with held.cluster.connect() as connection:
        moving = background(connection.execute, f"ALTER TABLE {table} SET TABLESPACE space")
        held.points.wait_until_reached(STORES)
        held.sql("SELECT pg_cancel_backend(%s)", [connection.info.backend_pid])
        held.points.detach(STORES)
        with pytest.raises(psycopg.errors.QueryCanceled):
            moving.result()


@pytest.mark.parametrize(
    ("checkpoint", "build"),
    [(False, "check"), (True, "stock"), long(False, "stock"), long(True, "check")],
)
def test_a_move_that_is_given_up_loses_nothing(make_server, background, checkpoint, build):
    """Of each pair of tables, one is used before the next crash, and one is left alone."""
    cancelled, rolled_back = ["cancelled0", "cancelled1"], ["rolled_back0", "rolled_back1"]
    names, used = cancelled + rolled_back, [cancelled[0], rolled_back[0]]
    pages = 400
    server = make_server({"allow_in_place_tablespaces": True, "max_wal_size": "128MB"})
    server.sql("CREATE TABLESPACE space LOCATION ''")
    server.sql("CREATE EXTENSION pg_prewarm")
    for table in names:
        server.sql(f"CREATE TABLE {table} (id int, filler char(1900))")
    server.sql("CHECKPOINT")
    for table in names:
        server.sql(f"INSERT INTO {table} SELECT generate_series(1, {4 * pages}), ''")
    expected = tables.contents(server, names)
    server.kill()
    held = Held(server)
    held.rebuild_catalogs()

    for table in cancelled:
        before = held.pending()
        cancel_a_move(held, background, table)
        assert 0 < before - held.pending() < pages
    for table in rolled_back:
        with held.meeting_pending_pages(pages):
            move = f"ALTER TABLE {table} SET TABLESPACE space"
            held.sql(f"BEGIN; {move}; DELETE FROM {table}; ROLLBACK")
    with held.meeting_pending_pages():
        assert tables.contents(server, used) == {table: expected[table] for table in used}
    for table in used:
        held.sql(f"UPDATE {table} SET id = -id WHERE id % 100 = 0")
    expected |= tables.contents(server, used)

    if checkpoint:
        held.sql("CHECKPOINT")
    held.assert_no_crash()
    server.kill()
    server.bindir = builds.bindir(build)
    server.start()
    assert tables.contents(server, names) == expected
    assert server.sql("SELECT relname FROM pg_class WHERE reltablespace >= 16384") == []


def test_new_rows_meet_the_pending_ones(make_held):
    held = make_held()
    with held.meeting_pending_pages(), pytest.raises(psycopg.errors.UniqueViolation):
        held.sql(f"INSERT INTO {FIRST} VALUES ({tables.ROWS + 500})")
    with held.meeting_pending_pages():
        assert held.scalar("SELECT nextval('counter')") > held.notes["counter"]
    with held.meeting_pending_pages():
        held.sql(f"INSERT INTO {SECOND} {tables.rows(10_001, 13_000)}")
    held.catch_up()
    [kept] = held.sql(f"{tables.digest(SECOND)} WHERE id <= 10000")
    assert kept == held.notes["contents"][SECOND]
    assert held.scalar(f"SELECT count(*) FROM {SECOND} WHERE id > 10000") == 3000


@pytest.mark.parametrize("end", ["COMMIT", long("ROLLBACK")])
def test_a_transaction_prepared_before_the_crash_ends(make_held, end):
    held = make_held()
    held.sql(f"{end} PREPARED 'left'")
    with held.meeting_pending_pages(10):
        left = held.scalar(f"SELECT count(*) FROM {PREPARED} WHERE id > {tables.ROWS}")
    assert left == (0 if end == "COMMIT" else 600)


def test_freed_space_reaches_the_map(make_held):
    held = make_held(name="tables-no-images")
    free = "SELECT avail FROM pg_freespace('btree') WHERE blkno = 11"
    assert held.scalar(free) < 2000
    held.catch_up()
    assert held.scalar(free) > 4000


@pytest.mark.long
def test_the_status_of_transactions_may_be_removed(make_held):
    """VACUUM reads only what the visibility map sends it to, so pages stay pending."""
    held = make_held()
    held.sql("ROLLBACK PREPARED 'left'")
    held.sql("CREATE EXTENSION xid_wraparound; SELECT consume_xids(1100000)")
    held.sql("ALTER DATABASE template0 ALLOW_CONNECTIONS true")
    with held.meeting_pending_pages(500):
        for database in ["template0", "other", "postgres"]:
            with held.cluster.connect(database) as connection:
                connection.execute("VACUUM (FREEZE, INDEX_CLEANUP off)")
    assert not (held.cluster.data / "pg_xact/0000").exists()
    held.assert_contents()
    held.cluster.tool("pg_amcheck", "--schema=public", "--heapallindexed")


# ---- Checkpoints ----


@pytest.mark.parametrize(
    "statement",
    [
        pytest.param("CHECKPOINT", marks=pytest.mark.quick),
        long("CREATE DATABASE copied TEMPLATE other STRATEGY file_copy"),
        long("ALTER DATABASE other SET TABLESPACE space"),
        long("SELECT pg_backup_start('', true); SELECT pg_backup_stop(false)"),
    ],
)
def test_a_checkpoint_first_rebuilds_every_page(make_held, statement):
    held = make_held()
    held.sql(statement)
    assert held.pending() == 0
    recover_with_stock(held.cluster)
    held.assert_contents()
    database = "copied" if "copied" in statement else "other"
    assert tables.other_contents(held.cluster, database) == held.notes["other"]


def test_without_the_wait_a_checkpoint_loses_commits(make_held):
    held = make_held(with_fault("no_checkpoint_wait"))
    held.sql("CHECKPOINT")
    assert held.pending() > 0
    recover_with_stock(held.cluster)
    assert held.scalar(f"SELECT count(*) FROM {FIRST} WHERE id > {tables.ROWS}") == 0


@pytest.mark.parametrize(("mode", "count"), [("fast", 1), long("immediate", 1), long("fast", 0)])
def test_only_an_immediate_shutdown_leaves_pages_pending(make_held, mode, count):
    held = make_held(workers(count))
    held.cluster.stop(mode)
    assert (CAUGHT_UP in held.cluster.log_text()) == (mode == "fast")
    recover_with_stock(held.cluster)
    assert held.cluster.log_text().count("redo starts") == (1 if mode == "fast" else 2)
    held.assert_contents()


@pytest.mark.long
def test_a_base_backup_has_the_pending_pages(make_held, work):
    held = make_held()
    with Cluster(builds.bindir("stock"), work / "restored") as restored:
        held.cluster.tool("pg_basebackup", "-D", restored.data, "-cfast", "--no-sync")
        restored.start()
        assert tables.contents(restored) == held.expected()


@pytest.mark.long
def test_replay_repairs_a_snapshot_of_the_files(make_held, work):
    held = make_held()
    with held.meeting_pending_pages(20):
        held.sql(f"UPDATE {FIRST} SET number = 0")
    expected = held.expected() | tables.contents(held.cluster, [FIRST])
    with Cluster(builds.bindir("stock"), work / "snapshot") as copy:
        held.cluster.freeze()
        copy_tree(held.cluster.data, copy.data)
        held.cluster.kill()
        (copy.data / "postmaster.pid").unlink()
        copy.start()
        assert tables.contents(copy) == expected


def test_the_waiting_checkpointer_does_its_other_work(make_held, background):
    """Its queue has as many entries as there are buffers, and each drop needs one."""
    held = make_held({"shared_buffers": "512kB"})
    held.sql("""
        DO $$ BEGIN FOR i IN 1..100 LOOP
            CREATE TABLE brief (); COMMIT; DROP TABLE brief; COMMIT;
        END LOOP; END $$""")

    # Only the checkpointer tells commits that they are to wait for a standby, or no longer.
    with held.cluster.connect() as connection:
        alter_system(held.cluster, "synchronous_standby_names", "*")
        waiting = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'"

        def commit_until_one_waits():
            while connection.execute("SHOW synchronous_standby_names").fetchone() != ("",):
                connection.execute("SELECT pg_logical_emit_message(true, '', '')")

        committing = background(commit_until_one_waits)
        wait_until(lambda: held.sql(waiting), "a commit waits for a standby")
        alter_system(held.cluster, "synchronous_standby_names", None)
        committing.result()
    assert held.pending() > 0


# ---- The workers ----


def test_the_catch_up_ends_though_a_worker_is_terminated(make_held):
    held = make_held()
    held.points.attach(REBUILDS)
    held.release()
    held.points.wait_until_reached(REBUILDS)
    os.kill(pid_of(held.cluster, "walspeed rebuilder"), signal.SIGTERM)
    held.points.detach(REBUILDS)
    wait_for_log(held.cluster, "checkpoint complete")
    assert held.pending() == 0
    held.assert_no_crash()
    recover_with_stock(held.cluster)
    held.assert_contents()


@pytest.mark.parametrize("count", [2, long(0)])
def test_nothing_is_left_behind(make_held, count):
    """A segment that is open or mapped would take up space after its removal."""
    held = make_held(workers(count))
    wal = held.cluster.data / "pg_wal"
    with held.cluster.connect() as idle:
        with held.meeting_pending_pages(20):
            idle.execute(f"SET enable_indexonlyscan = off; SELECT count(*) FROM {FIRST}")
        descriptors = Path(f"/proc/{idle.info.backend_pid}/fd")
        newest = held.scalar("SELECT pg_walfile_name(pg_current_wal_lsn())")
        opened = [each.resolve() for each in descriptors.iterdir()]
        assert [file for file in opened if file.parent == wal and file.name < newest] == []
        held.catch_up()
        wait_for_log(held.cluster, "checkpoint complete")
        wait_until(lambda: not children(held.cluster, "rebuilder"), "the workers have exited")
        for pid in [idle.info.backend_pid, pid_of(held.cluster, "checkpointer")]:
            assert mappings(pid, wal) == []

    descriptors = Path(f"/proc/{held.cluster.pid}/fd").iterdir()
    [index] = (each for each in descriptors if "walspeed restart" in os.readlink(each))
    assert index.stat().st_blocks == 0


@pytest.mark.long
def test_a_server_of_ours_that_crashes(make_server):
    """The histories are stock's. This one is walspeed's own."""
    server = make_server({"checkpoint_timeout": "1d"})
    tables.create(server, FIRST)
    with server.connect() as connection:
        tables.change(connection, FIRST)
    expected = tables.contents(server, [FIRST])
    server.kill()
    held = Held(server)
    with held.meeting_pending_pages(50):
        assert tables.contents(server, [FIRST]) == expected
