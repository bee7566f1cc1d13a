"""The cases of `walspeed-bench commit`, and the goal of each."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from fnmatch import fnmatchcase
from typing import Literal

from .errors import BenchError
from .stats import Goal
from .workloads import COPY, COPY_ROWS, GROWTH, INSERTS, TPCB, TPCB_SCALE, Workload


class Medium(Enum):
    """What holds pg_wal. The rest of the data directory is always on the machine's disk."""

    SIMULATED = "sim1ms"
    MACHINE = "disk"


class Metric(Enum):
    """What is compared. The value is its unit."""

    TPS = "commits/s"
    ROWS = "rows/s"
    MEAN_LATENCY = "ms mean"
    WORST_LATENCY = "ms worst"


@dataclass(frozen=True)
class LoadCase:
    """A pgbench load. Its goal bounds walspeed's figure divided by stock's."""

    name: str
    description: str
    workload: Workload
    medium: Medium
    clients: int
    goal: Goal
    metric: Metric = Metric.TPS
    rate: int | None = None
    standby: Literal["async", "sync"] | None = None
    commit_delays_us: tuple[int, ...] = ()  # stock also runs with each of these
    engine: str | None = None  # walspeed.engine, if not the default


@dataclass(frozen=True)
class MemoryCase:
    """Its goal bounds walspeed's shared memory less stock's, in MB."""

    name: str
    description: str
    goal: Goal


Case = LoadCase | MemoryCase

NEVER_SLOWER = Goal(">=", 0.97)
LEVEL_WITH_BEST_DELAY = Goal(">=", 1.0)
WAL_VOLUME = Goal("<=", 1.3)
COMMIT_DELAYS_US = (100, 300, 600)

_INSERT_GOALS = {
    Medium.SIMULATED: {4: 1.6, 8: 1.6, 16: 1.5},
    Medium.MACHINE: {4: 1.15, 8: 1.15, 16: 1.15},
}


def _inserts(medium: Medium, clients: int) -> LoadCase:
    bound = _INSERT_GOALS[medium].get(clients)
    delays = COMMIT_DELAYS_US if bound and medium is Medium.SIMULATED else ()
    return LoadCase(
        f"inserts/{medium.value}/{clients}",
        "single-row inserts" + (", also against stock's best commit_delay" if delays else ""),
        INSERTS,
        medium,
        clients,
        Goal(">=", bound) if bound else NEVER_SLOWER,
        commit_delays_us=delays,
    )


def _tpcb(clients: int) -> LoadCase:
    name, description = f"tpcb/{Medium.SIMULATED.value}/{clients}", f"TPC-B at scale {TPCB_SCALE}"
    return LoadCase(name, description, TPCB, Medium.SIMULATED, clients, Goal(">=", 1.3))


def _growth(medium: Medium) -> LoadCase:
    name, description = f"growth/{medium.value}/4", "the worst 8 kB commit while pg_wal grows"
    return LoadCase(name, description, GROWTH, medium, 4, Goal("<=", 0.25), Metric.WORST_LATENCY)


def _fixed_rate(medium: Medium) -> LoadCase:
    name, description = f"rate/{medium.value}/16", "mean latency at 2,000 inserts a second"
    goal = Goal("<=", 1 / NEVER_SLOWER.bound)
    return LoadCase(name, description, INSERTS, medium, 16, goal, Metric.MEAN_LATENCY, rate=2000)


def _copy(medium: Medium) -> LoadCase:
    name, description = f"copy/{medium.value}/1", f"COPY of {COPY_ROWS:,} rows a transaction"
    return LoadCase(name, description, COPY, medium, 1, NEVER_SLOWER, Metric.ROWS)


def _standby(medium: Medium, mode: Literal["async", "sync"]) -> LoadCase:
    name = f"standby-{mode}/{medium.value}/8"
    description = f"single-row inserts, with one {mode}hronous standby of the same build"
    return LoadCase(name, description, INSERTS, medium, 8, NEVER_SLOWER, standby=mode)


def _stock_engine(medium: Medium) -> LoadCase:
    name, description = f"engine-stock/{medium.value}/8", "inserts with walspeed.engine = stock"
    return LoadCase(name, description, INSERTS, medium, 8, NEVER_SLOWER, engine="stock")


CASES: tuple[Case, ...] = (
    *(_inserts(medium, clients) for medium in Medium for clients in (1, 4, 8, 16, 64)),
    *(_tpcb(clients) for clients in (4, 8)),
    *(_growth(medium) for medium in Medium),
    *(_fixed_rate(medium) for medium in Medium),
    *(_copy(medium) for medium in Medium),
    *(_standby(medium, "async") for medium in Medium),
    *(_standby(medium, "sync") for medium in Medium),
    _stock_engine(Medium.MACHINE),
    MemoryCase("memory", "shared memory beyond stock's, in MB", Goal("<=", 16)),
)


def select(patterns: Sequence[str]) -> list[Case]:
    """The cases that match any of the globs, or that lie under one, as in a directory."""

    def matches(case: Case, pattern: str) -> bool:
        return fnmatchcase(case.name, pattern) or fnmatchcase(case.name, f"{pattern}/*")

    for pattern in patterns:
        if not any(matches(case, pattern) for case in CASES):
            raise BenchError(f'no case matches "{pattern}": --list shows their names')
    return [case for case in CASES if not patterns or any(matches(case, p) for p in patterns)]
