"""Every release must drain the rings of every earlier one."""

import hashlib

import pytest

from support.ring import ringfile
from support.ring.specimen import PRIMARIES, STANDBYS, make, make_standby, unpack
from support.ring.steps import NEEDS_DRAIN, contents, is_fenced, pg_walspeed
from support.wal import Wal, lsn_text
from walspeed_harness import builds
from walspeed_harness.cluster import Cluster


def check_drain(specimen, work):
    cluster = Cluster(builds.bindir("check"), work / "specimen")
    ring, expected = unpack(specimen, cluster)
    before = contents(ring.path)
    pg_walspeed(cluster, "status", expect=NEEDS_DRAIN)
    pg_walspeed(cluster, "drain")
    wal = Wal(cluster)
    assert hashlib.sha256(wal.read(expected.start, expected.end)).hexdigest() == expected.sha256
    assert wal.count("Transaction/COMMIT", expected.start, expected.end) == expected.commits
    assert not is_fenced(cluster)
    assert contents(ring.path) == before


@pytest.mark.parametrize("specimen", PRIMARIES, ids=lambda path: path.name)
def test_a_kept_ring_drains(specimen, work):
    check_drain(specimen, work)


def test_version_1_has_specimens_that_the_specification_explains(work):
    assert len(PRIMARIES) == 2
    for specimen in PRIMARIES:
        ring, expected = unpack(specimen, Cluster(builds.bindir("check"), work / specimen.name[:8]))
        assert hashlib.sha256(ring.wal()).hexdigest() == expected.sha256
        laps = {frame.position // ring.header().capacity for frame in ring.frames()}
        assert laps == {0, 1}


@pytest.mark.long
@pytest.mark.parametrize("name", ["ring-block", "ring-emulated"])
def test_a_new_specimen_can_be_made(name, work):
    make(name, work / "new.tar.xz")
    check_drain(work / "new.tar.xz", work)


def check_tail(specimen, work):
    cluster = Cluster(builds.bindir("check"), work / "specimen")
    ring, expected = unpack(specimen, cluster)
    assert ring.header().version == 2
    assert hashlib.sha256(ring.wal()).hexdigest() == expected.sha256
    confirmed = max(frame.confirmed for frame in ring.frames())

    pg_walspeed(cluster, "drain", expect=NEEDS_DRAIN)
    file, wal = cluster.data / ringfile.TAIL_FENCE / "tail", Wal(cluster)
    tail = ringfile.read_tail(file)
    assert expected.start < confirmed <= tail.start < tail.end == expected.end
    assert wal.read(expected.start, tail.start) + tail.wal == ring.wal()
    assert wal.is_zero(tail.start, tail.end)
    assert not is_fenced(cluster)

    file.write_bytes((cluster.work / "tail").read_bytes())
    said = pg_walspeed(cluster, "status", expect=NEEDS_DRAIN)
    assert f"holds a tail\ntail: {lsn_text(tail.start)} to {lsn_text(tail.end)}" in said


@pytest.mark.parametrize("medium", ["block", "emulated"])
def test_a_kept_ring_of_version_2_leaves_its_tail(medium, work):
    [specimen] = [path for path in STANDBYS if medium in path.name]
    check_tail(specimen, work)


@pytest.mark.long
def test_a_new_specimen_with_a_tail_can_be_made(work):
    make_standby("ring-block", work / "new.tar.xz")
    check_tail(work / "new.tar.xz", work)
