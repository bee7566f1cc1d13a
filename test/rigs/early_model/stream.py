"""A primary, its standby and its archive, through crashes and restarts of both servers.

One standby stands for any number under ANY 1, because two things are required of it. It keeps
what it has reported, and advertises a position at least that far. And if its position covers any
durable commit, which another standby may have acknowledged, then promoting it yields that commit.
Whichever standby ranks highest therefore has every acknowledged commit.
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from rigs.early_model.cells import (
    Kind,
    cells,
    effects,
    is_a,
    is_one_history,
    to_last_commit,
    whole_records,
)
from rigs.early_model.follower import check_followers
from rigs.early_model.promotion import JOINED, Adoption, Promoted, Promotion, adopt
from rigs.early_model.search import Without, require, search


class Bounds(NamedTuple):
    segment: int  # in cells
    cells: int  # clients write no further
    failures: int  # of primaries; the standby loses power any number of times


FIRST = cells(0, Kind.OTHER)  # WAL that both servers begin with


class Fork(NamedTuple):
    """Another standby's promotion. The tail that it adopted, if any, lies between these two."""

    at: int
    closing_record: int


class Primary(NamedTuple):
    log: bytes = FIRST
    flushed: int = len(FIRST)
    frames: tuple[int, ...] = ()  # the ends of those in flight
    run: int = 0
    marker: bool = False
    forks: tuple[Fork, ...] = ()


class Standby(NamedTuple):
    connected: bool = True
    timeline: int = 0
    wal: bytes = FIRST  # pg_wal
    safe: int = len(FIRST)  # how much of that is synced, or confirmed in a frame
    ring: bytes = FIRST  # all that is durable, confirmed or not
    tail: bytes = b""
    reported: bytes = b""  # up to the last commit that this has let the primary acknowledge


State = tuple[Primary, Standby]
Events = Iterator[tuple[str, Primary, Standby]]


def _holding(s: Standby, wal: bytes) -> Standby:
    """With no stream, and with exactly that WAL durable."""
    return Standby(False, s.timeline, wal, len(wal), wal, s.tail, s.reported)


class Model:
    def __init__(self, bounds: Bounds, without: Without | None = None) -> None:
        self._bounds, self._without = bounds, without
        self._counts: Counter[str] = Counter()
        self._promotions: dict[Adoption, list[Promoted]] = {}
        self._followed: set[tuple[bytes, Promoted]] = set()

    def check(self) -> dict[str, int]:
        """Visits every state and returns their numbers, or raises Harm."""
        states = search((Primary(), Standby()), self._successors)
        return {
            "states of the stream": len(states),
            **self._counts,
            "promotions followed": len(self._followed),
        }

    def _lacks(self, rule: Without) -> bool:
        return self._without is rule

    def _successors(self, state: State) -> Iterator[tuple[str, State]]:
        self._inspect(*state)
        for event, p, s in self._events(*state):
            yield event, (p, self._report(p, s))

    def _events(self, p: Primary, s: Standby) -> Events:
        yield from self._work(p, s)
        if p.run < self._bounds.failures:
            yield from self._failures(p, s)
        yield from self._stream(p, s) if s.connected else self._catch_up(p, s)
        if s.connected:  # Otherwise all that it has is durable.
            yield from self._power_cuts(p, s)
        if s.tail:
            seen = s.wal if self._lacks(Without.DURABLE_DROP) else s.wal[: s.safe]
            if len(seen) >= len(s.tail) or not s.tail.startswith(seen):
                yield "drop the tail", p, s._replace(tail=b"")

    def _next_frames(self, p: Primary) -> list[tuple[Kind, ...]]:
        if is_a(Kind.PART, p.log[-1]):
            return [(Kind.COMMIT,)]
        fits = len(p.log) % self._bounds.segment > 0 or self._lacks(Without.RECORD_IN_SEGMENT)
        lead = (Kind.FORK_POINT,) if fits and not self._lacks(Without.FORK_POINTS) else ()
        frames = [
            (Kind.COMMIT,),
            (*lead, Kind.COMMIT),
            (*lead, Kind.PART),
            (*lead, Kind.PART, Kind.COMMIT),
        ]
        return list(dict.fromkeys(frames))

    def _work(self, p: Primary, s: Standby) -> Events:
        # A frame has no effect until it is flushed or sent, so none is claimed any sooner.
        if len(p.log) <= max(p.flushed, len(s.ring) if s.connected else 0):
            for kinds in self._next_frames(p):
                log = p.log + cells(p.run, *kinds)
                if len(log) <= self._bounds.cells:
                    event = f"claim {'+'.join(kind.name.lower() for kind in kinds)}"
                    yield event, p._replace(log=log, frames=(*p.frames, len(log))), s
        if p.frames:
            yield "flush", p._replace(flushed=p.frames[0], frames=p.frames[1:]), s
        elif p.marker and not is_a(Kind.PART, p.log[-1]):
            yield "restart the primary cleanly", p._replace(marker=False), self._exit(s)

    def _failures(self, p: Primary, s: Standby) -> Events:
        """A standby that is cut before it notices has its cut ordered before these."""
        run, s, segment = p.run + 1, self._exit(s), self._bounds.segment
        switches = p.marker and not self._lacks(Without.SWITCH)
        marker = p.marker and not self._lacks(Without.LASTING_MARKER)
        # A frame that survives by luck might as well have been flushed. A checkpoint follows, and
        # takes the place of what is missing from a partial record.
        last = len(p.log) if self._lacks(Without.WHOLE_FRAMES) else p.flushed
        for kept in range(p.flushed, last + 1):
            log = p.log[:kept] + cells(run, Kind.OTHER) * (
                segment - kept % segment if switches else 1
            )
            yield "crash the primary", Primary(log, kept, (len(log),), run, marker, p.forks), s
        if s.timeline < len(p.forks):
            return
        end = len(whole_records(p.log[: p.flushed]))
        log = p.log[:end] + cells(run, Kind.OTHER)
        # Only to a standby that has a tail does it matter whether the other has adopted one.
        points = [
            at for at in range(len(s.wal), min(len(s.tail), end)) if is_a(Kind.FORK_POINT, log[at])
        ]
        for at in [end, *points]:
            forks = *p.forks, Fork(at, end)
            yield f"promote another at {at}", Primary(log, end, (len(log),), run, False, forks), s

    def _exit(self, s: Standby) -> Standby:
        """The receiver's orderly end, which also stands for a clean restart of the standby."""
        if not s.connected:
            return s
        if self._lacks(Without.SYNC_AT_EXIT):
            return _holding(s, s.wal[: s.safe])
        return _holding(s, max(s.wal, s.ring) if self._lacks(Without.DROP_AT_EXIT) else s.wal)

    def _stream(self, p: Primary, s: Standby) -> Events:
        yield "disconnect", p, self._exit(s)
        if len(s.wal) < p.flushed:
            yield "write confirmed WAL", p, s._replace(wal=s.wal + p.log[len(s.wal) :][:1])
        if s.safe < max(len(s.wal), len(s.ring)):
            yield "drain", p, s._replace(safe=len(s.wal), ring=s.wal)
        offers = not s.tail or self._lacks(Without.NO_OFFER_WITH_TAIL)
        end = max(len(s.ring), p.flushed) + 1
        if offers and end <= self._early_limit(p):
            # The message says how far the primary has flushed, and the frame records that.
            ring = p.log[:end]
            wal = ring if self._lacks(Without.CONFIRMED_WRITES) else ring[: p.flushed]
            yield (
                "frame early WAL",
                p._replace(marker=True),
                s._replace(wal=wal, safe=len(wal), ring=ring),
            )

    def _early_limit(self, p: Primary) -> int:
        segment = self._bounds.segment
        takes_any = self._lacks(Without.FORK_POINT_IN_EACH_FRAME) or self._lacks(
            Without.FORK_POINTS
        )
        if takes_any and len(whole_records(p.log[: p.flushed])) <= p.flushed - p.flushed % segment:
            return p.flushed  # A fork point would have shown that a record ends in this segment.
        limit = p.flushed
        for end in p.frames:
            is_within = end // segment == p.flushed // segment or self._lacks(Without.SEGMENT_LIMIT)
            if not is_within or not (takes_any or is_a(Kind.FORK_POINT, p.log[limit])):
                break
            limit = end
        return limit

    def _report(self, p: Primary, s: Standby) -> Standby:
        """The primary acknowledges all that it may, as soon as it may."""
        if not s.connected:
            return s
        end = min(len(s.wal), len(s.ring), p.flushed)
        if self._lacks(Without.LOCAL_FLUSH):
            end = len(s.ring)
        elif self._lacks(Without.CONFIRMED_REPORTS):
            end = min(len(s.ring), p.flushed)
        elif self._lacks(Without.DURABLE_REPORTS):
            end = len(s.wal)
        reported = to_last_commit(p.log[:end])
        return s._replace(reported=reported) if len(reported) > len(s.reported) else s

    def _catch_up(self, p: Primary, s: Standby) -> Events:
        if s.timeline < len(p.forks):
            yield from self._follow(p, s, p.forks[s.timeline])
            return
        tail = b"" if self._lacks(Without.TAIL_AT_CONNECT) else s.tail
        yield "connect", p, s._replace(connected=True, tail=tail)
        end = len(s.wal) - len(s.wal) % self._bounds.segment + self._bounds.segment
        if end <= p.flushed:
            start = end - self._bounds.segment
            yield "restore a segment", p, _holding(s, s.wal[:start] + p.log[start:end])

    def _follow(self, p: Primary, s: Standby, fork: Fork) -> Events:
        """Recovery stays on the tail's timeline until the next one's WAL has replaced the tail."""
        if self._lacks(Without.TAIL_AT_HISTORY_FILE):
            yield "read the history file", p, s._replace(tail=b"")
        last = fork.at if self._lacks(Without.TAIL_AT_FORK) else fork.closing_record
        end = max(min(len(s.wal), fork.at), min(len(s.tail), last + 1))
        if len(whole_records(s.wal)) <= fork.at and end <= p.flushed:
            tail = s.tail if self._lacks(Without.DROP_AT_TIMELINE) else b""
            moved = s._replace(timeline=s.timeline + 1, tail=tail)
            yield "follow the new timeline", p, _holding(moved, p.log[:end])

    def _power_cuts(self, p: Primary, s: Standby) -> Events:
        if len(s.ring) > s.safe and not self._lacks(Without.TAIL_AT_START):
            s = s._replace(tail=s.tail or s.ring)  # there is room for one
        for kept in range(s.safe, len(s.wal) + 1):
            yield f"cut the standby, keeping {kept}", p, _holding(s, s.wal[:kept])

    def _inspect(self, p: Primary, s: Standby) -> None:
        durable = p.log[: p.flushed]
        adoption = adopt(s.wal, s.tail, self._without) if s.tail else None
        promoted = effects(adoption.wal) if adoption else whole_records(s.wal)
        require(durable.startswith(s.reported), "the primary may lose an acknowledged commit")
        require(promoted.startswith(s.reported), "the standby has lost an acknowledged commit")
        require(is_one_history(promoted), JOINED)
        if s.timeline < len(p.forks):
            return  # Candidates are ranked by timeline first.

        require(durable.startswith(s.wal), "pg_wal holds WAL that the primary may lose")
        position = max(len(s.wal), 0 if self._lacks(Without.TAIL_POSITION) else len(s.tail))
        require(position >= len(s.reported), "a standby that lacks a commit may outrank this one")
        covered = to_last_commit(durable[:position])
        require(promoted.startswith(covered), "this standby outranks one with a commit it lacks")
        if adoption:
            self._promote(adoption, durable)

    def _promote(self, adoption: Adoption, durable: bytes) -> None:
        if adoption not in self._promotions:
            # Adoption copies one segment, of which the standby must have a file already.
            segment = self._bounds.segment
            is_within = (adoption.start - 1) // segment == len(adoption.wal) // segment
            require(is_within, "the tail is not within a segment that the standby has")
            states, self._promotions[adoption] = Promotion(adoption, self._without).check()
            self._counts["states of promotions"] += states
        for promoted in self._promotions[adoption]:
            if (durable, promoted) not in self._followed:
                self._followed.add((durable, promoted))
                check_followers(durable, promoted, self._without)
