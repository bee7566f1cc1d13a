"""The views tell the truth, to the right roles, and the manual's alerts are raised when due."""

import os
import signal

import psycopg
import pytest

from rigs import manual
from rigs.replayer import children
from support.engines import engines
from support.processes import worker_stopped
from support.servers import (
    DIRECT,
    MB,
    NO_WORKER,
    QUIET,
    assert_come_to_agree,
    commit,
    counting,
    engine,
    make_synchronous,
    restart,
    wait_for_replay,
    wait_until,
)
from support.views import replay_view
from support.wal import emit, parse_lsn

VIEWS = ["pg_stat_walspeed", "pg_stat_walspeed_histogram", "pg_stat_walspeed_replay"]
VIEWS += ["pg_walspeed_advice"]
RESETS = ["pg_stat_reset_walspeed()", "pg_stat_reset_walspeed_replay()"]
each_engine = engines(
    "disk-block", "mapped-emulated", "ring-block", long=["mapped-msync", "ring-emulated"]
)


def alerts(server):
    return {alert for (alert,) in server.sql(manual.example("monitoring", "Alerts"))}


def wait_for_alerts(server, *expected):
    assert_come_to_agree(lambda: (alerts(server), set(expected)))


def histogram(server, name):
    """The count of each bucket that is not empty, by its bound."""
    query = "SELECT up_to, count FROM pg_stat_walspeed_histogram WHERE histogram = %s AND count > 0"
    return dict(server.sql(query, [name]))


@pytest.mark.quick
def test_view_has_one_row_that_counts_commits(make_server):
    server = make_server(QUIET)
    assert server.sql("SELECT engine FROM pg_stat_walspeed") == [("disk",)]
    nulls = {column for column, value in engine(server).items() if value is None}
    assert nulls - {"device_latency_us"} == {
        "ring_bytes",
        "ring_used_bytes",
        "drained_lsn",
        "last_error",
        "last_error_time",
    }
    with counting(server) as moved:
        commits = commit(server, clients=1, each=20)
        commit(server, "SELECT 1", clients=1, each=20)
    assert moved["commits"] == commits


def test_monitors_read_and_only_superusers_reset(make_server):
    server = make_server()
    server.sql("CREATE ROLE monitor IN ROLE pg_monitor; CREATE ROLE plain")
    functions = [f"pg_stat_get_walspeed{suffix}()" for suffix in ["", "_1_1", "_replay"]]
    functions += ["pg_get_walspeed_advice()"]
    with server.connect() as connection:
        for role, allowed, refused in [
            ("monitor", VIEWS, RESETS),
            ("plain", [], VIEWS + functions + RESETS),
        ]:
            connection.execute(f"SET ROLE {role}")
            for source in allowed:
                assert connection.execute(f"SELECT * FROM {source}").fetchall()
            for source in refused:
                with pytest.raises(psycopg.errors.InsufficientPrivilege):
                    connection.execute(f"SELECT * FROM {source}")


def test_the_views_call_no_function_that_was_in_their_schema_first(make_server):
    server = make_server()
    server.sql("""
        DROP EXTENSION walspeed;
        CREATE FUNCTION cardinality(bigint[]) RETURNS int RETURN 0;
        CREATE FUNCTION unnest(bigint[]) RETURNS SETOF bigint LANGUAGE sql AS 'SELECT 0::bigint';
        CREATE EXTENSION walspeed;
        DROP FUNCTION public.cardinality, public.unnest CASCADE
    """)
    assert server.sql("SELECT extname FROM pg_extension WHERE extname = 'walspeed'")
    assert server.sql("TABLE pg_stat_walspeed_histogram")


def test_the_manual_has_every_column(make_server):
    query = "SELECT attname FROM pg_attribute WHERE attrelid = ANY (%s::regclass[])"
    columns = [name for (name,) in make_server().sql(query, [VIEWS])]
    assert "engine" in columns
    assert [name for name in columns if f"`{name}`" not in manual.page("monitoring")] == []


def test_the_reason_is_the_logged_one(make_server):
    server = make_server()
    for settings, reason in [
        ({}, "chosen automatically"),
        ({"walspeed.engine": "stock"}, "set by walspeed.engine"),
        (
            {"walspeed.ring_directory": "../rings", "walspeed.ring_size": "16MB"},
            "chosen automatically, as walspeed.ring_directory is set",
        ),
    ]:
        restart(server, settings)
        row = engine(server)
        assert row["engine_reason"] == reason
        assert f"walspeed: engine {row['engine']} ({reason})" in server.log_text()
        assert (row["worker_running"] is None) == (row["engine"] == "stock")


@each_engine
def test_histograms_account_for_every_write_and_commit(make_engine_server, name):
    server = make_engine_server(name, QUIET)
    server.sql("SELECT pg_stat_reset_walspeed()")
    commit(server, clients=1, each=30)
    commit(server)

    def measure():
        emit(server, 0)  # a write, for the commits that found theirs on the way
        row = engine(server)
        return sum(row["flush_latency_us"]), row["writes"]

    assert_come_to_agree(measure)
    groups = histogram(server, "group_sizes")
    assert groups[1] > 0
    least = sum((bound // 2 + 1) * count for bound, count in groups.items())
    most = sum(bound * count for bound, count in groups.items())
    assert least <= engine(server)["commits"] <= most


def test_histograms_show_a_slow_disk_and_the_groups_that_form_on_it(make_server, make_simdisk):
    disk = make_simdisk(size="64M", cache="none", write_us=3000)
    server = make_server(QUIET | DIRECT, disk=disk)

    def grouped():
        commit(server)
        return max(histogram(server, "group_sizes")) > 2

    wait_until(grouped, "three commits share a write")
    p99 = server.scalar(manual.example("monitoring", "Slow flushes"))
    latencies = histogram(server, "flush_latency_us")
    assert not any(latencies.get(1 << power) for power in range(12))  # the disk is never so fast
    assert p99 in latencies


@pytest.mark.parametrize("name", ["disk", "stock"])
def test_every_commit_on_a_disk_is_timed(make_slow_server, name):
    server = make_slow_server({"walspeed.engine": name, "wal_writer_delay": "10s"})
    server.sql("SELECT pg_stat_reset_walspeed()")
    commits = commit(server, clients=1, each=20)
    commit(server, "SELECT 1", clients=1, each=20)
    row = engine(server)
    assert row["timed_commits"] == sum(histogram(server, "commit_wait_us").values()) == commits
    # The disk is never faster than 3 ms, but another process may have begun a commit's write.
    assert row["commit_wait_time_us"] >= 1500 * commits
    assert row["write_time_us"] >= 3000 * (row["writes"] - 1)
    assert row["standby_waits"] == row["standby_wait_time_us"] == 0


def test_a_sample_of_the_commits_on_persistent_memory_is_timed(make_engine_server):
    server = make_engine_server("mapped-emulated")
    with counting(server) as moved:
        commits = commit(server, clients=1, each=1000)
    assert 0 < moved["timed_commits"] < commits / 4


@pytest.mark.long
def test_the_wait_for_a_standby_is_timed_apart(make_server, make_standby):
    primary = make_server({"synchronous_commit": "remote_apply"})
    make_standby(primary, {"recovery_min_apply_delay": "200ms"})
    make_synchronous(primary)
    with counting(primary) as moved:
        commit(primary, clients=1, each=3)
    assert moved["standby_waits"] > 0
    assert moved["standby_wait_time_us"] + moved["commit_wait_time_us"] >= 200_000


@each_engine
def test_positions_on_a_primary_and_a_standby(make_engine_server, make_standby, name):
    primary = make_engine_server(name)
    standby = make_standby(primary, {"walspeed.engine": "auto"})
    for server, function in [
        (primary, "pg_current_wal_flush_lsn()"),
        (standby, "pg_last_wal_receive_lsn()"),
    ]:
        end = emit(primary, 100)
        wait_for_replay(primary, standby)
        row = engine(server)
        assert parse_lsn(row["durable_lsn"]) >= end
        assert parse_lsn(row["drained_lsn"] or "0/0") <= parse_lsn(row["durable_lsn"])
        query = f"SELECT durable_lsn, {function} FROM pg_stat_walspeed"
        assert_come_to_agree(lambda server=server, query=query: server.sql(query)[0])


@each_engine
def test_stalls_are_counted_when_the_worker_has_not_done_its_part(make_engine_server, name):
    server = make_engine_server(name, QUIET | {"max_wal_size": "1GB", "walspeed.preallocate": 0})
    with worker_stopped(server), counting(server) as moved:
        emit(server, 20 * MB)
    cause = {
        "disk": "segments_created_inline",
        "mapped": "segments_prepared_inline",
        "ring": "ring_stalls",
    }[name.split("-")[0]]
    assert moved["stalls"] > 0 and moved[cause] > 0
    assert moved["stall_time_us"] > 0


def test_each_reset_clears_its_own_view_and_leaves_the_logged_totals(make_server):
    server = make_server(QUIET)
    commit(server)
    restart(server, mode="immediate")
    commit(server)
    before, replayed = engine(server), replay_view(server)
    assert before["max_in_flight"] > 0 and replayed["records"] > 0

    server.sql("SELECT pg_stat_reset_walspeed()")
    after = engine(server)
    assert after["commits"] == sum(after["group_sizes"][1:]) == 0
    assert after["writes"] < before["writes"]
    assert after["stats_reset"] > before["stats_reset"]
    assert replay_view(server)["records"] == replayed["records"]

    commit(server, clients=1, each=5)
    server.sql("SELECT pg_stat_reset_walspeed_replay()")
    after = replay_view(server)
    assert after["records"] == after["wal_bytes"] == 0
    assert after["stats_reset"] > replayed["stats_reset"]
    assert engine(server)["commits"] == 5
    server.stop()
    assert f"durable writes for {before['commits'] + 5} commits" in server.log_text()


def test_alerts_for_settings(make_engine_server):
    server = make_engine_server("disk-block")
    wait_for_alerts(server)
    restart(server, NO_WORKER | {"fsync": False})
    wait_for_alerts(server, "no worker", "not durable")
    wait_for_alerts(make_engine_server("mapped-emulated"), "not durable")


def test_alert_for_a_ring_that_fills(make_engine_server):
    server = make_engine_server("ring-block", QUIET | {"max_wal_size": "1GB"})
    with worker_stopped(server):
        emit(server, 10 * MB)
        assert "ring over half full" in alerts(server)
    wait_for_alerts(server)


@pytest.mark.parametrize(
    ("mode", "error", "raised"),
    [
        (0o500, "not creating WAL segments ahead: Permission denied", {"background error"}),
        (0o300, 'could not open directory "pg_wal"', {"background error", "no worker"}),
    ],
    ids=["handled", "fatal to the worker"],
)
def test_the_workers_last_error(make_server, mode, error, raised):
    server = make_server(QUIET | {"walspeed.preallocate": 0})
    server.configure({"walspeed.preallocate": "8MB"})
    (server.data / "pg_wal").chmod(mode)
    try:
        server.sql("SELECT pg_reload_conf()")
        wait_until(lambda: engine(server)["errors"], "there is an error")
        wait_for_alerts(server, *raised)
        assert engine(server)["last_error"].startswith(error)
    finally:
        (server.data / "pg_wal").chmod(0o700)

    wait_until(lambda: engine(server)["segments_preallocated"], "the worker is back at work")
    server.sql("SELECT pg_stat_reset_walspeed()")
    row = engine(server)
    assert (row["errors"], row["last_error"], row["last_error_time"]) == (0, None, None)


def test_alerts_on_a_standby_whose_helper_crashed(make_server, make_standby):
    primary = make_server()
    standby = make_standby(primary)
    wait_for_alerts(standby)
    [pid] = wait_until(lambda: children(standby, "walspeed cleaner"), "the cleaner runs")
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: standby.log_text().count("ready to accept") == 2, "it has restarted")
    wait_for_alerts(standby, "replay has no helpers", "replay error")
    assert "a helper crashed" in replay_view(standby)["last_error"]
    standby.sql("SELECT pg_stat_reset_walspeed_replay()")
    wait_for_alerts(standby, "replay has no helpers")
