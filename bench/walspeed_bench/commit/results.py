"""Verdicts from raw runs. The fields of these classes are the JSON schema."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from statistics import median

from ..common.header import STOCK, WALSPEED, Header
from ..common.media import Medium
from ..common.results import Comparison, Skipped, compare
from ..common.stats import Goal, Spread, paired_difference
from .cases import ABOVE_BEST_DELAY, WAL_VOLUME, LoadCase, MemoryCase, Metric, ScalingCase
from .conditions import Volume
from .runs import Run
from .scaling import Sample
from .usage import Usage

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
    rounds: int
    volume: Volume | None
    usage_per_commit: dict[str, dict[str, float]]  # medians, by the field of Usage and the side
    writes_per_commit: Comparison | None
    commits: Comparison | None  # where the case's own figure is not of the commits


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
    max_rounds: int
    precision_percent: int
    warm_up: int | None


def _by_side(runs: Sequence[Run], figure: Callable[[Run], float]) -> dict[str, list[float]]:
    found: dict[str, list[float]] = {}
    for run in sorted(runs, key=lambda run: run.round):
        found.setdefault(run.side, []).append(figure(run))
    return found


def _per_commit(runs: Sequence[Run], name: str) -> dict[str, list[float]]:
    """That field of Usage. It is empty unless every run has the figure."""
    if any(run.usage is None or getattr(run.usage, name) is None for run in runs):
        return {}
    return _by_side(runs, lambda run: getattr(run.usage, name) / run.transactions)


def judge_load(
    case: LoadCase, runs: Sequence[Run], write_latencies_us: Sequence[float] = ()
) -> LoadResult:
    values = _by_side(runs, lambda run: run.value)
    wal_bytes = _by_side(runs, lambda run: run.wal_bytes / run.transactions)
    used = {each.name: found for each in fields(Usage) if (found := _per_commit(runs, each.name))}
    writes = commits = None
    if "device_writes" in used and all(used["device_writes"][STOCK]):
        writes = compare(used["device_writes"], STOCK, "writes", case.writes_goal)
    if case.metric is Metric.NEIGHBOUR:
        commits = compare(_by_side(runs, lambda run: run.tps), STOCK, Metric.TPS.value, None)

    unit = case.metric.value
    delayed = [side for side in values if side.startswith("commit_delay=")]
    best = max(delayed, key=lambda side: median(values[side]), default=None)
    above_best = None if case.replication else ABOVE_BEST_DELAY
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
        best_commit_delay=compare(values, best, unit, above_best) if best else None,
        wal_per_commit=compare(wal_bytes, STOCK, "bytes", WAL_VOLUME),
        runs=list(runs),
        ring_medium=case.ring.value if case.ring else None,
        emulated=Medium.EMULATED in case.media,
        others=others,
        write_latencies_us=list(write_latencies_us),
        rounds=len(values[WALSPEED]),
        volume=case.volume,
        usage_per_commit={
            name: {side: median(figures) for side, figures in sides.items()}
            for name, sides in used.items()
        },
        writes_per_commit=writes,
        commits=commits,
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
