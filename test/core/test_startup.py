"""The ways of running the server, and what it has in common with stock."""

import os
import re
import signal
import subprocess

import pytest

from support.servers import (
    INSERT,
    MB,
    NO_WORKER,
    commit,
    counting,
    engine,
    restart,
    row_count,
    wait_until,
    worker_pid,
)
from support.wal import emit
from walspeed_harness import builds
from walspeed_harness.cluster import as_server_user


def announcements(cluster):
    return re.findall(r"LOG: +walspeed: engine (\w+) \((.*?)\)", cluster.log_text())


def test_each_start_logs_the_engine_and_the_reason(cluster):
    for settings in [{}, {"walspeed.engine": "disk"}, {"walspeed.engine": "stock"}]:
        restart(cluster, settings)
    assert announcements(cluster) == [
        ("disk", "chosen automatically"),
        ("disk", "set by walspeed.engine"),
        ("stock", "set by walspeed.engine"),
    ]


@pytest.mark.parametrize("mode", ["fast", "immediate"])
def test_shutdown_logs_the_writes_made(make_server, mode):
    server = make_server()
    commit(server, clients=1, each=20)
    seen = engine(server)["writes"]
    server.stop(mode)
    [logged] = re.findall(r"walspeed: engine disk made (\d+) durable writes", server.log_text())
    assert int(logged) >= seen >= 20


def test_stock_engine_uses_none_of_the_disk_engine(make_server):
    server = make_server({"walspeed.engine": "stock", "walspeed.preallocate": 8})
    commit(server)
    emit(server, 3 * MB)
    row = engine(server)
    shown = {
        name for name, value in row.items() if (any(value) if isinstance(value, list) else value)
    }
    waits = {"timed_commits", "commit_wait_time_us", "commit_wait_us"}
    assert shown == {"engine", "engine_reason", "durable_lsn", "stats_reset"} | waits
    assert row["engine"] == "stock"
    assert worker_pid(server) is None


def test_server_works_with_no_worker(make_server):
    server = make_server(NO_WORKER)
    commits = commit(server)
    emit(server, 3 * MB)
    counters = engine(server)
    assert counters["segments_preallocated"] == 0
    assert counters["segments_created_inline"] >= 3
    restart(server, mode="immediate")
    assert row_count(server) == commits


@pytest.mark.quick
def test_engine_takes_over_again_after_a_backend_crashes(make_server):
    server = make_server()
    commits = commit(server)
    with server.connect() as victim:
        os.kill(victim.info.backend_pid, signal.SIGKILL)
    wait_until(lambda: server.log_text().count("ready to accept") == 2, "it has recovered")
    with counting(server) as moved:
        commits += commit(server)
    assert moved["writes"] > 0
    assert row_count(server) == commits


def test_single_user_mode_recovers_and_commits(make_server):
    server = make_server()
    commits = commit(server)
    server.stop("immediate")
    single = [
        server.bindir / "postgres",
        "--single",
        "-D",
        server.data,
        "--log_min_messages=notice",
    ]
    done = subprocess.run(
        # pg_rewind runs this with the cluster's own settings, whatever they are.
        as_server_user(*single, "-c", "wal_sync_method=open_direct", "postgres"),
        input=f"{INSERT}\n",
        capture_output=True,
        text=True,
        cwd="/",
        env=server.environment(),
        check=False,
    )
    assert done.returncode == 0, done.stderr
    assert "walspeed: engine stock (single-user mode)" in done.stderr
    server.start()
    assert row_count(server) == commits + 1


def test_showing_a_setting_touches_no_file(cluster):
    def state():
        # Not the data directory itself: stock too takes its lock file.
        return {path: path.stat().st_ctime_ns for path in cluster.data.rglob("*")}

    cluster.configure({"walspeed.engine": "disk"})
    before = state()
    assert cluster.tool("postgres", "-C", "walspeed.engine") == "disk\n"
    assert int(cluster.tool("postgres", "-C", "shared_memory_size")) > 0
    assert state() == before


def test_version_is_that_of_stock(cluster):
    ours = cluster.tool("postgres", "--version")
    cluster.bindir = builds.bindir("stock")
    assert ours == cluster.tool("postgres", "--version")
