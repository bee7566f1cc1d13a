"""Until the first checkpoint, pg_wal cannot shrink, so a small volume may fill."""

import os
import signal

import psycopg
import pytest

from restart.crashes import Primary
from restart.held import CAUGHT_UP
from support.deadline import fail_instead_of_hanging  # noqa: F401
from support.engines import engine_settings
from support.modes import long, with_fault
from support.processes import pid_of, sleeps
from support.servers import KB, MB, fill_volume, wait_for_exit, wait_until
from walspeed_harness import builds

SETTINGS = {"wal_keep_size": 0, "min_wal_size": "2MB", "restart_after_crash": False}
FILLER = f"SELECT pg_logical_emit_message(true, '', repeat('x', {50 * KB}))"


@pytest.fixture
def make_primary(small_tmpfs, make_cluster):
    return lambda settings: Primary(make_cluster(wal_dir=small_tmpfs / "wal"), SETTINGS | settings)


def commit_until_crash(primary):
    with primary.cluster.connect() as connection:
        client = primary.workload.client(connection)
        client.prepare()
        with pytest.raises(psycopg.Error):
            for _ in range(2000):
                client.transfer()
                connection.execute(FILLER)
    wait_for_exit(primary.cluster)


@pytest.mark.parametrize(
    ("engine", "build"),
    [
        ("disk", "check"),
        ("disk", "stock"),
        long("mapped-emulated", "check"),
        long("mapped-emulated", "stock"),
        long("ring-block", "check"),
        long("ring-block", "stock"),
    ],
)
def test_pg_wal_fills_while_pages_are_pending(make_primary, small_tmpfs, memory, engine, build):
    """One more segment is all that stock needs to recover. Only a ring has more to put there."""
    primary = make_primary({} if engine == "disk" else engine_settings(engine, memory))
    cluster = primary.cluster
    primary.crash_and_open()
    ballast = fill_volume(small_tmpfs)
    commit_until_crash(primary)
    log = cluster.log_text().partition("walspeed: restart open")[2]
    assert "No space left on device" in log
    assert CAUGHT_UP not in log and "checkpoint starting" not in log

    if engine == "ring-block":
        ballast.unlink()
        if build == "stock":
            cluster.tool("pg_walspeed", "drain")
    else:
        os.truncate(ballast, ballast.stat().st_size - MB)
    cluster.bindir = builds.bindir(build)
    cluster.start()
    ballast.unlink(missing_ok=True)  # the audit writes WAL
    primary.audit()
    assert cluster.sql("TABLE unread") == [(0,)]


@pytest.mark.parametrize(
    ("max_wal_size", "fault", "syncs_first"),
    [("128MB", "none", True), ("12MB", "none", False), long("128MB", "no_sync_for_room", False)],
)
def test_with_little_room_the_relations_are_synced_first(
    make_primary, max_wal_size, fault, syncs_first
):
    """The checkpointer is stopped short of that sync, so only the startup process can make it."""
    unsynced, synced, opening = "relations-not-synced", "relations-synced", "opening-before-marker"
    primary = make_primary({"walspeed.preallocate": 0})
    cluster, points = primary.cluster, primary.points
    primary.crash()
    for point in [unsynced, synced, opening]:
        points.attach(point)
    primary.start({"max_wal_size": max_wal_size} | with_fault(fault), wait=False)
    checkpointer = pid_of(cluster, "checkpointer")
    wait_until(lambda: sleeps(checkpointer) > 1000, "the checkpointer naps at the point")
    os.kill(checkpointer, signal.SIGSTOP)
    points.detach(unsynced)
    wait_until(lambda: points.reached(synced) or points.reached(opening), "it syncs or opens")
    assert (points.reached(synced), points.reached(opening)) == (syncs_first, not syncs_first)

    for point in [synced, opening]:
        points.detach(point)
    os.kill(checkpointer, signal.SIGCONT)
    cluster.wait_until_ready()
    primary.assert_pending()
    primary.audit()
