"""What a synchronous standby acknowledged from its ring survives a cut, without the primary."""

import re
import subprocess

import pytest
from psycopg.conninfo import make_conninfo

from crash.harm import LOST, commit_some, harm_unless_none, long
from rigs.workload import MIXED, TINY
from support.servers import make_synchronous, wait_until
from walspeed_harness import builds
from walspeed_harness.cluster import SUPERUSER, Cluster, as_server_user


@pytest.fixture
def make_pair(make_trial, work):
    """A trial whose cluster is a synchronous standby, and whose workload goes to the primary."""

    def make(engine, fault="none"):
        # With open_datasync, the receiver's own writes would be durable without the ring.
        trial = make_trial("fdatasync-buffered", engine=engine, on_disk="cluster", ring_apart=True)
        standby = trial.cluster

        # A stream begins at the start of a segment. So its first message holds new WAL.
        standby.sql("SELECT pg_switch_wal()")
        standby.stop()
        for command in (["cp", "-aT", standby.data, primary.data], ["touch", "standby.signal"]):
            subprocess.run(as_server_user(*command), check=True, cwd=standby.data)
        standby.configure({"primary_conninfo": make_conninfo(host=primary.host, user=SUPERUSER)})
        trial.disk.sync()

        primary.start({"wal_keep_size": "1GB", "fsync": False})
        trial.workload.cluster = primary
        commit_some(trial)
        standby.start(trial.settings | {"walspeed.debug_fault": fault})
        make_synchronous(primary)
        wait_until(lambda: commit_some(trial) or trial.engine()["writes"], "the ring is in use")
        return trial

    with Cluster(builds.bindir("check"), work / "primary") as primary:
        yield make


def promote_alone(trial):
    trial.workload.cluster.kill()
    trial.workload.cluster = trial.cluster
    trial.recover()


@pytest.mark.parametrize(
    ("engine", "fault", "harm"),
    [
        ("ring-emulated", "none", None),
        ("ring-block", "none", None),
        long("ring-emulated", "no_flush", LOST),
        long("ring-block", "no_flush", LOST),
        long("ring-emulated", "no_drain_flush", "ring .* is newer than the data directory"),
        long("ring-block", "no_drain_flush", "ring .* is newer than the data directory"),
    ],
)
def test_commits_that_only_the_ring_holds_survive(make_pair, engine, fault, harm):
    trial = make_pair(engine, fault)
    commit_some(trial)
    trial.cut_now(survival=0)
    with harm_unless_none(fault, harm):
        promote_alone(trial)
        [(start, end)] = re.findall(
            r"drained ring .* from (\S+) to (\S+)", trial.cluster.log_text()
        )
        assert start != end


@pytest.mark.long
@pytest.mark.parametrize("engine", ["ring-emulated", "ring-block"])
def test_cuts_under_load(make_pair, engine):
    """Each cut must leave a standby that can go on, and the last one all that was acknowledged."""
    trial = make_pair(engine)
    with trial.workload.running([*TINY[:4], *MIXED]):
        for _ in range(8):
            trial.workload.wait_for_commits(300)
            trial.cut_now()
            (trial.cluster.data / "postmaster.pid").unlink(missing_ok=True)  # it may be torn
            trial.cluster.start(trial.settings)
        trial.workload.wait_for_commits(300)
        trial.cut_now()
    promote_alone(trial)
    trial.workload.amcheck()
