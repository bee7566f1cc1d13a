"""The ring needs each of its flushes and store fences."""

import subprocess

import pytest

from crash.harm import LOST, UNRULY, commit_some, harm_unless_none, long, with_fault
from rigs.ledger import Violation
from rigs.workload import TINY
from support.processes import wal_writer_stopped
from support.servers import wait_until
from walspeed_harness import builds
from walspeed_harness.cluster import ServerError, as_server_user

STALE = "ring .* is stale"
AHEAD = "ring .* is newer than the data directory"


def cut_with_commits_in_the_ring(trial):
    with wal_writer_stopped(trial.cluster):  # which stands in for the worker
        commit_some(trial)
        assert trial.engine()["ring_used_bytes"] > 0
        trial.cut_now(survival=0)


@pytest.mark.parametrize(
    ("engine", "fault", "harm"),
    [
        ("ring-emulated", "none", None),
        ("ring-emulated", "no_flush", LOST),
        ("ring-emulated", "no_store_fence", LOST),
        long("ring-emulated", "no_header_flush", STALE),
        ("ring-block", "none", None),
        ("ring-block", "no_flush", LOST),
    ],
)
def test_commits_are_durable(make_trial, engine, fault, harm):
    trial = make_trial("fdatasync-buffered", engine=engine, settings=with_fault(fault))
    cut_with_commits_in_the_ring(trial)
    with harm_unless_none(fault, harm):
        trial.recover()


@pytest.mark.parametrize("fault", [long("none"), long("no_header_flush")])
def test_the_header_of_a_block_ring_is_durable_before_any_commit(make_trial, fault):
    """The first commit's flush would cover it."""
    trial = make_trial("fdatasync-buffered", engine="ring-block", settings=with_fault(fault))
    trial.cut_now()
    with harm_unless_none(fault, "ring .* (is stale|has a corrupt header)"):
        trial.recover()


@pytest.mark.long
@pytest.mark.parametrize("engine", ["ring-emulated", "ring-block"])
def test_frames_that_land_out_of_order_lose_nothing(make_trial, engine):
    """test_forced_races.py has the guard for this, and its fault."""
    settings = with_fault("none")
    trial = make_trial("open_datasync-direct", engine=engine, settings=settings, **UNRULY)
    for _ in range(5):
        trial.cut_under_load(TINY)
        trial.recover()
    assert trial.counts["overlapped_writes"] > 0


@pytest.mark.parametrize("fault", [long("none"), long("no_drain_flush")])
def test_drained_wal_is_durable(make_trial, fault):
    trial = make_trial(
        engine="ring-emulated", settings=with_fault(fault) | {"wal_writer_delay": 10}
    )
    commit_some(trial)
    wait_until(lambda: trial.engine()["ring_used_bytes"] == 0, "the ring is drained")
    trial.cut_now()
    with harm_unless_none(fault, AHEAD):
        trial.recover()


@pytest.mark.parametrize("fault", [long("none"), long("no_offline_drain_flush")])
def test_wal_drained_at_startup_is_durable_before_recovery_begins(make_trial, fault):
    trial = make_trial(engine="ring-emulated", settings=with_fault("none"))
    cut_with_commits_in_the_ring(trial)

    # A mistake that stops the server just after the drain, before anything else can flush.
    signal = trial.cluster.data / "recovery.signal"
    subprocess.run(as_server_user("touch", signal), check=True, cwd="/")
    with pytest.raises(ServerError, match=r"(?s)drained ring.*restore_command"):
        trial.cluster.start(trial.settings | with_fault(fault))
    signal.unlink()
    trial.cut_now()
    with harm_unless_none(fault, LOST):
        trial.recover()


@pytest.mark.parametrize("fault", ["none", long("no_offline_drain_flush")])
def test_a_single_user_server_without_fsync_drains_durably(make_trial, fault):
    """That is how pg_rewind recovers its target."""
    trial = make_trial(engine="ring-emulated", settings=with_fault("none"), on_disk="cluster")
    cut_with_commits_in_the_ring(trial)
    options = ["-c", f"walspeed.debug_fault={fault}"]
    trial.cluster.tool("postgres", "--single", "-F", *options, "template1")
    trial.cut_now()
    assert "state: clear" in trial.cluster.tool("pg_walspeed", "status")
    with harm_unless_none(fault, LOST):
        trial.recover()


@pytest.mark.parametrize(
    ("engine", "fs"),
    [("ring-emulated", "ext4"), long("ring-block", "xfs"), long("ring-block", "btrfs")],
)
def test_pg_walspeed_drains_durably(make_trial, engine, fs):
    options = {"recoverer": "stock", "on_disk": "cluster", "fs": fs}
    trial = make_trial(engine=engine, settings=with_fault("none"), **options)
    cut_with_commits_in_the_ring(trial)
    trial.drain()
    trial.cut_now()
    assert "state: clear" in trial.cluster.tool("pg_walspeed", "status")
    trial.recover()


@pytest.mark.parametrize("fault", [long("none"), long("no_fence_flush")])
def test_the_fence_keeps_stock_out_after_a_cut(make_trial, fault):
    # On ext4 and XFS, any later fsync would carry the directory along, if not the file in it.
    options = {"on_disk": "cluster", "fs": "btrfs"}
    trial = make_trial(engine="ring-emulated", settings=with_fault(fault), **options)
    cut_with_commits_in_the_ring(trial)
    (trial.cluster.data / "postmaster.pid").unlink(missing_ok=True)
    trial.cluster.bindir = builds.bindir("stock")
    if fault == "none":
        with pytest.raises(ServerError, match="WAL-RING-NOT-DRAINED"):
            trial.cluster.start()
        trial.recover()
    else:
        trial.cluster.start()
        with pytest.raises(Violation, match=LOST):
            trial.workload.audit(discards_for_good=False)
