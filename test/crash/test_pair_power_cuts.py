"""A primary and its synchronous standby keep every acknowledged commit, whichever loses power."""

import os
import random
import zlib
from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple

import pytest

from crash.harm import LOST, harm_unless_none, with_fault
from rigs.paircut import Node, Pair
from rigs.write_paths import WRITE_PATHS
from walspeed_harness import builds
from walspeed_harness.cluster import Cluster


class Round(NamedTuple):
    both: bool
    sequel: Callable
    standby_cuts: int = 0

    def cuts(self):
        return 1 + self.standby_cuts + (self.sequel is Pair.then_promote_twice)

    def play(self, pair):
        pair.run(both=self.both, standby_cuts=self.standby_cuts)
        self.sequel(pair)


class Series(NamedTuple):
    primary: str  # an engine
    standby: str  # an engine, or stock's programs
    path: str
    fs: str = "ext4"
    sector: int = 512

    def name(self):
        return "-".join(map(str, self))


FAILOVER = Round(True, Pair.then_promote)
LAP = [
    Round(False, Pair.then_restart, 1),
    Round(False, Pair.then_promote, 1),
    Round(True, Pair.then_restart, 1),
    Round(True, Pair.then_promote, 1),
    Round(True, Pair.then_promote_unheard, 1),
    Round(True, Pair.then_promote_twice, 1),
]
LAPS = 5

# Direct writes let the standby have several frames in flight.
USUAL = Series("disk", "ring", "open_datasync-direct")
LONG = [
    USUAL,
    Series("ring", "ring", "fdatasync-direct", "xfs", 4096),
    Series("ring", "ring", "fdatasync-buffered"),
    Series("disk", "disk", "fdatasync-buffered", "ext4", 4096),
    Series("disk", "stock", "fdatasync-buffered", "xfs"),
]


@pytest.fixture
def make_pair(request, work, make_cluster, make_simdisk):
    seed = zlib.crc32(f"{request.node.name} {os.environ.get('WALSPEED_SEED', '')}".encode())

    def make(series, standby_settings=None):
        options = {"size": "320M" if series.fs == "xfs" else "128M", "jitter_us": 1000}
        one, other = (make_simdisk(fs=series.fs, sector=series.sector, **options) for _ in "ab")
        primary = make_cluster(data=one.path / "data")
        standby = Cluster(primary.bindir, work / "standby", data=other.path / "data")
        path = WRITE_PATHS[series.path]
        pair = Pair(
            (Node(primary, one), Node(standbys.enter_context(standby), other)),
            path | {"walspeed.engine": series.primary},
            path | {"walspeed.engine": series.standby} | (standby_settings or {}),
            seed=seed,
            stock=builds.bindir("stock"),
            stock_standby=series.standby == "stock",
        )
        pair.begin()
        return pair

    with ExitStack() as standbys:
        yield make


def play(pair, rounds, tally):
    for each in rounds:
        each.play(pair)
    pair.workload.amcheck()
    counts = {"acknowledged commits": len(pair.workload.ledger.committed), **pair.counts}
    tally("power cuts, a primary and its standby, nothing lost", counts)


def test_sample(make_pair, tally):
    play(make_pair(USUAL), [Round(False, Pair.then_restart, 1), FAILOVER], tally)


def test_the_long_run_makes_enough_cuts():
    assert len(LONG) * LAPS * sum(each.cuts() for each in LAP) > 300


@pytest.mark.long
@pytest.mark.parametrize("series", LONG, ids=Series.name)
@pytest.mark.parametrize("lap", range(LAPS))
def test_power_cuts(make_pair, tally, series, lap):
    play(make_pair(series), random.Random(lap).sample(LAP, len(LAP)), tally)


@pytest.mark.long
@pytest.mark.parametrize("fault", ["none", "no_flush"])
def test_the_cuts_notice_a_standby_that_does_not_flush(make_pair, fault):
    pair = make_pair(Series("disk", "ring", "fdatasync-buffered"), with_fault(fault))
    pair.cut_both_between_commits()
    with harm_unless_none(fault, LOST):
        pair.then_promote()
