"""How the way of making a write durable is chosen."""

import os
import subprocess

import pytest

from rigs.powercut import Trial
from rigs.workload import TINY
from support.servers import QUIET, alter_system, commit, engine, restart, row_count
from walspeed_harness import simdisk
from walspeed_harness.cluster import ServerError

FLUSHING_METHODS = ["fdatasync", "open_datasync", "fsync", "open_sync"]


def announcement(cluster):
    lines = cluster.log_text().splitlines()
    return [line for line in lines if "walspeed: engine disk (" in line][-1]


def method(cluster):
    row = engine(cluster)
    return row["sync_method"], row["direct_io"]


@pytest.fixture
def ramfs(work):
    """A file system that refuses O_DIRECT."""
    if reason := simdisk.unavailable_reason():
        pytest.skip(reason)
    sudo = ["sudo", "-n"] if os.geteuid() else []
    path = work / "ramfs"
    path.mkdir()
    subprocess.run([*sudo, "mount", "-t", "ramfs", "-o", "mode=777", "ramfs", path], check=True)
    yield path
    subprocess.run([*sudo, "umount", "--lazy", path], check=True)


def test_unset_method_is_a_safe_one_and_is_shown(make_server, make_simdisk):
    # Flushes cost so much here that open_direct would win, were it tried.
    server = make_server(disk=make_simdisk(size="64M", cache="volatile", flush_us=1000))
    assert "direct fdatasync in blocks of" in announcement(server)
    assert "(tuned as the server runs)" in announcement(server)
    commit(server, clients=1, each=400)
    assert server.scalar("SHOW wal_sync_method") == method(server)[0]
    assert method(server)[0] in ("fdatasync", "open_datasync")


@pytest.mark.quick
def test_a_start_leaves_no_file_and_changes_no_segment(cluster):
    def contents():
        wal = cluster.data / "pg_wal"
        return {path: path.is_file() and path.read_bytes() for path in wal.iterdir()}

    cluster.configure(QUIET | {"walspeed.preallocate": 0})
    cluster.start()  # records the change of wal_level
    cluster.stop()
    before = contents()
    cluster.start()
    unchanged = contents() == before
    assert unchanged


@pytest.mark.parametrize("direct", [False, True])
def test_explicit_method_wins(make_server, make_simdisk, direct):
    disk = make_simdisk(size="64M", cache="none")
    server = make_server({"debug_io_direct": "wal" if direct else ""}, disk=disk)
    for name in FLUSHING_METHODS:  # the first is PostgreSQL's default
        restart(server, {"wal_sync_method": name})
        assert method(server) == (name, direct)
        assert "(set by wal_sync_method)" in announcement(server)


@pytest.mark.parametrize(
    ("cache", "methods"),
    [("volatile", FLUSHING_METHODS), ("none", ["fdatasync", "open_direct", "open_datasync"])],
)
def test_changing_the_method_under_load_loses_nothing(make_cluster, make_simdisk, cache, methods):
    disk = make_simdisk(size="128M", cache=cache, latency_us=500, jitter_us=1000)
    trial = Trial(make_cluster(wal_dir=disk.path / "wal"), disk, {}, seed=1)
    trial.begin()
    with trial.workload.running(TINY):
        for name in [*methods, None, *methods]:
            alter_system(trial.cluster, "wal_sync_method", name)
            assert method(trial.cluster)[0] in ([name] if name else ["fdatasync", "open_datasync"])
            trial.workload.wait_for_commits(60)
        disk.cut()
    disk.restore()
    trial.recover()  # raises if an acknowledged commit is missing


@pytest.mark.parametrize("settings", [{}, {"wal_sync_method": "fdatasync"}], ids=["unset", "set"])
def test_file_system_that_refuses_o_direct_gets_buffered_writes(ramfs, make_server, settings):
    server = make_server(settings, wal_dir=ramfs / "wal")
    assert method(server) == ("fdatasync", False)
    assert "buffered because the file system refuses O_DIRECT" in announcement(server)
    commits = commit(server)
    restart(server, mode="immediate")
    assert row_count(server) == commits

    with pytest.raises(ServerError, match="refuses O_DIRECT"):
        restart(server, {"wal_sync_method": "open_direct"})
