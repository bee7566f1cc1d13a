"""What may happen to a page between its copy and its write. An injection point forces the order."""

import psycopg
import pytest

from support.injection import InjectionPoints
from support.modes import DIRECT, with_fault
from support.servers import QUIET, restart, wait_for_replay, wait_until

POINT = "buffers-held"
SMALL_POOL = {"shared_buffers": "4MB"}
NO_BGWRITER = {"bgwriter_lru_maxpages": 0}
FILL = "INSERT INTO t SELECT generate_series(1, {}), repeat('x', 5000)"  # a page for each row
REDO_WAIT = "SELECT wait_event FROM pg_stat_activity WHERE backend_type = 'startup'"
BUFFERS = """
    SELECT relblocknumber FROM pg_buffercache
    WHERE relfilenode = pg_relation_filenode('t') AND relforknumber = 0"""


@pytest.fixture
def points(work):
    return InjectionPoints(work, POINT)


@pytest.fixture
def hold_pages(make_server, make_standby, points):
    """hold_pages(settings): a primary, and a standby whose cleaner is stopped holding t's pages."""

    def hold(settings=None):
        primary = make_server(NO_BGWRITER)
        primary.sql("CREATE EXTENSION pg_buffercache")
        # Redo begins after all else was written, so it dirties no other table.
        standby = make_standby(primary, points.settings | SMALL_POOL | (settings or {}))

        def cleaner_is_stopped():
            primary.sql(FILL.format(300))
            wait_for_replay(primary, standby)
            return points.reached(POINT)

        wait_until(cleaner_is_stopped, "the cleaner holds pages")
        return primary, standby

    return hold


@pytest.mark.parametrize(
    "io, fault",
    [({}, "none"), (DIRECT, "none"), ({}, "forget_change")],
    ids=["buffered", "direct", "forget_change"],
)
def test_a_change_made_during_a_write_survives_eviction(hold_pages, points, io, fault):
    """Redo's change also shows that the cleaner holds no content lock while it writes."""
    primary, standby = hold_pages(io | with_fault(fault))
    held = [f"({block},1)" for (block,) in standby.sql(f"{BUFFERS} AND pinning_backends > 0")]
    assert held
    primary.sql("DELETE FROM t WHERE ctid = ANY (%s::tid[])", [held])
    wait_for_replay(primary, standby)
    points.detach(POINT)

    def evicted():
        standby.sql("SELECT pg_buffercache_evict_relation('t')")
        return not standby.sql(BUFFERS)

    wait_until(evicted, "no page of the table is in a buffer")
    revived = standby.scalar("SELECT count(*) FROM t WHERE ctid = ANY (%s::tid[])", [held])
    assert revived == (0 if fault == "none" else len(held))


def test_a_drop_waits_for_a_write(hold_pages, points):
    primary, standby = hold_pages()
    file = standby.data / standby.scalar("SELECT pg_relation_filepath('t')")
    primary.sql("DROP TABLE t")
    wait_until(lambda: standby.scalar(REDO_WAIT) == "BufferIo", "redo waits for the write")
    assert file.stat().st_size > 0
    points.detach(POINT)
    wait_for_replay(primary, standby)
    assert not file.exists()
    assert "ERROR" not in standby.log_text()


def test_a_failed_write_names_its_blocks_and_leaves_them_dirty(make_server):
    server = make_server(NO_BGWRITER | QUIET)
    server.sql("CREATE EXTENSION pg_buffercache")
    server.sql(FILL.format(10))
    with server.connect() as connection:
        connection.execute("SET allow_in_place_tablespaces = on")
        connection.execute("CREATE TABLESPACE space LOCATION ''")
        path = server.scalar("SELECT pg_relation_filepath('t')")
        hidden = (server.data / path).rename(server.data / "hidden")
        with pytest.raises(psycopg.errors.UndefinedFile) as caught:
            connection.execute("ALTER TABLE t SET TABLESPACE space")
        assert caught.value.diag.context == f'writing blocks 0..9 of relation "{path}"'
        assert len(server.sql(f"{BUFFERS} AND isdirty AND pinning_backends = 0")) == 10

        # The move copies the file, so it needs this same process to write them after all.
        hidden.rename(server.data / path)
        connection.execute("ALTER TABLE t SET TABLESPACE space")
    restart(server, mode="immediate")
    assert server.scalar("SELECT sum(id) FROM t") == 55
