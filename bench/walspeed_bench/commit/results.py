"""Verdicts from raw runs. The fields of these classes are the JSON schema."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median

from ..common.header import STOCK, Header
from ..common.media import Medium
from ..common.results import Comparison, Skipped, compare
from ..common.stats import Goal, Spread, paired_difference
from .cases import LEVEL_WITH_BEST_DELAY, WAL_VOLUME, LoadCase, MemoryCase, ScalingCase
from .runs import Run
from .scaling import Sample

LIMIT = "limit"


@dataclass(frozen=True)
class LoadResult:
    kind: str = field(default="load", init=False)
    name: str
    description: str
    medium: str
    clients: int
    default: Comparison
    best_commit_delay: Comparison | None
    wal_per_commit: Comparison
    runs: list[Run]  # in the order that they ran
    ring_medium: str | None
    emulated: bool
    others: list[Comparison]
    write_latencies_us: list[float]  # of the disk alone, in each round


@dataclass(frozen=True)
class MemoryResult:
    kind: str = field(default="memory", init=False)
    name: str
    description: str
    stock_mb: int
    walspeed_mb: int
    goal: Goal
    met: bool


@dataclass(frozen=True)
class ScalingResult:
    kind: str = field(default="scaling", init=False)
    name: str
    description: str
    medium: str
    emulated: bool
    setting: str
    sizes_mb: tuple[int, int]
    unit: str
    small: float
    large: float
    difference: Spread
    goal: Goal
    met: bool
    runs: list[Sample]  # in the order that they ran


Result = LoadResult | MemoryResult | ScalingResult | Skipped


@dataclass(frozen=True)
class Report(Header):
    cases: list[Result]


def judge_load(
    case: LoadCase, runs: Sequence[Run], write_latencies_us: Sequence[float] = ()
) -> LoadResult:
    values: dict[str, list[float]] = {}
    wal_bytes: dict[str, list[float]] = {}
    for run in sorted(runs, key=lambda run: run.round):
        values.setdefault(run.side, []).append(run.value)
        wal_bytes.setdefault(run.side, []).append(run.wal_bytes / run.transactions)

    unit = case.metric.value
    delayed = [side for side in values if side.startswith("commit_delay=")]
    best = max(delayed, key=lambda side: median(values[side]), default=None)
    others = []
    if case.rival:
        others.append(compare(values, case.rival.name, unit, case.rival.goal))
    if case.limit_goal:
        values[LIMIT] = [case.clients * 1e6 / latency for latency in write_latencies_us]
        others.append(compare(values, LIMIT, unit, case.limit_goal))
    return LoadResult(
        name=case.name,
        description=case.description,
        medium=case.medium.value,
        clients=case.clients,
        default=compare(values, STOCK, unit, case.goal),
        best_commit_delay=compare(values, best, unit, LEVEL_WITH_BEST_DELAY) if best else None,
        wal_per_commit=compare(wal_bytes, STOCK, "bytes", WAL_VOLUME),
        runs=list(runs),
        ring_medium=case.ring.value if case.ring else None,
        emulated=Medium.EMULATED in case.media,
        others=others,
        write_latencies_us=list(write_latencies_us),
    )


def judge_scaling(case: ScalingCase, runs: Sequence[Sample]) -> ScalingResult:
    in_order = sorted(runs, key=lambda run: run.round)
    small, large = ([r.value for r in in_order if r.size_mb == size] for size in case.sizes_mb)
    difference = paired_difference(large, small)
    return ScalingResult(
        name=case.name,
        description=case.description,
        medium=case.medium.value,
        emulated=case.medium is Medium.EMULATED,
        setting=case.setting,
        sizes_mb=case.sizes_mb,
        unit=case.cost.value,
        small=median(small),
        large=median(large),
        difference=difference,
        goal=case.goal,
        met=case.goal.met_by(difference.median),
        runs=list(runs),
    )


def judge_memory(case: MemoryCase, stock_mb: int, walspeed_mb: int) -> MemoryResult:
    met = case.goal.met_by(walspeed_mb - stock_mb)
    return MemoryResult(case.name, case.description, stock_mb, walspeed_mb, case.goal, met)
