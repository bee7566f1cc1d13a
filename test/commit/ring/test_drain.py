"""WAL gets from a primary's ring to its segments, whoever has to take it there."""

import os
import re
import signal

import pytest

from support.engines import each_ring, one_ring
from support.processes import mappings, pid_of, private_bytes, worker_stopped
from support.servers import (
    ARCHIVING,
    KEEP_WAL,
    MB,
    NO_WORKER,
    QUIET,
    WIDE_INSERT,
    archived,
    commit,
    commit_until_crash,
    counting,
    engine,
    fill_volume,
    row_count,
    wait_for_exit,
    wait_until,
    worker_pid,
)
from support.wal import Wal, emit, flush_position, parse_lsn
from walspeed_harness.cluster import ServerError

MESSAGE = "SELECT pg_logical_emit_message(true, '', repeat('x', {}))"


def drained(server):
    return parse_lsn(engine(server)["drained_lsn"])


def assert_is_drained_unasked(server):
    start = emit(server, 0)
    commits = commit(server, WIDE_INSERT)
    end = emit(server, 0)
    wait_until(lambda: drained(server) >= end, "the ring is drained")
    assert Wal(server).count("Transaction/COMMIT", start, end) == commits


@each_ring
def test_worker_drains_and_the_view_says_how_far(make_engine_server, name):
    server = make_engine_server(name, QUIET)
    with counting(server) as moved:
        assert_is_drained_unasked(server)
    assert moved["ring_drains"] > 0
    assert moved["ring_stalls"] == 0
    assert engine(server)["ring_used_bytes"] == 0

    with worker_stopped(server):
        start, end = flush_position(server), emit(server, 3 * MB)
        row = engine(server)
    assert parse_lsn(row["drained_lsn"]) == start
    assert end - start < row["ring_used_bytes"] < 1.1 * (end - start)
    assert 15 * MB < row["ring_bytes"] <= 16 * MB


@one_ring
def test_wal_writer_drains_if_there_is_no_worker(make_engine_server, name):
    server = make_engine_server(name, NO_WORKER | ARCHIVING)
    assert worker_pid(server) is None
    first = Wal(server).file(flush_position(server)).name
    assert_is_drained_unasked(server)
    wait_until(lambda: first in archived(server), "the finished segment is archived")


@one_ring
def test_draining_goes_on_after_the_worker_is_terminated(make_engine_server, name):
    server = make_engine_server(name)
    pid = pid_of(server, "walspeed worker")
    commit(server, WIDE_INSERT)
    os.kill(pid, signal.SIGTERM)
    wait_until(lambda: worker_pid(server) != pid, "the worker has exited")
    assert_is_drained_unasked(server)
    assert "reinitializing" not in server.log_text()


@one_ring
def test_checkpoint_drains(make_engine_server, name):
    server = make_engine_server(name, QUIET)
    with worker_stopped(server):
        end = emit(server, 10 * MB)
        assert drained(server) < end
        server.sql("CHECKPOINT")
        assert drained(server) == flush_position(server)


@each_ring
def test_full_ring_stalls_its_writers_and_overwrites_nothing(make_engine_server, name):
    server = make_engine_server(name, QUIET | KEEP_WAL)
    start = emit(server, 0)
    with worker_stopped(server):
        commits = commit(server, f"{MESSAGE.format(100_000)}\\; {WIDE_INSERT}", each=30)
        end = emit(server, 0)
        row = engine(server)
        server.kill()
    assert end - start > 2 * row["ring_bytes"]
    assert row["ring_stalls"] > 0
    assert row["ring_bytes"] / 2 < row["ring_used_bytes"] <= row["ring_bytes"]
    server.start()
    assert row_count(server) == commits
    assert Wal(server).count("LogicalMessage/MESSAGE", start, end) == commits + 1


@one_ring
@pytest.mark.parametrize("worker", [{}, NO_WORKER], ids=["worker", "no worker"])
def test_records_larger_than_the_ring(make_engine_server, name, worker):
    server = make_engine_server(name, QUIET | KEEP_WAL | worker)
    start = emit(server, 0)
    commits = commit(server, f"{MESSAGE.format(20 * MB)}\\; {WIDE_INSERT}", clients=2, each=1)
    end = emit(server, 0)
    server.kill()
    server.start()
    assert row_count(server) == commits
    assert sum(record.length > 20 * MB for record in Wal(server).records(start, end)) == commits


@one_ring
def test_full_pg_wal_is_a_clear_error_and_loses_nothing(small_tmpfs, make_engine_server, name):
    settings = QUIET | {"walspeed.preallocate": 0, "restart_after_crash": False}
    server = make_engine_server(name, settings, wal_dir=small_tmpfs / "wal")
    ballast = fill_volume(small_tmpfs)
    with server.connect() as connection, worker_stopped(server):
        # Until the ring is full too, so that there is much to lose.
        acknowledged = commit_until_crash(connection)
    wait_for_exit(server)
    assert acknowledged > 1000
    assert re.search('PANIC: .*"pg_wal/.*: No space left on device', server.log_text())

    with pytest.raises(ServerError, match=r"FATAL: .*No space left on device"):
        server.start()
    ballast.unlink()
    server.start()
    assert row_count(server) == acknowledged


@pytest.mark.long
def test_memory_does_not_grow_with_the_ring(make_engine_server, memory):
    def memory_after_writing(ring_mb, written_mb):
        settings = {"walspeed.ring_size": f"{ring_mb}MB", "max_wal_size": "64MB", "fsync": False}
        server = make_engine_server("ring-emulated", QUIET | settings)
        offsets = set()
        with server.connect() as connection:
            pid = connection.info.backend_pid
            for _ in range(written_mb * 8):
                connection.execute(f"{MESSAGE.format(MB // 8)}; {WIDE_INSERT}")
                windows = mappings(pid, memory / "rings")
                assert sum(window.size for window in windows) <= 3 * 258 * MB
                offsets.update(window.offset for window in windows)
            private = private_bytes(pid), private_bytes(worker_pid(server))
            server.kill()
        server.start()
        assert row_count(server) == written_mb * 8
        server.stop()
        return private, len(offsets)

    small, _ = memory_after_writing(16, 32)
    large, windows = memory_after_writing(1100, 1200)
    assert windows > 3
    assert all(after < before + MB for before, after in zip(small, large, strict=True))
