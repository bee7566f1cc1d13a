"""Only the checkpointer makes commits wait for a standby, so it must reload amid its work."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from restart.crashes import Primary
from support.modes import with_fault
from support.servers import alter_system, wait_until

with_and_without_reloads = pytest.mark.parametrize("fault", ["none", "no_reloads"])


def require_a_standby(server):
    alter_system(server, "synchronous_standby_names", "absent")


def waiting(server, event):
    return server.sql("SELECT pid FROM pg_stat_activity WHERE wait_event = %s", [event])


def a_commit_waits(server):
    with ThreadPoolExecutor() as pool:
        commit = pool.submit(server.sql, "INSERT INTO unread VALUES (1)")
        wait_until(lambda: commit.done() or waiting(server, "SyncRep"), "it is done or waits")
        pids = waiting(server, "SyncRep")
        for pid in pids:
            server.sql("SELECT pg_cancel_backend(%s)", pid)
        commit.result()
    return bool(pids)


@with_and_without_reloads
def test_during_the_sync_of_the_relations(cluster, fault):
    primary = Primary(cluster, with_fault(fault))
    primary.points.attach("relations-not-synced")
    primary.points.attach("relations-synced")
    primary.crash_and_open()
    primary.points.wait_until_reached("relations-not-synced")
    require_a_standby(cluster)
    primary.points.detach("relations-not-synced")
    primary.points.wait_until_reached("relations-synced")
    assert a_commit_waits(cluster) == (fault == "none")


def test_during_the_catch_up(cluster):
    primary = Primary(cluster)
    primary.points.attach("relations-synced")
    primary.crash_and_open()
    primary.points.wait_until_reached("relations-synced")
    require_a_standby(cluster)
    primary.points.detach("relations-synced")
    wait_until(lambda: a_commit_waits(cluster), "commits wait")
    primary.assert_pending()


@with_and_without_reloads
def test_during_the_checkpoint(cluster, fault):
    end = "checkpoint-before-old-wal-removal"  # one of PostgreSQL's own points
    primary = Primary(cluster, with_fault(fault))
    cluster.sql("CREATE EXTENSION injection_points")
    primary.crash_and_open()
    cluster.sql("SELECT injection_points_attach(%s, 'wait')", [end])
    primary.points.attach("checkpoint-begins")
    primary.points.detach("catch-up-held")
    primary.points.wait_until_reached("checkpoint-begins")
    require_a_standby(cluster)
    primary.points.detach("checkpoint-begins")
    wait_until(lambda: waiting(cluster, end), "the checkpoint has written its pages")
    assert a_commit_waits(cluster) == (fault == "none")
