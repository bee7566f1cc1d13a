"""The arithmetic of an interleaved comparison."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Literal, TypeVar

T = TypeVar("T")


def rotated(items: Sequence[T], round_number: int) -> list[T]:
    """The order for one round. Each item takes each place in turn."""
    first = round_number % len(items)
    return [*items[first:], *items[:first]]


@dataclass(frozen=True)
class Spread:
    median: float
    min: float
    max: float


def paired_ratio(numerators: Sequence[float], denominators: Sequence[float]) -> Spread:
    """Divides round by round, so that a slow spell of the machine cancels out."""
    ratios = [above / below for above, below in zip(numerators, denominators, strict=True)]
    return Spread(median(ratios), min(ratios), max(ratios))


def paired_difference(minuends: Sequence[float], subtrahends: Sequence[float]) -> Spread:
    differences = [left - right for left, right in zip(minuends, subtrahends, strict=True)]
    return Spread(median(differences), min(differences), max(differences))


@dataclass(frozen=True)
class Goal:
    relation: Literal[">=", "<="]
    bound: float

    def met_by(self, value: float) -> bool:
        return value >= self.bound if self.relation == ">=" else value <= self.bound


NEVER_SLOWER = Goal(">=", 0.97)
