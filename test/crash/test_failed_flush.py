"""A failed flush is a PANIC: it is not retried, and nothing behind it is acknowledged."""

import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress

import psycopg
import pytest

from crash.harm import commit_some, long
from rigs.workload import TINY
from rigs.write_paths import FLUSHING_PATHS, UNDRAINED
from support.processes import wal_writer_stopped
from walspeed_harness.cluster import TIMEOUT_S

PANIC = re.compile(r"PANIC: .*Input/output error")
BULK = "SELECT pg_logical_emit_message(true, 'bulk', repeat('12345678', 400000))"  # over a batch
SMALL = "SELECT pg_logical_emit_message(true, 'small', '')"

every_path = pytest.mark.parametrize(
    ("engine", "path"),
    [
        *(("disk", path) for path in FLUSHING_PATHS),
        ("mapped-msync", "measured"),
        ("ring-block", "fdatasync-direct"),
        *(long("ring-block", path) for path in FLUSHING_PATHS if path != "fdatasync-direct"),
    ],
)


@pytest.fixture
def make_quiet_trial(make_trial):
    """Only WAL writes flush this disk: no segment is created or drained, and XFS's log is lazy."""

    def make(engine, path, settings=None):
        quiet = {"walspeed.preallocate": 0, "wal_buffers": "8MB", **(settings or {})}
        if engine.startswith("ring"):
            quiet |= UNDRAINED
        trial = make_trial(path, engine=engine, fs="xfs", segment_mb=16, settings=quiet)
        trial.disk.sync()
        return trial

    return make


def wait_until(condition, complaint):
    deadline = time.monotonic() + TIMEOUT_S
    while not condition():
        assert time.monotonic() < deadline, complaint
        time.sleep(0.01)


def wait_for_exit(cluster):
    wait_until(lambda: not cluster.running, "the server outlived a failed flush")


def check_panic_and_recovery(trial):
    wait_for_exit(trial.cluster)
    assert PANIC.search(trial.cluster.log_text())
    trial.cut_now()
    trial.recover()


@every_path
def test_the_commit_fails_and_the_flush_is_not_retried(make_quiet_trial, engine, path):
    trial = make_quiet_trial(engine, path)
    with trial.cluster.connect() as connection:
        client = trial.workload.client(connection)
        client.tiny()
        trial.disk.stats(reset=True)
        trial.disk.fail_flush()
        with pytest.raises(psycopg.Error):
            client.tiny()
    wait_for_exit(trial.cluster)
    assert trial.disk.stats()["flushes"] == 1
    check_panic_and_recovery(trial)


def commit_behind_a_failed_flush(trial, patience_s):
    """Returns how many such commits were acknowledged.

    The failed write shares no block with later ones, being a ring's frame or of whole pages: those
    can go ahead, and their flushes succeed.
    """
    cluster = trial.cluster
    doomed = SMALL if trial.engine()["engine"] == "ring" else BULK
    with ExitStack() as stack:
        bulk = stack.enter_context(cluster.connect())
        clients = [trial.workload.client(stack.enter_context(cluster.connect())) for _ in range(4)]
        for client in clients:
            client.tiny()
        pool = stack.enter_context(ThreadPoolExecutor(1 + len(clients)))
        # The postmaster would end the other sessions before they could show anything.
        os.kill(cluster.pid, signal.SIGSTOP)
        stack.callback(os.kill, cluster.pid, signal.SIGCONT)
        trial.disk.fail_flush()
        first = pool.submit(bulk.execute, doomed)
        wait_until(lambda: PANIC.search(cluster.log_text()) or first.done(), "no PANIC")
        commits = [pool.submit(client.tiny) for client in clients]
        wait(commits, timeout=patience_s)
    return sum(commit.exception() is None for commit in [first, *commits])


@every_path
def test_no_later_commit_is_acknowledged_over_the_failed_flush(make_quiet_trial, engine, path):
    trial = make_quiet_trial(engine, path)
    assert commit_behind_a_failed_flush(trial, patience_s=0.5) == 0
    check_panic_and_recovery(trial)


@pytest.mark.parametrize("engine", ["disk", "ring-block"])
def test_publishing_out_of_order_would_acknowledge_one(make_quiet_trial, engine):
    # Now and then the later writes have to wait for the failed one, and nothing can show.
    fault = {"walspeed.debug_fault": "publish_early"}
    trials = (make_quiet_trial(engine, "fdatasync-direct", fault) for _ in range(8))
    assert any(commit_behind_a_failed_flush(trial, patience_s=10) for trial in trials)


@every_path
def test_under_load_nothing_acknowledged_is_lost(make_quiet_trial, engine, path):
    trial = make_quiet_trial(engine, path)
    with trial.workload.running(TINY):
        trial.workload.wait_for_commits(200)
        trial.disk.fail_flush()
        wait_for_exit(trial.cluster)
    check_panic_and_recovery(trial)


@pytest.mark.parametrize("drainer", ["checkpointer", long("worker")])
def test_a_failed_drain_is_not_retried_and_leaves_its_wal_in_the_ring(make_trial, drainer):
    settings = {"walspeed.preallocate": 0} | (UNDRAINED if drainer == "checkpointer" else {})
    trial = make_trial(engine="ring-emulated", fs="xfs", segment_mb=16, settings=settings)
    with wal_writer_stopped(trial.cluster):  # which stands in for a missing worker
        if drainer == "checkpointer":
            commit_some(trial)
        trial.disk.sync()
        trial.disk.stats(reset=True)
        trial.disk.fail_flush()
        with suppress(psycopg.Error):
            if drainer == "checkpointer":
                trial.cluster.sql("CHECKPOINT")
            else:
                commit_some(trial)
    wait_for_exit(trial.cluster)
    assert trial.disk.stats()["flushes"] == 1
    assert "Its WAL is safe in the ring" in trial.cluster.log_text()
    check_panic_and_recovery(trial)
    [(start, end)] = re.findall(r"drained ring .* from (\S+) to (\S+)", trial.cluster.log_text())
    assert start != end


@pytest.mark.long
@pytest.mark.parametrize("engine", ["disk", "ring-block"])
def test_btrfs_gets_no_chance_to_report_a_failed_flush_as_done(make_trial, engine):
    """It does that to some of several flushes at once, when the disk fails under them."""
    trial = make_trial("fdatasync-buffered", engine=engine, fs="btrfs", latency_us=0)
    assert "one write at a time" in trial.cluster.log_text()
    for _ in range(30):
        trial.cut_under_load(TINY)
        trial.recover()
    assert engine == "disk" or trial.counts["overlapped_writes"] == 0
