"""A rebuilder leaves a busy processor to the clients, unless a checkpoint is needed."""

import pytest

from support.deadline import fail_instead_of_hanging  # noqa: F401
from support.servers import wait_until

GIVES_WAY = "rebuilder-gives-way"


@pytest.fixture
def make_contended(make_held):
    """Its rebuilder is running, and stops for good the first time that it gives way."""

    def make(max_wal_size):
        settings = {"max_wal_size": max_wal_size, "min_wal_size": "2MB"}
        held = make_held(settings, points=["processor-is-contended", GIVES_WAY])
        query = "SELECT 1 FROM pg_stat_activity WHERE backend_type = 'walspeed rebuilder'"
        wait_until(lambda: held.sql(query), "the rebuilder runs")
        return held

    return make


def test_a_rebuilder_that_gives_way_holds_nothing_up(make_contended):
    held = make_contended("256MB")
    held.release()
    held.points.wait_until_reached(GIVES_WAY)
    assert held.pending() > 0
    held.sql("CHECKPOINT")
    assert held.pending() == 0
    held.assert_contents()


def test_not_when_pg_wal_could_fill_first(make_contended):
    held = make_contended("1024TB")
    held.catch_up()
    assert not held.points.reached(GIVES_WAY)


def test_not_once_wal_has_made_a_checkpoint_due(make_contended):
    held = make_contended("2MB")
    for _ in range(2):
        held.sql("SELECT pg_logical_emit_message(true, '', ''), pg_switch_wal()")
    held.catch_up()
    assert not held.points.reached(GIVES_WAY)
