"""wal_sync_method = open_direct is accepted only where it is durable, and is durable there."""

from pathlib import Path

import psycopg
import pytest

from support.servers import (
    MB,
    QUIET,
    WIDE_INSERT,
    alter_system,
    commit,
    cut_power,
    engine,
    make_synchronous,
    restart,
    row_count,
    wait_for_log,
)
from support.wal import Wal, end_position
from walspeed_harness import builds
from walspeed_harness.cluster import ServerError, scratch_dir

OPEN_DIRECT = {"wal_sync_method": "open_direct"}


def assert_refused(cluster, reason, settings=None):
    with pytest.raises(ServerError, match=f'FATAL: .*"open_direct".*({reason}).*\n.*HINT'):
        cluster.start(OPEN_DIRECT | (settings or {}))


@pytest.mark.parametrize("fs", ["ext4", "xfs"])
def test_accepted_with_no_volatile_cache_and_no_reflinks(make_server, make_simdisk, fs):
    disk = make_simdisk(size="320M", fs=fs, cache="none", reflink=False)
    server = make_server(OPEN_DIRECT, disk=disk)
    row = engine(server)
    assert (row["sync_method"], row["direct_io"]) == ("open_direct", True)
    commits = commit(server, WIDE_INSERT)
    cut_power(server, disk)
    server.start()
    assert row_count(server) == commits


@pytest.mark.parametrize(
    ("fs", "cache", "reason"),
    [
        ("ext4", "volatile", "volatile write cache"),
        ("btrfs", "none", "overwrite in place"),
        ("xfs", "none", "reflinks"),
    ],
)
def test_refused_on_unsafe_storage(make_cluster, make_simdisk, fs, cache, reason):
    disk = make_simdisk(size="320M", fs=fs, cache=cache)
    assert_refused(make_cluster(wal_dir=disk.path / "wal"), reason)


def test_refused_on_tmpfs(make_cluster):
    with scratch_dir(Path("/dev/shm")) as memory:
        # tmpfs takes O_DIRECT from Linux 6.6 on.
        assert_refused(make_cluster(wal_dir=memory / "wal"), "overwrite in place|refuses O_DIRECT")


def test_refused_by_the_stock_engine_and_by_stock(make_cluster, make_simdisk):
    cluster = make_cluster(wal_dir=make_simdisk(size="64M", cache="none").path / "wal")
    assert_refused(cluster, "stock engine", {"walspeed.engine": "stock"})
    cluster.bindir = builds.bindir("stock")
    assert_refused(cluster, "")


def test_running_server_refuses_it_where_unsafe(make_server, make_simdisk):
    server = make_server({"wal_sync_method": "fsync"}, disk=make_simdisk(size="64M"))
    server.configure(OPEN_DIRECT)
    server.sql("SELECT pg_reload_conf()")
    wait_for_log(server, "volatile write cache")
    assert server.scalar("SHOW wal_sync_method") == engine(server)["sync_method"] == "fsync"

    with pytest.raises(psycopg.errors.InvalidParameterValue, match="volatile write cache"):
        alter_system(server, "wal_sync_method", "open_direct")


def commits_lost_from_sparse_segment(server, disk, fault):
    restart(server, {"walspeed.debug_fault": fault})
    server.sql("SELECT pg_switch_wal()")
    expected = row_count(server) + commit(server, WIDE_INSERT, clients=2, each=20)
    segment = Wal(server).file(end_position(server))
    assert segment.stat().st_blocks * 512 < MB
    cut_power(server, disk)
    server.start()
    return expected - row_count(server)


@pytest.mark.parametrize("fs", ["ext4", "xfs"])
def test_sparse_segments_survive_a_power_cut_only_because_they_are_flushed(
    make_server, make_simdisk, fs
):
    disk = make_simdisk(size="320M", fs=fs, cache="none", reflink=False)
    sparse = {"wal_init_zero": False, "wal_recycle": False}
    server = make_server(OPEN_DIRECT | QUIET | sparse, disk=disk)
    assert commits_lost_from_sparse_segment(server, disk, "none") == 0
    # The file system's periodic commit may come just before a cut.
    assert any(commits_lost_from_sparse_segment(server, disk, "no_flush") for _ in range(10))


@pytest.mark.parametrize("fsync", [True, False], ids=["flushing", "not flushing"])
def test_synchronous_standby_keeps_what_it_acknowledged_through_a_power_cut(
    make_server, make_standby, make_simdisk, fsync
):
    disk = make_simdisk(size="64M", cache="none")
    primary = make_server()
    standby = make_standby(primary, OPEN_DIRECT | {"fsync": fsync}, disk=disk)
    make_synchronous(primary)
    disk.sync()
    commits = commit(primary, WIDE_INSERT)
    cut_power(standby, disk)
    primary.kill()

    standby.start()
    standby.sql("SELECT pg_promote(wait_seconds => 300)")
    assert (row_count(standby) == commits) == fsync
