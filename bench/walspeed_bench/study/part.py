"""What each part of a study provides."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..common.stats import rotated
from .charts import Plot
from .lab import Lab, Trial
from .places import MAIN, Place
from .plan import Plan
from .results import Run

# For pg_wal at its default limit, and a ring.
WAL_ROOM_MB = 1536


@dataclass(frozen=True)
class Part:
    name: str
    plots: Sequence[Plot]
    uses: Collection[str]  # MAIN, and kinds of place; "disk" is every --dir
    trials: Callable[[Plan, Place], Iterable[Trial]]
    measure: Callable[[Lab, Trial], Iterable[Run]]
    data_mb: Callable[[Plan], int]  # the room that it needs in the main directory
    wal_mb: Callable[[Plan], int] = lambda plan: WAL_ROOM_MB  # and in each place
    unavailable_reason: Callable[[], str | None] = lambda: None

    def uses_place(self, place: Place) -> bool:
        return place.kind in self.uses or place.name in self.uses


MAIN_AND_MEMORY = (MAIN, "pmem", "emulated")


def turns(
    place: Place, sides: Sequence[str], cases: Sequence[Mapping[str, Any]], rounds: int
) -> Iterator[Trial]:
    """The order of the sides rotates with every case and round."""
    for number in range(rounds):
        for offset, case in enumerate(cases):
            for side in rotated(sides, number + offset):
                yield Trial(place, side, number, case)
