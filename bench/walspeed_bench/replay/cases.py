"""The cases of `walspeed-bench replay`, and the goal of each."""

from dataclasses import dataclass, field, replace
from typing import Literal

from walspeed_harness.cluster import Settings

from ..common.media import Medium
from ..common.stats import NEVER_SLOWER, Goal
from . import workloads
from .workloads import Workload

DEFAULT = "stock"
TUNED = "tuned"
SERIAL = "serial"  # walspeed, replaying as a standby does
SERIAL_SETTINGS: Settings = {"walspeed.restart": "serial"}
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
    caps: tuple[int, int] | None = None  # the simulated disk's requests, and MB, a second
    commits: int = 100  # how many count as the first
    followed: bool = False  # by a synchronous standby, a logical consumer and an archiver

    @property
    def medium(self) -> Medium:
        return Medium.SIMULATED if self.cold else Medium.MACHINE


# The fields of a run that give a time since the launch.
Moment = Literal["seconds", "first_commit_seconds", "first_commits_seconds", "caught_up_seconds"]


@dataclass(frozen=True)
class Milestone:
    """Its goal bounds the time of the faster rival divided by walspeed's."""

    moment: Moment
    goal: Goal | None = None
    against_serial: bool = False  # instead of the case's rivals


@dataclass(frozen=True)
class RecoveryCase:
    """Its goal is that of a milestone at the first connection."""

    name: str
    description: str
    recovery: Recovery
    goal: Goal | None
    rivals: tuple[str, ...] = (DEFAULT, TUNED)
    walspeed_settings: Settings = field(default_factory=dict)
    milestones: tuple[Milestone, ...] = (Milestone("first_commit_seconds"),)


@dataclass(frozen=True)
class ThroughputCase:
    """Its goal bounds walspeed's commits so far divided by a rival's, at the worst moment."""

    name: str
    description: str
    recovery: Recovery
    goal: Goal
    rivals: tuple[str, ...] = (DEFAULT, TUNED)


@dataclass(frozen=True)
class MemoryCase:
    """Its goal bounds walspeed's peak less default stock's, in MB."""

    name: str
    description: str
    recovery: Recovery
    goal: Goal


@dataclass(frozen=True)
class GrowthCase:
    """Its goals bound walspeed's ratio of each time, and the large run's extra memory in MB."""

    name: str
    description: str
    small: Recovery
    large: Recovery
    goal: Goal
    memory_goal: Goal
    walspeed_settings: Settings = field(default_factory=dict)
    memory_beyond_stock: bool = False  # on the large WAL, and not beyond the small run's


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


Case = RecoveryCase | ThroughputCase | MemoryCase | GrowthCase | LagCase | IdleCase

CACHED = Recovery(workloads.TRANSFERS, "2GB", commits=2000)
EVICTING = Recovery(workloads.TRANSFERS, commits=2000)
COLD_VOLUME = Recovery(workloads.COLD_IMAGES, "256MB", cold=True, caps=(3000, 125), commits=1000)
_COLD = Recovery(workloads.COLD_TRANSFERS, "256MB", cold=True)
_BULK = Recovery(workloads.BULK)
_EXTRA_MEMORY_MB = Goal("<=", 64)
_NO_LATER = Goal(">=", 1)
_LEAST_RESTART_MEMORY_MB = 64  # the default of walspeed.restart_memory, with few buffers


def _never_later(name: str, description: str, recovery: Recovery) -> RecoveryCase:
    """A case whose WAL might suit the restart by page less than it suits serial replay."""
    milestones = (
        Milestone("first_commit_seconds"),
        Milestone("seconds", NEVER_SLOWER, against_serial=True),
        Milestone("first_commit_seconds", NEVER_SLOWER, against_serial=True),
    )
    return RecoveryCase(name, description, recovery, NEVER_SLOWER, milestones=milestones)


CASES: tuple[Case, ...] = (
    RecoveryCase(
        "cached",
        "600,000 transfers at scale 20, 2 GB of buffers",
        CACHED,
        Goal(">=", 5),
        milestones=(
            Milestone("first_commit_seconds", Goal(">=", 4)),
            Milestone("first_commits_seconds", Goal(">=", 3)),
        ),
    ),
    RecoveryCase(
        "evicting",
        "the same with 128 MB of buffers",
        EVICTING,
        Goal(">=", 1.7),
        milestones=(
            Milestone("first_commit_seconds", Goal(">=", 6)),
            Milestone("first_commits_seconds"),
        ),
    ),
    RecoveryCase(
        "production",
        "200,000 transfers, with a synchronous standby, a logical consumer and an archiver",
        Recovery(workloads.PRODUCTION, "1GB", commits=2000, followed=True),
        _NO_LATER,
        milestones=(
            Milestone("first_commit_seconds", _NO_LATER),
            Milestone("first_commits_seconds", _NO_LATER),
        ),
    ),
    RecoveryCase(
        "parallel",
        "cached, with every page rebuilt before the server opens",
        CACHED,
        None,
        rivals=(DEFAULT,),
        walspeed_settings={"walspeed.restart": "parallel"},
        milestones=(Milestone("seconds", against_serial=True),),
    ),
    ThroughputCase(
        "first-minute", "cached, with clients for a minute from the launch", CACHED, Goal(">=", 1)
    ),
    RecoveryCase(
        "cold",
        "serial replay of 100,000 transfers at scale 50, uncached on the 1 ms disk",
        _COLD,
        Goal(">=", 1.5),
        walspeed_settings=SERIAL_SETTINGS,
    ),
    RecoveryCase(
        "cold-direct",
        "the same under direct I/O, against tuned, buffered stock",
        _COLD,
        Goal(">=", 1),
        rivals=(TUNED,),
        walspeed_settings={**SERIAL_SETTINGS, "debug_io_direct": "data"},
    ),
    RecoveryCase(
        "cold-volume",
        "those transfers with page images, uncached at 3,000 IOPS and 125 MB/s",
        COLD_VOLUME,
        None,
        milestones=(
            Milestone("first_commit_seconds", Goal(">=", 2)),
            Milestone("first_commits_seconds"),
        ),
    ),
    _never_later("bulk", "a million rows by COPY, and a million by INSERT", _BULK),
    _never_later("indexes", "120,000 rows in eight indexes", Recovery(workloads.INDEXES)),
    _never_later(
        "ddl",
        "1,000 tables created, altered, truncated and mostly dropped",
        Recovery(workloads.DDL),
    ),
    _never_later("files", "50,000 small tables, 2,000 of them changed", Recovery(workloads.FILES)),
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
    MemoryCase("memory/cached", "peak memory beyond stock's, in MB", CACHED, _EXTRA_MEMORY_MB),
    MemoryCase("memory/evicting", "peak memory beyond stock's, in MB", EVICTING, _EXTRA_MEMORY_MB),
    GrowthCase(
        "tenfold",
        "the time and memory of ten times the WAL, under serial replay",
        # Buffers that either run fills, so that any further memory is due to the WAL.
        Recovery(workloads.ONEFOLD, "64MB"),
        Recovery(workloads.TENFOLD, "64MB"),
        Goal("<=", 11),
        memory_goal=Goal("<=", 8),
        walspeed_settings=SERIAL_SETTINGS,
    ),
    GrowthCase(
        "tenfold-images",
        "the same with page images, under an instant restart",
        # Too few buffers for either run, so that both write their pages as they rebuild them.
        Recovery(workloads.TENTH_OF_TRANSFERS, "16MB"),
        Recovery(workloads.TRANSFERS, "16MB"),
        Goal("<=", 11),
        memory_goal=Goal("<=", _LEAST_RESTART_MEMORY_MB + _EXTRA_MEMORY_MB.bound),
        memory_beyond_stock=True,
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
        case RecoveryCase() | ThroughputCase() | MemoryCase():
            return [case.recovery.workload]
        case GrowthCase():
            return [case.small.workload, case.large.workload]
        case LagCase() | IdleCase():
            return [case.workload]


def needs_simulated_disk(case: Case) -> bool:
    return isinstance(case, LagCase | IdleCase) or (
        isinstance(case, RecoveryCase | ThroughputCase) and case.recovery.cold
    )
