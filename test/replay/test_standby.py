"""A standby behaves as stock's does, with records decoded and pages read far ahead of redo.

The long run holds stock to the same expectations.
"""

import subprocess

import psycopg
import pytest

from rigs.datadir import parse_lsn
from support.everything import ACCOUNT_TABLE, scatter
from support.modes import ASYNC, DECODED, HAS_DECODER, HELPED, NO_IMAGES, Mode, long
from support.processes import give_priority, pid_of
from support.servers import KEEP_WAL, alter_system, wait_for_replay, wait_until
from support.views import replay_view
from walspeed_harness import builds

STEPS = 6
CHANGES = 1200  # by each scatter()
STANDBY = {
    "shared_buffers": "2MB",
    "max_standby_streaming_delay": -1,
    "wal_receiver_status_interval": "1s",
    "wal_retrieve_retry_interval": "50ms",
}
NOTES = "INSERT INTO journal SELECT {}, repeat('j', 1000) FROM generate_series(1, {})"

# In one snapshot: the steps that are visible, by the journal and by two ways into the accounts.
VISIBLE = f"""
    SELECT (SELECT count(DISTINCT step) FROM journal WHERE step > 0),
           (SELECT sum(balance)::float / {CHANGES} FROM account),
           (SELECT sum((SELECT balance FROM account WHERE id = a.id))::float / {CHANGES}
            FROM account a)"""

REDO_WAITS_FOR = "SELECT wait_event FROM pg_stat_activity WHERE backend_type = 'startup'"


class Pair:
    """A running primary, and its standby, which is not started yet."""

    def __init__(self, primary, standby, is_ours):
        self.primary, self.standby, self.is_ours = primary, standby, is_ours

    def start_paused(self, settings=None):
        """What the primary writes from now on is a backlog."""
        self.standby.start(STANDBY | (ASYNC if self.is_ours else {}) | (settings or {}))
        if self.is_ours:
            wait_until(lambda: replay_view(self.standby)["helpers"] > HAS_DECODER, "helpers run")
            if HAS_DECODER:  # redo waits only 20 ms for it, and a backlog lasts little longer
                give_priority(pid_of(self.standby, "walspeed decoder"))
        if "primary_conninfo" not in (settings or {}):
            self.primary.sql("SELECT pg_logical_emit_message(true, '', '')")
            wait_for_replay(self.primary, self.standby)
        self.standby.sql("SELECT pg_wal_replay_pause()")
        self.wait_until_paused()

    def write_steps(self):
        """Returns each step's transaction, the start of its commit record, and a point after it."""
        marks = {}
        with self.primary.connect() as connection:
            for step in range(1, STEPS + 1):
                with connection.transaction():
                    connection.execute(f"{scatter(step)}; {NOTES.format(step, 500)}")
                    query = "SELECT pg_current_xact_id()::text, pg_current_wal_insert_lsn()"
                    [(xid, lsn)] = connection.execute(query)
                connection.execute(f"SELECT pg_create_restore_point('step {step}')")
                marks[step] = {"xid": xid, "lsn": lsn, "name": f"step {step}"}
        return marks

    def wait_until_received(self):
        goal = self.primary.scalar("SELECT pg_logical_emit_message(false, '', '', true)")
        query = "SELECT pg_last_wal_receive_lsn() >= %s::pg_lsn"
        wait_until(lambda: self.standby.scalar(query, [goal]), "the standby has all WAL")
        return goal

    def wait_until_paused(self):
        query = "SELECT pg_get_wal_replay_pause_state() = 'paused'"
        wait_until(lambda: self.standby.scalar(query), "redo has paused")

    def wait_until_redo_waits_for(self, event):
        wait_until(lambda: self.standby.scalar(REDO_WAITS_FOR) == event, f"redo waits for {event}")

    def resume(self):
        self.standby.sql("SELECT pg_wal_replay_resume()")

    def promote(self):
        """A call that waited would hold a snapshot, and so hold up redo."""
        self.standby.sql("SELECT pg_promote(wait => false)")

    def position(self):
        return parse_lsn(self.standby.scalar("SELECT pg_last_wal_replay_lsn()"))

    def visible(self):
        [(steps, scanned, looked_up)] = self.standby.sql(VISIBLE)
        assert steps == scanned == looked_up
        return steps

    def assert_used(self, counters=f"async_reads {HELPED}"):
        if self.is_ours:
            Mode({}, counters).assert_used(replay_view(self.standby))

    def assert_promoted_with(self, steps):
        query = "SELECT NOT pg_is_in_recovery()"
        wait_until(lambda: self.standby.scalar(query), "recovery has ended")
        assert self.visible() == steps
        self.standby.sql(f"{scatter(0)}; {NOTES.format(STEPS + 1, 1)}")
        assert self.visible() == steps + 1
        assert self.standby.scalar("SELECT pg_walfile_name(pg_current_wal_lsn())")[:8] == "00000002"
        self.assert_used()


@pytest.fixture(params=["check", long("stock")])
def pair(request, cluster, work):
    cluster.configure(NO_IMAGES | KEEP_WAL | {"fsync": False, "autovacuum": False})
    cluster.start()
    cluster.sql(f"""
        CREATE EXTENSION walspeed;
        {ACCOUNT_TABLE};
        CREATE TABLE journal (step int, note text);
        CREATE TABLE contested AS SELECT generate_series(1, 10) id""")
    with cluster.standby(work / "standby", builds.bindir(request.param)) as standby:
        yield Pair(cluster, standby, request.param == "check")


def test_queries_see_whole_transactions_in_order(pair):
    pair.start_paused()
    paused_at = pair.position()
    pair.write_steps()
    pair.wait_until_received()
    assert (pair.position(), pair.visible()) == (paused_at, 0)

    pair.resume()
    seen = [0]
    wait_until(lambda: seen.append(pair.visible()) or seen[-1] == STEPS, "all steps are visible")
    assert seen == sorted(seen)
    pair.assert_used()


def test_a_pause_holds_back_what_is_already_decoded(pair):
    """A lock stops redo in the middle of its backlog, so that the pause is sure to come there."""
    pair.start_paused()
    pair.primary.sql(NOTES.format(0, 2500))
    pair.primary.sql("DROP TABLE contested")
    dropped_at = parse_lsn(pair.primary.scalar("SELECT pg_current_wal_insert_lsn()"))
    pair.write_steps()
    pair.wait_until_received()
    with pair.standby.connect() as reader, reader.transaction():
        reader.execute("LOCK contested IN ACCESS SHARE MODE")
        pair.resume()
        pair.wait_until_redo_waits_for("relation")
        pair.standby.sql("SELECT pg_wal_replay_pause()")
    pair.wait_until_paused()
    paused_at = pair.position()
    assert pair.visible() == 0
    assert pair.position() == paused_at < dropped_at
    pair.assert_used(DECODED)

    pair.resume()
    wait_for_replay(pair.primary, pair.standby)
    assert pair.visible() == STEPS
    pair.assert_used()


# What the standby's session holds, what the primary then does, and the reason that is given.
CONFLICTS = {
    "snapshot": (
        "BEGIN ISOLATION LEVEL REPEATABLE READ; TABLE contested",
        ["DELETE FROM contested", "VACUUM (TRUNCATE off) contested"],
        "row versions that must be removed",
    ),
    "lock": ("BEGIN; TABLE contested", ["DROP TABLE contested"], "relation lock for too long"),
    "pin": (
        "BEGIN; DECLARE c CURSOR FOR TABLE contested; FETCH c",
        ["BEGIN; INSERT INTO contested VALUES (0); ROLLBACK", "VACUUM contested"],
        "shared buffer pin for too long",
    ),
}


@pytest.mark.parametrize("kind", CONFLICTS)
def test_a_conflict_cancels_the_query(pair, kind):
    holding, statements, reason = CONFLICTS[kind]
    pair.start_paused({"max_standby_streaming_delay": "50ms"})
    for statement in [NOTES.format(0, 2500), *statements]:
        pair.primary.sql(statement)
    pair.write_steps()
    end = pair.wait_until_received()
    with pair.standby.connect() as reader:
        reader.execute(holding)
        with pytest.raises(psycopg.errors.SerializationFailure, match=f"canceling(?s:.*){reason}"):
            reader.execute("SELECT pg_wal_replay_resume(), pg_sleep(150)")
    # The primary is asked, as the rest of the backlog could cancel any query on the standby.
    query = "SELECT replay_lsn >= %s::pg_lsn FROM pg_stat_replication"
    wait_until(lambda: pair.primary.scalar(query, [end]), "the standby has caught up")
    assert pair.visible() == STEPS
    pair.assert_used()


@pytest.mark.parametrize("ended_by", ["reload", "promotion"])
def test_an_apply_delay_holds_back_commits(pair, ended_by):
    pair.start_paused()
    alter_system(pair.standby, "recovery_min_apply_delay", "1d")
    marks = pair.write_steps()
    pair.wait_until_received()
    pair.resume()
    pair.wait_until_redo_waits_for("RecoveryApplyDelay")
    assert pair.visible() == 0
    assert pair.position() <= parse_lsn(marks[1]["lsn"])
    # The next step's rows are in the window, and must not have made the table grow.
    size = "SELECT pg_relation_size('journal')"
    assert pair.standby.scalar(size) == pytest.approx(pair.primary.scalar(size) / STEPS, abs=8192)

    if ended_by == "promotion":
        pair.promote()
        pair.assert_promoted_with(STEPS)
    else:
        alter_system(pair.standby, "recovery_min_apply_delay", None)
        wait_for_replay(pair.primary, pair.standby)
        assert pair.visible() == STEPS
        pair.assert_used()


@pytest.mark.quick
def test_promotion_applies_the_backlog_first(pair):
    pair.start_paused()
    pair.write_steps()
    pair.wait_until_received()
    pair.promote()
    pair.assert_promoted_with(STEPS)


@pytest.mark.parametrize(
    ("kind", "inclusive", "steps"),
    [("lsn", True, 4), ("lsn", False, 3), ("xid", True, 4), ("xid", False, 3), ("name", False, 4)],
)
def test_recovery_stops_at_its_target(pair, kind, inclusive, steps):
    """The target is the fourth step's commit, or the restore point after it."""
    target = {f"recovery_target_{kind}": pair.write_steps()[4][kind]}
    pair.primary.stop()
    pair.start_paused(target | {"recovery_target_inclusive": inclusive, "primary_conninfo": ""})
    segments = (pair.primary.data / "pg_wal").glob("0" * 7 + "1" + "?" * 16)
    subprocess.run(["cp", "-a", *segments, pair.standby.data / "pg_wal"], check=True)
    pair.resume()
    wait_until(lambda: "pausing at the end of" in pair.standby.log_text(), "it is at its target")
    assert pair.visible() == steps

    pair.resume()
    pair.assert_promoted_with(steps)
