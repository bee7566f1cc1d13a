"""A WAL sender does not sleep through news that comes while it is on its way to sleep."""

from contextlib import contextmanager

import pytest

from support.injection import InjectionPoints
from support.processes import bgwriter_stopped
from support.replication import streaming
from support.servers import INSERT, alter_system, wait_for_replay, wait_until

POINT = "sender-before-sleep"

# Nothing but the commits of the test wakes a sender. Its client sends nothing either.
UNDISTURBED = {"wal_level": "logical", "wal_sender_timeout": "1h", "checkpoint_timeout": "1d"}

each_fault = pytest.mark.parametrize(
    "fault", ["none", pytest.param("lost_wakeup", marks=pytest.mark.long)]
)


@pytest.fixture
def points(work):
    return InjectionPoints(work)


@pytest.fixture
def server(make_server, points, fault):
    server = make_server(UNDISTURBED | points.settings | {"walspeed.debug_fault": fault})
    with bgwriter_stopped(server):  # it writes WAL of its own accord
        yield server


def flushed(server):
    return server.scalar("SELECT pg_current_wal_flush_lsn()::text")


def once_asleep(server, column, *parameters):
    """That column of the sender's row, as soon as the sender sleeps."""
    query = f"""
        SELECT wait_event, {column} FROM pg_stat_activity a JOIN pg_stat_replication USING (pid)
        WHERE a.application_name = 'silent' AND wait_event IN
            ('WalSenderMain', 'WalSenderWaitForWal', 'WaitForStandbyConfirmation')"""
    wait_until(lambda: server.sql(query, parameters), "the sender sleeps")
    # The two views are not read at one instant, so the first row may be out of date.
    return wait_until(lambda: server.sql(query, parameters), "the sender sleeps")[0][1]


@contextmanager
def about_to_sleep(server, points):
    """The sender has looked for work, and goes on only after the block."""
    once_asleep(server, "true")
    points.attach(POINT)
    server.sql(INSERT)
    points.wait_until_reached(POINT)
    yield
    points.detach(POINT)


@each_fault
@pytest.mark.parametrize("kind", ["physical", "logical"])
def test_wal_that_is_flushed_meanwhile_is_sent(server, points, fault, kind):
    server.sql("SELECT pg_create_logical_replication_slot('slot', 'test_decoding')")
    command = "SLOT slot LOGICAL 0/0" if kind == "logical" else flushed(server)
    with streaming(server, command, logical=kind == "logical"):
        with about_to_sleep(server, points):
            server.sql(INSERT)
            goal = flushed(server)
        assert once_asleep(server, "sent_lsn >= %s::pg_lsn", goal) == (fault == "none")


@each_fault
def test_confirmation_that_comes_meanwhile_is_seen(server, points, fault):
    """A failover slot's sender may pass on only what the standby's slot has."""
    server.sql("SELECT pg_create_physical_replication_slot('standby', true)")
    server.sql(
        "SELECT pg_create_logical_replication_slot('slot', 'test_decoding', failover => true)"
    )
    alter_system(server, "synchronized_standby_slots", "standby")
    advance = "SELECT pg_replication_slot_advance('standby', pg_current_wal_flush_lsn())"
    server.sql(advance)
    with streaming(server, "SLOT slot LOGICAL 0/0", logical=True):
        with about_to_sleep(server, points):
            server.sql(advance)
        still_waits = once_asleep(server, "wait_event = 'WaitForStandbyConfirmation'")
        assert still_waits == (fault != "none")


@pytest.mark.long
@each_fault
def test_cascading_sender_sends_what_is_received_meanwhile(server, make_standby, work, fault):
    points = InjectionPoints(work)
    standby = make_standby(server, points.settings)
    wait_for_replay(server, standby)
    with streaming(standby, flushed(server)):
        once_asleep(standby, "true")
        points.attach(POINT)
        server.sql(INSERT)
        points.wait_until_reached(POINT)
        server.sql(INSERT)
        goal = flushed(server)
        wait_for_replay(server, standby)
        points.detach(POINT)
        assert once_asleep(standby, "sent_lsn >= %s::pg_lsn", goal) == (fault == "none")
