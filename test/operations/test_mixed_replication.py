"""Stock and walspeed take over from each other."""

import itertools

import pytest
from psycopg.conninfo import make_conninfo

from operations.steps import (
    ENGINES,
    assert_commits_under,
    audit,
    cases,
    contents,
    crash_under_load,
    start_workload,
    switch_on,
    transfer,
)
from rigs import tools
from support.ring.steps import is_fenced, pg_walspeed
from support.servers import KEEP_WAL, alter_system, make_synchronous, promote, wait_for_replay
from walspeed_harness import builds
from walspeed_harness.cluster import ServerError


def take_over(standby, workload):
    make_synchronous(workload.cluster)
    transfer(workload)
    wait_for_replay(workload.cluster, standby)
    assert contents(standby) == contents(workload.cluster)
    crash_under_load(workload)
    promote(standby)
    alter_system(standby, "synchronous_standby_names", None)
    audit(workload, standby)


def rewind(target, source):
    source.sql("CHECKPOINT")
    server = make_conninfo(host=source.host, port=source.port, dbname="postgres")
    target.tool("pg_rewind", "-D", target.data, "--source-server", server, "-R", "--no-sync")


@cases(["build", "name"], *itertools.product(["stock", "independent"], ENGINES))
def test_failover_to_walspeed_and_back(make_cluster, work, memory, held, build, name):
    theirs = make_cluster(tools.bindir(build))
    theirs.configure(KEEP_WAL)
    theirs.start()
    workload = start_workload(theirs)
    ours = held.enter_context(theirs.standby(work / "standby", builds.bindir("check")))
    switch_on(ours, name, memory)
    ours.start()
    take_over(ours, workload)
    assert_commits_under(ours, name)

    # Stock's own pg_rewind, which also brings it walspeed's settings.
    rewind(theirs, ours)
    theirs.start()
    take_over(theirs, workload)
    assert "walspeed: engine" not in theirs.log_text()

    # It can rewind what walspeed has left too, but not past a fence.
    ours.bindir = theirs.bindir
    if name.startswith("ring"):
        ours.configure({"dynamic_shared_memory_type": "mmap"})  # or the PANIC would leak it
        with pytest.raises(ServerError, match="WAL-RING-NOT-DRAINED"):
            rewind(ours, theirs)
        assert is_fenced(ours)
    ours.bindir = builds.bindir("check")
    pg_walspeed(ours, "drain")
    ours.bindir = theirs.bindir
    rewind(ours, theirs)
    ours.start()
    transfer(workload)
    wait_for_replay(theirs, ours)
    assert contents(ours) == contents(theirs)
