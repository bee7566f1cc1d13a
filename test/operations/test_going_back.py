"""The steps of docs/switching.md: from stock to walspeed, back, and forward again."""

import itertools

import psycopg
import pytest

from operations.steps import (
    ENGINES,
    assert_commits_under,
    audit,
    cases,
    crash_under_load,
    start_workload,
    switch_on,
    transfer,
)
from rigs import tools
from rigs.datadir import relation_files
from support.ring.steps import (
    CLEAR,
    NEEDS_DRAIN,
    contents,
    pg_walspeed,
    recovery_state,
    refusal,
    undrained,
)
from walspeed_harness import builds

REFUSAL = 'PANIC:  could not open file "pg_replslot/WAL-RING-NOT-DRAINED/state": No such file'


def end(workload, ending):
    transfer(workload)
    if ending == "crash":
        crash_under_load(workload)
    else:
        workload.cluster.stop()


def assert_refused_with_no_change(server):
    def state():
        return recovery_state(server) | contents(*relation_files(server))

    before = state()
    said = refusal(server)
    assert REFUSAL in said
    assert state() == before


@cases(
    ["build", "name", "ending"],
    *itertools.product(["stock", "independent"], ENGINES, ["stop", "crash"]),
    short=[
        *(("stock", name, "crash") for name in ["disk", "mapped-emulated", "ring-block"]),
        ("stock", "ring-block", "stop"),
    ],
)
def test_there_and_back_and_there_again(make_cluster, memory, build, name, ending):
    theirs, ours = tools.bindir(build), builds.bindir("check")
    fenced = name.startswith("ring") and ending == "crash"
    server = make_cluster(theirs)
    server.start()
    workload = start_workload(server)
    end(workload, ending)

    switch_on(server, name, memory)
    server.bindir = ours
    server.start()
    audit(workload, server)
    assert_commits_under(server, name)
    if fenced:
        with undrained(server):
            crash_under_load(workload)
    else:
        end(workload, ending)

    pg_walspeed(server, "status", expect=NEEDS_DRAIN if fenced else CLEAR)
    if fenced:
        server.bindir = theirs
        assert_refused_with_no_change(server)
        server.bindir = ours
    pg_walspeed(server, "drain")
    server.bindir = theirs
    server.start()
    audit(workload, server)
    with pytest.raises(psycopg.errors.UndefinedFile, match="walspeed"):
        server.sql("TABLE pg_stat_walspeed")
    server.sql("DROP EXTENSION walspeed")
    end(workload, ending)

    server.bindir = ours
    server.start()
    audit(workload, server)
    assert_commits_under(server, name)
