"""No power cut loses an acknowledged commit or brings back a discarded one."""

import itertools
import random
from typing import NamedTuple

import pytest

from rigs.workload import LONE, MIXED, TINY
from rigs.write_paths import WRITE_PATHS

# Each load ends in a cut. The number is of recoveries then cut short, in or after redo.
ROUNDS = [(TINY, 0), (MIXED, 2), (TINY, 0), (LONE, 0), (MIXED, 0), (TINY, 1), (MIXED, 0), (TINY, 0)]


class Series(NamedTuple):
    fs: str
    sector: int
    recoverer: str
    path: str
    cache: str
    on_disk: str
    segment_mb: int = 1
    build: str = "check"


SAMPLE = [
    Series("ext4", 512, "walspeed", "measured", "volatile", "cluster"),
    Series("ext4", 512, "walspeed", "restless", "volatile", "wal"),
    Series("xfs", 512, "stock", "open_direct", "none", "wal"),
    Series("btrfs", 4096, "walspeed", "fdatasync-buffered", "volatile", "wal"),
    # The server that users run, whose timing differs most from the others'.
    Series("ext4", 512, "walspeed", "measured", "volatile", "cluster", build="release"),
]


def matrix():
    """Every file system, sector, recoverer and path; the rest is dealt out in turn."""
    rng = random.Random(0)
    for path in WRITE_PATHS:
        systems = ["ext4", "xfs"] if path == "open_direct" else ["ext4", "xfs", "btrfs"]
        caches = ["none"] if path == "open_direct" else ["volatile", "volatile", "none"]
        cases = list(itertools.product(systems, [512, 4096], ["walspeed", "stock"]))
        rng.shuffle(cases)
        rest = itertools.cycle(itertools.product(caches, ["wal", "cluster"]))
        yield from (Series(*case, path, *next(rest)) for case in cases)
    yield Series("ext4", 512, "walspeed", "measured", "volatile", "wal", segment_mb=64)
    yield Series("xfs", 512, "walspeed", "restless", "volatile", "wal", segment_mb=64)


LONG = [series for series in matrix() if series not in SAMPLE]


def parameters(series, marks=()):
    return pytest.param(series, id="-".join(map(str, series)), marks=marks)


def test_the_long_run_makes_500_cuts_under_load():
    assert len(LONG) * len(ROUNDS) >= 500


@pytest.mark.parametrize(
    "series", [*map(parameters, SAMPLE), *(parameters(each, pytest.mark.long) for each in LONG)]
)
def test_power_cuts(make_trial, tally, series):
    trial = make_trial(**series._asdict())
    engine = trial.engine()
    assert engine["engine"] == "disk"
    if series.path not in ("measured", "restless"):
        assert engine["sync_method"] == WRITE_PATHS[series.path]["wal_sync_method"]
        assert engine["direct_io"] == series.path.endswith("direct")

    for mix, startup_cuts in ROUNDS:
        trial.cut_under_load(mix)
        for _ in range(startup_cuts):
            trial.cut_during_startup()
        trial.recover()
    trial.kill_under_load(MIXED)
    trial.cut_during_startup()
    trial.recover()

    if engine["direct_io"] and series.sector == 512 and series.fs != "btrfs":
        # The engine overlaps only once it has measured for a while, so a load may see none.
        for counter in ("padding_records", "overlapped_writes"):
            if not trial.counts[counter]:
                trial.cut_under_load(TINY, once=counter)
                trial.recover()
    trial.workload.amcheck()

    assert trial.counts["writes"] > 0
    acknowledged = len(trial.workload.ledger.committed)
    tally("power cuts, nothing lost", {"acknowledged commits": acknowledged, **trial.counts})
