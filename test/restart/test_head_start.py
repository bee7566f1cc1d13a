"""A page whose chain the rebuilders began during the analysis still comes out as stock's."""

import os
import re
import signal

import pytest

from restart.comparison import files
from restart.held import INSTANT, workers
from rigs.datadir import differences
from rigs.replayer import children, totals
from support.deadline import fail_instead_of_hanging  # noqa: F401
from support.injection import InjectionPoints
from support.modes import long, with_fault

AWAITED = "analysis-awaits-head-start"
ADVANCES = "head-start-advances"
VERBOSE = {"log_min_messages": "debug1"}
HEAD_START = re.compile(r"block 0 has a head start of (\d+) out of (\d+) records")
ENDED = re.compile("checkpoint complete|PANIC|TRAP")
STEP = 2048


def head_starts(log):
    return [(int(applied), int(length)) for applied, length in HEAD_START.findall(log)]


def recover(replayer, settings, *points):
    replayer.launch(VERBOSE | settings | InjectionPoints(replayer.cluster.work, *points).settings)
    return finish(replayer)


def finish(replayer):
    """Returns whether the server got as far as its first checkpoint."""
    if not replayer.wait_for_end() or not replayer.wait(lambda: ENDED.search(replayer.log())):
        return False
    replayer.cluster.stop("immediate")
    return not re.search("WARNING|ERROR|PANIC|TRAP|restart serial", replayer.log())


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("hot-pages", INSTANT | workers(1)),
        ("hot-pages", {"walspeed.restart": "parallel"} | workers(3)),
        long("hot-pages-checked", INSTANT | workers(2)),
    ],
)
def test_each_step_is_applied_at_once(make_replayer, expected, name, settings):
    replayer = make_replayer(name, "crash")
    assert recover(replayer, settings, AWAITED)
    assert differences(expected(name), files(replayer)) == []

    found = head_starts(replayer.log())
    assert all(applied == length - length % STEP for applied, length in found)
    # All eight at the end, and the map's before. The hottest page had to take another's.
    assert len(found) == 9 and max(found)[0] == 4 * STEP


def test_head_starts_end_with_their_round(make_replayer, expected):
    replayer = make_replayer("hot-pages", "crash")
    assert recover(replayer, INSTANT | workers(2) | {"walspeed.restart_memory": "128kB"}, AWAITED)
    assert totals(replayer.log())["rounds"] > 3 and len(head_starts(replayer.log())) > 8
    assert differences(expected("hot-pages"), files(replayer)) == []


def test_the_rebuilders_race_the_analysis(make_replayer, expected):
    """How far they get varies from run to run."""
    replayer = make_replayer("hot-pages", "crash")
    assert recover(replayer, INSTANT | workers(2))
    assert differences(expected("hot-pages"), files(replayer)) == []


def test_a_rebuilder_is_terminated_in_a_step(make_replayer, expected):
    replayer = make_replayer("hot-pages", "crash")
    points = InjectionPoints(replayer.cluster.work, AWAITED, ADVANCES)
    replayer.launch(VERBOSE | INSTANT | workers(1) | points.settings)
    points.wait_until_reached(ADVANCES)
    [rebuilder] = children(replayer.cluster, "walspeed rebuilder")
    os.kill(rebuilder, signal.SIGTERM)
    points.detach(ADVANCES)
    assert finish(replayer)
    assert len(head_starts(replayer.log())) == 9
    assert differences(expected("hot-pages"), files(replayer)) == []


def test_a_client_goes_on_from_a_head_start(make_held):
    held = make_held(VERBOSE, name="hot-pages", points=[AWAITED])
    before = len(head_starts(held.cluster.log_text()))
    counts = held.notes["counts"]
    with held.meeting_pending_pages(len(counts)):
        assert {table: held.scalar(f"TABLE {table}") for table in counts} == counts
    assert len(head_starts(held.cluster.log_text())) == before + 8


def test_a_head_start_must_not_outlive_its_chain(make_replayer, expected):
    replayer = make_replayer("hot-pages", "crash")
    recovered = recover(replayer, INSTANT | workers(1) | with_fault("stale_head_start"), AWAITED)
    assert not recovered or differences(expected("hot-pages"), files(replayer)) != []
