"""The cases of `walspeed-bench replay`, and the goal of each."""

from dataclasses import dataclass, field, replace

from walspeed_harness.cluster import Settings

from ..common.media import Medium
from ..common.stats import NEVER_SLOWER, Goal
from . import workloads
from .workloads import Workload

DEFAULT = "stock"
TUNED = "tuned"
TUNED_SETTINGS: Settings = {
    "maintenance_io_concurrency": 256,
    "wal_decode_buffer_size": "16MB",
    "bgwriter_delay": "10ms",
    "bgwriter_lru_maxpages": 1000,
    "bgwriter_lru_multiplier": 10,
    "recovery_init_sync_method": "syncfs",
}


@dataclass(frozen=True)
class Recovery:
    """A crashed cluster, and the conditions in which it is started."""

    workload: Workload
    shared_buffers: str = "128MB"
    cold: bool = False  # all on the simulated disk, and nothing in the page cache
    archive_latency_s: float | None = None  # WAL comes from a restore_command this slow

    @property
    def medium(self) -> Medium:
        return Medium.SIMULATED if self.cold else Medium.MACHINE


@dataclass(frozen=True)
class RecoveryCase:
    """Its goal bounds the time of the faster rival divided by walspeed's."""

    name: str
    description: str
    recovery: Recovery
    goal: Goal | None
    rivals: tuple[str, ...] = (DEFAULT, TUNED)
    walspeed_settings: Settings = field(default_factory=dict)


@dataclass(frozen=True)
class MemoryCase:
    """Its goal bounds walspeed's peak less default stock's, in MB."""

    name: str
    description: str
    recovery: Recovery
    goal: Goal


@dataclass(frozen=True)
class GrowthCase:
    """Walspeed alone. Its goals bound the ratio of the times, and the difference in MB."""

    name: str
    description: str
    small: Recovery
    large: Recovery
    goal: Goal
    memory_goal: Goal


@dataclass(frozen=True)
class LagCase:
    """Its goal bounds the worst lag of walspeed's standby, in seconds."""

    name: str
    description: str
    workload: Workload
    rate: int  # transactions a second
    goal: Goal


@dataclass(frozen=True)
class IdleCase:
    """Its goal bounds the latency with walspeed's standby divided by that with stock's."""

    name: str
    description: str
    workload: Workload
    goal: Goal


Case = RecoveryCase | MemoryCase | GrowthCase | LagCase | IdleCase

_CACHED = Recovery(workloads.TRANSFERS, "2GB")
_EVICTING = Recovery(workloads.TRANSFERS)
_COLD = Recovery(workloads.COLD_TRANSFERS, "256MB", cold=True)
_BULK = Recovery(workloads.BULK)
_EXTRA_MEMORY_MB = Goal("<=", 64)

CASES: tuple[Case, ...] = (
    RecoveryCase(
        "cached", "600,000 transfers at scale 20, 2 GB of buffers", _CACHED, Goal(">=", 2)
    ),
    RecoveryCase("evicting", "the same with 128 MB of buffers", _EVICTING, Goal(">=", 1.7)),
    RecoveryCase(
        "cold", "100,000 transfers at scale 50, uncached on the 1 ms disk", _COLD, Goal(">=", 1.3)
    ),
    RecoveryCase(
        "cold-direct",
        "the same under direct I/O, against tuned, buffered stock",
        _COLD,
        Goal(">=", 1),
        rivals=(TUNED,),
        walspeed_settings={"debug_io_direct": "data"},
    ),
    RecoveryCase("bulk", "a million rows by COPY, and a million by INSERT", _BULK, NEVER_SLOWER),
    RecoveryCase(
        "indexes", "120,000 rows in eight indexes", Recovery(workloads.INDEXES), NEVER_SLOWER
    ),
    RecoveryCase(
        "ddl",
        "1,000 tables created, altered, truncated and mostly dropped",
        Recovery(workloads.DDL),
        NEVER_SLOWER,
    ),
    RecoveryCase(
        "files",
        "50,000 small tables, 2,000 of them changed",
        Recovery(workloads.FILES),
        NEVER_SLOWER,
    ),
    LagCase(
        "standby/lag",
        "the worst lag of a standby on the 1 ms disk, in seconds",
        workloads.LARGE_BANK,
        rate=7000,
        goal=Goal("<=", 1),
    ),
    IdleCase(
        "standby/idle",
        "the latency of remote_apply with an idle standby on the 1 ms disk",
        workloads.SMALL_BANK,
        Goal("<=", 1 / NEVER_SLOWER.bound),
    ),
    MemoryCase("memory/cached", "peak memory beyond stock's, in MB", _CACHED, _EXTRA_MEMORY_MB),
    MemoryCase("memory/evicting", "peak memory beyond stock's, in MB", _EVICTING, _EXTRA_MEMORY_MB),
    GrowthCase(
        "tenfold",
        "the time and memory of ten times the WAL",
        # Buffers that either run fills, so that any further memory is due to the WAL.
        Recovery(workloads.ONEFOLD, "64MB"),
        Recovery(workloads.TENFOLD, "64MB"),
        Goal("<=", 11),
        memory_goal=Goal("<=", 8),
    ),
    RecoveryCase(
        "archive",
        "bulk's WAL from a restore_command that takes 0.2 s, four more at once",
        replace(_BULK, archive_latency_s=0.2),
        None,
        rivals=(DEFAULT,),
        walspeed_settings={"walspeed.restore_ahead": 4},
    ),
)


def workloads_of(case: Case) -> list[Workload]:
    match case:
        case RecoveryCase() | MemoryCase():
            return [case.recovery.workload]
        case GrowthCase():
            return [case.small.workload, case.large.workload]
        case LagCase() | IdleCase():
            return [case.workload]


def needs_simulated_disk(case: Case) -> bool:
    return isinstance(case, LagCase | IdleCase) or (
        isinstance(case, RecoveryCase) and case.recovery.cold
    )
