"""Damaged WAL ends redo where stock ends it, with stock's message and stock's files.

walspeed would then refuse to open. That check is left out here, so that the files can be compared.
"""

import os
import re
import struct

import pytest

from rigs.datadir import PAGE, differences
from rigs.history import SEGMENT, segment_name
from rigs.replayer import redo_messages, totals
from support.modes import ASYNC, DECODED, HINT, URING, Mode, chance, long

SECTOR = 512
RECORD_HEADER = 24
CRC_OFFSET = 20
UNCHECKED = {"walspeed.debug_fault": "no_damage_check"}


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF


class Site:
    """A record that lies within one page, to do damage at or near."""

    def __init__(self, directory, record):
        self.file = directory / segment_name(record.position)
        self.at, self.length = record.position % SEGMENT, record.length
        self.page = self.at - self.at % PAGE

    def read(self, offset, size):
        return self.file.read_bytes()[offset : offset + size]

    def write(self, offset, data):
        with self.file.open("r+b") as file:
            file.seek(offset)
            file.write(data)

    def flip(self, offset, bits=1):
        self.write(offset, bytes([self.read(offset, 1)[0] ^ bits]))

    def forge(self, offset, bits):
        """Changes the record and mends its CRC, so that only the other checks can object."""
        self.flip(self.at + offset, bits)
        record = self.read(self.at, self.length)
        crc = crc32c(record[RECORD_HEADER:] + record[:CRC_OFFSET])
        self.write(self.at + CRC_OFFSET, struct.pack("=I", crc))

    def following(self):
        return min(file for file in self.file.parent.glob("0*") if file > self.file)


# Each kind of damage, and words of the message that stock has for it, if any.
DAMAGE = {
    "flipped bit": (lambda s: s.flip(s.at + s.length - 1), "incorrect resource manager data"),
    "wrong link": (lambda s: s.forge(8, 8), "incorrect prev-link"),
    "wrong timeline": (lambda s: s.flip(s.page + 4, 2), "unexpected timeline ID"),
    "short file": (lambda s: os.truncate(s.file, s.page + SECTOR), "could not read from WAL"),
    "lost sector": (lambda s: s.write(s.page + PAGE // 2, bytes(SECTOR)), ""),
    "missing segment": (lambda s: s.following().unlink(), ""),
    "zero length": (lambda s: s.write(s.at, bytes(4)), "invalid record length"),
    "huge length": (lambda s: s.write(s.at, struct.pack("=I", 0x7FFFFFF0)), ""),
    "unknown rmgr": (lambda s: s.forge(17, 0x40), "invalid resource manager ID"),
    "bad block id": (lambda s: s.forge(RECORD_HEADER, 0x40), "invalid block_id"),
    "lost page": (lambda s: s.write(s.page, bytes(PAGE)), "invalid magic number"),
    "recycled page": (
        lambda s: s.write(s.page, s.read(s.page - PAGE, PAGE)),
        "unexpected pageaddr",
    ),
    "bad page flags": (lambda s: s.flip(s.page + 2, 0x80), "invalid info bits"),
    "continuation flag": (lambda s: s.flip(s.page + 2), "contrecord"),
    "older timeline": (lambda s: s.flip(s.page + 4), ""),
    "file cut at a page": (lambda s: os.truncate(s.file, s.page), "could not read from WAL"),
    "foreign segment": (lambda s: s.flip(24), "different database system"),
}
SHORT = list(DAMAGE)[:6]


def choose_record(history, rng):
    """Far enough into the WAL and into its segment to be the decoder's."""
    middle = (history.start + history.end) // 2
    return rng.choice(
        [
            record
            for record in history.records()
            if record.kind == "Heap/HOT_UPDATE"
            and middle < record.position < history.end - 2 * SEGMENT
            and record.position % SEGMENT > SEGMENT // 4
            and record.position % PAGE + record.length < PAGE
        ]
    )


@pytest.mark.parametrize(
    ("kind", "start"),
    [
        *((kind, "crash") if kind in SHORT else long(kind, "crash") for kind in DAMAGE),
        ("flipped bit", "archive"),
        *(long(kind, "archive") for kind in ["wrong timeline", "short file", "missing segment"]),
    ],
)
def test_recovery_ends_as_in_stock(recorded, make_replayer, tally, kind, start):
    damage, words = DAMAGE[kind]
    rng = chance(f"{kind} {start}")
    history = recorded("accounts-no-images")
    record = choose_record(history, rng)

    def recover(build, settings):
        replayer = make_replayer("accounts-no-images", start, build=build)
        damage(Site(replayer.wal, record))
        replayer.launch(settings)
        opened = replayer.wait_for_end()
        replayer.cluster.stop("immediate")
        # How far ahead of redo a segment is restored is no part of the outcome.
        said = [each for each in redo_messages(replayer.log()) if "restored log file" not in each]
        # This message gives redo's position when the damage was seen, not the damage's.
        said = [re.sub(r"(invalid block_id \d+) at \S+", r"\1", each) for each in said]
        return said, replayer.snapshot() if opened else {}, totals(replayer.log())

    # Stock's prefetcher blames a wrong timeline on whichever record redo has reached.
    stock = {"recovery_prefetch": False} if kind == "wrong timeline" else {}
    theirs, their_files, _ = recover("stock", stock)
    if start == "crash":
        assert words in "\n".join(theirs)

    def compare():
        reads = rng.choice([HINT, ASYNC, ASYNC | URING])
        ours, our_files, counters = recover("check", reads | UNCHECKED)
        assert ours == theirs
        assert differences(their_files, our_files) == []
        assert history.start + counters["wal_bytes"] < record.position + SEGMENT
        return counters

    if their_files:
        Mode({}, DECODED).repeat_until_used(compare)
    else:  # a recovery that fails logs no counters
        compare()
    tally("damaged WAL treated as by stock", {"cases": 1})
