"""Stock and walspeed take over from each other."""

import itertools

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
from psycopg.conninfo import make_conninfo
from rigs import tools
from server.support import KEEP_WAL, alter_system, make_synchronous, promote, wait_for_replay
from walspeed_bench import builds


def take_over(standby, workload):
    make_synchronous(workload.cluster)
    transfer(workload)
    wait_for_replay(workload.cluster, standby)
    assert contents(standby) == contents(workload.cluster)
    crash_under_load(workload)
    promote(standby)
    alter_system(standby, "synchronous_standby_names", None)
    audit(workload, standby)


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
    ours.sql("CHECKPOINT")
    source = make_conninfo(host=ours.host, port=ours.port, dbname="postgres")
    theirs.tool("pg_rewind", "-D", theirs.data, "--source-server", source, "-R", "--no-sync")
    theirs.start()
    take_over(theirs, workload)
    assert "walspeed: engine" not in theirs.log_text()
