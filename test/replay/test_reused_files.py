"""Replay is not misled by a file that has the name of an earlier one."""

import pytest

from rigs import history
from rigs.datadir import differences
from rigs.history import run_single_user
from support.injection import InjectionPoints
from support.modes import ASYNC, NO_HELPERS, NO_IMAGES, assert_harm_unless_none, with_fault

FILL = "INSERT INTO t SELECT {}, repeat('f', 1000) FROM generate_series(1, 7000)"
CREATE = "CREATE TABLE t (round int, filler char(1000) STORAGE PLAIN)"
NUMBERS = ["heap_relfilenode", "heap_pg_class_oid", "pg_type_oid", "array_pg_type_oid"]


def create_table(cluster):
    cluster.sql(CREATE)


def reuse_a_relfilenumber(cluster, _notes):
    """It would take a wraparound of OIDs, but for the mode that pg_upgrade uses."""
    cluster.stop()
    statements = []
    choose = [
        f"SELECT binary_upgrade_set_next_{name}({n})" for n, name in enumerate(NUMBERS, 90001)
    ]
    for step in range(5):
        statements += ["DROP TABLE t", *choose, CREATE, FILL.format(step)]
    run_single_user(cluster, "\n".join([*statements, ""]), "-b")
    cluster.start()


def create_template(cluster):
    cluster.sql("CREATE DATABASE model TEMPLATE template0")
    with cluster.connect("model") as model:
        model.execute("CREATE TABLE t AS SELECT generate_series(1, 5000) id")


def copy_the_template(cluster, _notes):
    """The copy is changed at once, within sight of the record that makes it."""
    cluster.sql("SELECT pg_switch_wal()")
    cluster.sql("CREATE DATABASE copy TEMPLATE model STRATEGY file_copy")
    with cluster.connect("copy") as copy:
        copy.execute("DELETE FROM t WHERE id % 200 = 0")
    cluster.sql("CHECKPOINT")


@pytest.fixture
def compare(once, work, make_replayer):
    """The injection point decides the race, so one replay shows whether there is harm."""

    def run(prepare, script, start, point, settings):
        recorded = once(
            script.__name__, lambda path: history.record(path, prepare, script, NO_IMAGES)
        )
        stock = make_replayer(recorded, start, build="stock")
        stock.to_end({"bgwriter_lru_maxpages": 0})  # stock's would write to a dropped file

        points = InjectionPoints(work, point)
        replayer = make_replayer(recorded, start)
        replayer.to_end(ASYNC | points.settings | settings)
        return differences(stock.snapshot(), replayer.snapshot())

    return run


@pytest.mark.parametrize("fault", ["none", "stale_files"])
def test_the_cleaner_writes_to_the_new_file(compare, fault):
    point = "redo-waits-for-cleaner"
    harm = compare(create_table, reuse_a_relfilenumber, "crash", point, with_fault(fault))
    assert bool(harm) == (fault != "none"), harm


@pytest.mark.parametrize("fault", ["none", pytest.param("stale_files", marks=pytest.mark.long)])
def test_the_background_writer_writes_to_the_new_file(compare, fault):
    """Only hints read ahead here, so no other process has a file open."""
    eager = {"bgwriter_delay": 10, "bgwriter_lru_multiplier": 10, "walspeed.replay_reads": "hint"}
    settings = with_fault(fault) | NO_HELPERS | eager
    assert_harm_unless_none(
        fault, lambda: bool(compare(create_table, reuse_a_relfilenumber, "crash", "none", settings))
    )


@pytest.mark.parametrize("fault", ["none", "no_read_barrier"])
def test_no_page_is_read_from_a_database_that_will_be_copied_again(compare, fault):
    """A decoder that is late would keep the later records out of the window."""
    point, settings = "read-ahead-finishes-at-once", with_fault(fault) | NO_HELPERS
    harm = compare(create_template, copy_the_template, "rerun", point, settings)
    assert bool(harm) == (fault != "none"), harm
