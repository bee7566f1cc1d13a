"""Where opening early is not safe, the server makes its checkpoint first, and says why."""

import os
import re
import resource
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from restart.crashes import Primary
from rigs.history import run_single_user
from support.modes import NO_IMAGES, OFF, long
from support.processes import pid_of
from support.ring.steps import refusal, shell
from support.servers import (
    MB,
    alter_system,
    fill_volume,
    promote,
    wait_for_log,
    wait_for_replay,
    wait_until,
)
from support.stale import give_up
from support.strace import traced
from support.views import replay_view
from support.wal import PAGE, Wal, emit, round_up
from walspeed_harness.cluster import Cluster

READY = "ready to accept connections"
MINIMAL = {"wal_level": "minimal", "max_wal_senders": 0}
RECORDED = "a setting that pg_control records has changed"
LAST_CRASH = "no checkpoint has completed since the last crash"
STANDBY = "no checkpoint has completed since the server was a standby"


def last_recovery(server):
    return server.log_text().rpartition("walspeed: version")[2]


def assert_stayed_closed(primary, mode, reason, *, server=None, logged=True):
    server = server or primary.cluster
    view, log = replay_view(server), last_recovery(server)
    assert (view["restart"], view["restart_reason"], view["pages_pending"]) == (mode, reason, 0)
    assert (f"restart {mode}: staying closed, because {reason}\n" in log) == logged
    assert re.search(f"starting: end-of-recovery(?s:.*)checkpoint complete(?s:.*){READY}", log)
    assert view["pages_rebuilt"] > 0 or mode == "serial"
    primary.audit(server)


def kill_a_backend(server):
    readies = server.log_text().count(READY)
    with server.connect() as victim:
        os.kill(victim.info.backend_pid, signal.SIGKILL)
    wait_until(lambda: server.log_text().count(READY) > readies, "it has restarted")


@pytest.mark.quick
def test_a_killed_backend_restarts_instantly_once_for_each_checkpoint(cluster):
    primary = Primary(cluster)
    for _ in range(2):
        primary.commit()
        kill_a_backend(cluster)
        primary.assert_pending()
        assert "checkpoint starting" not in last_recovery(cluster)

        primary.commit()
        primary.assert_pending()
        kill_a_backend(cluster)
        assert_stayed_closed(primary, "serial", LAST_CRASH)


def test_a_new_postmaster_learns_of_the_last_crash_from_the_marker(cluster):
    primary = Primary(cluster)
    primary.crash_and_open()
    primary.crash()
    primary.start()
    assert_stayed_closed(primary, "parallel", LAST_CRASH)
    primary.crash_and_open()


def test_a_failed_sync_of_the_relations_loses_no_new_commit(cluster):
    """The server is open by then, and its next recovery syncs first."""
    primary = Primary(cluster)
    primary.crash()
    primary.points.attach("relations-not-synced")
    primary.start({"recovery_init_sync_method": "fsync"})
    primary.points.wait_until_reached("relations-not-synced")
    primary.commit()
    primary.assert_pending()
    with traced(cluster, [pid_of(cluster, "checkpointer")], "fsync", inject="error=EIO"):
        primary.points.detach("relations-not-synced")
        wait_until(lambda: cluster.log_text().count(READY) == 3, "it has restarted")
    assert "could not sync the data directory" in cluster.log_text()
    assert_stayed_closed(primary, "serial", LAST_CRASH)


@pytest.mark.parametrize(
    ("before", "after", "reason"),
    [
        ({}, OFF, "walspeed.replay is off"),
        ({}, MINIMAL, "wal_level is minimal"),
        (MINIMAL, {"wal_level": "replica"}, "wal_level was minimal"),
        ({}, NO_IMAGES | {"walspeed.restart": "instant"}, "full_page_writes has changed"),
        long(NO_IMAGES, {"full_page_writes": True}, "full_page_writes has changed"),
        (NO_IMAGES, {}, "full_page_writes is off"),
        ({}, {"max_connections": 90}, RECORDED),
        long({}, {"wal_level": "logical"}, RECORDED),
        long({}, {"wal_log_hints": True}, RECORDED),
        long({}, {"max_worker_processes": 9}, RECORDED),
        long({}, {"max_wal_senders": 9}, RECORDED),
        long({}, {"max_prepared_transactions": 9}, RECORDED),
        long({}, {"max_locks_per_transaction": 90}, RECORDED),
        long({}, {"track_commit_timestamp": True}, RECORDED),
    ],
    ids=lambda value: ",".join(value) if isinstance(value, dict) else value.split()[-1],
)
def test_settings(cluster, before, after, reason):
    primary = Primary(cluster, before)
    primary.crash()
    primary.start(after)
    assert_stayed_closed(primary, "serial", reason)


@pytest.mark.parametrize("mode", [long("serial"), "parallel"])
def test_the_operators_choice(cluster, mode):
    primary = Primary(cluster, {"walspeed.restart": mode})
    primary.crash()
    primary.start()
    assert_stayed_closed(primary, mode, "walspeed.restart says so", logged=False)


def test_without_page_images_it_opens_early_on_request(cluster):
    primary = Primary(cluster, NO_IMAGES | {"walspeed.restart": "instant"})
    primary.crash_and_open()
    primary.audit()


def test_page_images_were_off_for_a_while(cluster):
    primary = Primary(cluster)
    start = emit(cluster, 0)
    for count, value in enumerate(["off", "on"], 1):
        alter_system(cluster, "full_page_writes", value)
        wait_until(
            lambda count=count: (
                Wal(cluster).count("XLOG/FPW_CHANGE", start, emit(cluster, 0)) == count
            ),
            "the checkpointer has logged it",
        )
        primary.commit()
    primary.crash()
    primary.start()
    assert_stayed_closed(primary, "parallel", "full_page_writes has changed")


def test_wal_that_changes_no_page(cluster):
    primary = Primary(cluster)
    with closing(cluster.connect()) as session:  # a later one might set hint bits
        session.execute("CHECKPOINT")
        cluster.kill()
    primary.start()
    assert "parallel: staying closed, because WAL changes no page" in last_recovery(cluster)
    assert "starting: end-of-recovery" in last_recovery(cluster)


def test_a_crash_during_recovery(cluster):
    primary = Primary(cluster)
    primary.crash()
    primary.points.attach("analysis-ends")
    primary.start(wait=False)
    primary.points.wait_until_reached("analysis-ends")
    cluster.kill()
    primary.points.detach("analysis-ends")
    primary.start()
    assert_stayed_closed(primary, "serial", "the server was starting or stopping when it crashed")


def test_a_crash_of_a_helper(cluster):
    primary = Primary(cluster)
    cluster.sql("CREATE TABLE crowd AS SELECT generate_series(1, 100000)")
    primary.crash()
    for point in ["buffers-held", "redo-waits-for-cleaner"]:
        primary.points.attach(point)
    primary.start({"shared_buffers": "1MB", "max_connections": 90}, wait=False)  # so, serially
    primary.points.wait_until_reached("buffers-held")
    cleaner = pid_of(cluster, "walspeed cleaner")
    os.kill(cleaner, signal.SIGKILL)
    wait_for_log(cluster, "terminating any other active server processes")
    for point in ["buffers-held", "redo-waits-for-cleaner"]:
        primary.points.detach(point)
    cluster.wait_until_ready()
    assert_stayed_closed(primary, "serial", "a helper crashed")


def test_single_user_mode(cluster):
    primary = Primary(cluster)
    primary.crash()
    run_single_user(cluster, "")
    assert "serial: staying closed, because the server is in single-user" in cluster.log_text()
    primary.start()
    primary.audit()


def test_a_backup(cluster, work):
    primary = Primary(cluster)
    primary.commit()
    with Cluster(cluster.bindir, work / "backup") as backup:
        cluster.tool("pg_basebackup", "-D", backup.data, "-cfast", "--no-sync")
        backup.start()
        assert_stayed_closed(primary, "serial", "the data directory is a backup", server=backup)


def test_a_signal_file(cluster):
    primary = Primary(cluster)
    primary.crash()
    shell(cluster, "touch", cluster.data / "recovery.signal")
    primary.start({"restore_command": "false", "hot_standby": False})
    cluster.wait_until_ready(accepting=True)
    assert_stayed_closed(primary, "serial", "there is a signal file", logged=False)


@pytest.mark.parametrize("way", ["promoted", long("signal removed")])
def test_a_former_standby(cluster, make_standby, way):
    primary = Primary(cluster)
    standby = make_standby(cluster)
    primary.commit()
    wait_for_replay(cluster, standby)
    if way == "promoted":
        os.kill(pid_of(standby, "checkpointer"), signal.SIGSTOP)
        promote(standby)
    standby.kill()
    (standby.data / "standby.signal").unlink(missing_ok=True)
    standby.start()
    assert_stayed_closed(primary, "serial", STANDBY, server=standby)


def test_a_checkpoint_that_pg_control_lacks(cluster):
    primary = Primary(cluster)
    control = cluster.data / "global/pg_control"
    before = control.read_bytes()
    primary.commit()
    cluster.sql("CHECKPOINT")
    primary.crash()
    control.write_bytes(before)
    primary.start()
    assert_stayed_closed(primary, "parallel", "the crash came as a checkpoint was ending")


def test_a_database_that_was_being_copied(cluster):
    """The copy lies between two checkpoints, and pg_control is left with the first."""
    point = "checkpoint-before-old-wal-removal"
    primary = Primary(cluster)
    control = cluster.data / "global/pg_control"
    cluster.sql("CREATE EXTENSION injection_points")
    cluster.sql("SELECT injection_points_attach(%s, 'wait')", [point])
    with ThreadPoolExecutor() as pool:
        try:
            copying = pool.submit(cluster.sql, "CREATE DATABASE copy STRATEGY file_copy")
            waiting = "SELECT 1 FROM pg_stat_activity WHERE wait_event = %s"
            wait_until(lambda: cluster.sql(waiting, [point]), "the first checkpoint has ended")
            first = control.read_bytes()
            primary.commit()
            cluster.sql("SELECT injection_points_detach(%s)", [point])
            cluster.sql("SELECT injection_points_wakeup(%s)", [point])
            copying.result()
        finally:
            cluster.kill()
    control.write_bytes(first)
    primary.start()
    assert_stayed_closed(primary, "parallel", "the crash came as a database was being copied")
    cluster.connect("copy").close()


def test_an_extensions_records(cluster):
    """The pages before the record are rebuilt, and the rest is replayed serially."""
    primary = Primary(cluster, {"shared_preload_libraries": "test_custom_rmgrs"})
    cluster.sql("CREATE EXTENSION test_custom_rmgrs")
    primary.commit()
    cluster.sql("SELECT test_custom_rmgrs_insert_wal_record('')")
    primary.crash()
    primary.start()
    assert replay_view(cluster)["pages_rebuilt"] > 0
    assert_stayed_closed(primary, "serial", "WAL holds records of an extension's resource manager")


@contextmanager
def files_limited_to(size):
    """For the servers that start during the block."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_no_memory_for_the_index(cluster):
    """To the kernel, the index is a file."""
    primary = Primary(cluster, {"walspeed.restart_memory": "2GB"})
    primary.crash()
    with files_limited_to(1024 * MB):
        primary.start()
    assert_stayed_closed(primary, "serial", "there is no memory for the index of WAL")


def test_memory_runs_out_after_a_round(cluster):
    primary = Primary(cluster, {"walspeed.restart_memory": "128kB", "walspeed.restart_workers": 0})
    cluster.sql("UPDATE account SET balance = balance")
    primary.crash()
    primary.points.attach("catch-up-rebuilds")
    primary.start(wait=False)
    primary.points.wait_until_reached("catch-up-rebuilds")
    startup, index = pid_of(cluster, "startup"), "/memfd:walspeed restart"
    with traced(cluster, [startup], "fallocate", path=index, inject="error=ENOMEM:when=2+"):
        primary.points.detach("catch-up-rebuilds")  # the first call empties the index
        cluster.wait_until_ready()
    assert replay_view(cluster)["pages_rebuilt"] > 0
    assert_stayed_closed(primary, "serial", "there is no memory for the index of WAL")


def test_no_room_for_more_wal(small_tmpfs, make_cluster):
    primary = Primary(make_cluster(wal_dir=small_tmpfs / "wal"), {"walspeed.preallocate": 0})
    emit(primary.cluster, 3 * MB)
    primary.crash()
    ballast = fill_volume(small_tmpfs)
    os.truncate(ballast, ballast.stat().st_size - 4 * MB)
    primary.start()
    assert_stayed_closed(primary, "parallel", "pg_wal lacks room for as much WAL again")


def test_consent_to_a_loss_of_wal_covers_no_new_commit(cluster):
    """It lasts until the next checkpoint, so that must come before any client."""
    primary = Primary(cluster)

    def commit_behind_damage():
        hole = round_up(emit(cluster, 8 * PAGE) - 4 * PAGE, PAGE)
        emit(cluster, 17 * MB)
        cluster.sql("CREATE TABLE behind ()")
        cluster.kill()
        Wal(cluster).lose_sector(hole)

    primary.commit()
    commit_behind_damage()
    give_up(cluster)
    primary.start()
    commit_behind_damage()
    assert "WAL is damaged" in refusal(cluster, primary.points.settings)
    assert "serial: staying closed, because WAL has been given up" in cluster.log_text()
