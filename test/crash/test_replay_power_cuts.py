"""A power cut during replay loses nothing, and leaves no standby ahead of minRecoveryPoint."""

import itertools
import re
import subprocess
from collections import Counter

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from crash.harm import harm_unless_none, long
from rigs import datadir, history
from rigs.ledger import Violation
from rigs.replaycut import BACKLOG, ReplayTrial
from rigs.replayer import Replayer
from rigs.workload import MIXED, Client
from rigs.write_paths import WRITE_PATHS
from support.injection import InjectionPoints
from support.modes import (
    ASYNC,
    DIRECT,
    HELPED,
    HINT,
    NO_IMAGES,
    URING,
    Mode,
    assert_harm_unless_none,
    chance,
    cuts,
)
from support.servers import make_synchronous, wait_until
from support.views import replay_view
from walspeed_harness import builds
from walspeed_harness.cluster import SUPERUSER, Cluster, as_server_user

BY_FILE = {"recovery_init_sync_method": "fsync"}  # the rig's own choice is syncfs
MODES = {
    "auto": Mode({}, HELPED),
    "hint": Mode(HINT | BY_FILE, f"hints {HELPED}"),
    "worker": Mode(ASYNC, f"async_reads {HELPED}"),
    "direct-worker": Mode(DIRECT | ASYNC | BY_FILE, f"async_reads {HELPED}"),
    "direct-io_uring": Mode(DIRECT | ASYNC | URING, f"async_reads {HELPED}"),
}

# Any write by the background writer would sync the file and advance minRecoveryPoint.
NO_BGWRITER = {"bgwriter_lru_maxpages": 0}

# PostgreSQL syncs any file that redo is the first to open. A read ahead opens it before redo does.
READ_FIRST = ASYNC | NO_IMAGES

AHEAD = "ahead of minRecoveryPoint"


@pytest.fixture
def make_replay_trial(request, make_cluster, make_simdisk):
    """A ReplayTrial with walspeed running. `apart` gives WAL and relations a disk each."""
    seed = chance(request.node.name).getrandbits(32)

    def make(settings, *, fs="ext4", apart=False, sync=None):
        # Smaller sectors could tear btrfs's superblock, and it would not mount again.
        options = {"size": "384M", "fs": fs, "sector": 4096 if fs == "btrfs" else 512}
        disk = make_simdisk(**options, latency_us=100, jitter_us=400)
        wal_disk = make_simdisk(**options) if apart else None
        places = {"wal_dir": wal_disk.path / "wal"} if apart else {"data": disk.path / "data"}
        settings = (
            WRITE_PATHS["fdatasync-buffered"] | settings | (BY_FILE if sync == "fsync" else {})
        )
        trial = ReplayTrial(
            make_cluster(**places),
            disk,
            wal_disk,
            settings,
            seed=seed,
            finisher=builds.bindir("stock"),
        )
        trial.begin()
        if sync == "unset":
            conf = trial.cluster.data / "postgresql.conf"
            conf.write_text(re.sub(r"(?m)^recovery_init_sync_method.*\n", "", conf.read_text()))
        return trial

    return make


def with_fault(fault):
    return NO_BGWRITER | {"walspeed.debug_fault": fault}


@pytest.fixture
def only_the_cleaner_evicts(work):
    """These settings make redo wait for a free buffer. Its own writes would hide the cleaner's."""
    return InjectionPoints(work, "redo-waits-for-cleaner").settings


def assert_sync_was_deferred(log, method_set):
    """Before redo, stock would report passes over the relations or over their file systems."""
    starts = [each for each in log.split("starting PostgreSQL") if "walspeed: replay on" in each]
    reports = re.findall(r"syncing data directory \((\S+)\).* current path: (\S+)", "".join(starts))
    assert {method for method, _ in reports} <= {method_set}
    assert reports or method_set == "syncfs"
    assert [path for _, path in reports if re.match(r"\./(base|pg_tblspc)", path)] == []


def series():
    sample = [("hint", "ext4", "apart"), ("direct-io_uring", "xfs", "together")]
    every = itertools.product(MODES, ["ext4", "xfs", "btrfs"], ["together", "apart"])
    return [*((*case, 1) for case in sample), *(long(*case, 2) for case in every)]


@pytest.mark.parametrize(("mode", "fs", "layout", "laps"), series())
def test_cuts_during_recovery(make_replay_trial, tally, mode, fs, layout, laps):
    trial = make_replay_trial(MODES[mode].settings, fs=fs, apart=layout == "apart")

    def cut_after_a_whole_replay():
        before = Counter(trial.replayed())
        trial.kill_under_load(BACKLOG)
        trial.cut_once_recovered()
        trial.finish()
        return Counter(trial.replayed()) - before

    for lap in range(laps):
        trial.cut_under_load(BACKLOG)
        trial.cut_in_redo()
        trial.cut_during_startup()
        trial.finish()

        trial.kill_with_nothing_synced()
        trial.cut_in_redo()
        trial.cut_in_redo()
        trial.finish()

        cut_after_a_whole_replay()

        if lap:  # a checkpoint may be under way
            trial.kill_under_load(MIXED)
            trial.cut_during_startup()
            trial.finish()
    MODES[mode].repeat_until_used(cut_after_a_whole_replay, trial.replayed())
    trial.workload.amcheck()

    method = MODES[mode].settings.get("recovery_init_sync_method", "syncfs")
    assert_sync_was_deferred(trial.cluster.log_text(), method)
    counts = {name: count for name, count in trial.counts.items() if re.match("cuts|recov", name)}
    acknowledged = len(trial.workload.ledger.committed)
    tally("power cuts in replay, nothing lost", {"acknowledged commits": acknowledged, **counts})


@pytest.mark.parametrize("fault", ["none", "no_wal_sync"])
@pytest.mark.parametrize("sync", ["unset", long("syncfs"), long("fsync")])
def test_wal_is_durable_before_redo_writes_a_page(
    make_replay_trial, only_the_cleaner_evicts, sync, fault
):
    settings = with_fault(fault) | DIRECT | only_the_cleaner_evicts
    trial = make_replay_trial(settings, apart=True, sync=sync)
    with harm_unless_none(fault, "a page is ahead of WAL"):
        for _ in cuts(fault):
            trial.kill_with_nothing_synced()
            trial.cut_in_redo()
            trial.finish()


def transfer(trial, count):
    with trial.workload.cluster.connect() as connection:
        client = trial.workload.client(connection)
        for _ in range(count):
            client.transfer()


@pytest.mark.parametrize("fault", ["none", "no_data_sync"])
@pytest.mark.parametrize("sync", ["syncfs", long("fsync"), long("unset")])
def test_files_that_redo_leaves_alone_are_synced(make_replay_trial, sync, fault):
    """Redo finds each change already made, in the page cache, and writes nothing."""
    trial = make_replay_trial(with_fault(fault) | READ_FIRST, apart=True, sync=sync)
    # Only the accounts can then be lost, so the harm is always the same.
    for relation in ["TABLE transfer", "INDEX transfer_pkey"]:
        trial.cluster.sql(f"ALTER {relation} SET TABLESPACE pg_default")
    trial.cluster.sql("CREATE EXTENSION pg_buffercache; CHECKPOINT")
    with harm_unless_none(fault, "balances disagree"):
        for _ in cuts(fault):
            transfer(trial, 50)
            trial.cluster.sql("SELECT pg_buffercache_evict_all()")
            trial.cluster.kill()
            trial.cut_once_recovered()
            trial.finish()


def create_lone_page(cluster):
    cluster.sql("CREATE TABLESPACE apart LOCATION ''")
    cluster.sql("CREATE TABLE lone TABLESPACE apart AS SELECT false AS changed")


def change_it_and_crowd_it_out(cluster, _notes):
    cluster.sql("SELECT pg_switch_wal()")
    cluster.sql("UPDATE lone SET changed = true")
    cluster.sql("CREATE TABLE crowd AS SELECT generate_series(1, 200000)")
    cluster.sql("CHECKPOINT")


@pytest.fixture(scope="module")
def lone_page(tmp_path_factory):
    path = tmp_path_factory.mktemp("lone") / "history"
    return history.record(path, create_lone_page, change_it_and_crowd_it_out, NO_IMAGES)


@pytest.mark.parametrize("fault", ["none", "no_sync_request"])
@pytest.mark.parametrize("io", [long({}), DIRECT], ids=["buffered", "direct"])
def test_a_restartpoint_syncs_what_the_cleaner_wrote(
    work, make_simdisk, lone_page, only_the_cleaner_evicts, io, fault
):
    """One page has a disk to itself, since any other writer or flush would cover for the cleaner.

    The end of recovery will not do, as it syncs each database's directory and so flushes the disk.
    """
    disk = make_simdisk(size="64M")
    names = map(str, itertools.count())
    common = {"shared_buffers": "2MB", "fsync": True, "hot_standby": True}

    def change_is_lost():
        name = next(names)
        with Cluster(builds.bindir("check"), work / name) as cluster:
            replayer = Replayer(cluster, lone_page, "standby")
            [tablespace] = (cluster.data / "pg_tblspc").iterdir()
            subprocess.run(["mv", tablespace, disk.path / name], check=True)
            tablespace.symlink_to(disk.path / name)
            disk.sync()

            replayer.to_end(common | READ_FIRST | io | with_fault(fault) | only_the_cleaner_evicts)
            assert "restartpoint complete" in replayer.log()
            disk.cut(int(name))
            disk.restore()

            cluster.bindir = builds.bindir("stock")
            cluster.start(common)
            try:
                return cluster.sql("TABLE lone") != [(True,)]
            except psycopg.errors.DataCorrupted:  # the page is torn
                return True

    assert_harm_unless_none(fault, change_is_lost)


@pytest.fixture
def make_pair(make_replay_trial, work):
    """A trial whose cluster is a standby, and whose workload goes to the primary.

    Both begin as copies of one server. If that was killed, the standby begins with crash recovery.
    """

    def make(settings, origin, fs="ext4"):
        trial = make_replay_trial(settings, fs=fs)
        standby = trial.cluster
        if origin == "killed":
            trial.kill_under_load(BACKLOG)
            (standby.data / "postmaster.pid").unlink()
        standby.stop()
        for command in (["cp", "-aT", standby.data, primary.data], ["touch", "standby.signal"]):
            subprocess.run(as_server_user(*command), check=True, cwd=standby.data)
        standby.configure({"primary_conninfo": make_conninfo(host=primary.host, user=SUPERUSER)})
        # However far it lags, no query of the test's is cancelled.
        standby.configure({"max_standby_streaming_delay": -1, "max_standby_archive_delay": -1})
        trial.disk.sync()

        primary.start({"wal_keep_size": "1GB", "fsync": False, "shared_buffers": "16MB"})
        trial.workload.cluster = primary
        trial.workload.audit(discards_for_good=False)  # prepared transactions hold locks
        standby.start(trial.settings)
        if origin == "killed":
            assert "automatic recovery in progress" in standby.log_text()
        return trial

    with Cluster(builds.bindir("check"), work / "primary") as primary:
        yield make


def require_no_page_ahead(standby):
    if ahead := datadir.pages_ahead_of_min_recovery_point(standby):
        raise Violation(f"{len(ahead)} pages are {AHEAD}, such as {ahead[0]}")


def promote_by_stock(trial):
    trial.workload.cluster.kill()
    trial.workload.cluster = trial.cluster
    trial.finish()
    trial.workload.amcheck()


@pytest.mark.parametrize(
    ("mode", "fs", "origin", "crashes"),
    [
        ("direct-worker", "ext4", "killed", 3),
        *(
            long(mode, fs, origin, 12)
            for (mode, origin), fs in zip(
                itertools.product(MODES, ["stopped", "killed"]),
                itertools.cycle(["ext4", "xfs", "btrfs"]),
            )
        ),
    ],
)
def test_crashes_of_a_standby(make_pair, tally, mode, fs, origin, crashes):
    trial = make_pair(MODES[mode].settings, origin, fs)
    standby, primary = trial.cluster, trial.workload.cluster
    make_synchronous(primary)
    with trial.workload.running([*BACKLOG, Client.chore]):
        for crash in range(crashes):
            if crash:
                (standby.data / "postmaster.pid").unlink(missing_ok=True)  # it may be torn
                standby.start(trial.settings)
            wait_until(lambda: replay_view(standby)["written_by_cleaner"], "the cleaner writes")
            if crash % 2:
                standby.sql("CHECKPOINT")
            trial.workload.wait_for_commits(200)
            if crash % 3 == 1:
                standby.kill()  # which loses no page
            else:
                standby.freeze()
                trial.start_write_back()
                trial.cut_now()
            require_no_page_ahead(standby)
    promote_by_stock(trial)
    tally("standbys never ahead of minRecoveryPoint", {"crashes": crashes})


@pytest.mark.parametrize(
    ("origin", "fault"),
    [
        long("stopped", "none"),
        ("stopped", "no_min_recovery_point"),
        ("killed", "none"),
        ("killed", "stale_min_recovery_point"),
    ],
)
def test_the_cleaner_advances_min_recovery_point(make_pair, only_the_cleaner_evicts, origin, fault):
    trial = make_pair(with_fault(fault) | only_the_cleaner_evicts, origin)
    standby, primary = trial.cluster, trial.workload.cluster
    make_synchronous(primary)
    primary.sql("ALTER ROLE ALL SET synchronous_commit = remote_apply")
    transfer(trial, 300)
    standby.freeze()
    datadir.write_back(datadir.relation_files(standby))
    trial.cut_now()
    with harm_unless_none(fault, AHEAD):
        require_no_page_ahead(standby)
        promote_by_stock(trial)
