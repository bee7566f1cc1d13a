"""After any crashes and cuts, a base backup and the archive restore every commit."""

import subprocess

import pytest
from psycopg.conninfo import make_conninfo

from rigs.workload import MIXED, Client
from support.engines import ENGINES
from support.servers import MB, wait_for_replay, wait_until
from support.wal import Wal, flush_position
from walspeed_harness import builds
from walspeed_harness.cluster import SUPERUSER, Cluster, as_server_user, make_server_dir

pytestmark = pytest.mark.long

ROUNDS = 12
# Records that span segments are the ones that a crash leaves broken across a boundary.
MIX = [*MIXED, Client.large, Client.large]


def archiving_into(archive):
    """A second copy of a file must equal the first. A crash leaves no partial one."""
    command = (
        f"cp %p {archive}/.$$ && cd {archive} && "
        "if test -e %f; then cmp -s .$$ %f || echo %f >>changed; rm .$$; else mv .$$ %f; fi"
    )
    return {"archive_mode": "on", "archive_command": command, "wal_keep_size": "64MB"}


def assert_archive_is_whole(cluster, archive, first):
    """An archiver works in order, so once it has the last segment it has had all that it will."""
    cluster.sql("SELECT pg_logical_emit_message(true, '', '')")
    last = cluster.scalar("SELECT pg_walfile_name(pg_switch_wal() - 1)")
    wait_until((archive / last).exists, f"{last} is archived")
    wanted = [Wal(cluster, archive).file(at) for at in range(first, flush_position(cluster), MB)]
    wanted = [path for path in wanted if path.name <= last]
    assert [path.name for path in wanted if not path.exists()] == [], "the archive has holes"
    for path in wanted:
        if (original := cluster.data / "pg_wal" / path.name).exists():
            assert original.read_bytes() == path.read_bytes(), f"{path.name} has changed"


def tally_repairs(tally, title, cluster):
    repairs = cluster.log_text().count("with no archive status")
    tally(title, {"crashes and cuts": ROUNDS, "repairs": repairs})


@pytest.mark.parametrize("engine", ["stock", "disk", *ENGINES])
def test_restore_after_crashes_and_cuts(make_trial, work, tally, engine):
    archive = make_server_dir(work / "archive")
    settings = archiving_into(archive) | ({"walspeed.engine": engine} if engine == "stock" else {})
    trial = make_trial(engine=engine if engine in ENGINES else "disk", settings=settings)
    cluster = trial.cluster
    with Cluster(builds.bindir("stock"), work / "restored") as restored:
        first = flush_position(cluster)
        cluster.tool("pg_basebackup", "-D", restored.data, "-Xnone", "-cfast", "--no-sync")
        for number in range(ROUNDS):
            if number % 2:
                trial.kill_under_load(MIX)
            else:
                trial.cut_under_load(MIX)
            trial.recover()
            assert_archive_is_whole(cluster, archive, first)
        assert not (archive / "changed").exists()
        cluster.stop("immediate")

        subprocess.run(as_server_user("touch", "recovery.signal"), check=True, cwd=restored.data)
        restored.start({"restore_command": f"cp {archive}/%f %p", "fsync": False})
        wait_until(lambda: not restored.scalar("SELECT pg_is_in_recovery()"), "it is restored")
        trial.workload.cluster = restored
        trial.workload.audit(discards_for_good=True)
    tally_repairs(tally, "a primary's archive", cluster)


@pytest.mark.parametrize("engine", ["disk", "ring-emulated", "ring-block"])
def test_archive_of_a_standby_equals_the_wal_of_its_primary(make_trial, work, tally, engine):
    archive = make_server_dir(work / "archive")
    trial = make_trial(engine=engine, on_disk="cluster")
    standby = trial.cluster
    settings = trial.settings | archiving_into(archive) | {"archive_mode": "always"}
    first = flush_position(standby)
    standby.stop()
    with Cluster(builds.bindir("check"), work / "primary") as primary:
        for command in (["cp", "-aT", standby.data, primary.data], ["touch", "standby.signal"]):
            subprocess.run(as_server_user(*command), check=True, cwd=standby.data)
        standby.configure({"primary_conninfo": make_conninfo(host=primary.host, user=SUPERUSER)})
        trial.disk.sync()
        primary.configure({"wal_keep_size": "10GB", "archive_mode": "on", "archive_command": ":"})
        primary.start()
        trial.workload.cluster = primary
        standby.start(settings)

        for number in range(ROUNDS):
            with trial.workload.running(MIX):
                trial.workload.wait_for_commits(200)
                if number % 2:
                    standby.kill()
                else:
                    trial.cut_now()
            primary.start()  # the load ended by killing it
            trial.workload.audit(discards_for_good=True)
            (standby.data / "postmaster.pid").unlink(missing_ok=True)  # it may be torn
            standby.start(settings)
        wait_for_replay(primary, standby)
        assert_archive_is_whole(primary, archive, first)
    assert not (archive / "changed").exists()
    tally_repairs(tally, "a standby's archive", standby)
