"""Every release must drain the rings of every earlier one."""

import hashlib

import pytest

from support.ring.specimen import PRESENT, SPECIMENS, make, unpack
from support.ring.steps import NEEDS_DRAIN, contents, is_fenced, pg_walspeed
from support.wal import Wal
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


@pytest.mark.parametrize("specimen", SPECIMENS, ids=lambda path: path.name)
def test_a_kept_ring_drains(specimen, work):
    check_drain(specimen, work)


def test_the_present_version_has_specimens_that_the_specification_explains(work):
    assert len(PRESENT) == 2
    for specimen in PRESENT:
        ring, expected = unpack(specimen, Cluster(builds.bindir("check"), work / specimen.name[:8]))
        assert hashlib.sha256(ring.wal()).hexdigest() == expected.sha256
        laps = {frame.position // ring.header().capacity for frame in ring.frames()}
        assert laps == {0, 1}


@pytest.mark.long
@pytest.mark.parametrize("name", ["ring-block", "ring-emulated"])
def test_a_new_specimen_can_be_made(name, work):
    make(name, work / "new.tar.xz")
    check_drain(work / "new.tar.xz", work)
