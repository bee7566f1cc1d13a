"""Each rule of the commit path, against the one order of events that would break it.

Injection points force that order, so one attempt shows the harm of a fault, and one attempt
without the fault would show it if the rule itself broke.
"""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import pytest

from crash.harm import LOST, commit_some, harm_unless_none, long, with_fault
from support.injection import InjectionPoints
from support.processes import wal_writer_stopped
from support.servers import KB, QUIET, alter_system, wait_until
from support.wal import PAGE, Wal, emit, end_position, flush_position, parse_lsn

OLDEST_WRITE = "oldest-wal-before-write"
PUBLISH = "wal-before-publish"
DRAINED = r"drained ring .* from (\S+) to (\S+)"


class Race:
    """A trial with injection points, in which only the test's own sessions write WAL."""

    def __init__(self, trial, points, stack):
        self.trial, self.cluster, self.points = trial, trial.cluster, points
        self._stack = stack
        self._threads = stack.enter_context(ThreadPoolExecutor())

    def begin(self, function, *arguments):
        """Runs it in the background, until it returns or the server dies."""
        self._stack.callback(self.cluster.kill)
        return self._threads.submit(function, *arguments)

    def commit(self, after_bytes=0):
        """Begins a commit, and returns it once it is acknowledged or waits for another's write."""
        connection = self._stack.enter_context(closing(self.cluster.connect()))
        query = "SELECT wait_event FROM pg_stat_activity WHERE pid = %s"
        pid = [connection.info.backend_pid]
        if after_bytes:
            message = "SELECT pg_logical_emit_message(false, '', repeat('x', %s))"
            connection.execute(message, [after_bytes])
        commit = self.begin(self.trial.workload.client(connection).tiny)
        wait_until(
            lambda: commit.done() or self.cluster.scalar(query, pid) == "WalspeedFlush",
            "the commit has come as far as it can",
        )
        return commit

    @contextmanager
    def oldest_write_held(self, offset):
        """A write that ends so far into a page has its data in hand, and has not begun."""
        with wal_writer_stopped(self.cluster):
            self.points.attach(OLDEST_WRITE)
            write = self.begin(Wal(self.cluster).fill_to_next, PAGE, offset)
            self.points.wait_until_reached(OLDEST_WRITE)
            yield write


@pytest.fixture
def make_race(make_trial, work):
    def make(engine, fault, path="open_datasync-direct", settings=None):
        points = InjectionPoints(work)
        quiet = with_fault(fault) | QUIET | {"walspeed.padding": False} | (settings or {})
        trial = make_trial(path, engine=engine, settings=quiet | points.settings)
        trial.cluster.sql("SELECT pg_switch_wal()")  # no write is then split at a segment's end
        commit_some(trial)
        return Race(trial, points, stack)

    with ExitStack() as stack:
        yield make


@pytest.mark.parametrize("fault", ["none", "publish_early"])
@pytest.mark.parametrize("engine", ["disk", "ring-emulated", long("ring-block")])
def test_no_commit_is_acknowledged_before_an_earlier_write(make_race, engine, fault):
    race = make_race(engine, fault)
    with race.oldest_write_held(offset=0):
        before = race.trial.engine()["writes"]
        race.commit()
        assert race.trial.engine()["writes"] == before + 1, "the later write did not overtake"
        race.trial.cut_now(survival=0)
    race.points.detach(OLDEST_WRITE)
    with harm_unless_none(fault, LOST):
        race.trial.recover()


@pytest.mark.parametrize("fault", ["none", "overlap"])
def test_an_older_image_of_a_block_never_lands_last(make_race, fault):
    race = make_race("disk", fault)
    with race.oldest_write_held(offset=128) as write:
        commit = race.commit()
        race.points.detach(OLDEST_WRITE)
        write.result()
        commit.result()
        race.trial.cut_now()
    with harm_unless_none(fault, LOST):
        race.trial.recover()


@pytest.mark.parametrize("fault", ["none", "mixed_methods"])
def test_a_new_method_waits_for_the_writes_of_the_old(make_race, fault):
    """What mixing them would damage depends on the kernel, so this looks for the mixing itself."""
    race = make_race("disk", fault, "measured")
    alter_system(race.cluster, "wal_sync_method", "open_datasync")
    with race.oldest_write_held(offset=0):
        alter_system(race.cluster, "wal_sync_method", None)
        before = race.trial.engine()["writes"]
        commit = race.commit()
        assert race.trial.engine()["writes"] - before == (fault == "mixed_methods")
        race.points.detach(OLDEST_WRITE)
        commit.result()
        race.trial.cut_now()
    race.trial.recover()


@pytest.mark.parametrize("fault", ["none", "zero_overlap"])
def test_zeros_written_ahead_never_land_on_a_commit(make_race, fault):
    race = make_race("disk", fault, settings={"wal_writer_delay": 10})
    Wal(race.cluster).fill_to_next(PAGE, 128)
    race.points.attach("zeros-before-write")
    race.points.attach("zeros-wanted")
    race.points.wait_until_reached("zeros-before-write")
    race.points.detach("zeros-wanted")

    commit = race.commit(after_bytes=4 * PAGE)
    race.points.detach("zeros-before-write")
    commit.result()
    with wal_writer_stopped(race.cluster):  # once it has written the zeros
        race.trial.cut_now()
    with harm_unless_none(fault, LOST):
        race.trial.recover()


@pytest.mark.parametrize("fault", ["none", long("no_flush")])
@pytest.mark.parametrize("engine", ["disk", "mapped-emulated", "ring-emulated"])
def test_wal_is_durable_before_it_is_published(make_race, engine, fault):
    race = make_race(engine, fault, "fdatasync-buffered")
    with wal_writer_stopped(race.cluster), closing(race.cluster.connect()) as connection:
        published = flush_position(race.cluster)
        race.points.attach(PUBLISH)
        commit = race.begin(race.trial.workload.client(connection).tiny)
        race.points.wait_until_reached(PUBLISH)
        assert flush_position(race.cluster) == published
        assert not commit.done()
        race.trial.cut_now(survival=0)
        assert commit.exception()
    race.points.detach(PUBLISH)

    # Nothing more would have been written before the acknowledgement, so count it as given.
    ledger = race.trial.workload.ledger
    ledger.committed.add(max(ledger.begun))
    with harm_unless_none(fault, LOST):
        race.trial.recover()


@pytest.mark.parametrize("fault", ["none", long("no_drain_flush")])
def test_a_drain_syncs_the_segments_before_it_frees_the_ring(make_race, fault):
    race = make_race("ring-emulated", fault, settings={"wal_writer_delay": 10})
    with wal_writer_stopped(race.cluster):  # which stands in for the worker
        race.points.attach("drain-before-header")
        end = emit(race.cluster, 4 * KB)
        commit_some(race.trial)
        last = end_position(race.cluster)
    race.points.wait_until_reached("drain-before-header")
    assert race.trial.engine()["ring_used_bytes"] > 0
    race.trial.cut_now(survival=0)
    race.points.detach("drain-before-header")
    in_segment = Wal(race.cluster).read(end - 4 * KB, end).count(b"x") > 3 * KB
    assert in_segment == (fault == "none")

    if fault == "none":
        # The header has not let go of those frames, so the next start drains them again.
        race.trial.recover()
        start, stop = map(parse_lsn, re.findall(DRAINED, race.cluster.log_text())[-1])
        assert start < end < last <= stop
