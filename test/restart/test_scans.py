"""Every way of reading a relation finds what stock would, though its pages are pending."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest

from restart.held import workers
from support import tables
from support.deadline import fail_instead_of_hanging  # noqa: F401
from support.modes import DIRECT, SYNC, URING, long, with_fault
from support.servers import commit

METHODS = {
    "worker": {"io_method": "worker"},
    "io_uring": URING,
    "sync": SYNC,
    "direct-worker": DIRECT,
    "direct-io_uring": DIRECT | URING,
    "tiny": {"shared_buffers": "256kB"},
}

PLANS = ["seqscan", "indexscan", "indexonlyscan", "bitmapscan", "tidscan"]
PARALLEL = """
    SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0; SET min_parallel_table_scan_size = 0;
    SET min_parallel_index_scan_size = 0; SET parallel_leader_participation = off"""

ROWS = "SELECT count(*), sum(hashtextextended(r::text, 0)) FROM {} r"
KEYS = "SELECT count(*), sum(id) FROM {} WHERE id > -1000000"


class Scan(NamedTuple):
    """`node` must be in the plan. `first` is what is to meet the pending pages, if not `query`."""

    table: str
    query: str
    node: str = ""
    enable: str = "seqscan"
    first: str = ""


def scans():
    plain = iter(tables.PLAIN)
    ranged = f"{ROWS} WHERE id > 0"
    listed = "ARRAY(SELECT format('(%s,3)', b)::tid FROM generate_series(0, 70) b)"
    bitmap = "bitmapscan"
    statistics = """
        SELECT attname, null_frac, n_distinct, histogram_bounds::text FROM pg_stats
        WHERE tablename = '{}' ORDER BY 1"""
    return {
        "sequential": Scan(next(plain), ROWS, "Seq Scan"),
        "index": Scan(next(plain), f"{ranged} AND word > ''", "Index Scan", "indexscan"),
        "index-only": Scan(next(plain), KEYS, "Index Only Scan", "indexscan indexonlyscan"),
        "unnamed maps": Scan(tables.UNMAPPED, KEYS, "Index Only Scan", "indexscan indexonlyscan"),
        "bitmap": Scan(next(plain), ranged, "Bitmap Heap Scan", bitmap),
        "TID": Scan(next(plain), f"{ROWS} WHERE ctid = ANY ({listed})", "Tid Scan", "tidscan"),
        "TID range": Scan(next(plain), f"{ROWS} WHERE ctid > '(9,1)'", "Tid Range", "tidscan"),
        "sample": Scan(next(plain), f"{ROWS} TABLESAMPLE system (60) REPEATABLE (1)", "Sample"),
        "parallel": Scan(next(plain), ROWS, "Parallel Seq Scan"),
        "parallel index": Scan(next(plain), ranged, "Parallel Index Scan", "indexscan"),
        "parallel bitmap": Scan(next(plain), ranged, "Parallel Bitmap Heap Scan", bitmap),
        "ANALYZE": Scan(next(plain), statistics, first="ANALYZE {}"),
        "VACUUM": Scan(next(plain), "SELECT * FROM pg_visibility('{}')", first="VACUUM FREEZE {}"),
        **{
            method: Scan(method, f"{ROWS} WHERE {condition}", f"Scan on {method}_", bitmap)
            for method, condition in {
                "btree": "number > 50",
                "hash": "number = ANY (ARRAY(SELECT generate_series(0, 200, 3)))",
                "gist": "spot <@ box '(0,0),(600,9000)'",
                "spgist": "word > '7'",
                "gin": "tags @> '{{1}}'",
                "brin": "number > 96",
                "bloom": "number = 5",
            }.items()
        },
    }


SCANS = scans()


def answer(cluster, scan):
    with cluster.connect() as connection:
        for plan in PLANS:
            connection.execute(f"SET enable_{plan} = {plan in scan.enable.split()}")
        if scan.node.startswith("Parallel"):
            connection.execute(PARALLEL)
        if scan.first:
            connection.execute(scan.first.format(scan.table))
        query = scan.query.format(scan.table)
        found = connection.execute(query).fetchall()
        assert scan.node in str(connection.execute(f"EXPLAIN {query}").fetchall())
        return found


@pytest.fixture
def stock_answers(once, make_replayer):
    def get(name):
        def reference(_):
            cluster = make_replayer(name, "crash", build="stock").cluster
            cluster.start()
            return {kind: answer(cluster, scan) for kind, scan in SCANS.items()}

        return once(f"{name}-answers", reference)

    return get


def assert_sound(cluster):
    cluster.tool("pg_amcheck", "--schema=public", "--heapallindexed")
    cluster.sql("SELECT gin_index_check('gin_tags_idx')")
    for table in tables.ALL:
        assert cluster.sql(f"SELECT pg_check_visible('{table}'), pg_check_frozen('{table}')") == []


@pytest.mark.parametrize(
    ("name", "method"),
    [
        pytest.param("tables", "worker", marks=pytest.mark.quick),
        ("tables", "sync"),
        ("tables-no-images", "io_uring"),
        *(long("tables", method) for method in METHODS if method not in ["worker", "sync"]),
        *(long("tables-no-images", method) for method in METHODS if method != "io_uring"),
    ],
)
def test_scans_give_stocks_answers(make_held, stock_answers, name, method):
    expected = stock_answers(name)
    held = make_held(METHODS[method], name=name)
    held.rebuild_catalogs()
    for kind, scan in SCANS.items():
        with held.meeting_pending_pages(5):
            assert answer(held.cluster, scan) == expected[kind], kind
    held.assert_contents()


@pytest.mark.parametrize("method", ["worker", long("io_uring"), long("sync")])
def test_the_checks_of_structure_pass(make_held, method):
    held = make_held(METHODS[method])
    with held.meeting_pending_pages(len(tables.ALL)):
        for table in tables.ALL:
            assert held.sql(f"SELECT pg_check_visible('{table}'), pg_check_frozen('{table}')") == []
    with held.meeting_pending_pages(500):
        assert_sound(held.cluster)


@pytest.mark.parametrize("method", ["worker", long("io_uring"), long("sync")])
def test_prewarming(make_held, method):
    """Two of the modes only fill the kernel's cache, and show nobody what they have read."""
    held = make_held(METHODS[method])
    held.rebuild_catalogs()
    table = tables.PLAIN[0]
    pages = held.notes["pages"]
    before = held.pending()
    for mode in ["prefetch", "read"]:
        assert held.scalar("SELECT pg_prewarm(%s, %s)", [table, mode]) == pages
    assert held.pending() == before
    with held.meeting_pending_pages(20):
        assert held.scalar("SELECT pg_prewarm(%s, 'buffer')", [table]) == pages
    held.assert_contents([table])


@pytest.mark.parametrize("method", ["io_uring", *map(long, ["worker", "sync", "direct-io_uring"])])
def test_many_sessions_want_the_same_pages(make_held, method):
    held = make_held(METHODS[method], name="tables-no-images")
    start = held.view()
    with held.meeting_pending_pages(500), ThreadPoolExecutor(6) as pool:
        for found in pool.map(tables.contents, [held.cluster] * 6):
            assert found == held.expected()
    end = held.view()
    assert end["pages_rebuilt"] - start["pages_rebuilt"] == (
        start["pages_pending"] - end["pages_pending"]
    )


@pytest.mark.parametrize("count", [3, long(0)])
def test_changes_survive_eviction_and_the_catch_up(make_held, count):
    """A page that was rebuilt a second time would lose them."""
    held = make_held(workers(count) | {"shared_buffers": "1MB"})
    names = tables.PLAIN[:8]
    total = " + ".join(f"(SELECT sum(number) FROM {table})" for table in names)
    odd = f"\\set id 1 + 2 * random(0, 49) + 400 * random(0, {tables.ROWS // 400 + 1})\n"
    script = odd + ";\n".join(f"UPDATE {t} SET number = number + 1 WHERE id = :id" for t in names)
    with held.meeting_pending_pages(50):
        commits = commit(held.cluster, script, clients=4, each=3)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(commit, held.cluster, script, clients=4, each=40)
        held.catch_up()
        commits += running.result()
    assert held.scalar(f"SELECT {total}") == len(names) * (held.notes["total"] + commits)
    held.assert_contents(tables.ALL[8:])
    assert_sound(held.cluster)


def test_without_the_map_chain_deleted_rows_come_back(make_held, stock_answers):
    held = make_held(with_fault("no_map_chain"))
    [(rows, _)] = answer(held.cluster, SCANS["unnamed maps"])
    assert rows > stock_answers("tables")["unnamed maps"][0][0]


def test_without_settling_new_rows_are_lost(make_held):
    held = make_held(with_fault("no_settling"))
    table = tables.PLAIN[0]
    [(rows, _)] = held.sql(tables.digest(table))
    assert rows < held.notes["contents"][table][0]
