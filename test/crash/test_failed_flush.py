"""A failed flush is a PANIC: it is not retried, and nothing behind it is acknowledged."""

import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack

import psycopg
import pytest
from rigs.workload import TINY
from rigs.write_paths import FLUSHING_PATHS
from walspeed_bench.cluster import TIMEOUT_S

PANIC = re.compile(r"PANIC: .*Input/output error")

pytestmark = pytest.mark.parametrize("path", FLUSHING_PATHS)


@pytest.fixture
def trial(make_trial, path):
    """Only commits flush this disk, so it is a commit's flush that fails."""
    # Large segments and no preallocation: none is created. XFS has no periodic journal commit
    # in its first 30 s.
    trial = make_trial(path, fs="xfs", segment_mb=16, settings={"walspeed.preallocate": 0})
    trial.cluster.sql("CHECKPOINT")  # the WAL writer has nothing left to do
    trial.disk.sync()
    return trial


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


def test_the_commit_fails_and_the_flush_is_not_retried(trial):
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


def test_no_later_commit_is_acknowledged_over_the_failed_one(trial):
    """Later flushes succeed, but say nothing of the WAL before theirs."""
    cluster = trial.cluster
    with ExitStack() as stack:
        first, *others = (
            trial.workload.client(stack.enter_context(cluster.connect())) for _ in range(5)
        )
        for client in (first, *others):
            client.tiny()
        pool = stack.enter_context(ThreadPoolExecutor(1 + len(others)))
        # The postmaster would end the other sessions before they could show anything.
        os.kill(cluster.pid, signal.SIGSTOP)
        stack.callback(os.kill, cluster.pid, signal.SIGCONT)
        trial.disk.fail_flush()
        commits = [pool.submit(first.tiny)]
        wait_until(lambda: PANIC.search(cluster.log_text()) or commits[0].done(), "no PANIC")
        commits += [pool.submit(client.tiny) for client in others]
        wait(commits, timeout=0.5)
    assert all(isinstance(commit.exception(), psycopg.Error) for commit in commits)
    check_panic_and_recovery(trial)


def test_under_load_nothing_acknowledged_is_lost(trial):
    with trial.workload.running(TINY):
        trial.workload.wait_for_commits(200)
        trial.disk.fail_flush()
        wait_for_exit(trial.cluster)
    check_panic_and_recovery(trial)
