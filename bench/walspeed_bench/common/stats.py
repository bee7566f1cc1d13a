"""The arithmetic of an interleaved comparison."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median, stdev
from typing import Literal, TypeVar

T = TypeVar("T")

# The 97.5th percentile of Student's t, by degrees of freedom.
_T = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776, 5: 2.571, 6: 2.447, 7: 2.365, 8: 2.306, 9: 2.262}
_T |= {10: 2.228, 12: 2.179, 14: 2.145, 16: 2.120, 19: 2.093, 24: 2.064, 29: 2.045, 60: 2.000}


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


@dataclass(frozen=True)
class Interval:
    """A geometric mean, and its 95% confidence interval."""

    mean: float
    low: float
    high: float

    def is_within(self, percent: float) -> bool:
        return self.high <= self.mean * (1 + percent / 100)


def ratio_interval(numerators: Sequence[float], denominators: Sequence[float]) -> Interval | None:
    """Student's interval for the logarithms of the rounds' ratios. One round gives none."""
    if len(numerators) < 2 or min(numerators) <= 0:
        return None
    logs = [math.log(above / below) for above, below in zip(numerators, denominators, strict=True)]
    # Between the rows of the table, the wider interval is the safe one.
    t = _T[max(freedom for freedom in _T if freedom < len(logs))]
    mean, margin = fmean(logs), t * stdev(logs) / math.sqrt(len(logs))
    return Interval(math.exp(mean), math.exp(mean - margin), math.exp(mean + margin))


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
