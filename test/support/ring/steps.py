"""What an operator does to a cluster that has a ring, and what then shows."""

import os
import subprocess
import zlib
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.processes import worker_stopped
from support.ring import ringfile
from support.servers import INSERT, QUIET, engine, row_count, wait_until
from walspeed_harness import builds
from walspeed_harness.cluster import TIMEOUT_S, Cluster, ServerError, as_server_user

CLEAR, ERROR, NEEDS_DRAIN, RUNNING, UNUSABLE = range(5)
ROWS = 20

# No checkpoint drains the ring unasked, and the WAL writer adds no frames to those of commits.
UNDISTURBED = QUIET | {"max_wal_size": "1GB", "wal_writer_delay": "10s", "walspeed.preallocate": 0}


def run(cluster, *command, **options):
    return subprocess.run(
        as_server_user(*command),
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        cwd=cluster.work,
        timeout=TIMEOUT_S,
        **{"env": cluster.environment(), "input": ""} | options,
    )


def shell(cluster, *command):
    done = run(cluster, *command)
    assert done.returncode == 0, done.stderr


def pg_walspeed(cluster, *arguments, expect=CLEAR, **options):
    """Checks the exit status, and returns all that was said."""
    done = run(cluster, cluster.bindir / "pg_walspeed", *arguments, **options)
    assert done.returncode == expect, done.stdout + done.stderr
    return done.stdout + done.stderr


def single_user(cluster, query):
    # A server that aborts would leave the default kind of shared memory behind.
    options = ["-c", "dynamic_shared_memory_type=mmap", "postgres"]
    return run(cluster, cluster.bindir / "postgres", "--single", *options, input=f"{query}\n")


def refusal(cluster, settings=None):
    """The log of a start that must fail."""
    with pytest.raises(ServerError, match="exited while starting") as failure:
        cluster.start(settings)
    return str(failure.value)


def under_stock(cluster):
    return Cluster(builds.bindir("stock"), cluster.work, data=cluster.data)


def rows_after_start(cluster, settings=None):
    with cluster:
        cluster.start(settings)
        rows = row_count(cluster)
        cluster.stop()
    return rows


def is_fenced(cluster):
    return (cluster.data / ringfile.FENCE).exists()


def fenced_ring(cluster):
    return ringfile.Ring(Path(os.fsdecode(ringfile.read_fence(cluster.data).path)))


def wait_for_drain(server):
    wait_until(lambda: engine(server)["ring_used_bytes"] == 0, "the ring is drained")


@contextmanager
def undrained(server):
    """What is committed during the block, and nothing earlier, is in the ring alone."""
    wait_for_drain(server)
    with worker_stopped(server):
        yield


def insert(server, rows=ROWS):
    """Each in a commit, and so in a frame, of its own."""
    with server.connect() as connection:
        for _ in range(rows):
            connection.execute(INSERT)


def freeze(server):
    """Suspends the server with ROWS more commits, after which no file changes."""
    insert(server)
    wait_for_drain(server)
    server.freeze()


def crash(server):
    """Kills the server with ROWS more commits in its ring alone, and returns that."""
    with undrained(server):
        insert(server)
        server.kill()
    return fenced_ring(server)


def contents(*paths):
    """A checksum of each file at or below these paths."""
    files = (file for path in paths for file in [path, *path.rglob("*")] if file.is_file())
    return {file: zlib.crc32(file.read_bytes()) for file in files}


def recovery_state(cluster):
    """The contents of all that a refusal must leave alone in a data directory."""
    names = ["global/pg_control", "pg_wal", "pg_replslot", "pg_xact"]
    return contents(*(cluster.data / name for name in names))


def refused_by_all(cluster, cause, next_step, *rings):
    """The server, `status` and `drain` each give the cause and the next step, and no more."""
    before = recovery_state(cluster) | contents(*rings)
    answers = [
        refusal(cluster),
        pg_walspeed(cluster, "status", expect=UNUSABLE),
        pg_walspeed(cluster, "drain", expect=UNUSABLE),
    ]
    for answer in answers:
        assert cause in answer
        assert next_step in answer
    assert answers[1].startswith("state: unusable\n")
    assert recovery_state(cluster) | contents(*rings) == before
