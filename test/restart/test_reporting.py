"""What the log and pg_stat_walspeed_replay say of a restart, and the three settings."""

import re

import psycopg
import pytest

from restart.held import OPENED, workers
from rigs.cgroup import usable_processors
from rigs.replayer import children
from support import tables
from support.deadline import fail_instead_of_hanging  # noqa: F401
from support.servers import alter_system, wait_for_log, wait_until
from support.views import replay_view
from walspeed_harness.cluster import ServerError

COUNTERS = ["pages_rebuilt", "pages_rebuilt_on_demand", "on_demand_time_us", "rounds"]

BAD_SETTINGS = [
    ("walspeed.restart", "fast", "serial, parallel, instant"),
    ("walspeed.restart", "on", "serial, parallel, instant"),
    ("walspeed.restart_workers", "-2", "16"),
    ("walspeed.restart_workers", "17", "16"),
    ("walspeed.restart_workers", "many", "16"),
    ("walspeed.restart_memory", "0", "128kB"),
    ("walspeed.restart_memory", "127kB", "128kB"),
    ("walspeed.restart_memory", "-2", "128kB"),
    ("walspeed.restart_memory", "65GB", "64GB"),
]


def pick(view, *names):
    return tuple(view[name] for name in names)


def test_an_instant_restart_from_opening_to_checkpoint(make_held):
    held = make_held(workers(2) | {"log_startup_progress_interval": "20ms"})
    log = held.cluster.log_text()
    assert "walspeed: restart instant: 2 workers" in log
    pages = int(OPENED.search(log)[1])

    held.rebuild_catalogs()
    first = held.view()
    assert pick(first, "restart_reason", "rounds") == ("walspeed.restart says so", 1)
    assert first["pages_pending"] + first["pages_rebuilt"] == pages
    assert first["records_superseded"] > 0 and first["index_bytes"] > 0
    assert first["seconds_left"] > 0 and first["caught_up_at"] is None

    held.assert_contents()
    second = held.view()
    read = first["pages_pending"] - second["pages_pending"]
    assert read > 500
    assert second["pages_rebuilt"] == second["pages_rebuilt_on_demand"]
    assert second["pages_rebuilt"] == first["pages_rebuilt"] + read
    assert second["on_demand_time_us"] > first["on_demand_time_us"]
    percent, left = 100 * second["pages_rebuilt"] // pages, second["pages_pending"]
    wait_for_log(
        held.cluster, f"restart progress: {percent}% of pages rebuilt, {left} to go, about"
    )

    before = held.scalar("SELECT clock_timestamp()")
    held.catch_up()
    on_demand = second["pages_rebuilt_on_demand"]
    caught_up = rf"restart caught up in [\d.]+ s: {pages} pages, {on_demand} on demand"
    assert len(re.findall(caught_up, held.cluster.log_text())) == 1
    wait_for_log(held.cluster, "checkpoint complete")
    wait_until(lambda: held.view()["helpers"] == 0, "the workers have exited")
    last = held.view()
    assert pick(last, "pages_pending", "index_bytes", "seconds_left") == (0, 0, None)
    assert pick(last, "pages_rebuilt", "pages_rebuilt_on_demand") == (pages, on_demand)
    assert before < last["caught_up_at"] < held.scalar("SELECT clock_timestamp()")


def test_a_reset_keeps_the_state_of_the_restart(make_held):
    held = make_held()
    held.assert_contents()
    held.sql("SELECT pg_stat_reset_walspeed_replay()")
    held.rebuild_catalogs()
    before = held.view()
    held.sql("SELECT pg_stat_reset_walspeed_replay()")
    after = held.view()
    assert pick(after, *COUNTERS) == (0, 0, 0, 0)
    kept = ["restart", "restart_reason", "pages_pending", "index_bytes"]
    assert pick(after, *kept) == pick(before, *kept)


def test_the_default_is_instant(make_replayer):
    cluster = make_replayer("tables", "crash").cluster
    cluster.start()
    assert pick(replay_view(cluster), "restart", "restart_reason") == (
        "instant",
        "that is the default",
    )
    count = min(max(usable_processors() - 1, 1), 16)
    assert f"walspeed: restart instant: {count} worker" in cluster.log_text()
    assert OPENED.search(cluster.log_text())


def test_a_parallel_restart(make_replayer):
    cluster = make_replayer("tables", "crash").cluster
    cluster.start(workers(1) | {"walspeed.restart": "parallel", "walspeed.restart_memory": "128kB"})
    view, log = replay_view(cluster), cluster.log_text()
    assert "walspeed: restart parallel: 1 worker\n" in log
    assert f"walspeed: restart rebuilt {view['pages_rebuilt']} pages in" in log
    assert view["restart"] == "parallel" and view["rounds"] > 1 and view["pages_rebuilt"] > 500
    assert pick(view, "pages_pending", "pages_rebuilt_on_demand", "index_bytes") == (0, 0, 0)
    assert pick(view, "caught_up_at", "seconds_left") == (None, None)
    wait_until(lambda: not children(cluster, "rebuilder"), "the workers have exited")


def test_a_serial_restart_and_a_clean_start(make_replayer):
    cluster = make_replayer("tables", "crash").cluster
    cluster.start({"walspeed.restart": "serial"})
    view = replay_view(cluster)
    assert pick(view, "restart", "restart_reason") == ("serial", "walspeed.restart says so")
    assert pick(view, *COUNTERS) == (0, 0, 0, 0)
    cluster.stop()
    cluster.start()
    view = replay_view(cluster)
    assert pick(view, "restart", "restart_reason", "caught_up_at", "seconds_left") == (None,) * 4
    assert pick(view, "pages_pending", "index_bytes") == (0, 0)
    assert "walspeed: restart" not in cluster.log_text()


def test_the_largest_values_work(make_held):
    held = make_held(workers(16) | {"walspeed.restart_memory": "64GB", "max_worker_processes": 8})
    wait_until(lambda: len(children(held.cluster, "rebuilder")) == 16, "all workers run")
    assert held.view()["index_bytes"] < 8 * 1024 * 1024
    held.catch_up()
    held.assert_contents(tables.ALL)


def test_a_bad_value_stops_the_start_and_says_what_is_allowed(cluster):
    for name, value, allowed in BAD_SETTINGS:
        with pytest.raises(ServerError) as refusal:
            cluster.start({name: value})
        said = str(refusal.value)
        assert re.search(f'FATAL: .*"{name}".*"{value}"', said)
        assert allowed in said


def test_alter_system_refuses_a_bad_value_and_defers_a_good_one(make_server):
    server = make_server()
    for name, value, _ in BAD_SETTINGS:
        with pytest.raises(psycopg.errors.InvalidParameterValue, match=name):
            alter_system(server, name, value)
    good = {"restart": "serial", "restart_memory": "128kB", "restart_workers": "0"}
    with server.connect() as session:
        for name, value in good.items():
            alter_system(server, f"walspeed.{name}", value)
        deferred = "SELECT name FROM pg_settings WHERE pending_restart ORDER BY 1"
        expected = [(f"walspeed.{name}",) for name in good]
        wait_until(lambda: session.execute(deferred).fetchall() == expected, "it has reloaded")
