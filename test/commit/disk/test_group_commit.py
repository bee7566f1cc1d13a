"""When commits wait for each other, share a write or overlap."""

import pytest

from support.servers import (
    INSERT,
    QUIET,
    alter_system,
    commit,
    commit_until,
    counting,
    engine,
    row_count,
)

# Fills pages before it commits, so that the WAL writer is at work when the commit arrives.
BULK_INSERT = "INSERT INTO t SELECT generate_series(1, 80), repeat('x', 4000)"
MIXED_INSERTS = ";\n".join([BULK_INSERT, *[INSERT] * 4])


@pytest.mark.parametrize(
    ("script", "each"), [(INSERT, 200), (MIXED_INSERTS, 50)], ids=["small", "mixed"]
)
def test_lone_committer_never_waits_for_a_group_and_never_pads(make_slow_server, script, each):
    server = make_slow_server(QUIET | {"wal_buffers": "4MB"}, segment_mb=16)
    with counting(server) as moved:
        commit(server, script, clients=1, each=each)
    assert moved["commits"] > 0
    assert (moved["group_waits"], moved["padding_records"]) == (0, 0)


@pytest.mark.quick
def test_concurrent_commits_share_writes_and_overlap(make_slow_server):
    server = make_slow_server()
    with counting(server) as moved:
        commits = commit_until(server, "padding_records")
        commits += commit_until(server, "overlapped_writes")
    assert moved["writes"] < commits == row_count(server)
    assert engine(server)["max_in_flight"] >= 2


def test_commits_wait_for_a_group_unless_commit_delay_is_set_to_zero(make_slow_server):
    server = make_slow_server({"walspeed.padding": False})
    commit_until(server, "group_waits")
    alter_system(server, "commit_delay", 0)
    with counting(server) as moved:
        commit(server)
    assert moved["group_waits"] == 0


@pytest.mark.parametrize(("siblings", "waits"), [(0, True), (5, False)])
def test_explicit_commit_delay_follows_commit_siblings(make_server, siblings, waits):
    server = make_server({"commit_delay": 2000, "commit_siblings": siblings})
    with counting(server) as moved:
        commit(server, clients=1, each=20)
    assert (moved["group_waits"] > 0) == waits
