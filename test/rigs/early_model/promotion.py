"""The promotion of a standby that holds a tail, with a crash at any step.

The standby takes nothing from its primary meanwhile, so whatever the primary does might as well
have come first. After a crash, a rival may be promoted and give its timeline the same number.
"""

from collections.abc import Iterator
from enum import IntEnum, auto
from typing import NamedTuple

from rigs.early_model.cells import LAST_RUN, Kind, cells, is_a, turned_into, whole_records
from rigs.early_model.search import Without, require, search

CRASHES = 2
JOINED = "two histories are joined"
LOST = "the promotion loses a part of the tail"


class Adoption(NamedTuple):
    """What the file `adopted` holds."""

    start: int
    fork: int
    wal: bytes


class Promoted(NamedTuple):
    fork: int
    parent: bytes  # the old timeline's file, which is sent to followers and archived as partial
    wal: bytes  # up to the new primary's first commit


class Step(IntEnum):
    """What the server does next."""

    START = auto()
    RECORD_THE_ADOPTION = auto()
    APPEND_TO_THE_OLD_TIMELINE = auto()
    COPY_THE_SEGMENT = auto()
    APPEND_TO_THE_NEW_TIMELINE = auto()
    WRITE_THE_HISTORY_FILE = auto()
    REPLAY = auto()
    WRITE_THE_CLOSING_RECORD = auto()
    UPDATE_PG_CONTROL = auto()
    OPEN = auto()


class Server(NamedTuple):
    old_file: bytes
    replayed: bytes
    pages: bytes  # the WAL up to minRecoveryPoint
    new_file: bytes = b""
    has_record: bool = False
    has_history: bool = False
    sent: bytes = b""  # of the new timeline, to followers
    has_archived_rival: bool = False
    step: Step = Step.RECORD_THE_ADOPTION
    crashes: int = 0


def adopt(wal: bytes, tail: bytes, without: Without | None) -> Adoption | None:
    """As walspeed_splice_records(). With None, the promotion is stock's."""
    replayed = whole_records(wal)
    start = len(replayed)
    records = bytearray(whole_records(replayed + tail[start:]))
    agrees = tail.startswith(replayed) or without is Without.COMPARISON
    if len(records) == start or not agrees or without is Without.ADOPTION:
        return None

    points = [at for at in range(start, len(records)) if is_a(Kind.FORK_POINT, records[at])]
    if without is Without.FORK_AT_FIRST_POINT:
        points = []
    fork = start if without is Without.FORK_POINTS else min(points, default=len(records))
    if without is not Without.FORK_RECORD:
        for at in points[:1] if without is Without.LATER_FORK_RECORDS else points:
            records[at] = turned_into(Kind.TIMELINE_CHANGE, records[at])
    return Adoption(start, fork, bytes(records))


def _is_on_new_timeline(wal: bytes) -> bool:
    return any(is_a(Kind.TIMELINE_CHANGE, cell) for cell in wal)


class Promotion:
    def __init__(self, adoption: Adoption, without: Without | None) -> None:
        self._adoption, self._without = adoption, without

    def check(self) -> tuple[int, list[Promoted]]:
        """Returns the number of states and each way in which it can end, or raises Harm."""
        wal = self._adoption.wal[: self._adoption.start]
        states = search(Server(wal, wal, wal), self._events)
        opened, commit = (s for s in states if s.step is Step.OPEN), cells(LAST_RUN, Kind.COMMIT)
        ends = {Promoted(self._adoption.fork, s.old_file, s.new_file + commit) for s in opened}
        return len(states), sorted(ends)

    def _events(self, s: Server) -> Iterator[tuple[str, Server]]:
        if s.step is Step.START:
            self._inspect_interrupted(s)
        elif s.crashes < CRASHES:
            yield "crash", s._replace(step=Step.START, replayed=s.pages, crashes=s.crashes + 1)
        if s.step is Step.REPLAY:
            yield "write pages", s._replace(pages=s.replayed)
        if s.step is Step.REPLAY and self._without is Without.NO_SENDING_AFTER_ADOPTION:
            yield "send to a follower", s._replace(sent=s.replayed)
        # A rival that came sooner would have been seen. One that comes later races as in stock.
        if s.crashes and s.has_record and s.step <= Step.REPLAY:
            yield "archive the rival's history file", s._replace(has_archived_rival=True)
        if s.has_archived_rival and self._without is not Without.LOOK_IN_ARCHIVE:
            return  # It stops, and has to be rebuilt.
        if s.step is Step.OPEN:
            require(not s.has_archived_rival, "the archive has two timelines with one number")
        else:
            yield s.step.name.lower().replace("_", " "), self._take_step(s)

    def _take_step(self, s: Server) -> Server:
        start, fork, wal = self._adoption
        after = s._replace(step=Step(s.step + 1))
        match s.step:
            case Step.START:
                return s._replace(step=self._first_step(s))
            case Step.RECORD_THE_ADOPTION:
                return after._replace(has_record=self._without is not Without.ADOPTION_RECORD)
            case Step.APPEND_TO_THE_OLD_TIMELINE:
                return after._replace(old_file=wal[:fork])
            case Step.COPY_THE_SEGMENT:
                return after._replace(new_file=s.old_file[:start])
            case Step.APPEND_TO_THE_NEW_TIMELINE:
                return after._replace(new_file=s.new_file + wal[start:])
            case Step.WRITE_THE_HISTORY_FILE:
                return after._replace(has_history=True)
            case Step.REPLAY:
                file = s.new_file if s.has_history else s.old_file
                require(file.startswith(s.pages), "data pages are ahead of WAL")
                if len(s.replayed) < len(file):
                    return s._replace(replayed=file[: len(s.replayed) + 1])
                require(s.replayed.startswith(wal), LOST)
                return after._replace(pages=s.replayed)
            case Step.WRITE_THE_CLOSING_RECORD:
                is_plain = (
                    self._without is Without.PARENT_IN_CLOSING_RECORD and _is_on_new_timeline(wal)
                )
                kind = Kind.NO_CHANGE if is_plain else Kind.TIMELINE_CHANGE
                return after._replace(new_file=s.replayed + cells(LAST_RUN, kind))
            case _:
                return after._replace(pages=s.new_file)

    def _first_step(self, s: Server) -> Step:
        """As walspeed_tail_startup()."""
        if not s.has_record:
            return Step.RECORD_THE_ADOPTION
        is_whole = (
            _is_on_new_timeline(s.pages) and self._without is not Without.NO_FORK_ONCE_ON_TIMELINE
        )
        if is_whole or self._without is Without.FORK_AGAIN_AT_START:
            return Step.REPLAY
        return Step.APPEND_TO_THE_OLD_TIMELINE

    def _inspect_interrupted(self, s: Server) -> None:
        """What else an operator may do with the server, unless it refuses."""
        start, _, wal = self._adoption
        rival = wal[:start] + cells(LAST_RUN, Kind.OTHER) * len(wal)
        if self._without is Without.PROMOTION_WITH_NO_SIGNAL:
            require(s.old_file == wal, LOST, "open on the old timeline")
        if not s.has_record or self._without is Without.NO_STREAM_AFTER_ADOPTION:
            require(rival.startswith(s.new_file), JOINED, "stream the rival's timeline")
        if not s.has_record or self._without is Without.NO_ARCHIVE_AFTER_ADOPTION:
            require(rival.startswith(s.pages), JOINED, "restore the rival's segment")
        # pg_rewind leaves two servers alone if their timelines have the same number.
        may_rewind = not s.has_record or self._without is Without.NO_REWIND_AFTER_ADOPTION
        if may_rewind and _is_on_new_timeline(s.pages):
            require(rival.startswith(s.pages), JOINED, "rewind to the rival")
        if _is_on_new_timeline(s.sent):
            require(rival.startswith(s.sent), JOINED, "rewind the follower to the rival")
