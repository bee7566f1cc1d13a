"""The programs that read a server's WAL during a run. None keeps it on the measured volume."""

import shutil
import time
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from enum import Enum
from pathlib import Path

from psycopg.abc import Params

from walspeed_harness import snapshot
from walspeed_harness.cluster import Cluster, as_server_user, make_server_dir

from . import background, counters

TIMEOUT_S = 120
_POLL_S = 0.01
_LEFT_IN_SEGMENT = 2 << 20  # bytes: more than the warm-up writes, and less than a run does


class Reader(Enum):
    ARCHIVER = "archiver"
    LOGICAL = "pg_recvlogical"
    PHYSICAL = "pg_receivewal"


def settings(readers: Collection[Reader]) -> dict[str, object]:
    """What every side's server needs for those readers."""
    found: dict[str, object] = {}
    if Reader.ARCHIVER in readers:
        found |= {"archive_mode": True, "archive_command": "cat %p >/dev/null"}
    if Reader.LOGICAL in readers:
        found["wal_level"] = "logical"
    return found


def _running(
    cluster: Cluster, reader: Reader, *arguments: object
) -> AbstractContextManager[object]:
    command = as_server_user(cluster.bindir / reader.value, "--no-loop", *arguments)
    return background.running(reader.value, command, cluster.work, cluster.environment())


def publish(cluster: Cluster) -> None:
    """Makes the slot from which a consumer gets every later change."""
    cluster.sql("CREATE PUBLICATION everything FOR ALL TABLES")
    cluster.sql("SELECT pg_create_logical_replication_slot('bench', 'pgoutput')")


def consuming(cluster: Cluster, file: Path) -> AbstractContextManager[object]:
    """Within this, the slot's messages go to the file, with a newline after each."""
    slot = "--dbname=postgres", "--slot=bench", "--start", f"--file={file}"
    plugin = "--option=proto_version=1", "--option=publication_names=everything"
    return _running(cluster, Reader.LOGICAL, *slot, *plugin)


@contextmanager
def attached(cluster: Cluster, readers: Collection[Reader]) -> Iterator[None]:
    """Within this, the readers are at work. The server must have their settings()."""
    with ExitStack() as stack:
        if Reader.LOGICAL in readers:
            publish(cluster)
            stack.enter_context(consuming(cluster, Path("/dev/null")))
        if Reader.PHYSICAL in readers:
            received = make_server_dir(cluster.work / "received")
            stack.callback(shutil.rmtree, received)
            options = f"--directory={received}", "--no-sync"
            stack.enter_context(_running(cluster, Reader.PHYSICAL, *options))
        catch_up(cluster, readers)
        yield


def catch_up(cluster: Cluster, readers: Collection[Reader]) -> None:
    """Waits until all flushed WAL has been sent, and every finished segment archived."""
    if senders := sum(reader is not Reader.ARCHIVER for reader in readers):
        end = cluster.scalar("SELECT pg_current_wal_flush_lsn()")
        sent = "SELECT count(*) = %s FROM pg_stat_replication WHERE sent_lsn >= %s::pg_lsn"
        wait_until(cluster, "the WAL was not sent", sent, [senders, end])
    if Reader.ARCHIVER in readers:
        none_ready = "SELECT count(*) = 0 FROM pg_ls_archive_statusdir() WHERE name ~ 'ready$'"
        wait_until(cluster, "the WAL was not archived", none_ready)


def approach_segment_end(cluster: Cluster) -> None:
    """Fills most of the segment. A short run might otherwise leave the archiver nothing to do."""
    segment = snapshot.SEGMENT_MB << 20
    filler = (-counters.wal_position(cluster) - _LEFT_IN_SEGMENT) % segment
    cluster.sql("SELECT pg_logical_emit_message(true, '', repeat('x', %s::int))", [filler])


def archive_everything(cluster: Cluster) -> None:
    """Finishes the current segment, and waits until it has been archived."""
    last = cluster.scalar("SELECT pg_walfile_name(pg_switch_wal() - 1)")
    archived = "SELECT last_archived_wal >= %s FROM pg_stat_archiver"
    wait_until(cluster, "the WAL was not archived", archived, [last])


def archived_segments(cluster: Cluster) -> int:
    return int(cluster.scalar("SELECT archived_count FROM pg_stat_archiver"))


def wait_until(cluster: Cluster, problem: str, query: str, params: Params | None = None) -> None:
    deadline = time.monotonic() + TIMEOUT_S
    with cluster.connect() as connection:
        while connection.execute(query, params).fetchone() != (True,):
            if time.monotonic() > deadline:
                raise cluster.error(f"{problem} in {TIMEOUT_S} s")
            time.sleep(_POLL_S)
