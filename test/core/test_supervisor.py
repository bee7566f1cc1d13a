"""The helpers have slots of their own, can be seen, and come back without flooding the log."""

import os
import signal

import pytest

from support.modes import HAS_DECODER
from support.servers import INSERT, MB, commit, row_count, wait_for_replay, wait_until
from support.wal import emit

BOTH_BUILDS = pytest.mark.parametrize(
    "build", [pytest.param("stock", marks=pytest.mark.long), "check"]
)
WORKER = {"walspeed worker": "WalspeedWorkerMain"}
ON_A_STANDBY = WORKER | {"walspeed cleaner": "WalspeedCleanerMain"}
if HAS_DECODER:
    ON_A_STANDBY["walspeed decoder"] = "WalspeedDecoderMain"
HELPERS = "FROM pg_stat_activity WHERE backend_type LIKE 'walspeed%%'"


def wait_for_helpers(server, expected):
    """Returns their process ids."""
    query = f"SELECT backend_type, wait_event {HELPERS} AND state IS NULL"
    wait_until(lambda: dict(server.sql(query)) == expected, f"{expected} are shown")
    return {pid for (pid,) in server.sql(f"SELECT pid {HELPERS}")}


def parallel_workers_launched(server):
    """The query asks for eight."""
    with server.connect() as session:
        session.execute("SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0")
        session.execute("SET max_parallel_workers_per_gather = 8")
        [([plan],)] = session.execute("EXPLAIN (ANALYZE, FORMAT JSON) TABLE t")
    assert plan["Plan"]["Workers Planned"] == 8
    return plan["Plan"]["Workers Launched"]


def fill_for_parallel_scans(server):
    server.sql("INSERT INTO t SELECT generate_series(1, 10000)")
    server.sql("ALTER TABLE t SET (parallel_workers = 8)")


@BOTH_BUILDS
def test_three_subscriptions_replicate_with_four_slots(make_server, build):
    publisher = make_server({"wal_level": "logical"}, build=build)
    subscriber = make_server({"max_worker_processes": 4}, build=build)
    publisher.sql("CREATE PUBLICATION p FOR TABLE t")
    for name in "abc":
        subscriber.sql(
            f"CREATE SUBSCRIPTION {name} CONNECTION 'host={publisher.host} user=postgres' "
            "PUBLICATION p WITH (copy_data = off)"
        )
    publisher.sql(INSERT)
    wait_until(lambda: row_count(subscriber) == 3 or "out of" in subscriber.log_text(), "all apply")
    assert "out of background worker slots" not in subscriber.log_text()


@BOTH_BUILDS
def test_queries_get_every_slot_of_the_setting_and_no_more(make_server, make_standby, build):
    """The fourth slot is the launcher's, and a primary's unused helpers keep theirs."""
    primary = make_server({"max_worker_processes": 4}, build=build)
    fill_for_parallel_scans(primary)
    standby = make_standby(primary, build=build)
    wait_for_replay(primary, standby)
    assert parallel_workers_launched(standby) == 3
    assert parallel_workers_launched(primary) == 3
    assert "max_worker_processes setting:         4\n" in primary.tool("pg_controldata")


@pytest.mark.quick
def test_helpers_are_shown_and_need_no_slot_of_the_setting(make_server, make_standby):
    primary = make_server({"max_worker_processes": 0})
    fill_for_parallel_scans(primary)
    standby = make_standby(primary)
    wait_for_helpers(primary, WORKER)
    wait_for_helpers(standby, ON_A_STANDBY)
    assert parallel_workers_launched(standby) == 0

    standby.sql("SELECT pg_promote(wait_seconds => 300)")
    wait_for_helpers(standby, WORKER)
    assert parallel_workers_launched(standby) == 0


def test_helpers_come_back_after_all_backends_are_terminated(make_server, make_standby):
    primary = make_server()
    standby = make_standby(primary)
    before = wait_for_helpers(standby, ON_A_STANDBY)
    assert standby.scalar(f"SELECT bool_and(pg_terminate_backend(pid, 60000)) {HELPERS}")
    assert not before & wait_for_helpers(standby, ON_A_STANDBY)

    commits = commit(primary)
    wait_for_replay(primary, standby)
    assert row_count(standby) == commits
    assert "reinitializing" not in standby.log_text()


@pytest.mark.skipif(not HAS_DECODER, reason="the decoder needs a second processor")
def test_each_new_decoder_is_put_to_work(make_server, make_standby):
    primary = make_server()
    standby = make_standby(primary)
    decoded = "SELECT decoded_ahead FROM pg_stat_walspeed_replay"

    def replay_a_backlog():
        standby.sql("SELECT pg_wal_replay_pause()")
        primary.sql("INSERT INTO t SELECT generate_series(1, 50000)")
        emit(primary, MB)
        standby.sql("SELECT pg_wal_replay_resume()")
        wait_for_replay(primary, standby)
        return standby.scalar(decoded)

    for _ in range(2):
        wait_for_helpers(standby, ON_A_STANDBY)
        before = standby.scalar(decoded)
        wait_until(lambda: replay_a_backlog() > before, "the decoder has helped")  # noqa: B023
        standby.sql(f"SELECT pg_terminate_backend(pid, 60000) {HELPERS}")


def test_helpers_come_back_after_a_backend_crashes(make_server, make_standby):
    standby = make_standby(make_server({"max_worker_processes": 0}))
    before = wait_for_helpers(standby, ON_A_STANDBY)
    with standby.connect() as victim:
        os.kill(victim.info.backend_pid, signal.SIGKILL)
    wait_until(lambda: standby.log_text().count("ready to accept") == 2, "it has restarted")
    assert not before & wait_for_helpers(standby, ON_A_STANDBY)
