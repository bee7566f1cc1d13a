"""pg_upgrade into a cluster that is already configured for an engine."""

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


@cases(
    ["build", "name", "mode"],
    *((build, name, "copy") for build in ["stock", "older"] for name in ENGINES),
    ("older", "mapped-emulated", "swap"),
    ("older", "ring-emulated", "link"),
    short=[("stock", "ring-block", "copy")],
)
def test_upgraded_cluster_has_everything_and_survives_a_crash(
    make_cluster, memory, build, name, mode
):
    old, new = make_cluster(tools.bindir(build)), make_cluster()
    if build == "older":
        old.tool("pg_checksums", "--no-sync", "--enable")  # the default only since 18
    old.start()
    workload = start_workload(old)
    transfer(workload)
    before = contents(old)
    old.stop()

    switch_on(new, name, memory)
    places = ["-b", old.bindir, "-d", old.data, "-D", new.data, "--socketdir", new.work]
    new.tool("pg_upgrade", *places, f"--{mode}", "--no-sync", "--retain")
    [log] = new.data.glob("pg_upgrade_output.d/*/log/pg_upgrade_server.log")
    assert f"walspeed: engine {name.partition('-')[0]} (" in log.read_text()

    new.start()
    assert contents(new) == before
    audit(workload, new)
    assert_commits_under(new, name)
    crash_under_load(workload)
    new.start()
    audit(workload, new)
