"""Under the mapped and ring engines, no power cut loses a commit or brings back a discarded one."""

import re
from typing import NamedTuple

import pytest

from rigs.workload import FLOOD, LONE, MIXED, TINY
from rigs.write_paths import NO_WORKER

# Each load ends in a cut. The number is of recoveries then cut short, in or after redo.
ROUNDS = [(TINY, 0), (MIXED, 2), (LONE, 0), (MIXED, 0), (TINY, 1), (MIXED, 0), (MIXED, 1)]
CUTS_A_LAP = sum(1 + startup_cuts for _, startup_cuts in ROUNDS) + 2

# A replay is cut at intervals of up to so many requests.
REPLAY_STRIDE = 16

MEDIA = {"emulated": "emulated", "msync": "block", "block": "block"}


class Series(NamedTuple):
    engine: str
    recoverer: str
    worker: bool
    fs: str = "ext4"
    sector: int = 512
    on_disk: str = "cluster"
    path: str = "measured"
    ring_apart: bool = False
    segment_mb: int = 1
    laps: int = 1

    def name(self):
        words = [self.engine, self.recoverer, "worker" if self.worker else "no_worker"]
        if (self.engine, self.on_disk) != ("mapped-emulated", "wal"):
            words += [self.fs, self.sector, self.on_disk]
        if self.engine == "ring-block":
            words += [self.path, "apart" if self.ring_apart else "together"]
        return "-".join(map(str, [*words, f"{self.segment_mb}MB", f"x{self.laps}"]))


SAMPLE = [
    Series("mapped-emulated", "walspeed", True, on_disk="wal"),
    Series("ring-emulated", "stock", True),
    Series("mapped-msync", "stock", True, "xfs", on_disk="wal"),
    Series("ring-block", "walspeed", True, ring_apart=True),
]

LONG = [
    Series("mapped-emulated", "walspeed", True, on_disk="wal", laps=11),
    Series("mapped-emulated", "walspeed", False, on_disk="wal", laps=11),
    Series("mapped-emulated", "stock", True, on_disk="wal", laps=6),
    Series("mapped-emulated", "stock", False, on_disk="wal", laps=6),
    Series("mapped-emulated", "walspeed", True, laps=4),
    Series("mapped-emulated", "walspeed", True, on_disk="wal", segment_mb=64),
    Series("ring-emulated", "walspeed", True, "ext4", laps=9),
    Series("ring-emulated", "walspeed", False, "xfs", laps=9),
    Series("ring-emulated", "walspeed", True, "btrfs", 4096, laps=4),
    Series("ring-emulated", "walspeed", False, "ext4", 4096, "wal", laps=6),
    Series("ring-emulated", "stock", True, "xfs", 4096, laps=5),
    Series("ring-emulated", "stock", False, "ext4", laps=5),
    Series("ring-emulated", "walspeed", True, segment_mb=64),
    Series("mapped-msync", "walspeed", True, "ext4", 512, "wal"),
    Series("mapped-msync", "stock", False, "ext4", 512),
    Series("mapped-msync", "walspeed", False, "ext4", 4096),
    Series("mapped-msync", "walspeed", True, "xfs", 512),
    Series("mapped-msync", "stock", True, "xfs", 4096, "wal"),
    Series("mapped-msync", "walspeed", True, "btrfs", 512, "wal"),
    Series("mapped-msync", "stock", True, "btrfs", 4096),
    Series("mapped-msync", "walspeed", False, "btrfs", 4096, "wal"),
    Series("ring-block", "stock", True, "ext4", 512, path="fdatasync-buffered"),
    Series("ring-block", "walspeed", False, "ext4", 4096, "wal", "open_datasync-direct", True),
    Series("ring-block", "walspeed", True, "ext4", 4096, path="open_datasync-buffered"),
    Series("ring-block", "walspeed", True, "xfs", 512, path="open_direct", ring_apart=True),
    Series("ring-block", "stock", False, "xfs", 512, path="fdatasync-direct", ring_apart=True),
    Series("ring-block", "walspeed", True, "xfs", 4096, path="fdatasync-direct"),
    Series(
        "ring-block", "walspeed", True, "btrfs", 512, path="fdatasync-buffered", ring_apart=True
    ),
    Series("ring-block", "stock", True, "btrfs", 4096),
    Series("ring-block", "walspeed", True, "ext4", 512, path="restless", ring_apart=True, laps=2),
]


def parameters(series, marks=()):
    return pytest.param(series, id=series.name(), marks=marks)


@pytest.mark.parametrize(
    ("engine", "cuts"),
    [("mapped-emulated", 500), ("ring-emulated", 500), ("mapped-msync", 100), ("ring-block", 100)],
)
def test_the_long_run_makes_enough_cuts(engine, cuts):
    assert sum(series.laps for series in LONG if series.engine == engine) * CUTS_A_LAP >= cuts


def run_lap(trial):
    for mix, startup_cuts in ROUNDS:
        trial.cut_under_load(mix)
        for _ in range(startup_cuts):
            trial.cut_during_startup()
        trial.recover()
    for second_crash in (trial.cut_now, trial.cut_during_startup):
        trial.kill_under_load(MIXED)
        second_crash()
        trial.recover()


def cut_replays(trial):
    for first_crash in (trial.cut_under_load, trial.kill_under_load):
        first_crash(MIXED)
        trial.cut_during_replay(REPLAY_STRIDE)
        trial.recover()


@pytest.mark.parametrize(
    "series", [*map(parameters, SAMPLE), *(parameters(each, pytest.mark.long) for each in LONG)]
)
def test_power_cuts(make_trial, tally, series):
    options = series._asdict()
    del options["worker"], options["laps"]
    name, medium = series.engine.split("-")
    options |= {"latency_us": 0, "jitter_us": 200 if medium == "emulated" else 1000}
    trial = make_trial(settings={} if series.worker else NO_WORKER, **options)
    engine = trial.engine()
    assert (engine["engine"], engine["medium"]) == (name, MEDIA[medium])

    for _ in range(series.laps):
        run_lap(trial)
    if name == "ring":
        cut_replays(trial)
    # A checkpoint removes its segments instead, if the worker has made enough.
    while not re.search(r"\b[1-9]\d* recycled", trial.cluster.log_text()):
        assert trial.counts["cuts under load"] < series.laps * 50, "no segment was recycled"
        trial.cut_under_load(MIXED)
        trial.recover()
    trial.workload.amcheck()

    assert trial.counts["writes"] > 0
    if trial.memory and series.laps > 1:
        assert trial.counts["lines of memory lost"] > 0
    acknowledged = len(trial.workload.ledger.committed)
    counts = {"acknowledged commits": acknowledged, **trial.counts}
    tally(f"power cuts, {series.engine}, nothing lost", counts)


@pytest.mark.long
@pytest.mark.parametrize("worker", [True, False])
@pytest.mark.parametrize("engine", ["ring-emulated", "ring-block"])
def test_a_ring_that_has_wrapped_and_is_full(make_trial, tally, engine, worker):
    """pg_wal is on so slow a disk that no drain keeps up."""
    settings = {} if worker else NO_WORKER
    trial = make_trial(engine=engine, settings=settings, ring_apart=True, latency_us=10_000)
    trial.cut_under_load(FLOOD, once="ring_stalls")
    trial.recover()
    tally(f"power cuts, {engine}, nothing lost", trial.counts)
