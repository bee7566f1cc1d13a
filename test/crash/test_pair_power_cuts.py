"""A primary and its synchronous standby keep every acknowledged commit, whichever loses power."""

import os
import random
import zlib
from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple

import pytest

from crash.harm import LOST, harm_unless_none, with_fault
from rigs.paircut import Moment, Node, Pair
from rigs.write_paths import WRITE_PATHS
from walspeed_harness import builds
from walspeed_harness.cluster import Cluster


class Round(NamedTuple):
    moment: Moment
    both: bool
    sequel: Callable
    standby_cuts: int = 0

    def cuts(self):
        return 1 + self.standby_cuts + 2 * (self.sequel is Pair.then_promote_after_more_cuts)

    def play(self, pair):
        pair.run(self.moment, both=self.both, standby_cuts=self.standby_cuts)
        self.sequel(pair)


DEAD_TAIL = Round(Moment.STALLED, True, Pair.then_restart)
DEAD_TAIL_ADOPTED = Round(Moment.STALLED, True, Pair.then_promote_unheard)
LIVE_TAIL = Round(Moment.ACKNOWLEDGED, True, Pair.then_promote)
WANTED = [
    (DEAD_TAIL, "tails with WAL that the primary had lost"),
    (DEAD_TAIL, "tails dropped"),
    (LIVE_TAIL, "tails adopted"),
]
ATTEMPTS = 20
ASTRAY = "cannot follow|nodes' (WAL|tables) differ"

LAP = [
    Round(Moment.STALLED, True, Pair.then_restart, 1),
    Round(Moment.ACKNOWLEDGED, True, Pair.then_promote, 1),
    Round(Moment.STALLED, False, Pair.then_restart, 1),
    Round(Moment.STALLED, True, Pair.then_promote_unheard, 1),
    Round(Moment.IN_FLIGHT, False, Pair.then_restart, 2),
    Round(Moment.STALLED, False, Pair.then_promote, 1),
    Round(Moment.ANY, True, Pair.then_restart, 1),
    Round(Moment.ACKNOWLEDGED, True, Pair.then_promote_after_more_cuts, 1),
    Round(Moment.ACKNOWLEDGED, True, Pair.then_restart, 1),
    Round(Moment.IN_FLIGHT, True, Pair.then_promote, 2),
    Round(Moment.STALLED, True, Pair.then_promote_after_more_cuts),
]


class Series(NamedTuple):
    primary: str  # an engine
    standby: str  # an engine, or stock's programs
    path: str
    fs: str = "ext4"
    sector: int = 512
    early: bool = False

    def name(self):
        return "-".join(map(str, [*self[:-1], "early" if self.early else "ordinary"]))

    def laps(self):
        return 8 if self.early else 3


def early_series(path, fs="ext4", sector=512):
    return Series("ring", "ring", path, fs, sector, early=True)


# Direct writes let the standby have several frames in flight.
ORDINARY = Series("disk", "ring", "open_datasync-direct")
# With open_datasync, pg_wal has each acknowledged commit durably, and none depends on a tail.
EARLY = early_series("fdatasync-direct")
LONG = [
    ORDINARY,
    Series("ring", "ring", "fdatasync-direct", "xfs", 4096),
    Series("ring", "ring", "fdatasync-buffered"),
    Series("disk", "disk", "fdatasync-buffered", "ext4", 4096),
    Series("disk", "stock", "fdatasync-buffered", "xfs"),
    EARLY,
    early_series("fdatasync-buffered"),
    early_series("fdatasync-direct", "ext4", 4096),
    early_series("open_datasync-direct", "xfs", 4096),
    early_series("fdatasync-buffered", "xfs"),
]


@pytest.fixture
def make_pair(request, work, make_cluster, make_simdisk):
    seed = zlib.crc32(f"{request.node.name} {os.environ.get('WALSPEED_SEED', '')}".encode())

    def make(series, standby_settings=None, fault="none"):
        options = {"size": "320M" if series.fs == "xfs" else "128M", "jitter_us": 1000}
        one, other = (make_simdisk(fs=series.fs, sector=series.sector, **options) for _ in "ab")
        primary = make_cluster(data=one.path / "data")
        standby = Cluster(primary.bindir, work / "standby", data=other.path / "data")
        nodes = Node(primary, one), Node(standbys.enter_context(standby), other)
        both = WRITE_PATHS[series.path]
        if series.early:
            both = both | {"walspeed.early_wal": True, "walspeed.debug_fault": fault}
        pair = Pair(
            nodes,
            both | {"walspeed.engine": series.primary},
            both | {"walspeed.engine": series.standby} | (standby_settings or {}),
            seed=seed,
            stock=builds.bindir("stock"),
            stock_standby=series.standby == "stock",
        )
        pair.begin()
        return pair

    with ExitStack() as standbys:
        yield make


def play_and_report(pair, series, rounds, tally):
    for each in rounds:
        each.play(pair)
    # What a cut leaves depends on the scheduler, but a run that met none of these proves little.
    for each, wanted in WANTED if series.early else []:
        for _ in range(ATTEMPTS):
            if not pair.counts[wanted]:
                each.play(pair)
        assert pair.counts[wanted], f"there were no {wanted}"
    pair.workload.amcheck()
    title = f"power cuts, a pair {'with' if series.early else 'without'} early WAL, nothing lost"
    tally(title, {"acknowledged commits": len(pair.workload.ledger.committed), **pair.counts})


def test_sample(make_pair, tally):
    rounds = [
        Round(Moment.ANY, False, Pair.then_restart, 1),
        Round(Moment.IN_FLIGHT, True, Pair.then_promote),
    ]
    play_and_report(make_pair(ORDINARY), ORDINARY, rounds, tally)


def test_sample_with_early_wal(make_pair, tally):
    rounds = [Round(Moment.STALLED, False, Pair.then_restart, 1), DEAD_TAIL_ADOPTED, LIVE_TAIL]
    play_and_report(make_pair(EARLY), EARLY, rounds, tally)


@pytest.mark.parametrize(("early", "least"), [(False, 300), (True, 1000)])
def test_the_long_run_makes_enough_cuts(early, least):
    laps = sum(series.laps() for series in LONG if series.early == early)
    assert laps * sum(each.cuts() for each in LAP) >= least


@pytest.mark.long
@pytest.mark.parametrize(
    ("series", "lap"),
    [
        pytest.param(series, lap, id=f"{series.name()}-{lap}")
        for series in LONG
        for lap in range(series.laps())
    ],
)
def test_power_cuts(make_pair, tally, series, lap):
    rounds = random.Random(lap).sample(LAP, len(LAP))
    play_and_report(make_pair(series), series, rounds, tally)


@pytest.mark.long
@pytest.mark.parametrize("fault", ["none", "no_flush"])
def test_the_cuts_notice_a_standby_that_does_not_flush(make_pair, fault):
    pair = make_pair(Series("disk", "ring", "fdatasync-buffered"), with_fault(fault))
    pair.cut_both_between_commits()
    with harm_unless_none(fault, LOST):
        pair.then_promote()


@pytest.mark.long
@pytest.mark.parametrize(
    ("fault", "scenario", "harm"),
    [
        pytest.param(*case, id=case[0])
        for case in [
            ("early_in_pg_wal", Round(Moment.STALLED, False, Pair.then_restart), ASTRAY),
            ("early_kept", Round(Moment.STALLED, False, Pair.then_restart), ASTRAY),
            ("no_early_switch", DEAD_TAIL, "outranks new commits"),
            ("tail_replayed", DEAD_TAIL, ASTRAY),
            ("tail_dropped", LIVE_TAIL, LOST),
            ("no_adoption", LIVE_TAIL, LOST),
            ("fork_after_tail", DEAD_TAIL_ADOPTED, f"pg_rewind exited|{ASTRAY}"),
        ]
    ],
)
def test_the_cuts_notice_a_missing_rule(make_pair, fault, scenario, harm):
    pair = make_pair(EARLY, fault=fault)
    with harm_unless_none(fault, harm):
        for _ in range(ATTEMPTS):
            scenario.play(pair)
