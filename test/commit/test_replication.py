"""Physical replication with stock in both directions, and logical replication."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from psycopg.conninfo import make_conninfo
from psycopg.sql import SQL, Literal

from support.servers import (
    INSERT,
    WIDE_INSERT,
    both_write_paths,
    commit,
    make_synchronous,
    row_count,
    wait_until,
)

# Small enough that readers take some WAL from the buffers and some from the files.
LOGICAL = {"wal_level": "logical", "wal_buffers": "256kB"}
NUMBERED_INSERT = "INSERT INTO t VALUES (nextval('ids'), repeat('x', 4000))"


@pytest.mark.quick
@pytest.mark.parametrize(("sender", "receiver"), [("check", "stock"), ("stock", "check")])
def test_synchronous_commit_waits_for_the_standby(make_server, make_standby, sender, receiver):
    primary = make_server(build=sender)
    standby = make_standby(primary, build=receiver)
    make_synchronous(primary)
    commits = commit(primary, f"SET synchronous_commit = remote_apply; {WIDE_INSERT}")
    assert row_count(standby) == commits

    standby.stop()
    waiting = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
    with ThreadPoolExecutor() as pool:
        try:
            insert = pool.submit(primary.sql, INSERT)
            wait_until(lambda: primary.sql(waiting), "the commit waits for the standby")
            standby.start()
            insert.result()
        finally:
            primary.kill()
    standby.sql("SELECT pg_promote(wait_seconds => 300)")
    assert row_count(standby) == commits + 1


@both_write_paths
def test_logical_decoding_reads_across_segments(make_server, path):
    server = make_server(path | LOGICAL)
    server.sql("CREATE SEQUENCE ids")
    server.sql("SELECT pg_create_logical_replication_slot('slot', 'test_decoding')")
    query = r"""
        SELECT substring(data, 'id\[integer\]:(\d+)')::int
        FROM pg_logical_slot_get_changes('slot', NULL, NULL) WHERE data ^@ 'table'"""
    commits, decoded = 0, []
    for each in [1, 60, 3, 30]:
        commits += commit(server, NUMBERED_INSERT, each=each)
        decoded += [number for (number,) in server.sql(query)]
    assert sorted(decoded) == list(range(1, commits + 1))


@both_write_paths
def test_stock_subscriber_follows_a_busy_publisher(make_server, path):
    publisher = make_server(path | LOGICAL)
    publisher.sql("CREATE SEQUENCE ids; CREATE PUBLICATION everything FOR TABLE t")
    subscriber = make_server(build="stock")
    source = make_conninfo(host=publisher.host, port=publisher.port, user="postgres")
    subscribe = "CREATE SUBSCRIPTION s CONNECTION {} PUBLICATION everything WITH (copy_data = off)"
    subscriber.sql(SQL(subscribe).format(Literal(source)))

    commits = commit(publisher, NUMBERED_INSERT, each=100)
    wait_until(lambda: row_count(subscriber) >= commits, "the subscriber has caught up")
    digest = "SELECT md5(string_agg(id || filler, ',' ORDER BY id)) FROM t"
    assert subscriber.scalar(digest) == publisher.scalar(digest)
    assert "ERROR" not in publisher.log_text()  # the subscriber would have reconnected
