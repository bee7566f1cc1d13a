"""The mapped engine needs each of its flushes and store fences, and each of its erasures."""

import pytest

from crash.harm import LOST, commit_some, harm_unless_none, long, with_fault
from support.servers import INSERT, KB, MB, QUIET, row_count
from support.wal import PAGE, SECTOR, Wal, emit, end_position, round_up


@pytest.mark.parametrize(
    ("engine", "fault"),
    [
        ("mapped-emulated", "none"),
        ("mapped-emulated", "no_flush"),
        ("mapped-emulated", "no_store_fence"),
        ("mapped-emulated", "own_lines_only"),
        long("mapped-msync", "none"),
        long("mapped-msync", "no_flush"),
    ],
)
def test_commits_are_durable(make_trial, engine, fault):
    trial = make_trial(engine=engine, settings=with_fault(fault))
    commit_some(trial)
    trial.cut_now(survival=0)
    with harm_unless_none(fault, LOST):
        trial.recover()


@pytest.mark.parametrize("fault", ["none", "no_segment_zeroing", "no_zero_flush"])
def test_only_zeros_follow_wal_in_a_recycled_segment(make_trial, fault):
    trial = make_trial(engine="mapped-emulated", settings=with_fault(fault) | QUIET)
    cluster, wal = trial.cluster, Wal(trial.cluster)
    emit(cluster, 8 * MB)
    cluster.sql("CHECKPOINT")
    recycled = next(
        start
        for start in range(round_up(end_position(cluster), MB), 64 * MB, MB)
        if wal.read(start + PAGE, start + MB).count(b"x") > MB // 2
    )
    end = wal.fill_to(recycled + 64 * KB)
    trial.cut_now(survival=0)
    assert wal.read(end - KB, end) == b"x" * KB
    assert wal.is_zero(end + 8 * PAGE, recycled + MB) == (fault == "none")


@pytest.mark.parametrize("fault", ["none", "no_scrub"])
def test_a_discarded_commit_in_a_segment_not_yet_prepared_stays_discarded(make_trial, fault):
    trial = make_trial(engine="mapped-emulated", settings=with_fault(fault) | QUIET)
    cluster, wal = trial.cluster, Wal(trial.cluster)
    cluster.sql("CREATE TABLE t (id int)")
    cluster.sql("CHECKPOINT")
    hole = wal.fill_to_next(MB, 4 * SECTOR)
    last_start = wal.fill_to(hole + 512 * KB)
    boundary = wal.fill_to_next(MB)
    cluster.sql(INSERT)
    trial.cut_now()
    wal.lose_sector(hole)
    trial.recover()
    assert row_count(cluster) == 0

    # New WAL happens to end with a record just where the one before the lost commit was.
    wal.fill_to(last_start)
    wal.fill_to(boundary)
    trial.cut_now()
    trial.recover()
    assert row_count(cluster) == (0 if fault == "none" else 1)
