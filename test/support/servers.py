"""Waiting for a server, loading it and reading its counters."""

import errno
import os
import re
import shutil
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest
from psycopg.rows import dict_row
from psycopg.sql import SQL, Identifier, Literal

from rigs.replayer import children
from walspeed_harness.cluster import TIMEOUT_S, as_server_user

KB = 1024
MB = 1024 * KB

DIRECT = {"wal_sync_method": "open_datasync", "debug_io_direct": "wal"}
BUFFERED = {"wal_sync_method": "fdatasync"}
both_write_paths = pytest.mark.parametrize("path", [DIRECT, BUFFERED], ids=["direct", "buffered"])

# No process writes WAL of its own accord.
QUIET = {"wal_level": "minimal", "max_wal_senders": 0, "checkpoint_timeout": "1d"}
KEEP_WAL = {"wal_keep_size": "1GB"}
# Into the `archive` directory beside the data directory, with a list in order of arrival.
ARCHIVING = {
    "archive_mode": "on",
    "archive_command": "mkdir -p ../archive && cp %p ../archive && echo %f >>../archived",
}
FAILING_ARCHIVE = {"archive_mode": "on", "archive_command": "false"}
NO_WORKER = {"walspeed.debug_helpers": False}

INSERT = "INSERT INTO t VALUES (0)"
WIDE_INSERT = "INSERT INTO t VALUES (0, repeat('x', 4000))"


def wait_until(condition, what):
    """Polls, and returns the first true value."""
    deadline = time.monotonic() + TIMEOUT_S / 2
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up waiting until {what}")
        time.sleep(0.05)
    return value


def wait_for_log(cluster, text):
    wait_until(lambda: text in cluster.log_text(), f"the log says {text!r}")


def engine(cluster):
    """The row of pg_stat_walspeed."""
    with cluster.connect() as connection:
        [row] = connection.cursor(row_factory=dict_row).execute("TABLE pg_stat_walspeed")
        return row


@contextmanager
def counting(cluster):
    """A dictionary that, after the block, says how far each counter moved during it."""
    moved = {}
    before = engine(cluster)
    yield moved
    after = engine(cluster)
    moved.update({name: after[name] - old for name, old in before.items() if type(old) is int})


def row_count(cluster):
    return cluster.scalar("SELECT count(*) FROM t")


def restart(cluster, settings=None, *, mode="fast"):
    cluster.stop(mode)
    cluster.start(settings)


def alter_system(cluster, name, value):
    """Changes a setting, or resets it with None, and waits until new sessions have it."""
    shown = SQL("DEFAULT") if value is None else Literal(value)
    cluster.sql(SQL("ALTER SYSTEM SET {} = {}").format(Identifier(*name.split(".")), shown))
    reload(cluster)


def reload(cluster):
    loaded = cluster.scalar("SELECT pg_conf_load_time()")
    cluster.sql("SELECT pg_reload_conf()")
    wait_until(lambda: cluster.scalar("SELECT pg_conf_load_time()") > loaded, "it has reloaded")


def _pgbench_options(cluster, script, clients):
    path = cluster.work / "load.sql"
    path.write_text(f"{script};\n")
    path.chmod(0o644)
    return ["--no-vacuum", f"--file={path}", f"--client={clients}"]


def commit(cluster, script=INSERT, *, clients=12, each=30):
    """Runs the script from concurrent clients, and returns how many times."""
    cluster.tool("pgbench", *_pgbench_options(cluster, script, clients), f"--transactions={each}")
    return clients * each


def commit_until(cluster, counter, script=INSERT):
    """Commits concurrently until that counter has moved, and returns how many times."""
    start, commits = engine(cluster)[counter], 0

    def moved():
        nonlocal commits
        commits += commit(cluster, script)
        return engine(cluster)[counter] > start

    wait_until(moved, f"{counter} moves")
    return commits


@contextmanager
def committing(cluster, script=INSERT, *, clients=8):
    """Clients commit during the block."""
    options = _pgbench_options(cluster, script, clients)
    command = as_server_user(cluster.bindir / "pgbench", *options, f"--time={2 * TIMEOUT_S}")
    with subprocess.Popen(command, cwd="/", env=cluster.environment()) as pgbench:
        try:
            yield
        finally:
            pgbench.terminate()


def direct_write_unit(fs, sector):
    """What a server should choose on a simulated disk, under this machine's kernel."""
    release = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    return sector if release >= {"ext4": (6, 5), "xfs": (5, 12)}[fs] else 4096


def cut_power(cluster, disk):
    disk.cut()
    cluster.kill()
    disk.restore()


def wait_for_replay(primary, standby):
    goal = primary.scalar("SELECT pg_current_wal_flush_lsn()")
    query = "SELECT pg_last_wal_replay_lsn() >= %s::pg_lsn"
    wait_until(lambda: standby.scalar(query, [goal]), "the standby has caught up")


def make_synchronous(primary):
    alter_system(primary, "synchronous_standby_names", "*")
    query = "SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync' AND state = 'streaming'"
    wait_until(lambda: primary.sql(query), "the standby is in sync")
    # Commits wait only once the checkpointer has seen the setting. The reload has woken it.
    pid = primary.scalar("SELECT pid FROM pg_stat_activity WHERE backend_type = 'checkpointer'")
    status = Path(f"/proc/{pid}/status")
    wait_until(lambda: "(sleeping)" in status.read_text(), "the checkpointer has reloaded")


def archived(cluster):
    """The names that ARCHIVING has archived, in order."""
    names = cluster.work / "archived"
    return names.read_text().split() if names.exists() else []


def archive_everything(cluster):
    """Closes the current segment, and returns its name once it is archived."""
    name = cluster.scalar("SELECT pg_walfile_name(pg_switch_wal() - 1)")
    wait_until(lambda: name in archived(cluster), f"{name} is archived")
    return name


def worker_pid(cluster):
    """The process id of this server's walspeed worker, or None."""
    return next(iter(children(cluster, "walspeed worker", check=True)), None)


def promote(standby):
    assert standby.scalar("SELECT pg_promote(wait_seconds => 300)")


def commit_until_crash(connection, limit=20_000):
    """Commits wide rows one by one, and returns how many were acknowledged."""
    for acknowledged in range(limit):
        try:
            connection.execute(WIDE_INSERT)
        except (psycopg.OperationalError, psycopg.InternalError):
            return acknowledged
    raise AssertionError(f"the server survived {limit} commits")


def wait_for_exit(cluster):
    wait_until(lambda: not cluster.running, "the server has exited")


def fill_volume(path):
    """Takes all the free space, and returns the file that has it.

    The worker may be creating segments or giving them back, so the free space is only a guess.
    """
    taken, step = 0, max(shutil.disk_usage(path).free, MB)
    with (path / "ballast").open("wb") as ballast:
        while step:
            try:
                os.posix_fallocate(ballast.fileno(), taken, step)
                taken += step
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
                step //= 2
    return path / "ballast"


def restart_with_no_statistics(server):
    server.stop()
    (server.data / "pg_stat" / "pgstat.stat").unlink()
    server.start()


def assert_come_to_agree(measure):
    """Processes report their statistics a little after the fact."""
    deadline = time.monotonic() + 60
    while True:
        reported, actual = measure()
        if reported == actual or time.monotonic() > deadline:
            break
        time.sleep(0.1)
    assert reported == actual
