"""A store that the medium refuses, as a bad block would. Truncating the file has that effect."""

import os
import re
from contextlib import suppress

import psycopg
import pytest

from support.engines import one_mapped
from support.servers import (
    MB,
    QUIET,
    WIDE_INSERT,
    commit,
    commit_until_crash,
    row_count,
    wait_for_exit,
    wait_for_log,
    wait_until,
)
from support.wal import PAGE, Wal, end_position, round_up
from walspeed_harness.cluster import ServerError

# The WAL writer would find the file short before the backend reached its end.
ALONE = QUIET | {"wal_writer_delay": "10s"}


def reported(server):
    wait_for_log(server, "was terminated by signal 7")
    found = re.search(r'PANIC: .*bus error in file "(.*)" at offset (\d+)\nHINT', server.log_text())
    return found[1], int(found[2])


def commit_into_the_void(server, file, size):
    with server.connect() as connection:
        connection.execute(WIDE_INSERT)  # maps the file, which is refused once it is short
        os.truncate(file, size)
        return 1 + commit_until_crash(connection)


@one_mapped
def test_mapped_names_the_place_and_recovers(make_engine_server, name):
    server = make_engine_server(name, ALONE)
    commits = commit(server, WIDE_INSERT)
    server.sql("SELECT pg_switch_wal()")
    bad = round_up(end_position(server), MB) + 8 * PAGE
    segment = Wal(server).file(bad)
    commits += commit_into_the_void(server, segment, bad % MB)

    file, offset = reported(server)
    assert file == f"pg_wal/{segment.name}"
    assert bad % MB <= offset < bad % MB + PAGE
    wait_until(lambda: server.log_text().count("ready to accept") == 2, "the server is back")
    assert row_count(server) == commits
    assert segment.stat().st_size == MB


def test_ring_names_the_place_and_is_refused_until_it_is_whole(make_engine_server, memory):
    server = make_engine_server("ring-emulated", ALONE | {"restart_after_crash": False})
    [ring] = (memory / "rings").iterdir()
    commits = commit_into_the_void(server, ring, MB)

    file, offset = reported(server)
    assert file == str(ring)
    assert MB <= offset < MB + 2 * PAGE
    wait_for_exit(server)
    with pytest.raises(ServerError, match=f"FATAL: .*{re.escape(ring.name)}.* is truncated"):
        server.start()

    os.truncate(ring, 16 * MB)
    server.start()
    assert row_count(server) == commits


def test_postmaster_exits_if_its_restart_is_refused(make_engine_server, memory):
    server = make_engine_server("ring-emulated", ALONE)
    [ring] = (memory / "rings").iterdir()
    commit_into_the_void(server, ring, MB)
    refusal = r"\[(\d+)\] FATAL: .* is truncated"
    startup = wait_until(lambda: re.search(refusal, server.log_text()), "the ring is refused")[1]
    wait_until(lambda: not os.path.exists(f"/proc/{startup}"), "the startup process is reaped")
    with suppress(psycopg.OperationalError):
        server.connect()  # is answered only once the postmaster has dealt with that
    assert f"startup process (PID {startup}) exited with exit code 1" in server.log_text()
    wait_for_exit(server)
