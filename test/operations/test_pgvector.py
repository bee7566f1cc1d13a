"""A pgvector that others have built for stock loads into walspeed, and survives a crash."""

import re

from operations.steps import assert_engine, each_engine, switch_on
from rigs import tools
from support.ring.steps import shell
from walspeed_harness import builds

ROWS = 1500
INDEXES = {"hnsw": "WITH (m = 16)", "ivfflat": "WITH (lists = 10)"}


def add_rows(server, table, first, last):
    """Each row's vector follows from its number."""
    server.sql(f"""
        INSERT INTO {table}
        SELECT id, (SELECT array_agg(hashint4(id * 8 + axis) / 1e9) FROM generate_series(0, 7) axis)
        FROM generate_series({first}, {last}) id""")


def nearest(server, table):
    """For a sample of the rows, the five nearest according to the index."""
    query = f"""
        SELECT id, ARRAY(SELECT id FROM {table} ORDER BY v <-> probe.v LIMIT 5)
        FROM {table} probe WHERE id % 7 = 0"""
    with server.connect() as connection:
        connection.execute("SET enable_sort = off; SET ivfflat.probes = 10")
        plan = connection.execute(f"EXPLAIN {query}").fetchall()
        assert f"Index Scan using {table}_v_idx" in str(plan)
        return dict(connection.execute(query).fetchall())


@each_engine()
def test_indexes_are_the_same_after_replay(make_cluster, memory, name):
    theirs = tools.bindir("independent").parent
    server = make_cluster(builds.bindir("release"))
    # Only pgvector's files, so that none of the other build's libraries stands in for ours.
    own = server.work / "pgvector"
    shell(server, "mkdir", "-p", own / "extension")
    shell(server, "cp", theirs / "lib/vector.so", own)
    shell(server, "cp", *theirs.glob("share/extension/vector[.-]*"), own / "extension")
    server.configure(
        {
            "extension_control_path": f"$system:{own}",
            "dynamic_library_path": f"$libdir:{own}",
            "autovacuum": False,
            "checkpoint_timeout": "1d",
        }
    )
    switch_on(server, name, memory)
    server.start()
    server.sql("CREATE EXTENSION walspeed; CREATE EXTENSION vector")
    assert_engine(server, name)
    for method, options in INDEXES.items():
        server.sql(f"CREATE TABLE {method} (id int, v vector(8))")
        add_rows(server, method, 1, ROWS)
        server.sql(f"CREATE INDEX ON {method} USING {method} (v vector_l2_ops) {options}")
        add_rows(server, method, ROWS + 1, 2 * ROWS)
        server.sql(f"DELETE FROM {method} WHERE id % 3 = 0")
        server.sql(f"VACUUM {method}")
        add_rows(server, method, 2 * ROWS + 1, 3 * ROWS)
    before = {method: nearest(server, method) for method in INDEXES}
    for answers in before.values():
        assert len(answers) > ROWS / 7
        # HNSW is approximate, so now and then a row is not its own nearest.
        assert sum(found[0] == row for row, found in answers.items()) > 0.95 * len(answers)
    server.kill()

    server.start()
    # Nothing was checkpointed, so every insertion into an index went through walspeed's replay.
    [records] = re.findall(r"walspeed: replay done.*\n.*records=(\d+)", server.log_text())
    assert int(records) > 2 * len(INDEXES) * 2 * ROWS
    assert {method: nearest(server, method) for method in INDEXES} == before
    for method in INDEXES:
        add_rows(server, method, 7 * ROWS, 7 * ROWS)
        assert nearest(server, method)[7 * ROWS][0] == 7 * ROWS
