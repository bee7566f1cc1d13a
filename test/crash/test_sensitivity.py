"""The power cuts notice a flush that the disk engine leaves out, and nothing else."""

import pytest

from crash.harm import LOST, UNRULY, commit_some, harm_unless_none, with_fault
from rigs.workload import TINY, Client

# Tiny commits make the WAL writer zero ahead, and large ones catch up with it.
BURSTS = [*TINY, Client.large, Client.large]


@pytest.mark.parametrize("fault", ["none", "no_flush"])
@pytest.mark.parametrize(
    ("path", "cuts"),
    [
        ("fdatasync-buffered", 1),  # nothing survives in the page cache
        ("restless", 4),
        ("open_datasync-direct", 4),  # a write may survive in the disk's cache, if seldom all
    ],
)
def test_commits_are_durable(make_trial, tally, path, cuts, fault):
    trial = make_trial(path, settings=with_fault(fault))
    with harm_unless_none(fault, LOST):
        for _ in range(cuts):
            commit_some(trial)
            trial.cut_now()
            trial.recover()
    tally(f"fault {fault} ({path})", {"cuts": trial.counts["cuts"]})


@pytest.mark.quick
def test_writes_that_land_out_of_order_lose_nothing(make_trial):
    """This takes whatever order comes. test_forced_races.py forces the dangerous ones."""
    trial = make_trial("open_datasync-direct", **UNRULY)
    for mix in [TINY, BURSTS] * 3:
        trial.cut_under_load(mix, once="overlapped_writes")
        trial.recover()
    assert trial.counts["overlapped_writes"] > 0
