"""Barman's backup, and a restore to a point in time over a server that has crashed."""

import pytest

from operations.early import EARLY, commit_until_early
from operations.steps import (
    assert_commits_under,
    contents,
    each_engine,
    move_wal,
    start_workload,
    switch_on,
    transfer,
)
from rigs.barman import Barman
from support.engines import engine_settings
from support.ring.steps import shell
from support.servers import INSERT, committing, make_synchronous, row_count, wait_until
from walspeed_harness.cluster import TIMEOUT_S

PGBENCH = "SELECT 1 FROM pg_stat_activity WHERE application_name = 'pgbench'"


def archive_everything(barman):
    barman.run("switch-wal", "--archive", f"--archive-timeout={TIMEOUT_S}")


@each_engine("ring-emulated")
def test_restore_to_just_before_a_mistake(cluster, work, memory, held, name):
    switch_on(cluster, name, memory)
    cluster.start()
    workload = start_workload(cluster)
    assert_commits_under(cluster, name)
    barman = Barman(cluster, work / "barman", held)
    streams = "SELECT 1 FROM pg_stat_replication WHERE state = 'streaming'"
    wait_until(lambda: cluster.sql(streams), "Barman receives WAL")
    archive_everything(barman)

    with committing(cluster, f"\\sleep 20 ms\n{INSERT}", clients=2):
        barman.run("backup", "--wait")
    wait_until(lambda: not cluster.sql(PGBENCH), "the clients have left")
    transfer(workload)
    wanted = contents(cluster), row_count(cluster)
    cluster.sql("SELECT pg_create_restore_point('before')")
    cluster.sql("DELETE FROM transfer; DROP TABLE tick")
    archive_everything(barman)
    cluster.kill()

    # The directory itself stays, as a mount point would. So does a ring that was never drained.
    shell(cluster, "find", cluster.data, "-mindepth", "1", "-delete")
    target = ["--target-name=before", "--target-action=promote"]
    barman.run("restore", "latest", cluster.data, *target)
    if name == "mapped-emulated":
        move_wal(cluster, memory / "restored-wal")
    cluster.start()
    wait_until(lambda: not cluster.scalar("SELECT pg_is_in_recovery()"), "it is promoted")
    assert (contents(cluster), row_count(cluster)) == wanted
    workload.audit(discards_for_good=False)
    workload.amcheck()
    assert_commits_under(cluster, name)
    assert ("set aside an undrained ring" in cluster.log_text()) == name.startswith("ring")


@pytest.mark.long
def test_restore_of_a_primary_that_sends_early(cluster, make_standby, work, memory, held):
    cluster.configure(EARLY | engine_settings("ring-block", memory))
    cluster.start()
    workload = start_workload(cluster)
    cluster.sql("CREATE EXTENSION walspeed")
    standby = make_standby(cluster)
    make_synchronous(cluster)
    barman = Barman(cluster, work / "barman", held)
    streams = "SELECT count(*) = 2 FROM pg_stat_replication WHERE state = 'streaming'"
    wait_until(lambda: cluster.scalar(streams), "Barman receives WAL")
    archive_everything(barman)
    with committing(cluster, f"\\sleep 20 ms\n{INSERT}", clients=2):
        barman.run("backup", "--wait")
    commit_until_early(workload, standby)
    wanted = contents(cluster)
    archive_everything(barman)
    cluster.kill()
    assert cluster.log_text().count("walspeed: sending WAL early") == 1

    shell(cluster, "find", cluster.data, "-mindepth", "1", "-delete")
    barman.run("restore", "latest", cluster.data)
    cluster.start({"synchronous_standby_names": ""})
    wait_until(lambda: not cluster.scalar("SELECT pg_is_in_recovery()"), "it has recovered")
    assert contents(cluster) == wanted
    workload.audit(discards_for_good=False)
