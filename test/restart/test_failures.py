"""A page that cannot be rebuilt gives an error, and never its old contents or none."""

import os
import re
import signal

import psycopg
import pytest

from restart.held import OPENED, workers
from rigs.datadir import PAGE
from rigs.history import SEGMENT, segment_name
from rigs.replayer import READY
from support import everything, tables
from support.deadline import fail_instead_of_hanging  # noqa: F401
from support.modes import long
from support.processes import pid_of
from support.servers import wait_for_exit, wait_for_log, wait_until
from support.views import replay_view

TABLE = tables.PLAIN[3]
OTHERS = [table for table in tables.ALL if table != TABLE]
BLOCK = 1  # rows were deleted from it
READ = f"SELECT count(*) FROM {TABLE} WHERE ctid >= '({BLOCK},0)' AND ctid < '({BLOCK + 1},0)'"
REBUILDING = f"rebuilding block {BLOCK} of relation"


def overwrite(file, offset, data):
    """Returns what mends the file."""
    with file.open("r+b") as handle:
        handle.seek(offset)
        original = handle.read(len(data))
        handle.seek(offset)
        handle.write(data)
    return lambda: overwrite(file, offset, original)


def flip(file, offset):
    return overwrite(file, offset, bytes([file.read_bytes()[offset] ^ 1]))


def last_record_of_the_page(history, held):
    """An error there finds the page half rebuilt."""
    relation = f"1663/5/{held.file(TABLE).name}"
    dump = history.dump(f"--relation={relation}", "--fork=main", f"--block={BLOCK}")
    positions = re.findall(r"lsn: 0/(\w+)", dump)
    assert len(positions) > 5
    position = int(positions[-1], 16)
    return held.cluster.data / "pg_wal" / segment_name(position), position % SEGMENT


def damage_page(held, history):
    return flip(held.file(TABLE), BLOCK * PAGE + 4000)


def damage_record(held, history):
    segment, offset = last_record_of_the_page(history, held)
    return flip(segment, offset + 4)


def damage_length(held, history):
    return overwrite(*last_record_of_the_page(history, held), b"\xff\xff\xff\x7f")


def remove_segment(held, history):
    segment, _ = last_record_of_the_page(history, held)
    away = segment.rename(held.cluster.work / "away")
    return lambda: away.rename(segment)


def shorten_segment(held, history):
    segment, offset = last_record_of_the_page(history, held)
    rest = segment.read_bytes()[offset:]
    os.truncate(segment, offset)
    return lambda: overwrite(segment, offset, rest)


# The history, what is done to the open server's files, and the error.
DAMAGE = {
    "page": ("tables-no-images", damage_page, f"invalid page in block {BLOCK} of relation"),
    "record": ("tables", damage_record, "WAL record at .* has been damaged since recovery read it"),
    "length": ("tables", damage_length, "WAL record at .* has been damaged since recovery read it"),
    "no segment": ("tables", remove_segment, "could not open file .*pg_wal.*No such file"),
    "short segment": ("tables", shorten_segment, "has been cut short since recovery read it"),
}


@pytest.fixture
def make_damaged(make_held, recorded):
    """make_damaged(kind, settings): a Held server, what mends it, and the words of the error."""

    def make(kind, settings=None):
        name, damage, words = DAMAGE[kind]
        held = make_held(settings, name=name)
        held.rebuild_catalogs()
        return held, damage(held, recorded(name)), words

    return make


def assert_unreadable(connection, words):
    for query in [READ, tables.digest(TABLE), f"UPDATE {TABLE} SET number = 0"]:
        with pytest.raises(psycopg.Error, match=words) as failure, connection.transaction():
            connection.execute(query)
        assert "from WAL after a crash" in failure.value.diag.context
        if query is READ:
            assert REBUILDING in failure.value.diag.context


def assert_no_checkpoint(held):
    redo = held.scalar("SELECT redo_lsn FROM pg_control_checkpoint()")
    with pytest.raises(psycopg.Error, match="checkpoint request failed"):
        held.sql("CHECKPOINT")
    assert held.scalar("SELECT redo_lsn FROM pg_control_checkpoint()") == redo
    assert held.pending() > 0


@pytest.mark.parametrize("kind", ["page", "record", *map(long, list(DAMAGE)[2:])])
def test_the_error_lasts_until_the_damage_is_mended(make_damaged, kind):
    """A rebuild borrows the session's local buffers, one of which a cursor has pinned here."""
    held, mend, words = make_damaged(kind)
    with held.cluster.connect() as session:
        session.execute("SET temp_buffers = 100")
        session.execute("CREATE TEMP TABLE own AS SELECT generate_series(1, 50000) id")
        with session.transaction():
            session.execute("DECLARE c CURSOR FOR TABLE own")
            assert session.execute("FETCH 2 FROM c").fetchall() == [(1,), (2,)]
            assert_unreadable(session, words)
            session.execute("UPDATE own SET id = -id")
            assert session.execute("FETCH ALL c").fetchall() == [(n,) for n in range(3, 50_001)]
        assert_no_checkpoint(held)
        assert_unreadable(session, words)

        mend()
        assert session.execute(tables.digest(TABLE)).fetchone() == held.expected()[TABLE]
        assert session.execute("SELECT sum(-id) FROM own").fetchone() == (50_000 * 50_001 // 2,)
    held.sql("CHECKPOINT")
    held.assert_contents()
    held.assert_no_crash()
    assert "WARNING" not in held.cluster.log_text()


def test_rebuilding_leaves_temporary_tables_alone(make_held):
    held = make_held()
    with held.cluster.connect() as session, held.meeting_pending_pages(40):
        session.execute("SET temp_buffers = 100")
        session.execute(f"CREATE TEMP TABLE own AS TABLE {TABLE}")
        session.execute("SET enable_hashjoin = off; SET enable_mergejoin = off")
        session.execute(f"UPDATE own SET body = t.body FROM {OTHERS[0]} t WHERE t.id = own.id")
        assert session.execute(tables.digest("own")).fetchone() == held.expected()[TABLE]


@pytest.mark.parametrize(("kind", "count"), [("page", 1), long("page", 0), long("record", 2)])
def test_the_server_outlasts_the_errors_of_the_catch_up(make_damaged, kind, count):
    held, mend, words = make_damaged(kind, workers(count))
    held.release()
    wait_for_log(held.cluster, REBUILDING)
    assert re.search(words, held.cluster.log_text())
    assert_no_checkpoint(held)
    with held.cluster.connect() as session:
        assert_unreadable(session, words)
    held.assert_contents(OTHERS)
    mend()
    held.sql("CHECKPOINT")
    held.assert_contents()
    held.assert_no_crash()


def test_the_table_can_be_dropped(make_damaged):
    held, *_ = make_damaged("page")
    assert_no_checkpoint(held)
    held.sql(f"DROP TABLE {TABLE}")
    held.sql("CHECKPOINT")
    held.assert_contents(OTHERS)


def test_the_page_can_be_given_up(make_damaged):
    """That is what the error's hint offers."""
    held, *_ = make_damaged("page")
    with pytest.raises(psycopg.errors.DataCorrupted) as failure:
        held.sql(READ)
    assert "zero_damaged_pages" in failure.value.diag.message_hint
    with held.cluster.connect() as session:
        warnings = []
        session.add_notice_handler(lambda notice: warnings.append(notice.message_primary))
        session.execute("SET zero_damaged_pages = on")
        assert session.execute(READ).fetchone() == (0,)
    assert "zeroing out page" in warnings[0]
    assert re.match(r"walspeed: skipped \d+ WAL records for a page that is empty", warnings[1])
    held.sql("CHECKPOINT")
    held.assert_contents(OTHERS)


def test_a_shutdown_that_cannot_rebuild_a_page_loses_nothing(make_damaged):
    held, mend, _ = make_damaged("page")
    held.sql(f"DELETE FROM {OTHERS[0]}")
    os.kill(held.cluster.pid, signal.SIGINT)
    wait_for_exit(held.cluster)
    assert REBUILDING in held.cluster.log_text()
    mend()
    held.cluster.start()
    held.assert_contents([TABLE, *OTHERS[1:]])
    assert held.scalar(f"SELECT count(*) FROM {OTHERS[0]}") == 0


def test_an_image_repairs_a_damaged_page(make_held):
    held = make_held()
    overwrite(held.file(TABLE), BLOCK * PAGE, b"\xa5" * PAGE)
    with held.meeting_pending_pages(20):
        held.assert_contents([TABLE])


def test_a_page_that_was_lost_is_reported(make_held):
    """Stock skips the records of an empty page too, but says nothing."""
    held = make_held(name="tables-no-images")
    overwrite(held.file(TABLE), BLOCK * PAGE, bytes(PAGE))
    held.catch_up()
    assert re.search(f"WARNING: .* skipped .*\n.*\n.*\n.*{REBUILDING}", held.cluster.log_text())


@pytest.mark.long
def test_a_rebuild_checks_consistency_if_wal_asks_for_it(make_held):
    """A difference ends the session in the middle of a chain, and its own tables go with it."""
    held = make_held({"ignore_checksum_failure": True}, name="tables-checked")
    mend = damage_page(held, None)
    with held.cluster.connect() as session:
        session.execute("CREATE TEMP TABLE own AS SELECT generate_series(1, 5000) id")
        with pytest.raises(psycopg.Error, match="inconsistent page found"):
            session.execute(READ)
    own = "SELECT 1 FROM pg_class WHERE relname = 'own'"
    wait_until(lambda: not held.sql(own), "the session has cleaned up")
    mend()
    with held.meeting_pending_pages(500):
        held.assert_contents()
    held.assert_no_crash()


def test_a_panic_in_redo_does_not_come_again_for_ever(make_held):
    """The serial recovery that follows fails as stock's would, and no commit is lost."""
    held = make_held({"ignore_checksum_failure": True}, name="tables-no-images")
    held.sql(f"DELETE FROM {OTHERS[0]}")
    # The page keeps its header, and loses its line pointers.
    mend = overwrite(held.file(TABLE), BLOCK * PAGE + 24, bytes(100))
    with pytest.raises(psycopg.Error, match="invalid lp"):
        held.sql(READ)
    wait_for_exit(held.cluster)
    log = held.cluster.log_text()
    assert log.count("PANIC:") == 2
    assert "restart serial: staying closed, because no checkpoint has completed" in log

    mend()
    held.cluster.start()
    held.assert_contents([TABLE, *OTHERS[1:]])
    assert held.scalar(f"SELECT count(*) FROM {OTHERS[0]}") == 0


def test_after_a_bus_error_in_a_worker_recovery_is_serial(make_held):
    """That is how a failed read of a mapped segment shows."""
    held = make_held()
    os.kill(pid_of(held.cluster, "walspeed rebuilder"), signal.SIGBUS)
    wait_until(lambda: held.cluster.log_text().count(READY) == 2, "the server is open again")
    view = replay_view(held.cluster)
    assert (view["restart"], view["pages_pending"]) == ("serial", 0)
    held.assert_contents()


@pytest.mark.parametrize(
    ("mode", "memory", "start", "share"),
    [
        ("instant", "-1", "crash", 0.1),
        long("instant", "128kB", "crash", 0.1),
        long("parallel", "-1", "crash", 0.1),
        # So near the end, only the pages that were written prove that WAL went on.
        long("instant", "-1", "rerun", 0.8),
    ],
)
def test_damaged_wal_is_found_before_the_server_opens(make_replayer, mode, memory, start, share):
    replayer = make_replayer("unbroken", start)
    history = replayer.history
    position = int(history.start + share * (history.end - history.start)) // PAGE * PAGE + 1000
    mend = overwrite(replayer.wal / segment_name(position), position % SEGMENT, b"\xa5" * 64)
    settings = {"walspeed.restart": mode, "walspeed.restart_memory": memory}
    replayer.launch(settings)
    assert not replayer.wait_for_end()
    log = replayer.log()
    assert re.search(rf"restart {mode}: \d+ worker", log)
    assert re.search("FATAL: .*damaged", log)
    assert not OPENED.search(log)

    mend()
    replayer.cluster.start(settings)
    assert everything.contents(replayer.cluster) == history.notes["contents"]
