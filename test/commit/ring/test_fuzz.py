"""Whatever a ring or a fence holds, pg_walspeed drains true WAL or changes nothing."""

import os
import random
import shutil
from collections import Counter

import pytest

from support.ring import ringfile
from support.ring.specimen import PRIMARIES, unpack
from support.ring.steps import CLEAR, ERROR, NEEDS_DRAIN, UNUSABLE, contents, is_fenced, run
from support.wal import PAGE, Wal, round_up
from walspeed_harness import builds
from walspeed_harness.cluster import Cluster, give_to_server_user

CASES = 120
COMMANDS = ["status", "drain"]
OUTCOMES = [(NEEDS_DRAIN, CLEAR), (UNUSABLE, UNUSABLE), (ERROR, ERROR)]
SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 11))]


class Subject(ringfile.Ring):
    """An unpacked specimen that can be put back as it was."""

    def __init__(self, specimen, work):
        self.cluster = Cluster(builds.bindir("check"), work)
        ring, _ = unpack(specimen, self.cluster)
        super().__init__(ring.path)
        self.true_header, self.true_frames = self.header(), list(self.frames())
        self.true_wal = self.wal()
        self._bytes = self.path.read_bytes()
        self._touched = []
        self._data = shutil.copytree(self.cluster.data, work / "original")

    def write(self, offset, data):
        self._touched.append((offset, offset + len(data)))
        super().write(offset, data)

    def restore(self):
        for start, end in [*self._touched, (self.path.stat().st_size, len(self._bytes))]:
            super().write(start, self._bytes[start:end])
        os.truncate(self.path, len(self._bytes))
        self._touched.clear()
        shutil.rmtree(self.cluster.data)
        shutil.copytree(self._data, self.cluster.data)
        for path in [self.cluster.data, *self.cluster.data.rglob("*")]:
            give_to_server_user(path)

    def some_frame(self, dice):
        frame = dice.choice([*self.true_frames, *self.true_frames[-2:] * 3])
        return frame, self.true_header.offset(frame.position)

    def some_offset(self, dice):
        if dice.random() < 0.3:
            return dice.choice(ringfile.SLOTS) + dice.randrange(160)
        frame, offset = self.some_frame(dice)
        return offset + dice.randrange(ringfile.FRAME_HEADER_BYTES + min(len(frame.payload), 64))


def odd_number(dice, old, bits):
    step = dice.choice([1, 8, 64, 4096, 8192, 2**20])
    edges = [0, 1, 2 ** (bits - 1) - step, 2 ** (bits - 1), 2**bits - step]
    near = [old + step, old - step, old * 2, old // 2, old ^ 1 << dice.randrange(bits)]
    return dice.choice([*edges, *near, *near, dice.getrandbits(bits)]) % 2**bits


def flip_bits(ring, dice):
    for _ in range(dice.randint(1, 4)):
        ring.flip(ring.some_offset(dice), 1 << dice.randrange(8))


def overwrite(ring, dice):
    size = dice.choice([8, 64, 512, 4096, 16384, 300_000])
    ring.write(ring.some_offset(dice), dice.choice([bytes, dice.randbytes])(size))


def misplace_frame(ring, dice):
    ring.write_frame(ring.true_header, ring.some_frame(dice)[1], ring.some_frame(dice)[0])


def resize(ring, dice):
    os.truncate(ring.path, dice.choice([ring.some_offset(dice), dice.randrange(2**25)]))


def damage_fence(ring, dice):
    file = ringfile.Ring(ring.cluster.data / ringfile.FENCE / "ring")
    if dice.random() < 0.3:
        os.truncate(file.path, dice.randrange(2100))
    else:
        file.flip(dice.randrange(64), 1 << dice.randrange(8))


def forge_fence(ring, dice):
    name = dice.choice(ringfile.Fence._fields)
    value = dice.choice([b"", b"/", b"x", b"%n%s/%s", b"x" * 1024, b"/" * 1023, b"x/" * 511])
    fence = ringfile.read_fence(ring.cluster.data)
    ringfile.write_fence(ring.cluster.data, fence._replace(**{name: value}))


def forge_header(ring, dice):
    header = ring.true_header
    narrow = ["segment_size", "unit", "state", "flags", "timeline", "anchor_crc"]
    for name in dice.sample(header._fields, dice.choice([1, 1, 2, 3])):
        old = getattr(header, name)
        if isinstance(old, bytes):
            new = dice.choice([b"", b"%n%s", b"x" * 1024])
        else:
            new = odd_number(dice, old, 32 if name in narrow else 64)
        header = header._replace(**{name: new})
    ring.write_header(header, dice.choice([ringfile.SLOTS, *zip(ringfile.SLOTS, strict=True)]))


def forge_frame(ring, dice):
    frame, offset = ring.some_frame(dice)
    name = dice.choice(frame._fields[:-1])
    if name == "payload":
        largest = ringfile.MAX_FRAME - ringfile.FRAME_HEADER_BYTES
        size = dice.choice([0, 1, len(frame.payload) - 1, largest, largest + 1])
        start = frame.lsn - ring.true_header.drained_lsn
        new = ring.true_wal[start : start + size] if size < largest else bytes(size)
    else:
        new = odd_number(dice, getattr(frame, name), 64)
    ring.write_frame(ring.true_header, offset, frame._replace(**{name: new}))


# A forgery has a correct checksum, so it can say what never was.
ACCIDENTS = [flip_bits, flip_bits, overwrite, misplace_frame, resize, damage_fence]
FORGERIES = [forge_fence, forge_header, forge_header, forge_header, forge_frame, forge_frame]


def check_drained(ring, before, mutation):
    header, frames = ring.header(), list(ring.frames())
    start, wal = header.drained_lsn, b"".join(frame.payload for frame in frames)
    if mutation in ACCIDENTS:
        assert start == ring.true_header.drained_lsn
        assert ring.true_wal.startswith(wal)
        # What is lost must look torn: no frame that is left may know it to have been durable.
        for frame in ring.true_frames[len(frames) :]:
            witness = ring.frame_at(header, frame.position)
            assert witness is None or witness.durable <= start + len(wal)

    segments = Wal(ring.cluster, timeline=header.timeline)
    if wal and not header.flags & ringfile.STANDBY:
        wal = wal.ljust(round_up(start + len(wal), PAGE) - start, b"\0")
    expected = {path: bytearray(data) for path, data in before.items()}
    while wal:
        offset = start % segments.segment_size
        piece, wal = wal[: segments.segment_size - offset], wal[segments.segment_size - offset :]
        file = expected.setdefault(segments.file(start), bytearray(segments.segment_size))
        file[offset : offset + len(piece)] = piece
        start += len(piece)
    assert segment_files(ring.cluster) == expected
    assert not is_fenced(ring.cluster)


def segment_files(cluster):
    return {path: path.read_bytes() for path in (cluster.data / "pg_wal").iterdir()}


def run_case(ring, mutation):
    cluster = ring.cluster
    state, segments = contents(cluster.data), segment_files(cluster)
    written = ring.path.stat().st_mtime_ns
    status, drain = (run(cluster, cluster.bindir / "pg_walspeed", word) for word in COMMANDS)
    outcome = (status.returncode, drain.returncode)
    assert outcome in OUTCOMES, status.stderr + drain.stderr
    assert ring.path.stat().st_mtime_ns == written
    if drain.returncode == CLEAR:
        check_drained(ring, segments, mutation)
        return "drained"
    assert "hint: " in drain.stderr
    assert contents(cluster.data) == state
    return "refused"


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("specimen", PRIMARIES, ids=lambda path: path.name)
def test_fuzz(memory, tally, specimen, seed):
    ring, outcomes = Subject(specimen, memory), Counter()
    for case in range(CASES):
        dice = random.Random(f"{os.environ.get('WALSPEED_SEED', '')} {specimen.name} {seed} {case}")
        mutation = dice.choice(ACCIDENTS + FORGERIES)
        print(f"case {case}: {mutation.__name__}")
        mutation(ring, dice)
        outcomes[run_case(ring, mutation)] += 1
        ring.restore()
    assert outcomes.keys() == {"drained", "refused"}
    tally("mutated rings", dict(outcomes))
