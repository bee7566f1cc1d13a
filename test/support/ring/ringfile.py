"""Rings and fences as docs/internals/ring-format.md specifies them.

This shares nothing with the C code.
"""

import functools
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

VERSION = 1
SLOTS = (0, 8192)
DATA_START = 16384
MAX_FRAME = 256 * 1024
FENCE = Path("pg_replslot/WAL-RING-NOT-DRAINED")
IDLE, ARMED = 1, 2
STANDBY = 1

_RING_MAGIC = int.from_bytes(b"WSPDRING", "little")
_FENCE_MAGIC = int.from_bytes(b"WSPDFENC", "little")
_PREAMBLE = struct.Struct("=QII")
_HEADER = struct.Struct("=QQQIIII16sIIQQQQQQ1024s")
_FENCE = struct.Struct("=16s1024s1024s")
_CRC = struct.Struct("=I")
_FRAME = struct.Struct("=IQQQ")

HEADER_BYTES = _PREAMBLE.size + _HEADER.size
FRAME_HEADER_BYTES = _CRC.size + _FRAME.size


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


def _unseal(magic: int, layout: struct.Struct, data: bytes) -> bytes | None:
    body = data[_PREAMBLE.size : _PREAMBLE.size + layout.size]
    whole = len(body) == layout.size and data.startswith(_seal(magic, VERSION, body))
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

    def offset(self, position: int) -> int:
        return DATA_START + position % self.capacity

    def is_valid(self) -> bool:
        return (
            self.state in (IDLE, ARMED)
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


def write_fence(data: Path, fence: Fence, version: int = VERSION) -> None:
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
        bodies = (_unseal(_RING_MAGIC, _HEADER, self.read(slot, HEADER_BYTES)) for slot in SLOTS)
        headers = (Header(*_HEADER.unpack(body)) for body in bodies if body)
        return max(filter(Header.is_valid, headers), key=lambda header: header.sequence)

    def write_header(
        self, header: Header, slots: tuple[int, ...] = SLOTS, version: int = VERSION
    ) -> None:
        for slot in slots:
            self.write(slot, _seal(_RING_MAGIC, version, _HEADER.pack(*header)))

    def frame_at(self, header: Header, position: int) -> Frame | None:
        start = self.read(header.offset(position), FRAME_HEADER_BYTES)
        if len(start) < FRAME_HEADER_BYTES:
            return None
        length, claimed, lsn, durable = _FRAME.unpack_from(start, _CRC.size)
        if claimed != position or not 0 < length <= MAX_FRAME - FRAME_HEADER_BYTES:
            return None
        payload = self.read(header.offset(position) + FRAME_HEADER_BYTES, length)
        crc = crc32c(header.token + start[_CRC.size :] + payload)
        return Frame(position, lsn, durable, payload) if start.startswith(_CRC.pack(crc)) else None

    def write_frame(self, header: Header, offset: int, frame: Frame) -> None:
        body = _FRAME.pack(len(frame.payload), *frame[:3]) + frame.payload
        self.write(offset, _CRC.pack(crc32c(header.token + body)) + body)

    def frames(self) -> Iterator[Frame]:
        """The undrained frames, as far as they are unbroken."""
        header = self.header()
        position, lsn = header.drained_position, header.drained_lsn
        while (frame := self.frame_at(header, position)) and frame.lsn == lsn:
            position += -(-(FRAME_HEADER_BYTES + len(frame.payload)) // header.unit) * header.unit
            if position > header.drained_position + header.capacity:
                return
            yield frame
            lsn = frame.end_lsn
            if (left := header.size - header.offset(position)) < MAX_FRAME:
                position += left

    def wal(self) -> bytes:
        return b"".join(frame.payload for frame in self.frames())
