"""Pages are pending in a table's second file, and in the second page of its visibility map."""

import pytest

from restart.held import recover_with_stock
from rigs.datadir import PAGE
from support import large
from support.large import AROUND, GROWN, NAMED, SECOND_FILE, SECOND_MAP_PAGE, UNNAMED
from support.modes import long, with_fault

BLOCKS = [*large.around(SECOND_MAP_PAGE), *large.around(SECOND_FILE)]
LEFT = [block for block in BLOCKS if block % 4 != 0]

# The map is read first, while the table's own pages are still pending.
QUERIES = {
    "map": f"SELECT b, m.* FROM unnest(ARRAY{BLOCKS}) b, pg_visibility_map('{{0}}', b) m",
    "index only": "SELECT id FROM {0} WHERE id > 0 ORDER BY id",
    "to the end": f"SELECT ctid, * FROM {{0}} WHERE ctid >= '({SECOND_FILE - AROUND},0)'",
    "by index": "SELECT (ctid::text::point)[0]::int, ctid, * FROM {0} WHERE id > 0 ORDER BY id",
    "size": "SELECT pg_relation_size('{0}')",
}


def answers(cluster, table):
    with large.without_scans(cluster) as connection:
        return {
            name: connection.execute(query.format(table)).fetchall()
            for name, query in QUERIES.items()
        }


@pytest.fixture
def stock_answers(make_replayer):
    def get(name):
        stock = make_replayer(name, "crash", build="stock").cluster
        stock.start()
        found = {table: answers(stock, table) for table in large.ALL}
        stock.stop("immediate")

        # The history has put its rows where it meant to.
        for table, blocks in {NAMED: LEFT, UNNAMED: LEFT, GROWN: BLOCKS[-2 * AROUND :]}.items():
            assert [row[0] for row in found[table]["by index"]] == blocks
        for table in [NAMED, UNNAMED]:
            visible = [block for block, is_visible, _ in found[table]["map"] if is_visible]
            assert visible == [block for block in BLOCKS if block % 4 in (1, 2)]
        return found

    return get


@pytest.mark.parametrize(
    ("name", "on_demand"),
    [
        ("large", True),
        ("large-no-images", False),
        long("large", False),
        long("large-no-images", True),
    ],
)
def test_stocks_answers(make_held, stock_answers, name, on_demand):
    expected = stock_answers(name)
    held = make_held(name=name)
    assert held.file(GROWN, ".1").stat().st_size == AROUND * PAGE
    if on_demand:
        for table in large.ALL:
            before = held.pending()
            assert answers(held.cluster, table) == expected[table]
            assert held.pending() <= before - (AROUND + 2)  # as many as GROWN has new rows
    held.sql("CHECKPOINT")
    recover_with_stock(held.cluster)
    assert {table: answers(held.cluster, table) for table in large.ALL} == expected


def test_without_the_map_chain_deleted_rows_come_back_from_later_map_pages(make_held):
    held = make_held(with_fault("no_map_chain"), name="large")
    assert answers(held.cluster, UNNAMED)["index only"] == [(block,) for block in BLOCKS]


def test_without_settling_there_is_no_second_file(make_held):
    held = make_held(with_fault("no_settling"), name="large")
    assert not held.file(GROWN, ".1").exists()
    with large.without_scans(held.cluster) as connection:
        assert len(connection.execute(QUERIES["to the end"].format(GROWN)).fetchall()) == 2
