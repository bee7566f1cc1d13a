"""Background work stops when it is pointless, backs off when it fails, and resumes when needed."""

import math
import os
import re
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager, suppress

import pytest

from support.engines import engine_settings, engines
from support.processes import (
    SUDO,
    latch_is_signalled,
    latch_timeout_ms,
    pid_of,
    sleeps,
    stop_if_idle,
)
from support.servers import INSERT, MB, QUIET, alter_system, engine, wait_for_replay, wait_until
from support.wal import Wal, emit, flush_position

PRIMARIES = ["disk-block", "mapped-emulated", "ring-emulated", "ring-block"]
NO_BGWRITER = {"bgwriter_lru_maxpages": 0}
NONE_AHEAD = QUIET | {"walspeed.preallocate": 0}


def spares(server, position=None):
    return len(Wal(server).files_after(position or flush_position(server)))


def most_tries_since(began):
    """The pauses double from a second."""
    return 1 + math.log2(1 + time.monotonic() - began)


@contextmanager
def worker_traced(server, *options):
    """Returns the file to which strace writes."""
    if not shutil.which("strace"):
        pytest.skip("strace is not installed")
    output = server.work / "trace"
    pid = pid_of(server, "walspeed worker")
    command = [*SUDO, "strace", "-o", output, *options, "-p", str(pid)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as strace:
        try:
            assert "attached" in strace.stderr.readline()
            yield output
        finally:
            strace.terminate()


@contextmanager
def worker_stopped_in_a_long_sleep(server):
    """Its timer cannot stand in for a lost wake-up, which shows as a missing signal."""
    pid = pid_of(server, "walspeed worker")

    def stop():
        if (latch_timeout_ms(pid) or 0) < 5000 or not stop_if_idle(pid):
            return False
        if latch_timeout_ms(pid) >= 5000 and not latch_is_signalled(pid):
            return True
        os.kill(pid, signal.SIGCONT)
        return False

    wait_until(stop, "the worker is in a long sleep")
    try:
        yield lambda: latch_is_signalled(pid)
    finally:
        os.kill(pid, signal.SIGCONT)


@engines("disk-block", "ring-emulated", long=["mapped-emulated", "mapped-msync", "ring-block"])
def test_an_idle_worker_sleeps_until_wal_is_flushed(make_engine_server, name):
    server = make_engine_server(name, QUIET)
    with worker_stopped_in_a_long_sleep(server) as woken:
        server.sql(INSERT)
        assert woken()
    with worker_stopped_in_a_long_sleep(server) as woken:
        if name.startswith("ring"):
            assert engine(server)["ring_used_bytes"] == 0
        server.sql(f"SET synchronous_commit = off; {INSERT}")
        wait_until(woken, "the WAL writer wakes it")


@engines("disk-block", long=["ring-emulated"])
def test_an_idle_standby_sleeps_until_wal_arrives(make_server, make_standby, memory, name):
    primary = make_server()
    standby = make_standby(primary, engine_settings(name, memory))
    with worker_stopped_in_a_long_sleep(standby) as woken:
        primary.sql(INSERT)
        wait_until(woken, "the WAL receiver wakes it")
    primary.stop()
    with worker_stopped_in_a_long_sleep(standby) as woken:
        standby.sql("SELECT pg_promote(wait_seconds => 300)")
        assert woken()


def count_sleeps(servers, seconds):
    def totals(server):
        found = {}
        for pid in server.pids():
            with suppress(OSError):
                found[pid] = sleeps(pid)
        return found

    before = {name: totals(server) for name, server in servers.items()}
    time.sleep(seconds)
    return {
        name: sum(count - before[name].get(pid, 0) for pid, count in totals(server).items())
        for name, server in servers.items()
    }


@pytest.mark.long
def test_an_idle_server_wakes_at_most_twice_as_often_as_stock(
    make_server, make_engine_server, make_standby, memory, tally
):
    """The background writer would otherwise take minutes to go to sleep, and hide the rest."""
    source = make_server(NO_BGWRITER, build="stock")
    primaries = {name: make_engine_server(name, NO_BGWRITER) for name in PRIMARIES}
    primaries["stock"] = make_server(NO_BGWRITER, build="stock")
    standbys = {
        "stock": make_standby(source, build="stock"),
        "disk-block": make_standby(source),
        "ring-emulated": make_standby(source, engine_settings("ring-emulated", memory)),
    }
    for server in [source, *primaries.values()]:
        emit(server, 3 * MB)

    # PostgreSQL's own processes take a while to settle, and not in step.
    time.sleep(40)
    servers = {f"{name} primary": server for name, server in primaries.items()}
    servers |= {f"{name} standby": server for name, server in standbys.items()}
    counts = count_sleeps(servers, 60)
    tally("wake-ups in an idle minute", counts)
    limits = {name: 2 * counts[f"stock {name.split()[1]}"] for name in counts}
    assert all(counts[name] <= limits[name] for name in counts), str(counts)


def test_a_crowded_pg_wal_is_not_listed_over_and_over(make_server):
    server = make_server(NONE_AHEAD | {"max_wal_size": "100MB"})
    for number in range(50_000):
        (server.data / "pg_wal" / f"{0:08X}{number:016X}").touch()

    began = time.monotonic()
    with worker_traced(server, "--trace=openat,getdents64") as trace:
        alter_system(server, "walspeed.preallocate", "2MB")
        wait_until(lambda: "getdents64" in trace.read_text(), "it has looked")
        for _ in range(20):
            emit(server, MB)
    calls = trace.read_text()
    listings = len(re.findall(r'"pg_wal", .*O_DIRECTORY', calls))
    assert 1 <= listings <= most_tries_since(began)
    assert calls.count("getdents64") == listings
    assert engine(server)["segments_preallocated"] == 0

    alter_system(server, "max_wal_size", "100GB")
    wait_until(lambda: engine(server)["segments_preallocated"] >= 2, "it uses the new room")


def test_segments_are_created_again_once_a_checkpoint_makes_room(make_server):
    limits = {"max_wal_size": "8MB", "min_wal_size": "2MB", "wal_recycle": False}
    server = make_server(limits | {"walspeed.preallocate": "2MB"})
    server.sql("SELECT pg_create_physical_replication_slot('s', true)")
    emit(server, 12 * MB)
    assert spares(server) == 0
    server.sql("SELECT pg_drop_replication_slot('s')")
    server.sql("CHECKPOINT")
    wait_until(lambda: spares(server) >= 2, "segments are ready")


def reports(server, doing):
    return re.findall(f"LOG: +walspeed: not {doing} WAL segments ahead: (.*)", server.log_text())


@pytest.mark.parametrize("calls", ["/^rename", pytest.param("fsync", marks=pytest.mark.long)])
def test_failing_creation_backs_off_and_gives_each_cause_once(make_server, calls):
    server = make_server(NONE_AHEAD)
    began = time.monotonic()
    with worker_traced(server, f"--inject={calls}:error=EIO") as trace:
        alter_system(server, "walspeed.preallocate", "2MB")
        wait_until(
            lambda: emit(server, MB) and trace.read_text().count("INJECTED") > 1, "it retries"
        )
    assert trace.read_text().count("INJECTED") <= most_tries_since(began)
    assert server.log_text().count("Input/output error") == 1

    with worker_traced(server, f"--inject={calls}:error=EROFS"):
        wait_until(lambda: emit(server, MB) and len(reports(server, "creating")) > 1, "it is told")
    assert reports(server, "creating") == ["Input/output error", "Read-only file system"]


def test_failing_preparation_is_named_and_resumes(make_engine_server):
    server = make_engine_server("mapped-emulated", NONE_AHEAD)
    recycled = Wal(server).file(flush_position(server) + MB)
    shutil.copy(Wal(server).file(flush_position(server)), recycled)
    shutil.chown(recycled, server.data.owner())

    began = time.monotonic()
    with worker_traced(server, "--inject=fsync:error=EIO"):
        alter_system(server, "walspeed.preallocate", "1MB")
        wait_until(lambda: engine(server)["errors"] > 1, "it has tried again")
    assert engine(server)["errors"] <= most_tries_since(began)
    assert (reports(server, "preparing"), reports(server, "creating")) == (
        ["Input/output error"],
        [],
    )
    wait_until(lambda: engine(server)["segments_prepared"], "it is back at work")


def test_a_worker_that_keeps_exiting_is_logged_once(make_server):
    server = make_server(NONE_AHEAD)
    server.configure({"walspeed.preallocate": "2MB"})
    began = time.monotonic()
    (server.data / "pg_wal").chmod(0o300)
    try:
        server.sql("SELECT pg_reload_conf()")
        wait_until(lambda: engine(server)["errors"] >= 3, "it has failed three times")
    finally:
        (server.data / "pg_wal").chmod(0o700)
    assert engine(server)["errors"] <= most_tries_since(began)
    wait_until(lambda: spares(server) >= 2, "it is back at work")
    assert server.log_text().count('could not open directory "pg_wal"') == 1
    assert server.log_text().count("exited with exit code 1") == 1


def test_a_cleaner_that_cannot_write_is_logged_once(make_server, make_standby):
    no_checkpoint = {"checkpoint_timeout": "1d", "max_wal_size": "100GB"}
    primary = make_server(no_checkpoint | NO_BGWRITER)
    standby = make_standby(primary, {"shared_buffers": "1MB"})
    errors = "SELECT errors FROM pg_stat_walspeed_replay"
    file = standby.data / primary.scalar("SELECT pg_relation_filepath('t')")

    def load():
        primary.sql("INSERT INTO t SELECT 0, repeat('x', 4000) FROM generate_series(1, 500)")

    # Redo keeps the file open, and a new cleaner cannot open it. Nor could a new session,
    # which would have to evict pages.
    load()
    wait_for_replay(primary, standby)
    with standby.connect() as session:
        session.execute("SELECT count(*) FROM t")
        session.execute(errors, prepare=True)
        file.chmod(0)
        os.kill(pid_of(standby, "walspeed cleaner"), signal.SIGTERM)
        wait_until(lambda: load() or session.execute(errors).fetchone()[0] > 1, "it fails twice")
        file.chmod(0o600)
    assert len(re.findall("ERROR: +could not open file", standby.log_text())) == 1
    assert "reinitializing" not in standby.log_text()
