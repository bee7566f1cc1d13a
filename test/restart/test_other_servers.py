"""Whatever follows a primary's WAL gets across a restart that made no checkpoint."""

import itertools
import re
from contextlib import ExitStack, closing

import pytest

from restart.crashes import Primary
from rigs import datadir
from rigs.workload import CONTENTS
from support.modes import long, with_fault
from support.processes import bgwriter_stopped
from support.ring.steps import shell
from support.servers import (
    ARCHIVING,
    archive_everything,
    promote,
    wait_for_replay,
    wait_until,
)
from support.wal import emit
from walspeed_harness import builds
from walspeed_harness.cluster import Cluster

LOCKS = "SELECT count(*) FROM pg_locks WHERE mode = 'AccessExclusiveLock' AND locktype = 'relation'"


@pytest.fixture
def make_copy(work):
    """make_copy(): a cluster of stock's that has no data directory yet."""
    paths = (work / f"copy{number}" for number in itertools.count())
    with ExitStack() as copies:
        yield lambda: copies.enter_context(Cluster(builds.bindir("stock"), next(paths)))


def back_up(server, copy, *options):
    server.tool("pg_basebackup", "-D", copy.data, "-cfast", "--no-sync", *options)
    return copy


def follow(leader, standby):
    emit(leader, 0)
    wait_for_replay(leader, standby)


def rewind(target, source):
    """By stock's pg_rewind, and then the target follows the source."""
    conninfo = f"host='{source.host}' port={source.port} dbname=postgres"
    program = builds.bindir("stock") / "pg_rewind"
    target.tool(program, "-D", target.data, "--source-server", conninfo, "-R", "--no-sync")
    target.start()
    follow(source, target)


@pytest.mark.parametrize("fault", ["none", "no_standby_snapshot"])
def test_a_standby_releases_the_lock_of_a_crashed_transaction(cluster, make_standby, fault):
    primary = Primary(cluster)
    standby = make_standby(cluster, build="stock")
    primary.commit()
    with closing(cluster.connect()) as session:
        session.execute("BEGIN; TRUNCATE tick")
        follow(cluster, standby)
        assert standby.scalar(LOCKS) > 0
        cluster.kill()

    primary.points.attach("opening-after-marker")
    primary.start(with_fault(fault), wait=False)
    primary.points.wait_until_reached("opening-after-marker")
    with bgwriter_stopped(cluster):  # which would tell the standby within 15 s
        primary.points.detach("opening-after-marker")
        cluster.wait_until_ready()
        follow(cluster, standby)
        primary.assert_pending()
        assert (standby.scalar(LOCKS) > 0) == (fault != "none")
    if fault == "none":
        primary.commit()
        follow(cluster, standby)
        assert standby.sql(CONTENTS) == primary.contents()


def test_a_logical_slot_misses_nothing(cluster):
    """Decoding reads the catalogs as they once were, from pages that are pending."""
    primary = Primary(cluster, {"wal_level": "logical"})
    cluster.sql("SELECT pg_create_logical_replication_slot('reader', 'test_decoding')")
    primary.commit()
    cluster.sql("ALTER TABLE tick ADD COLUMN added int")
    cluster.sql("VACUUM FULL pg_attribute")
    with closing(cluster.connect()) as session:
        session.execute("BEGIN; INSERT INTO tick VALUES (0)")
        primary.crash_and_open()
    primary.commit()

    changes = cluster.sql("SELECT data FROM pg_logical_slot_get_changes('reader', NULL, NULL)")
    primary.assert_pending()
    inserts = r"table public\.(?:tick|transfer): INSERT: id\[bigint\]:(\d+)"
    decoded = [int(found[1]) for (data,) in changes if (found := re.match(inserts, data))]
    kept = cluster.sql("SELECT id FROM tick UNION ALL SELECT id FROM transfer")
    assert sorted(decoded) == sorted(number for (number,) in kept)
    assert {"added" in data for (data,) in changes if "public.tick" in data} == {False, True}

    # A new slot would wait for a transaction that seemed to be running still.
    cluster.sql("SELECT pg_create_logical_replication_slot('later', 'test_decoding')")
    primary.audit()


def test_an_incremental_backup_restores(cluster, make_copy):
    primary = Primary(cluster, {"summarize_wal": True})
    cluster.sql("CREATE TABLE shrunk AS SELECT generate_series(1, 5000) id")
    full = back_up(cluster, make_copy())
    cluster.sql("DELETE FROM shrunk WHERE id > 1000")
    cluster.sql("VACUUM shrunk")
    primary.crash_and_open()
    primary.commit()
    primary.assert_pending()

    increment = back_up(cluster, make_copy(), "--incremental", full.data / "backup_manifest")
    account = cluster.scalar("SELECT pg_relation_filenode('account')")
    assert (increment.data / f"base/5/INCREMENTAL.{account}").exists()
    restored = make_copy()
    restored.tool("pg_combinebackup", full.data, increment.data, "-o", restored.data, "--no-sync")
    restored.start()
    primary.audit(restored)
    assert restored.sql(CONTENTS) == primary.contents()
    assert restored.scalar("SELECT count(*) FROM shrunk") == 1000
    assert restored.scalar("SELECT count(*) FROM unread") == 1


def test_the_archive_restores(cluster, make_copy):
    primary = Primary(cluster, ARCHIVING)
    restored = back_up(cluster, make_copy(), "-Xnone")
    primary.crash_and_open()
    primary.commit()
    archive_everything(cluster)
    primary.assert_pending()

    shell(restored, "touch", restored.data / "recovery.signal")
    restored.start({"restore_command": f"cp {cluster.work}/archive/%f %p", "archive_mode": "off"})
    wait_until(lambda: not restored.scalar("SELECT pg_is_in_recovery()"), "it is restored")
    primary.audit(restored)
    assert restored.sql(CONTENTS) == primary.contents()


@pytest.mark.parametrize("fork", ["after the marker", long("before the marker")])
def test_pg_rewind_of_a_server_that_had_pages_pending(cluster, make_standby, fork):
    primary = Primary(cluster)
    standby = make_standby(cluster, build="stock")
    primary.commit()
    if fork == "after the marker":
        primary.crash_and_open()
        primary.commit()
    follow(cluster, standby)
    promote(standby)
    primary.audit(standby)
    standby.sql("UPDATE account SET balance = balance WHERE id % 100 = 0")

    if fork == "before the marker":
        primary.crash_and_open()
    primary.commit()
    primary.assert_pending()
    cluster.kill()
    rewind(cluster, standby)
    assert primary.contents() == standby.sql(CONTENTS)


def test_pg_rewind_from_a_server_that_has_pages_pending(cluster, make_standby):
    """It copies files that lack those pages, and replay must mend them."""
    primary = Primary(cluster)
    old, new = cluster, make_standby(cluster)
    follow(old, new)
    promote(new)
    new.sql("CHECKPOINT")
    old.sql("UPDATE account SET balance = 1")
    old.stop()

    primary.cluster = primary.workload.cluster = new
    primary.crash_and_open()
    primary.commit()
    rewind(old, new)
    primary.assert_pending()
    assert old.scalar("SELECT count(*) FROM unread") == 1
    promote(old)
    primary.audit(old)


@pytest.mark.parametrize("build", ["stock", long("check")])
def test_after_a_second_crash_it_opens_as_a_standby_with_every_commit(cluster, build):
    """As Patroni would start it. A minRecoveryPoint at the marker would let it open there."""
    primary = Primary(cluster)
    primary.crash_and_open()
    primary.commit()
    primary.assert_pending()
    expected = primary.contents()
    cluster.kill()
    assert datadir.control_fields(cluster)["Minimum recovery ending location"] == "0/0"

    shell(cluster, "touch", cluster.data / "standby.signal")
    cluster.bindir = builds.bindir(build)
    cluster.start()
    assert primary.contents() == expected
    promote(cluster)
    primary.audit()
