"""Rings, fences and tails as docs/internals/ring-format.md specifies them.

This shares nothing with the C code.
"""

import functools
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

VERSION = 2
SLOTS = (0, 8192)
DATA_START = 16384
MAX_FRAME = 256 * 1024
FENCE = Path("pg_replslot/WAL-RING-NOT-DRAINED")
TAIL_FENCE = Path("pg_replslot/WAL-TAIL-NOT-SETTLED")
IDLE, ARMED = 1, 2
STANDBY, EARLY = 1, 4

_RING_MAGIC = int.from_bytes(b"WSPDRING", "little")
_FENCE_MAGIC = int.from_bytes(b"WSPDFENC", "little")
_TAIL_MAGIC = int.from_bytes(b"WSPDTAIL", "little")
_PREAMBLE = struct.Struct("=QII")
_HEADER = struct.Struct("=QQQIIII16sIIQQQQQQ1024s")
_FENCE = struct.Struct("=16s1024s1024s")
_CRC = struct.Struct("=I")
_FRAME = struct.Struct("=IQQQ")
_LSN = struct.Struct("=Q")
_TAIL = struct.Struct("=QQIIQI4x")

HEADER_BYTES = _PREAMBLE.size + _HEADER.size
FRAME_HEADER_BYTES = _CRC.size + _FRAME.size
TAIL_HEADER_BYTES = _PREAMBLE.size + _TAIL.size


def _crc_of_byte(value: int) -> int:
    for _ in range(8):
        value = value >> 1 ^ (0x82F63B78 if value & 1 else 0)
    return value


_CRC_TABLE = [_crc_of_byte(value) for value in range(256)]


@functools.lru_cache(maxsize=512)
def crc32c(data: bytes) -> int:
    crc = 0xFFFFFFFF
    for byte in data:
        crc = _CRC_TABLE[crc & 0xFF ^ byte] ^ crc >> 8
    return crc ^ 0xFFFFFFFF


def _seal(magic: int, version: int, body: bytes) -> bytes:
    return _PREAMBLE.pack(magic, version, crc32c(body)) + body


def _unseal(magic: int, layout: struct.Struct, data: bytes, version: int = 1) -> bytes | None:
    body = data[_PREAMBLE.size : _PREAMBLE.size + layout.size]
    whole = len(body) == layout.size and data.startswith(_seal(magic, version, body))
    return body if whole else None


class Header(NamedTuple):
    sequence: int
    size: int
    system_identifier: int
    segment_size: int
    unit: int
    state: int
    flags: int
    token: bytes
    timeline: int
    anchor_crc: int
    anchor_lsn: int
    drained_position: int
    drained_lsn: int
    known_end: int
    owner_inode: int
    owner_birth_ns: int
    owner_path: bytes

    @property
    def capacity(self) -> int:
        return self.size - DATA_START

    @property
    def version(self) -> int:
        return 2 if self.flags & EARLY else 1

    @property
    def trailer_bytes(self) -> int:
        return _LSN.size if self.flags & EARLY else 0

    def after(self, position: int, length: int) -> int:
        """The position that follows a frame with so long a payload."""
        position += -(-(FRAME_HEADER_BYTES + length + self.trailer_bytes) // self.unit) * self.unit
        left = self.size - self.offset(position)
        return position + left if left < MAX_FRAME else position

    def offset(self, position: int) -> int:
        return DATA_START + position % self.capacity

    def is_valid(self) -> bool:
        return (
            self.state in (IDLE, ARMED)
            and self.flags & (EARLY | STANDBY) != EARLY
            and self.unit in (2**power for power in range(6, 14))
            and self.segment_size in (2**power for power in range(20, 31))
            and 2**24 <= self.size < 2**63
            and self.size % 8192 == 0
            and self.drained_position < 2**63
            and self.drained_position % self.unit == 0
            and self.offset(self.drained_position) + MAX_FRAME <= self.size
            and self.anchor_lsn <= self.drained_lsn
            and self.owner_path.endswith(b"\0")
        )


class Frame(NamedTuple):
    position: int
    lsn: int
    durable: int
    payload: bytes
    confirmed: int = 0

    @property
    def end_lsn(self) -> int:
        return self.lsn + len(self.payload)


class Fence(NamedTuple):
    token: bytes
    path: bytes
    directory: bytes


def read_fence(data: Path) -> Fence:
    body = _unseal(_FENCE_MAGIC, _FENCE, (data / FENCE / "ring").read_bytes())
    if body is None:
        raise ValueError(f"the fence of {data} is not valid")
    token, path, directory = _FENCE.unpack(body)
    return Fence(token, path.rstrip(b"\0"), directory.rstrip(b"\0"))


def write_fence(data: Path, fence: Fence, version: int = 1) -> None:
    (data / FENCE / "ring").write_bytes(_seal(_FENCE_MAGIC, version, _FENCE.pack(*fence)))


class Ring:
    def __init__(self, path: Path) -> None:
        self.path = path

    def read(self, offset: int, size: int) -> bytes:
        with self.path.open("rb") as file:
            file.seek(offset)
            return file.read(size)

    def write(self, offset: int, data: bytes) -> None:
        with self.path.open("r+b") as file:
            file.seek(offset)
            file.write(data)

    def flip(self, offset: int, mask: int = 1) -> None:
        self.write(offset, bytes([self.read(offset, 1)[0] ^ mask]))

    def header(self) -> Header:
        headers = (
            header
            for slot in SLOTS
            for version in (1, 2)
            if (body := _unseal(_RING_MAGIC, _HEADER, self.read(slot, HEADER_BYTES), version))
            and (header := Header(*_HEADER.unpack(body))).version == version
        )
        return max(filter(Header.is_valid, headers), key=lambda header: header.sequence)

    def write_header(
        self, header: Header, slots: tuple[int, ...] = SLOTS, version: int | None = None
    ) -> None:
        for slot in slots:
            self.write(slot, _seal(_RING_MAGIC, version or header.version, _HEADER.pack(*header)))

    def frame_at(self, header: Header, position: int) -> Frame | None:
        start = self.read(header.offset(position), FRAME_HEADER_BYTES)
        if len(start) < FRAME_HEADER_BYTES:
            return None
        length, claimed, lsn, durable = _FRAME.unpack_from(start, _CRC.size)
        size = length + header.trailer_bytes
        if claimed != position or length == 0 or size > MAX_FRAME - FRAME_HEADER_BYTES:
            return None
        rest = self.read(header.offset(position) + FRAME_HEADER_BYTES, size)
        if not start.startswith(_CRC.pack(crc32c(header.token + start[_CRC.size :] + rest))):
            return None
        confirmed = _LSN.unpack(rest[length:])[0] if header.trailer_bytes else lsn + length
        return Frame(position, lsn, durable, rest[:length], confirmed)

    def write_frame(self, header: Header, offset: int, frame: Frame) -> None:
        body = _FRAME.pack(len(frame.payload), *frame[:3]) + frame.payload
        body += _LSN.pack(frame.confirmed)[: header.trailer_bytes]
        self.write(offset, _CRC.pack(crc32c(header.token + body)) + body)

    def frames(self) -> Iterator[Frame]:
        """The undrained frames, as far as they are unbroken."""
        header = self.header()
        position, lsn = header.drained_position, header.drained_lsn
        while (frame := self.frame_at(header, position)) and frame.lsn == lsn:
            size = FRAME_HEADER_BYTES + len(frame.payload) + header.trailer_bytes
            if position + size > header.drained_position + header.capacity:
                return
            yield frame
            position, lsn = header.after(position, len(frame.payload)), frame.end_lsn

    def wal(self) -> bytes:
        return b"".join(frame.payload for frame in self.frames())


class Tail(NamedTuple):
    system_identifier: int
    start: int
    timeline: int
    wal: bytes
    fork: int = 0
    next_timeline: int = 0

    @property
    def end(self) -> int:
        return self.start + len(self.wal)


def read_tail(file: Path) -> Tail:
    data = file.read_bytes()
    system_identifier, start, length, timeline, *fork = _TAIL.unpack_from(data, _PREAMBLE.size)
    wal = data[TAIL_HEADER_BYTES:]
    if len(wal) != length or data != _seal(_TAIL_MAGIC, 1, data[_PREAMBLE.size :]):
        raise ValueError(f"{file} is not a valid tail")
    return Tail(system_identifier, start, timeline, wal, *fork)


def write_tail(file: Path, tail: Tail, version: int = 1) -> None:
    place = tail.start, len(tail.wal), tail.timeline
    header = _TAIL.pack(tail.system_identifier, *place, tail.fork, tail.next_timeline)
    file.write_bytes(_seal(_TAIL_MAGIC, version, header + tail.wal))
