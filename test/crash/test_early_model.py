"""The rules of early WAL hold in every order of events, and none of them can be spared."""

import pytest

from crash.harm import long
from rigs.early_model.follower import NOT_REWOUND
from rigs.early_model.promotion import JOINED
from rigs.early_model.search import Harm, Without
from rigs.early_model.stream import Bounds, Model

TWO_FRAMES = Bounds(segment=6, cells=5, failures=1)
TWO_SEGMENTS = Bounds(segment=4, cells=6, failures=1)
TWO_FAILURES = Bounds(segment=4, cells=4, failures=2)

LOST = "the standby has lost an acknowledged commit"
TAIL_LOST = "the promotion loses a part of the tail"
UNCONFIRMED = "pg_wal holds WAL that the primary may lose"
MISLABELLED = "the old timeline gets WAL that the primary may lose"
OUTRANKS = "this standby outranks one with a commit it lacks"
NO_SEGMENT = "the tail is not within a segment that the standby has"

HARMS = {
    Without.LOCAL_FLUSH: "the primary may lose an acknowledged commit",
    Without.CONFIRMED_WRITES: UNCONFIRMED,
    Without.CONFIRMED_REPORTS: LOST,
    Without.DURABLE_REPORTS: LOST,
    Without.DROP_AT_EXIT: UNCONFIRMED,
    Without.SYNC_AT_EXIT: LOST,
    Without.SEGMENT_LIMIT: NO_SEGMENT,
    Without.RECORD_IN_SEGMENT: NO_SEGMENT,
    Without.SWITCH: OUTRANKS,
    Without.LASTING_MARKER: OUTRANKS,
    Without.FORK_POINTS: NOT_REWOUND,
    Without.FORK_POINT_IN_EACH_FRAME: MISLABELLED,
    Without.WHOLE_FRAMES: NOT_REWOUND,
    Without.FORK_AT_FIRST_POINT: MISLABELLED,
    Without.FORK_RECORD: NOT_REWOUND,
    Without.LATER_FORK_RECORDS: NOT_REWOUND,
    Without.PARENT_IN_CLOSING_RECORD: "a follower cannot change timeline",
    Without.OWN_LENGTH: NOT_REWOUND,
    Without.TAIL_AT_START: LOST,
    Without.TAIL_AT_CONNECT: LOST,
    Without.TAIL_AT_HISTORY_FILE: LOST,
    Without.TAIL_AT_FORK: LOST,
    Without.DURABLE_DROP: LOST,
    Without.DROP_AT_TIMELINE: OUTRANKS,
    Without.NO_OFFER_WITH_TAIL: LOST,
    Without.TAIL_POSITION: "a standby that lacks a commit may outrank this one",
    Without.ADOPTION: OUTRANKS,
    Without.COMPARISON: JOINED,
    Without.ADOPTION_RECORD: JOINED,
    Without.FORK_AGAIN_AT_START: TAIL_LOST,
    Without.NO_FORK_ONCE_ON_TIMELINE: "data pages are ahead of WAL",
    Without.PROMOTION_WITH_NO_SIGNAL: TAIL_LOST,
    Without.NO_STREAM_AFTER_ADOPTION: JOINED,
    Without.NO_ARCHIVE_AFTER_ADOPTION: JOINED,
    Without.NO_REWIND_AFTER_ADOPTION: JOINED,
    Without.NO_SENDING_AFTER_ADOPTION: JOINED,
    Without.LOOK_IN_ARCHIVE: "the archive has two timelines with one number",
}
OTHER_BOUNDS = {
    Without.SEGMENT_LIMIT: TWO_SEGMENTS,
    Without.RECORD_IN_SEGMENT: TWO_SEGMENTS,
    Without.LASTING_MARKER: TWO_FAILURES,
}


def harm_without(rule):
    with pytest.raises(Harm) as caught:
        Model(OTHER_BOUNDS.get(rule, TWO_FRAMES), rule).check()
    return caught.value


@pytest.mark.parametrize(
    "bounds",
    [
        TWO_FRAMES,
        TWO_SEGMENTS,
        TWO_FAILURES,
        long(Bounds(8, 7, 1)),
        long(Bounds(4, 8, 1)),
        long(Bounds(6, 6, 2)),
    ],
    ids=lambda bounds: "-".join(f"{name}={value}" for name, value in bounds._asdict().items()),
)
def test_no_order_of_events_does_harm(tally, bounds):
    counts = Model(bounds).check()
    assert counts["promotions followed"] > 0
    tally("model of early WAL, no harm", counts)


@pytest.mark.parametrize("rule", Without, ids=lambda rule: rule.name.lower())
def test_each_rule_is_needed(rule):
    harm = harm_without(rule)
    assert harm.what == HARMS[rule], harm


def test_without_fork_points_a_stock_follower_keeps_a_commit_that_the_primary_lost():
    """test/commit/tail/test_followers.py plays these events on real servers."""
    assert harm_without(Without.FORK_POINTS).events == [
        "claim commit",
        "frame early WAL",
        "cut the standby, keeping 1",
        "crash the primary",
        "flush",
        "promote",
        "a follower replays the old timeline to 1",
        "it replays the new timeline to 2",
        "rewind it to another standby, promoted at 2",
    ]
