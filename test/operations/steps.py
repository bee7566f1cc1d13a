"""Putting a cluster under an engine, and checking what it has kept."""

import pytest

from rigs.workload import CONTENTS, SCHEMA, Client, Workload
from support.engines import engine_settings
from support.ring.steps import shell
from support.servers import INSERT, counting, engine

ENGINES = ["disk", "mapped-emulated", "ring-emulated", "ring-block"]
LOAD = [Client.tiny, Client.tiny, Client.transfer, Client.asynchronous]


def cases(names, *combinations, short=()):
    """Parametrizes over the combinations, of which all but those in `short` are long."""
    marked = (
        pytest.param(*case, marks=[] if case in short else pytest.mark.long)
        for case in combinations
    )
    return pytest.mark.parametrize(names, list(marked))


def each_engine(*short):
    return cases(["name"], *((name,) for name in ENGINES), short=[(name,) for name in short])


def move_wal(cluster, place):
    wal = cluster.data / "pg_wal"
    shell(cluster, "cp", "-a", wal, place)
    shell(cluster, "sync", "-f", place)
    shell(cluster, "rm", "-r", wal)
    shell(cluster, "ln", "-s", place, wal)
    shell(cluster, "sync", cluster.data)


def switch_on(cluster, name, memory):
    """Prepares a stopped cluster for one of ENGINES, as docs/switching.md says."""
    if name != "disk":
        cluster.configure(engine_settings(name, memory))
    if name == "mapped-emulated":
        move_wal(cluster, memory / f"{cluster.work.name}-wal")


def start_workload(server):
    """Creates the tables, with nothing that only walspeed could create."""
    server.sql(SCHEMA.replace("CREATE EXTENSION walspeed;", "CREATE TABLE t (id int);"))
    return Workload(server, seed=0)


def transfer(workload, count=50):
    with workload.cluster.connect() as connection:
        client = workload.client(connection)
        for _ in range(count):
            client.tiny()
            client.transfer()


def crash_under_load(workload):
    with workload.running(LOAD):
        workload.wait_for_commits(200)


def audit(workload, server):
    """The server has every acknowledged commit, in sound tables, and takes over the workload."""
    workload.cluster = server
    workload.audit(discards_for_good=False)
    workload.amcheck()


def contents(server):
    return server.sql(CONTENTS)


def assert_engine(server, name):
    status = engine(server)
    kind, _, medium = name.partition("-")
    assert (status["engine"], status["medium"]) == (kind, medium or "block")


def assert_commits_under(server, name):
    server.sql("CREATE EXTENSION IF NOT EXISTS walspeed")
    assert_engine(server, name)
    with counting(server) as moved:
        # Several, since the WAL writer may flush one before it asks the engine to.
        for _ in range(20):
            server.sql(INSERT)
    assert moved["writes"] > 0
