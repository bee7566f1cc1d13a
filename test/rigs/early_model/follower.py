"""A stock server that follows a promotion, stops anywhere, and is rewound to the next primary.

It may have any amount of the old timeline: from the standby, from the primary before or after a
restart, or from the archive. The old primary itself is the follower that has all of it.

PostgreSQL does not stop at the fork in a history file. It can replay all that it has of the old
timeline before it opens the new one's file, and changes timeline only at a record that says so.
"""

from collections.abc import Iterator
from typing import NamedTuple

from rigs.early_model.cells import Kind, effects, is_a, whole_records
from rigs.early_model.promotion import Promoted
from rigs.early_model.search import Without, require

NOT_REWOUND = "pg_rewind misses a difference"


class Stop(NamedTuple):
    pages: bytes
    is_on_new_timeline: bool  # says pg_control
    events: tuple[str, ...]


def check_followers(old: bytes, promoted: Promoted, without: Without | None) -> None:
    """`old` is all that is durable on the old timeline. Raises Harm."""
    require(
        old.startswith(promoted.parent),
        "the old timeline gets WAL that the primary may lose",
        "promote",
    )
    ends = [end for end in range(len(old) + 1) if whole_records(old[:end]) == old[:end]]
    primaries = [("the promoted standby", promoted.fork, effects(promoted.wal))]
    primaries += [(f"another standby, promoted at {end}", end, old[:end]) for end in ends]
    for own in (end for end in ends if end >= promoted.fork):
        for stop in _stops(old[:own], promoted, without):
            for name, fork, wal in primaries:
                # pg_rewind undoes nothing in what the timelines say that the two have in common.
                common = min(fork, promoted.fork if stop.is_on_new_timeline else len(stop.pages))
                require(
                    wal.startswith(stop.pages[:common]),
                    NOT_REWOUND,
                    *stop.events,
                    f"rewind it to {name}",
                )


def _stops(own: bytes, promoted: Promoted, without: Without | None) -> Iterator[Stop]:
    events = "promote", f"a follower replays the old timeline to {len(own)}"
    yield Stop(own, False, events)

    # After a record that the promoted standby never had, xl_prev ends replay unless the lengths
    # match. PostgreSQL's own records can match by chance, as in stock, but fork points must not.
    pages = effects(promoted.wal)
    last = len(own) - 1
    if (
        without is Without.OWN_LENGTH
        and last < len(pages)
        and is_a(Kind.FORK_POINT, own[last])
        and is_a(Kind.TIMELINE_CHANGE, promoted.wal[last])
    ):
        pages = pages[:last] + own[last:] + pages[last + 1 :]
    if not pages.startswith(own):
        return
    has_changed = False
    for end in range(len(own) + 1, len(pages) + 1):
        cell = promoted.wal[end - 1]
        so_far = *events, f"it replays the new timeline to {end}"
        has_changed |= is_a(Kind.TIMELINE_CHANGE, cell)
        require(
            has_changed or not is_a(Kind.NO_CHANGE, cell),
            "a follower cannot change timeline",
            *so_far,
        )
        yield Stop(whole_records(pages[:end]), has_changed, so_far)
