"""Opening a segment waits for no other process, yet no WAL is acknowledged under a fragile name."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from support.engines import ENGINES, engine_settings
from support.processes import pid_of
from support.servers import (
    BUFFERED,
    INSERT,
    MB,
    alter_system,
    cut_power,
    make_synchronous,
    restart,
    row_count,
    wait_for_replay,
    wait_until,
)
from support.strace import HOLD, HOLD_AFTER, traced
from support.wal import Wal, emit, flush_position

NO_SPARES = {"walspeed.preallocate": 0, "checkpoint_timeout": "1d"}
SWITCH = "SELECT pg_switch_wal()"
QUEUED = """SELECT backend_type, wait_event FROM pg_stat_activity
            WHERE wait_event IN ('ControlFile', 'WalspeedSegment')
            AND backend_type IN ('client backend', 'walwriter', 'walsender', 'walreceiver')"""


@pytest.fixture
def make_primary(make_server, make_engine_server):
    def make(name):
        if name in ENGINES:
            return make_engine_server(name, NO_SPARES)
        return make_server(NO_SPARES, build="stock" if name == "stock" else "check")

    return make


@pytest.fixture
def make_pair(make_server, make_standby, memory):
    """A primary and its synchronous standby, which runs that engine."""

    def make(name, settings=None):
        primary = make_server(NO_SPARES)
        chosen = engine_settings(name, memory) if name in ENGINES else {}
        build = "stock" if name == "stock" else "check"
        standby = make_standby(primary, chosen | (settings or {}), build=build)
        make_synchronous(primary)
        return primary, standby

    return make


def cross_segments(primary, count):
    for _ in range(count):
        primary.sql(INSERT)
        primary.sql(SWITCH)
    primary.sql(INSERT)


def finish_without_queueing(server, work):
    """Fails as soon as the commit path of `server` is seen to wait for one of those locks."""
    pool = ThreadPoolExecutor(1)
    future = pool.submit(work)
    pool.shutdown(wait=False)
    queued = wait_until(lambda: future.done() or server.sql(QUEUED), "the commits end or queue")
    assert queued is True
    future.result()


@contextmanager
def control_file_held(server):
    """The checkpointer is syncing pg_control, with ControlFileLock, throughout the block."""
    pids, path = [pid_of(server, "checkpointer")], server.data / "global/pg_control"
    with ThreadPoolExecutor(1) as pool:
        with traced(server, pids, "fsync", path=path, inject=HOLD) as calls:
            checkpoint = pool.submit(server.sql, "CHECKPOINT")
            wait_until(calls, "pg_control is being synced")
            yield
            assert not checkpoint.done()
        checkpoint.result()


@contextmanager
def next_segment_half_installed(server, position):
    """The worker has renamed the segment after that position, and is yet to sync the name."""
    server.sql(QUEUED)  # its first run prunes catalogs, and must not be what opens a segment
    with traced(server, [pid_of(server, "walspeed worker")], "/^rename", inject=HOLD_AFTER):
        assert not Wal(server).files_after(position)
        alter_system(server, "walspeed.preallocate", "1MB")
        wait_until(lambda: Wal(server).files_after(position), "the segment has its name")
        yield


@pytest.mark.parametrize("name", ["stock", "disk", *ENGINES])
def test_commits_cross_segments_while_pg_control_is_synced(make_primary, name):
    server = make_primary(name)
    cross_segments(server, 8)
    server.sql("CHECKPOINT")
    assert len(Wal(server).files_after(flush_position(server))) >= 7

    with control_file_held(server):
        finish_without_queueing(server, lambda: cross_segments(server, 3))
        if name != "stock":
            alter_system(server, "walspeed.preallocate", "32MB")
            temporary = (server.data / "pg_wal").glob
            wait_until(lambda: any(temporary("xlogtemp.*")), "the worker wants the lock too")
        finish_without_queueing(server, lambda: cross_segments(server, 3))


@pytest.mark.parametrize("name", ["mapped-emulated", "ring-emulated"])
def test_commits_stand_in_for_a_worker_that_waits_for_pg_control(make_primary, name):
    server = make_primary(name)
    cross_segments(server, 24)
    server.sql("CHECKPOINT")
    with control_file_held(server):
        alter_system(server, "walspeed.preallocate", "64MB")
        wait_until(lambda: any((server.data / "pg_wal").glob("xlogtemp.*")), "the worker is busy")
        finish_without_queueing(server, lambda: emit(server, 20 * MB))  # more than the ring


@pytest.mark.parametrize("name", ["stock", "disk", "ring-emulated", "ring-block"])
def test_standby_acknowledges_across_segments_while_pg_control_is_synced(make_pair, name):
    primary, standby = make_pair(name)
    cross_segments(primary, 6)
    for server in [primary, standby, primary]:
        server.sql("CHECKPOINT")
        wait_for_replay(primary, standby)
    assert len(Wal(standby).files_after(flush_position(primary))) >= 4

    with control_file_held(standby):
        finish_without_queueing(standby, lambda: cross_segments(primary, 3))


@pytest.mark.parametrize("name", ["disk", *ENGINES])
def test_whoever_opens_a_segment_early_syncs_its_name(make_primary, name):
    server = make_primary(name)
    with server.connect() as session, next_segment_half_installed(server, emit(server, 0)):
        pids = [session.info.backend_pid, pid_of(server, "walwriter")]
        with traced(server, pids, "fsync", path=(server.data / "pg_wal").resolve()) as syncs:
            # A ring opens the segment only to drain it, as the second switch makes it do.
            statements = [SWITCH, INSERT, SWITCH]
            finish_without_queueing(server, lambda: [session.execute(s) for s in statements])
            assert syncs()


@pytest.mark.parametrize("fault", ["none", "no_name_flush"])
def test_receiver_that_opens_a_segment_early_syncs_its_name(make_pair, fault):
    primary, standby = make_pair("disk", {"walspeed.debug_fault": fault})
    primary.sql(INSERT)
    with next_segment_half_installed(standby, flush_position(primary)):
        pids = [pid_of(standby, "walreceiver")]
        with traced(standby, pids, "fsync", path=standby.data / "pg_wal") as syncs:
            finish_without_queueing(standby, lambda: cross_segments(primary, 1))
            assert len(syncs()) == (1 if fault == "none" else 0)


@pytest.mark.parametrize("fault", ["none", "no_name_flush"])
def test_commit_in_a_segment_that_is_being_named_survives_a_cut(make_server, make_simdisk, fault):
    disk = make_simdisk(size="64M")
    server = make_server(NO_SPARES | BUFFERED | {"walspeed.debug_fault": fault}, disk=disk)

    def survives():
        server.sql("TRUNCATE t")
        alter_system(server, "walspeed.preallocate", 0)
        restart(server)
        while Wal(server).files_after(emit(server, 0)):
            server.sql(SWITCH)
        disk.sync()
        with next_segment_half_installed(server, emit(server, 0)):
            finish_without_queueing(server, lambda: [server.sql(SWITCH), server.sql(INSERT)])
            disk.cut()
            server.freeze()
        cut_power(server, disk)
        server.start()
        return row_count(server) == 1

    # The file system's own timer may commit the name in time.
    assert survives() if fault == "none" else not all(survives() for _ in range(10))
