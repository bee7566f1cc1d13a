"""A power cut right after a commit loses nothing that skipped WAL."""

import psycopg
import pytest

from crash.harm import STILL, long
from rigs import bulk
from rigs.ledger import Violation
from support.engines import ENGINES
from support.servers import QUIET, counting, wait_for_exit

THRESHOLDS = {"sync": "0", "log": "1GB", "measured": None}

# The file system may commit its journal of its own accord, just before a cut.
MOST_ROUNDS = 5


class Loader:
    """Relations are on a disk of their own, where no flush of WAL can hide a missing one."""

    def __init__(self, trial, disk):
        self.trial, self.cluster, self.disk = trial, trial.cluster, disk
        bulk.create_tablespace(self.cluster, disk.path)
        disk.sync()

    def cut_and_recover(self):
        self.cluster.freeze()
        self.disk.cut(self.trial.counts["cuts"])
        self.trial.cut_now()
        self.disk.restore()
        self.cluster.start(self.trial.settings)

    def load_and_cut(self, name, branch):
        """Returns how far the counters moved in the load."""
        operation = bulk.OPERATIONS[name]
        bulk.prepare(self.cluster, operation)
        if branch == "measured":  # a server's first load is a trial
            self.cluster.stop()
            self.cluster.start(self.trial.settings)
        with counting(self.cluster) as moved:
            bulk.perform(self.cluster, operation, THRESHOLDS[branch])
        self.cut_and_recover()
        bulk.audit(self.cluster, operation)
        return moved


@pytest.fixture
def make_loader(make_trial, make_simdisk):
    def make(engine="disk", fs="ext4", settings=None):
        chosen = QUIET | STILL | (settings or {})
        trial = make_trial(engine=engine, settings=chosen, latency_us=0, jitter_us=0)
        return Loader(trial, make_simdisk(size="320M", fs=fs))

    return make


def cut_every_operation(loader, branch, tally):
    for name in bulk.OPERATIONS:
        moved = loader.load_and_cut(name, branch)
        if branch == "sync":
            assert moved["skip_synced_bytes"] > 0 and moved["skip_logged_bytes"] == 0, name
        elif branch == "measured":
            assert moved["skip_synced_relations"] > 0, name
            assert moved["skip_trials"] > 0 or name == "truncate_in_place", name
        elif name != "truncate_in_place":
            assert moved["skip_logged_bytes"] > 0 and moved["skip_synced_bytes"] == 0, name
    tally(f"bulk loads, branch {branch}", {"cuts": loader.trial.counts["cuts"]})


@pytest.mark.parametrize("branch", ["sync", "log"])
@pytest.mark.parametrize("engine", ["disk", *map(long, ENGINES)])
def test_each_branch_under_each_engine(make_loader, tally, engine, branch):
    cut_every_operation(make_loader(engine), branch, tally)


def test_trials(make_loader, tally):
    cut_every_operation(make_loader(), "measured", tally)


@pytest.mark.long
@pytest.mark.parametrize(
    ("fs", "branch", "settings"),
    [
        ("xfs", "sync", {}),
        ("btrfs", "sync", {}),
        ("ext4", "sync", {"debug_io_direct": "data"}),
        ("ext4", "sync", {"shared_buffers": "512kB"}),
        ("ext4", "log", {"shared_buffers": "512kB"}),
    ],
    ids=["xfs", "btrfs", "direct", "evicting-sync", "evicting-log"],
)
def test_other_circumstances(make_loader, tally, fs, branch, settings):
    cut_every_operation(make_loader(fs=fs, settings=settings), branch, tally)


def faulty_runs():
    for name in bulk.OPERATIONS:
        mark = (lambda *values: values) if name == "copy" else long
        harm = "were lost|came back" if name == "truncate_in_place" else "were lost"
        yield mark("no_load_sync", "sync", name, harm)
        if name != "truncate_in_place":
            yield mark("no_load_log", "log", name, "were lost")
    yield "log_truncated", "log", "truncate_in_place", "removed rows came back"


@pytest.mark.parametrize(("fault", "branch", "name", "harm"), list(faulty_runs()))
def test_a_fault_is_caught(make_loader, tally, fault, branch, name, harm):
    loader = make_loader(settings={"walspeed.debug_fault": fault})
    with pytest.raises(Violation, match=harm):
        for _ in range(MOST_ROUNDS):
            loader.load_and_cut(name, branch)
    tally(f"fault {fault} detected", {"operations": 1, "cuts": loader.trial.counts["cuts"]})


def test_a_failed_sync_is_never_acknowledged(make_loader):
    loader = make_loader()
    loader.load_and_cut("copy", "sync")
    with loader.cluster.connect() as connection:
        connection.execute("SET wal_skip_threshold = 0; BEGIN; CREATE TABLE doomed AS TABLE bulk")
        loader.disk.sync()  # or a timed commit of the journal could take the failure
        loader.disk.fail_flush()
        with pytest.raises(psycopg.Error):
            connection.execute("COMMIT")
    wait_for_exit(loader.cluster)
    assert "PANIC:  could not f" in loader.cluster.log_text()

    loader.cut_and_recover()
    bulk.audit(loader.cluster, bulk.OPERATIONS["copy"])
    assert loader.cluster.scalar("SELECT to_regclass('doomed')") is None
