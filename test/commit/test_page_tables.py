"""What a backend maps of persistent memory, beyond the pages that it writes."""

import platform
import re
from pathlib import Path

import pytest

from support.engines import each_emulated
from support.servers import INSERT, KB, MB, QUIET, engine, restart, row_count, wait_until
from support.wal import end_position

SMALL_PAGES = {"huge_pages": "off"}
MESSAGE = "SELECT pg_logical_emit_message(true, '', repeat('x', {}))"


def mapped_bytes(connection, directory, field):
    """The sum of a field of smaps, over the backend's mappings of files in the directory."""
    connection.execute("SELECT 1")  # It has then looked ahead after the command before.
    smaps = Path(f"/proc/{connection.info.backend_pid}/smaps").read_text()
    pattern = rf"(?ms) {re.escape(str(directory.resolve()))}/.*?^{field}: +(\d+) kB"
    return sum(map(int, re.findall(pattern, smaps))) * KB


def kernel_makes_huge_pages():
    setting = Path("/sys/kernel/mm/transparent_hugepage/enabled")
    version = tuple(map(int, re.findall(r"\d+", platform.release())[:2]))
    return version >= (6, 1) and setting.exists() and "[never]" not in setting.read_text()


needs_huge_pages = pytest.mark.skipif(
    not kernel_makes_huge_pages(), reason="needs transparent huge pages, and Linux 6.1"
)


@each_emulated
def test_small_pages_are_mapped_ahead_only_by_who_writes_many(make_engine_server, memory, name):
    server = make_engine_server(name, QUIET | SMALL_PAGES, segment_mb=16)
    start = end_position(server)
    with server.connect() as seldom, server.connect() as often:
        for _ in range(64):
            seldom.execute(INSERT)
            often.execute(MESSAGE.format(96 * KB))
        written = end_position(server) - start
        assert 0 < mapped_bytes(seldom, memory, "Rss") < written / 3
        assert mapped_bytes(often, memory, "Rss") > written + 256 * KB
        assert mapped_bytes(often, memory, "ShmemPmdMapped") == 0


@needs_huge_pages
def test_an_emulated_ring_has_huge_pages(make_engine_server, memory):
    with make_engine_server("ring-emulated", QUIET).connect() as connection:
        connection.execute(INSERT)
        assert mapped_bytes(connection, memory, "ShmemPmdMapped") >= 2 * MB


@needs_huge_pages
def test_emulated_segments_get_huge_pages_and_keep_their_wal(make_engine_server, memory):
    settings = QUIET | SMALL_PAGES | {"walspeed.preallocate": "4MB"}
    server = make_engine_server("mapped-emulated", settings, segment_mb=4)
    wait_until(lambda: engine(server)["segments_prepared"], "a spare segment is there")
    server.sql(INSERT)
    server.configure({"huge_pages": "try"})
    restart(server, mode="immediate")

    # These are the current segment, a spare that the start found, and one made since.
    for entered in range(3):
        with server.connect() as connection:
            connection.execute(INSERT)
            assert mapped_bytes(connection, memory, "ShmemPmdMapped") >= 2 * MB
        wait_until(lambda: engine(server)["segments_prepared"] > entered, "the next is prepared")  # noqa: B023
        server.sql("SELECT pg_switch_wal()")
    restart(server, mode="immediate")
    assert row_count(server) == 4
