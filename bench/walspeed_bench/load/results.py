"""The results of `walspeed-bench load`. The fields of these classes are the JSON schema."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median

from ..common.counters import Counters
from ..common.header import Header
from ..common.results import Comparison, Skipped, compare
from .cases import ALWAYS_SYNC, ALWAYS_WAL, BETTER_BRANCH, BulkCase


@dataclass(frozen=True)
class BulkRun:
    side: str
    round: int
    value: float  # in the case's unit
    loads: int
    seconds: float
    commit_seconds: float  # the part of that time spent in COMMIT
    wal_bytes: int
    counters: Counters | None


@dataclass(frozen=True)
class BulkResult:
    kind: str = field(default="bulk", init=False)
    name: str
    description: str
    medium: str
    comparisons: list[Comparison]
    runs: list[BulkRun]  # in the order that they ran


@dataclass(frozen=True)
class BulkReport(Header):
    cases: list[BulkResult | Skipped]


def judge(case: BulkCase, runs: Sequence[BulkRun]) -> BulkResult:
    values: dict[str, list[float]] = {}
    for run in sorted(runs, key=lambda run: run.round):
        values.setdefault(run.side, []).append(run.value)

    def side_of(name: str) -> str:
        if name != BETTER_BRANCH:
            return name
        return max(ALWAYS_WAL, ALWAYS_SYNC, key=lambda side: median(values[side]))

    found = [compare(values, side_of(name), case.unit, goal) for name, goal in case.goals.items()]
    return BulkResult(case.name, case.description, case.medium.value, found, list(runs))
