"""Results that several commands report. The fields of these classes are part of the JSON schema."""

from dataclasses import dataclass, field
from statistics import median

from .header import WALSPEED
from .stats import Goal, Interval, Spread, paired_ratio, ratio_interval


@dataclass(frozen=True)
class Comparison:
    """Walspeed against one other side: both medians, and the per-round ratios."""

    against: str
    unit: str
    stock: float
    walspeed: float
    ratio: Spread
    goal: Goal | None
    met: bool | None
    interval: Interval | None


@dataclass(frozen=True)
class Skipped:
    kind: str = field(default="skipped", init=False)
    name: str
    reason: str


def compare(
    values: dict[str, list[float]], against: str, unit: str, goal: Goal | None
) -> Comparison:
    ours, theirs = values[WALSPEED], values[against]
    ratio = paired_ratio(ours, theirs)
    met = goal.met_by(ratio.median) if goal else None
    interval = ratio_interval(ours, theirs)
    return Comparison(against, unit, median(theirs), median(ours), ratio, goal, met, interval)
