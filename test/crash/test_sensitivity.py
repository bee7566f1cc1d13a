"""The power cuts notice a protection that was removed on purpose."""

import pytest

from rigs.ledger import Violation
from rigs.workload import TINY, Client

# Each fault shows in a few rounds, or in dozens on a busy machine, where fewer writes overlap.
# The limit is only for a rig that has gone blind.
MOST_ROUNDS = 500

# Requests complete far out of order, and no flush makes them queue.
UNRULY = {"cache": "none", "latency_us": 500, "jitter_us": 8000}

# Tiny commits make the WAL writer zero ahead, and large ones catch up with it.
BURSTS = [*TINY, Client.large, Client.large]


@pytest.mark.parametrize(
    ("fault", "path", "disk"),
    [
        ("no_flush", "fdatasync-buffered", {}),
        ("no_flush", "open_datasync-direct", {}),
        ("publish_early", "open_datasync-direct", UNRULY),
        ("overlap", "open_datasync-direct", UNRULY),
        ("zero_overlap", "open_datasync-direct", UNRULY),
    ],
    ids=lambda value: value if isinstance(value, str) else "disk",
)
def test_a_fault_loses_acknowledged_commits(make_trial, tally, fault, path, disk):
    # With no eviction and no checkpoint, no page is written ahead of lost WAL. Such a page would
    # stop recovery before the audit could report the loss.
    settings = {"walspeed.debug_fault": fault, "shared_buffers": "16MB", "max_wal_size": "256MB"}
    trial = make_trial(path, settings=settings, **disk)
    with pytest.raises(Violation, match="acknowledged commits were lost"):
        for _ in range(MOST_ROUNDS):
            trial.cut_under_load(BURSTS if fault == "zero_overlap" else TINY)
            trial.recover()
    tally(f"fault {fault} ({path}) detected", {"cuts": trial.counts["cuts"]})


@pytest.mark.quick
def test_without_a_fault_the_unruly_disk_loses_nothing(make_trial):
    trial = make_trial("open_datasync-direct", **UNRULY)
    for mix in [TINY, BURSTS] * 3:
        trial.cut_under_load(mix, once="overlapped_writes")
        trial.recover()
    assert trial.counts["overlapped_writes"] > 0
