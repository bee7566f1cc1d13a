"""Replay does not depend on its background workers, and leaves none behind."""

import os
import re
import signal

import pytest

from rigs.datadir import differences
from rigs.history import SEGMENT
from rigs.replayer import children, totals
from support.injection import InjectionPoints
from support.modes import ASYNC, HAS_DECODER, long
from support.processes import latch_timeout_ms, pid_of, stop_if_idle
from support.servers import wait_until

CLEANER, DECODER = "walspeed cleaner", "walspeed decoder"
needs_decoder = pytest.mark.skipif(not HAS_DECODER, reason="the decoder needs a second processor")
either_helper = pytest.mark.parametrize(
    "title", [CLEANER, pytest.param(DECODER, marks=needs_decoder)]
)


@pytest.fixture
def held(make_replayer):
    """held(settings): archive recovery that waits for its third segment."""

    def make(settings):
        replayer = make_replayer("accounts", "archive")
        replayer.hold(replayer.history.start + 2 * SEGMENT)
        replayer.launch(settings)
        replayer.wait_until_held()
        return replayer

    return make


@pytest.fixture
def finish_as_stock(once, make_replayer):
    def reference(_):
        replayer = make_replayer("accounts", "archive", build="stock")
        replayer.to_end()
        return replayer.snapshot()

    def finish(replayer):
        replayer.release()
        replayer.finish()
        assert differences(once("accounts-by-stock", reference), replayer.snapshot()) == []

    return finish


@either_helper
def test_a_terminated_helper_is_started_again(held, finish_as_stock, title):
    replayer = held(ASYNC)
    pid = pid_of(replayer.cluster, title)
    replayer.release(2)  # so that it has work in hand
    os.kill(pid, signal.SIGTERM)
    wait_until(lambda: pid not in children(replayer.cluster, title), "it has exited")
    pid_of(replayer.cluster, title)
    finish_as_stock(replayer)
    assert replayer.log().count("redo starts at") == 1


@either_helper
def test_after_a_helper_is_killed_recovery_runs_without_helpers(held, finish_as_stock, title):
    replayer = held(ASYNC)
    pid = pid_of(replayer.cluster, title)
    replayer.release(2)
    os.kill(pid, signal.SIGKILL)
    replayer.wait(lambda: replayer.log().count("walspeed: replay on") == 2)
    finish_as_stock(replayer)

    assert "no helpers, because one crashed" in re.findall("replay on: .*", replayer.log())[1]
    counters = totals(replayer.log())
    assert counters["records"] > 0
    assert counters["decoded_ahead"] == counters["buffers_freed"] == 0


def test_helpers_do_not_poll_while_redo_waits_for_the_archive(held, finish_as_stock):
    replayer = held(ASYNC)
    for title in [CLEANER, DECODER] if HAS_DECODER else [CLEANER]:
        pid = pid_of(replayer.cluster, title)
        wait_until(lambda: latch_timeout_ms(pid) == -1, f"the {title} sleeps for good")  # noqa: B023
    finish_as_stock(replayer)


def test_after_the_deferred_sync_fails_recovery_syncs_first(cluster):
    cluster.start({"fsync": True})
    cluster.sql("CREATE TABLE t AS SELECT generate_series(1, 1000)")
    cluster.stop("immediate")
    cluster.start({"fsync": True, "walspeed.debug_fault": "data_sync_fails"})
    log = cluster.log_text()
    assert log.count("could not sync the data directory during recovery") == 1
    assert log.count("reinitializing") == 1
    assert cluster.scalar("SELECT count(*) FROM t") == 1000


@needs_decoder
def test_redo_does_not_wait_for_a_decoder_that_is_stuck(held, finish_as_stock):
    replayer = held(ASYNC)
    pid = pid_of(replayer.cluster, DECODER)
    wait_until(lambda: stop_if_idle(pid), "the decoder is idle")
    replayer.release()
    replayer.wait(lambda: "redo done" in replayer.log())
    os.kill(pid, signal.SIGCONT)
    finish_as_stock(replayer)


@needs_decoder
def test_records_of_a_grant_that_redo_gave_up_are_skipped(work, held, finish_as_stock):
    """The decoder hands them over when redo has long since read and applied them itself."""
    points = InjectionPoints(work, "decoder-took-grant")
    replayer = held(ASYNC | points.settings)
    pid = pid_of(replayer.cluster, DECODER)

    def is_idle():
        return latch_timeout_ms(pid) == -1

    wait_until(lambda: points.reached("decoder-took-grant") or is_idle(), "the decoder has begun")
    replayer.release(1)
    points.wait_until_reached("decoder-took-grant")
    replayer.wait_until_held()

    points.attach("redo-waits-for-decoder")
    points.detach("decoder-took-grant")
    wait_until(is_idle, "the decoder has finished that grant")
    finish_as_stock(replayer)
    assert totals(replayer.log())["decoded_ahead"] > 0


@pytest.mark.parametrize("setting", [{}, long({"io_workers": 3})], ids=["unset", "set"])
def test_workers_are_there_during_recovery_only(held, setting):
    replayer = held(ASYNC | setting)
    cluster = replayer.cluster
    pid_of(cluster, CLEANER)
    if setting:
        assert len(children(cluster, "io worker")) == 3
    else:
        wait_until(lambda: len(children(cluster, "io worker")) > 3, "there are more I/O workers")

    replayer.release()
    assert replayer.wait_for_end()
    wait_until(lambda: len(children(cluster, "io worker")) == 3, "they are retired")
    wait_until(lambda: not children(cluster, CLEANER) + children(cluster, DECODER), "helpers exit")
