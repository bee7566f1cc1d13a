"""A media error on DAX is reported with its place, and is never taken for the end of WAL."""

import re

import pytest

from rigs import manual
from rigs.daxvm.guest import BLOCK
from support.servers import wait_for_log, wait_until

pytestmark = pytest.mark.long

MEMORY = "reserved"
UNUSABLE = 4


def place_of(server, row):
    """The file on persistent memory that holds a row's WAL, and the block in it."""
    [found] = server.run(f"grep -Hboa '<row {row}>' {server.pmem}/* -s || true").splitlines()
    file, offset, _ = found.split(":")
    return file, int(offset) // BLOCK


def name_of(file):
    return re.escape(file.rpartition("/")[2])


@pytest.mark.parametrize("engine", ["mapped", "ring"])
def test_a_bad_block_in_the_way_of_a_commit(guest, make_server, engine):
    server = make_server(engine)
    rows = server.commit_rows(range(20))
    file, last = place_of(server, 19)
    bad = last + 8
    guest.spoil_block(file, bad)

    # A new session, because the error does not reach a process that has the block mapped.
    server.start_clients(1, first=100)
    wait_for_log(server, "terminated by signal 7")
    [offset] = re.findall(
        rf'bus error in file ".*{name_of(file)}" at offset (\d+)', server.log_text()
    )
    assert int(offset) // BLOCK == bad

    # A ring recovers if its last frame happens to end short of the block.
    ends = r"(?s)reinitializing.*(ready to accept connections|database system is shut down)"
    ending = wait_until(lambda: re.search(ends, server.log_text()), "recovery has ended")[1]
    if "shut down" in ending:
        refusal = rf"FATAL: .*could not read .*{name_of(file)}.*Input/output error"
        assert re.search(refusal, server.log_text())
    server.stop()

    guest.write_block(file, bad)
    assert server.starts()
    assert server.acknowledged()
    rows |= server.acknowledged() | server.commit_rows(range(20, 100))
    assert rows - server.rows() == set()
    assert guest.bad_blocks() == []


def test_a_bad_block_among_commits_in_pg_wal(guest, make_server):
    server = make_server("mapped")
    rows = server.commit_rows(range(60))
    server.stop("immediate")
    file, bad = place_of(server, 30)
    guest.run(f"dd if={file} of=/tmp/block bs={BLOCK} skip={bad} count=1")  # as a standby has it
    guest.spoil_block(file, bad)

    assert not server.starts()
    log = server.log_text()
    [offset] = set(
        re.findall(rf"segment {name_of(file)}, LSN \S+, offset (\d+): Input/output", log)
    )
    assert int(offset) // (2 * BLOCK) == bad // 2  # a page of WAL is two blocks
    assert re.search(rf"FATAL: .*could not read .*{name_of(file)}.*Input/output error", log)

    guest.write_block(file, bad, "/tmp/block")
    assert guest.bad_blocks() == []
    assert server.starts()
    assert server.rows() == rows


def test_the_manuals_way_to_clear_a_bad_block(guest, make_server):
    server = make_server("mapped")
    server.commit_rows(range(60))
    server.stop("immediate")
    file, bad = place_of(server, 30)
    guest.spoil_block(file, bad)
    assert not server.starts()

    steps = manual.example("failures", "Clear a bad block").replace("\n", " ")
    server.run(f"NEW=/tmp/cleared; FILE=pg_wal/{file.rpartition('/')[2]}; {steps}")
    assert guest.bad_blocks() == []
    assert server.starts()
    assert "saved stale WAL records" in server.log_text()
    kept = server.rows()
    assert kept == set(range(len(kept)))
    assert 25 <= len(kept) <= 30


def test_a_bad_block_among_commits_in_the_ring(guest, make_server):
    server = make_server("ring")
    server.hold_worker()
    server.commit_rows(range(60))
    server.stop("immediate")
    file, bad = place_of(server, 30)
    guest.spoil_block(file, bad)

    assert not server.starts()
    unreadable = rf'could not read ring "{file}" at offset (\d+), for WAL at \S+ Input/output'
    [offset] = re.findall(unreadable, server.log_text())
    assert bad - 1 <= int(offset) // BLOCK <= bad  # where the frame starts
    assert "pg_walspeed discard --force" in server.log_text()
    assert server.attempt("pg_walspeed status")[0] == UNUSABLE

    # Zeros make the block readable, but must not pass for the end of WAL.
    guest.write_block(file, bad)
    assert guest.bad_blocks() == []
    assert not server.starts()
    assert f'ring "{file}" is corrupt at offset {offset}' in server.log_text()

    guest.spoil_block(file, bad)
    assert "commits may be lost" in server.run("pg_walspeed discard --force")
    assert server.starts()
    kept = server.rows()
    assert kept == set(range(len(kept)))
    assert 25 <= len(kept) <= 30
    assert server.engine() == ("ring", "pmem")

    [discarded] = server.run(f"ls {file}.discarded-*").split()
    guest.write_block(discarded, bad)
