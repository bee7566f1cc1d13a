"""Replay is not misled by a file that has the name of an earlier one."""

import pytest

from rigs import history
from rigs.datadir import differences
from rigs.history import run_single_user
from support.modes import ASYNC, NO_IMAGES, assert_harm_unless_none, with_fault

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
def compare(once, make_replayer):
    def run(prepare, script, start, fault):
        recorded = once(
            script.__name__, lambda path: history.record(path, prepare, script, NO_IMAGES)
        )
        stock = make_replayer(recorded, start, build="stock")
        stock.to_end()

        def attempt():
            replayer = make_replayer(recorded, start)
            replayer.to_end(ASYNC | with_fault(fault))
            return differences(stock.snapshot(), replayer.snapshot())

        assert_harm_unless_none(fault, attempt)

    return run


@pytest.mark.parametrize("fault", ["none", "stale_files"])
def test_the_cleaner_writes_to_the_new_file(compare, fault):
    compare(create_table, reuse_a_relfilenumber, "crash", fault)


@pytest.mark.parametrize("fault", ["none", "no_read_barrier"])
def test_no_page_is_read_from_a_database_that_will_be_copied_again(compare, fault):
    compare(create_template, copy_the_template, "rerun", fault)
