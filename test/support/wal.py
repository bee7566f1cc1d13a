"""A cluster's WAL by position: placing records in it, and reading and damaging its files."""

import re
from typing import NamedTuple

from support.servers import MB

PAGE = 8192
SECTOR = 512

_PAGE_HEADER = 24
_SEGMENT_HEADER = 40
_SEGMENT_SIZE_OFFSET = 32
_MESSAGE_OVERHEAD = 54  # of a logical message with no prefix, from 256 bytes up
_SEGMENT_NAME = re.compile("[0-9A-F]{24}")
_RECORD = re.compile(r"rmgr: (\w+) +len \(rec/tot\): +\d+/ *(\d+),.*? lsn: (\S+), .*?desc: (\w*)")


class Record(NamedTuple):
    kind: str  # such as Transaction/COMMIT
    length: int
    position: int


def round_up(position, unit):
    return -(-position // unit) * unit


def lsn_text(position):
    return f"{position >> 32:X}/{position & 0xFFFFFFFF:X}"


def parse_lsn(text):
    high, low = text.split("/")
    return int(high, 16) << 32 | int(low, 16)


def end_position(cluster):
    """Where the last record ends."""
    query = "SELECT pg_current_wal_insert_lsn(), bytes_per_wal_segment FROM pg_control_init()"
    [(lsn, segment_size)] = cluster.sql(query)
    next_start = parse_lsn(lsn)
    header = _SEGMENT_HEADER if next_start % segment_size < PAGE else _PAGE_HEADER
    return next_start - header if next_start % PAGE == header else next_start


def flush_position(cluster):
    return parse_lsn(cluster.scalar("SELECT pg_current_wal_flush_lsn()"))


def emit(cluster, size):
    """Writes and flushes one record with that many bytes of payload, and returns its end."""
    query = "SELECT pg_logical_emit_message(false, '', repeat('x', %s), true)"
    return parse_lsn(cluster.scalar(query, [size]))


class Wal:
    """The segments of one timeline in `directory`, by default the cluster's pg_wal."""

    def __init__(self, cluster, directory=None, *, segment_mb=1, timeline=1):
        self.cluster = cluster
        self.directory = directory or cluster.data / "pg_wal"
        self.segment_size = segment_mb * MB
        self.timeline = timeline

    def file(self, position):
        number = (position & 0xFFFFFFFF) // self.segment_size
        return self.directory / f"{self.timeline:08X}{position >> 32:08X}{number:08X}"

    def files(self):
        ours = self.directory.glob(f"{self.timeline:08X}*")
        return sorted(path for path in ours if _SEGMENT_NAME.fullmatch(path.name))

    def files_after(self, position):
        return [path for path in self.files() if path > self.file(position)]

    def read(self, start, end):
        """A missing or short file reads as zeros."""
        data = bytearray()
        while start < end:
            size = min(end, round_up(start + 1, self.segment_size)) - start
            piece = b""
            if self.file(start).exists():
                with self.file(start).open("rb") as file:
                    file.seek(start % self.segment_size)
                    piece = file.read(size)
            data += piece.ljust(size, b"\0")
            start += size
        return bytes(data)

    def is_zero(self, start, end):
        """But for the segment size, which a blank segment keeps in its header for pg_waldump."""
        data = bytearray(self.read(start, end))
        for segment in range(round_up(start, self.segment_size), end, self.segment_size):
            field = segment - start + _SEGMENT_SIZE_OFFSET
            data[field : field + 4] = bytes(4)
        return data == bytes(len(data))

    def write(self, position, data):
        with self.file(position).open("r+b") as file:
            file.seek(position % self.segment_size)
            file.write(data)

    def lose_sector(self, position):
        self.write(position, bytes(SECTOR))

    def fill_to(self, end, lead=0):
        """Writes one record that ends exactly there. The server must be QUIET.

        It puts `lead` bytes of its own before the record.
        """
        self.cluster.sql("SELECT pg_logical_emit_message(false, '', '') WHERE false")  # hint bits
        room = self._record_bytes(end) - self._record_bytes(end_position(self.cluster))
        reached = emit(self.cluster, room - lead - _MESSAGE_OVERHEAD)
        assert reached == end, f"WAL ends at {lsn_text(reached)}, not at {lsn_text(end)}"
        return end

    def fill_to_next(self, unit, offset=0):
        """Likewise, `offset` into a unit that lies safely ahead."""
        return self.fill_to(round_up(end_position(self.cluster) + 16 * PAGE, unit) + offset)

    def _record_bytes(self, position):
        pages = round_up(position, PAGE) // PAGE
        segments = round_up(position, self.segment_size) // self.segment_size
        return position - pages * _PAGE_HEADER - segments * (_SEGMENT_HEADER - _PAGE_HEADER)

    def dump(self, start, end, *options):
        """The output of the cluster's pg_waldump, which fails on any invalid record."""
        span = ["-t", self.timeline, "-s", lsn_text(start), "-e", lsn_text(end)]
        segments = [self.file(start), self.file(end - 1)]
        return self.cluster.tool("pg_waldump", *span, *options, *segments)

    def records(self, start, end):
        found = _RECORD.findall(self.dump(start, end))
        return [Record(f"{rm}/{kind}", int(size), parse_lsn(at)) for rm, size, at, kind in found]

    def count(self, kind, start, end):
        return sum(record.kind == kind for record in self.records(start, end))
