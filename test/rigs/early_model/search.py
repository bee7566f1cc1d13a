"""The rules that can be taken out of the model, and the search for the harm that follows."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable
from enum import Enum, auto
from typing import TypeVar

State = TypeVar("State", bound=Hashable)


class Without(Enum):
    """A rule, or a part of one."""

    # Of the stream
    LOCAL_FLUSH = auto()
    CONFIRMED_WRITES = auto()
    CONFIRMED_REPORTS = auto()
    DURABLE_REPORTS = auto()
    DROP_AT_EXIT = auto()
    SYNC_AT_EXIT = auto()
    SEGMENT_LIMIT = auto()
    RECORD_IN_SEGMENT = auto()
    SWITCH = auto()
    LASTING_MARKER = auto()

    # Of fork points
    FORK_POINTS = auto()  # WAL has none, and the history file alone forks before the tail
    FORK_POINT_IN_EACH_FRAME = auto()
    WHOLE_FRAMES = auto()
    FORK_AT_FIRST_POINT = auto()
    FORK_RECORD = auto()
    LATER_FORK_RECORDS = auto()
    PARENT_IN_CLOSING_RECORD = auto()
    OWN_LENGTH = auto()  # a fork point is as long as the closing record

    # Of holding a tail
    TAIL_AT_START = auto()
    TAIL_AT_CONNECT = auto()
    TAIL_AT_HISTORY_FILE = auto()
    TAIL_AT_FORK = auto()
    DURABLE_DROP = auto()
    DROP_AT_TIMELINE = auto()
    NO_OFFER_WITH_TAIL = auto()
    TAIL_POSITION = auto()

    # Of adopting it
    ADOPTION = auto()
    COMPARISON = auto()
    ADOPTION_RECORD = auto()
    FORK_AGAIN_AT_START = auto()
    NO_FORK_ONCE_ON_TIMELINE = auto()
    PROMOTION_WITH_NO_SIGNAL = auto()
    NO_STREAM_AFTER_ADOPTION = auto()
    NO_ARCHIVE_AFTER_ADOPTION = auto()
    NO_REWIND_AFTER_ADOPTION = auto()
    NO_SENDING_AFTER_ADOPTION = auto()
    LOOK_IN_ARCHIVE = auto()


class Harm(Exception):
    """What went wrong, and the events that lead there."""

    def __init__(self, what: str, *events: str) -> None:
        super().__init__(what)
        self.what, self.events = what, list(events)

    def __str__(self) -> str:
        return f"{self.what}: {', '.join(self.events)}"


def require(condition: bool, harm: str, *events: str) -> None:
    if not condition:
        raise Harm(harm, *events)


def search(first: State, events: Callable[[State], Iterable[tuple[str, State]]]) -> list[State]:
    """Returns every state in reach. A Harm from `events` is given the shortest way to its state."""
    causes: dict[State, tuple[str, State] | None] = {first: None}
    queue = deque([first])
    while queue:
        state = queue.popleft()
        try:
            for event, after in events(state):
                if after not in causes:
                    causes[after] = event, state
                    queue.append(after)
        except Harm as harm:
            while cause := causes[state]:
                harm.events.insert(0, cause[0])
                state = cause[1]
            raise
    return list(causes)
