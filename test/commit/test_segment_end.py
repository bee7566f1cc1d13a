"""What hangs on the end of a segment: archiving, archive_timeout and max_wal_size."""

import filecmp

import pytest

from support.servers import (
    ARCHIVING,
    KEEP_WAL,
    MB,
    alter_system,
    archive_everything,
    archived,
    both_write_paths,
    commit,
    wait_for_log,
    wait_until,
)
from support.wal import Wal, emit, end_position


@both_write_paths
def test_archive_is_complete_and_in_order_under_load(make_server, make_simdisk, path):
    disk = make_simdisk(size="128M", write_us=1000, jitter_us=3000)
    server = make_server(path | ARCHIVING | KEEP_WAL, disk=disk)
    start = end_position(server)
    script = (
        "\\set size random_exponential(1, 400000, 10)\n"
        "SELECT pg_logical_emit_message(true, '', repeat('x', :size))"
    )
    commits = commit(server, script)
    end = emit(server, 0)
    last = archive_everything(server)

    finished = [segment for segment in Wal(server).files() if segment.name <= last]
    assert len(finished) >= 8
    assert archived(server) == [segment.name for segment in finished]
    archive = Wal(server, server.work / "archive")
    for segment in finished:
        assert filecmp.cmp(segment, archive.directory / segment.name, shallow=False)
    assert archive.count("Transaction/COMMIT", start, end) == commits


@pytest.mark.quick
def test_archive_timeout_archives_a_partly_filled_segment(make_server):
    server = make_server(ARCHIVING)
    # Not at startup: as in stock, the checkpointer would ignore it until it first wakes.
    alter_system(server, "archive_timeout", 1)
    for _ in range(2):
        name = Wal(server).file(emit(server, 0) - 1).name
        wait_until(lambda: name in archived(server), f"{name} is archived")  # noqa: B023


def test_max_wal_size_triggers_a_checkpoint_that_frees_segments(make_server):
    limits = {"min_wal_size": "2MB", "max_wal_size": "8MB", "checkpoint_timeout": "1d"}
    server = make_server(limits | {"checkpoint_completion_target": 0})
    first = Wal(server).files()[0]
    assert "checkpoint starting" not in server.log_text()
    emit(server, 9 * MB)
    wait_for_log(server, "checkpoint starting: wal")
    wait_until(lambda: not first.exists(), "the first segment is recycled")
