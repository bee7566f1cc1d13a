"""A lost or damaged ring is refused and left alone, and the advice that is given works."""

import os

import pytest

from support.engines import each_ring
from support.ring import ringfile
from support.ring.steps import (
    ERROR,
    ROWS,
    UNUSABLE,
    contents,
    crash,
    fenced_ring,
    insert,
    is_fenced,
    pg_walspeed,
    recovery_state,
    refusal,
    refused_by_all,
    rows_after_start,
    undrained,
)
from support.servers import MB
from support.wal import emit

DISCARD = "pg_walspeed discard --force"
NAME_IT = "pg_walspeed drain -D DATADIR --ring FILE"


def last_commits(ring):
    """The offsets of the frames of the last ROWS commits."""
    header = ring.header()
    return [header.offset(frame.position) for frame in ring.frames()][-ROWS:]


def rows_after_discard(server, ring):
    """The file must be kept as it was."""
    before = ring.path.read_bytes()
    assert "commits may be lost" in pg_walspeed(server, "discard", "--force")
    [kept] = ring.path.parent.glob("*.discarded-*")
    rows = rows_after_start(server)
    assert kept.read_bytes() == before
    return rows


@pytest.mark.parametrize("step", ["put back", "name it", "set its directory", "discard"])
def test_missing_ring(server, step):
    ring = crash(server)
    away = ring.path.parent.rename(server.work / "away")
    refused_by_all(server, "is missing", NAME_IT, away)
    settings = {}
    if step == "put back":
        (away / ring.path.name).rename(ring.path)
    elif step == "name it":
        pg_walspeed(server, "drain", "--ring", f"away/{ring.path.name}")
    elif step == "set its directory":
        settings = {"walspeed.ring_directory": away}
    else:
        assert "add --force" in pg_walspeed(server, "discard", expect=ERROR)
        assert is_fenced(server)
        pg_walspeed(server, "discard", "--force")
    assert rows_after_start(server, settings) == (0 if step == "discard" else ROWS)


def test_empty_ring(server):
    ring = crash(server)
    os.truncate(ring.path, 0)
    refused_by_all(server, "truncated to nothing", DISCARD, ring.path)
    pg_walspeed(server, "discard", "--force")
    assert rows_after_start(server) == 0


@pytest.mark.parametrize("rows_left", [0, 5, ROWS])
def test_truncated_ring(server, rows_left):
    ring = crash(server)
    os.truncate(ring.path, {0: 100, 5: last_commits(ring)[5], ROWS: 15 * MB}[rows_left])
    refused_by_all(server, "is truncated", DISCARD, ring.path)
    pg_walspeed(server, "discard", "--force")
    assert rows_after_start(server) == rows_left


@pytest.mark.parametrize("slot", ringfile.SLOTS)
def test_either_header_slot_will_do(server, slot):
    crash(server).flip(slot + 100)
    assert rows_after_start(server) == ROWS


def test_both_header_slots_corrupt(server):
    ring = crash(server)
    for slot in ringfile.SLOTS:
        ring.flip(slot + 100)
    refused_by_all(server, "has a corrupt header", DISCARD, ring.path)
    assert rows_after_discard(server, ring) == 0


def test_a_corrupt_file_in_the_place_of_an_unneeded_ring_is_not_overwritten(server):
    ring = fenced_ring(server)
    server.stop()
    ring.write(0, b"?" * ringfile.DATA_START)
    before = contents(ring.path)
    assert "Move the file away" in refusal(server)
    assert contents(ring.path) == before
    ring.path.rename(server.work / "away")
    assert rows_after_start(server) == 0


@each_ring
def test_corrupt_frame_in_the_middle(make_ring_server, name):
    server = make_ring_server(name=name)
    ring = crash(server)
    offset = last_commits(ring)[7]
    ring.flip(offset + 40)
    refused_by_all(server, f"is corrupt at offset {offset}", DISCARD, ring.path)
    assert rows_after_discard(server, ring) == 7


def test_a_torn_last_frame_is_the_end_of_wal(server):
    ring = crash(server)
    ring.flip(last_commits(ring)[-1] + 40)
    assert rows_after_start(server) == ROWS - 1


def test_frames_that_were_in_flight_behind_a_torn_one_are_dropped(server):
    ring = crash(server)
    header = ring.header()
    torn, *later = list(ring.frames())[-4:]
    ring.flip(header.offset(torn.position) + 40)
    for frame in later:
        ring.write_frame(header, header.offset(frame.position), frame._replace(durable=torn.lsn))
    assert rows_after_start(server) == ROWS - 4


def test_the_header_can_show_that_the_last_frame_was_durable(server):
    ring = crash(server)
    *_, last = ring.frames()
    ring.write_header(ring.header()._replace(known_end=last.end_lsn))
    ring.flip(last_commits(ring)[-1] + 40)
    refused_by_all(server, "is corrupt at offset", DISCARD, ring.path)


def test_long_stretch_of_zeros(server):
    ring = fenced_ring(server)
    with undrained(server):
        insert(server)
        offset = last_commits(ring)[3]
        emit(server, 12 * MB)
        server.kill()
    ring.write(offset, bytes(8 * MB))
    refused_by_all(server, f"is corrupt at offset {offset}", DISCARD, ring.path)
    assert rows_after_discard(server, ring) == 3


def test_bad_sector(make_ring_server, make_simdisk):
    disk = make_simdisk(size="64M")
    server = make_ring_server({"walspeed.ring_directory": disk.path / "rings"})
    ring = crash(server)
    before, offset = contents(ring.path), last_commits(ring)[7]
    disk.sync()
    disk.fail_reads(ring.path, offset)
    refused_by_all(server, "Input/output error", DISCARD)
    disk.heal()
    assert contents(ring.path) == before

    disk.fail_reads(ring.path, offset)
    assert "Saved the ring's WAL" in pg_walspeed(server, "discard", "--force")
    assert rows_after_start(server) == 7


def test_a_ring_that_may_not_be_opened_is_not_given_up(server):
    ring = crash(server)
    ring.path.chmod(0)
    assert "Check the permissions" in refusal(server)
    for command in [["status"], ["drain"], ["discard", "--force"]]:
        assert "Permission denied" in pg_walspeed(server, *command, expect=ERROR)
    ring.path.chmod(0o600)
    assert rows_after_start(server) == ROWS


@pytest.mark.parametrize("part", ["ring", "fence"])
def test_newer_format(server, part):
    ring = crash(server)
    newer = ringfile.VERSION + 1
    if part == "ring":
        ring.write_header(ring.header(), version=newer)
    else:
        ringfile.write_fence(server.data, ringfile.read_fence(server.data), version=newer)
    before = recovery_state(server) | contents(ring.path)
    refused_by_all(server, f"has format version {newer}", "the release of walspeed that wrote it")
    pg_walspeed(server, "discard", "--force", expect=UNUSABLE)
    assert recovery_state(server) | contents(ring.path) == before


@pytest.mark.parametrize("harm", [os.unlink, lambda path: path.write_bytes(b"?" * 4096)])
def test_fence_without_a_sound_file(server, harm):
    ring = crash(server)
    harm(server.data / ringfile.FENCE / "ring")
    refused_by_all(server, "which names the ring", NAME_IT, ring.path)
    pg_walspeed(server, "drain", "--ring", ring.path)
    assert rows_after_start(server) == ROWS


def test_emptied_pg_replslot(server):
    ring = crash(server)
    (server.data / ringfile.FENCE).rename(server.work / "away")
    before = recovery_state(server) | contents(ring.path)
    for settings in [{}, {"walspeed.engine": "stock"}]:
        said = refusal(server, settings)
        assert "was not drained, and may hold commits" in said
        assert NAME_IT in said
    assert recovery_state(server) | contents(ring.path) == before
    pg_walspeed(server, "drain", "--ring", ring.path)
    assert rows_after_start(server) == ROWS
