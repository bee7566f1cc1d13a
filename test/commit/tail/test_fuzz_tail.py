"""Whatever becomes of a tail's file, it is read as it was written, or refused and left alone."""

import os
import random
from collections import Counter

import pytest

from support.ring import ringfile
from support.ring.specimen import STANDBYS, unpack
from support.ring.steps import NEEDS_DRAIN, UNUSABLE, contents, pg_walspeed, run
from support.ring.tails import rows
from support.servers import MB, promote
from support.wal import Wal, emit, flush_position
from walspeed_harness import builds
from walspeed_harness.cluster import Cluster

CASES = 60
SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 6))]


def dice_for(*case):
    return random.Random(f"{os.environ.get('WALSPEED_SEED', '')} {case}")


def flip_a_bit(file, dice):
    reach = dice.choice([ringfile.TAIL_HEADER_BYTES, file.stat().st_size])
    ringfile.Ring(file).flip(dice.randrange(reach), 1 << dice.randrange(8))


def overwrite(file, dice):
    offset = dice.randrange(file.stat().st_size)
    ringfile.Ring(file).write(offset, dice.randbytes(dice.choice([8, 512])))


def resize(file, dice):
    size = file.stat().st_size
    os.truncate(file, dice.choice([0, dice.randrange(size), size - 1, size + 1, 2 * MB]))


def forge(file, dice):
    """With a correct checksum, it says what cannot be."""
    tail = ringfile.read_tail(file)
    changes = [
        {"system_identifier": dice.getrandbits(64)},
        {"start": tail.start - tail.start % MB + MB - dice.randint(1, len(tail.wal))},
        {"start": 2**64 - 8},
        {"wal": b""},
        {"next_timeline": dice.randint(1, 9)},
    ]
    version = dice.choice([0, 1, 1, 1, 2])
    ringfile.write_tail(file, tail._replace(**dice.choice(changes)), version)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_damaged_file_is_refused(memory, tally, seed):
    cluster, outcomes = Cluster(builds.bindir("check"), memory), Counter()
    unpack(STANDBYS[0], cluster)
    pg_walspeed(cluster, "drain", expect=NEEDS_DRAIN)
    file = cluster.data / ringfile.TAIL_FENCE / "tail"
    sound = file.read_bytes()
    for case in range(CASES):
        dice = dice_for(seed, case)
        mutation = dice.choice([flip_a_bit, flip_a_bit, overwrite, resize, forge])
        print(f"case {case}: {mutation.__name__}")
        mutation(file, dice)
        before = contents(cluster.data)
        assert "cause: tail " in pg_walspeed(cluster, "status", expect=UNUSABLE)
        assert "hint: " in pg_walspeed(cluster, "drain", expect=UNUSABLE)
        assert contents(cluster.data) == before
        outcomes[mutation.__name__] += 1
        file.write_bytes(sound)
    assert "holds a tail" in pg_walspeed(cluster, "status", expect=NEEDS_DRAIN)
    tally("damaged tails", dict(outcomes))


@pytest.mark.parametrize("seed", SEEDS)
def test_no_unconfirmed_wal_leaves_a_damaged_ring(work, seed):
    """A frame's `confirmed` is no more open to damage than the rest of it."""
    for case in range(CASES // 10):
        dice = dice_for(seed, case)
        cluster = Cluster(builds.bindir("check"), work / str(case))
        ring, _ = unpack(dice.choice(STANDBYS), cluster)
        header, frames, wal = ring.header(), list(ring.frames()), Wal(cluster)
        confirmed = max(frame.confirmed for frame in frames)
        frame = dice.choice([*frames, frames[-1]] if case % 2 else frames[-1:])
        trailer = header.offset(frame.position) + ringfile.FRAME_HEADER_BYTES + len(frame.payload)
        ring.flip(trailer + dice.randrange(8), 1 << dice.randrange(8))
        before = contents(cluster.data)
        done = run(cluster, cluster.bindir / "pg_walspeed", "drain")
        if any(later.durable > frame.lsn for later in frames):
            assert (done.returncode, contents(cluster.data)) == (UNUSABLE, before)
        assert wal.is_zero(confirmed, frames[-1].end_lsn)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(6))
def test_a_promotion_adopts_just_the_whole_records(scene, seed):
    """The tail begins and ends anywhere among records of any size."""
    dice, ends = dice_for(seed), {}
    for number in range(10):
        emit(scene.primary, dice.choice([1, 100, 5000, 20_000]))
        ends[f"row {number}"] = scene.commit(f"row {number}")
    places = range(scene.received, flush_position(scene.primary) + 1, 8)
    confirmed, end = sorted(dice.sample(places, 2))
    scene.give_tail(confirmed, end)
    scene.start()
    promote(scene.standby)
    assert rows(scene.standby) == ["before", *(row for row, at in ends.items() if at <= end)]
    assert "does not continue" not in scene.standby.log_text()
