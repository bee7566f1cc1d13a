"""The cases of `walspeed-bench commit`, and the goal of each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import Literal

from ..common import workloads
from ..common.cases import select_among
from ..common.media import Medium
from ..common.readers import Reader
from ..common.stats import NEVER_SLOWER, Goal
from ..common.workloads import COPY, COPY_ROWS, GROWTH, INSERTS, TPCB, TPCB_SCALE, Workload
from .conditions import BUSY_MS, IOPS_500, IOPS_3000, MBPS_30, STALL_MS, Upset, Volume
from .replication import Replication


class Metric(Enum):
    """What is compared. The value is its unit."""

    TPS = "commits/s"
    ROWS = "rows/s"
    MEAN_LATENCY = "ms mean"
    WORST_LATENCY = "ms worst"
    DELIVERY = "s"  # from the first commit until the readers have all the WAL
    NEIGHBOUR = "reads/s"  # of another program on the same volume


class Cost(Enum):
    """What must not grow with a setting. The value is its unit."""

    STARTUP = "s"
    PRIVATE_MEMORY = "kB"


@dataclass(frozen=True)
class Rival:
    """A third side. Its goal bounds walspeed's figure divided by this side's."""

    setting: str
    value: str
    goal: Goal | None
    patched: bool = False  # walspeed with that setting, rather than stock

    @property
    def name(self) -> str:
        return f"{self.setting.removeprefix('walspeed.')}={self.value}"


@dataclass(frozen=True)
class LoadCase:
    """A load of pgbench or sysbench. Its goal bounds walspeed's figure divided by stock's."""

    name: str
    description: str
    workload: Workload
    medium: Medium  # of pg_wal
    clients: int
    goal: Goal | None
    metric: Metric = Metric.TPS
    rate: int | None = None
    standby: Literal["async", "sync"] | None = None
    commit_delays_us: tuple[int, ...] = ()  # stock also runs with each of these
    engine: str | None = None  # walspeed.engine, if not the default
    ring: Medium | None = None
    rival: Rival | None = None
    limit_goal: Goal | None = None  # for the share reached of clients / the disk's write latency
    volume: Volume | None = None  # for the simulated medium, as is an upset
    upset: Upset | None = None
    readers: tuple[Reader, ...] = ()
    writes_goal: Goal | None = None  # for the device writes a commit, divided by stock's
    replication: Replication | None = None

    @property
    def media(self) -> list[Medium]:
        return [medium for medium in Medium if medium in (self.medium, self.ring)]

    @property
    def needs_sysbench(self) -> bool:
        return self.workload.sysbench_test is not None or self.metric is Metric.NEIGHBOUR


@dataclass(frozen=True)
class MemoryCase:
    """Its goal bounds walspeed's shared memory less stock's, in MB."""

    name: str
    description: str
    goal: Goal
    engine: str | None = None


@dataclass(frozen=True)
class ScalingCase:
    """Walspeed alone. Its goal bounds the cost at the larger size less that at the smaller."""

    name: str
    description: str
    engine: str
    medium: Medium  # of pg_wal and the ring
    cost: Cost
    setting: str
    sizes_mb: tuple[int, int]
    goal: Goal
    crash: bool = False


Case = LoadCase | MemoryCase | ScalingCase

ABOVE_BEST_DELAY = Goal(">=", 1.1)
LEVEL = Goal(">=", 1.0)
NO_HARM = Goal(">=", 0.95)
WAL_VOLUME = Goal("<=", 1.3)
COMMIT_DELAYS_US = (100, 300, 600)

NEAR_ASYNCHRONOUS = Rival("synchronous_commit", "off", Goal(">=", 0.95))
NO_PREALLOCATION = Rival("walspeed.preallocate", "0", None, patched=True)

_DISKS = (Medium.SIMULATED, Medium.MACHINE)
_RING_MEDIA = (Medium.EMULATED, Medium.MACHINE)
_INSERT_GOALS = {
    Medium.SIMULATED: {4: 1.8, 8: 1.6, 16: 1.6},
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


def _simulated(
    name: str, what: str, workload: Workload, volume: Volume | None, clients: int, goal: Goal
) -> LoadCase:
    name = f"{name}/{volume.name if volume else Medium.SIMULATED.value}/{clients}"
    return LoadCase(name, what, workload, Medium.SIMULATED, clients, goal, volume=volume)


def _write_only(volume: Volume | None, bound: float) -> LoadCase:
    what, goal = "sysbench's oltp_write_only", Goal(">=", bound)
    return _simulated("write-only", what, workloads.OLTP_WRITE_ONLY, volume, 8, goal)


def _logical() -> LoadCase:
    what, goal = "oltp_write_only, with an archiver and logical decoding", Goal(">=", 1.2)
    case = _simulated("logical", what, workloads.OLTP_WRITE_ONLY, None, 8, goal)
    return replace(case, readers=(Reader.ARCHIVER, Reader.LOGICAL))


def _oltp_rate(name: str, workload: Workload, rate: int, bound: float) -> LoadCase:
    what = f"mean latency of {workload.sysbench_test} at {rate:,} a second"
    case = _simulated(name, what, workload, IOPS_3000, 16, Goal("<=", bound))
    return replace(case, metric=Metric.MEAN_LATENCY, rate=rate)


def _neighbour() -> LoadCase:
    what = "another program's random reads, beside single-row inserts"
    case = _simulated("neighbour", what, INSERTS, IOPS_3000, 8, NO_HARM)
    return replace(case, metric=Metric.NEIGHBOUR)


def _delivery(verb: str, reader: Reader) -> LoadCase:
    what, goal = f"seconds to write and {verb} WAL", Goal("<=", 1 / NO_HARM.bound)
    case = _simulated(verb, what, workloads.BATCHES, MBPS_30, 4, goal)
    return replace(case, metric=Metric.DELIVERY, readers=(reader,))


def _upset(upset: Upset, what: str, workload: Workload, goal: Goal) -> LoadCase:
    return replace(_simulated(upset.value, what, workload, None, 4, goal), upset=upset)


def _production() -> list[LoadCase]:
    """Caps, readers of WAL and slow spells, which servers in production have."""
    small = "single-row inserts"
    busy = f"inserts after a start during which each write took {BUSY_MS} ms"
    stalled = f"200 small commits after the first one's write stalled for {STALL_MS:,} ms"
    return [
        _simulated("inserts", small, INSERTS, IOPS_3000, 4, Goal(">=", 1.7)),
        _simulated("rows2k", "inserts of 2 kB", workloads.ROWS_2K, IOPS_3000, 16, Goal(">=", 1.35)),
        replace(_write_only(IOPS_3000, 1.3), writes_goal=Goal("<=", 2)),
        _oltp_rate("rate-write-only", workloads.OLTP_WRITE_ONLY, 1000, 0.8),
        _oltp_rate("rate-insert", workloads.OLTP_INSERT, 1500, 0.72),
        _neighbour(),
        _simulated("inserts", small, INSERTS, IOPS_500, 8, NO_HARM),
        _delivery("archive", Reader.ARCHIVER),
        _delivery("stream", Reader.PHYSICAL),
        _write_only(None, 1.2),
        _logical(),
        _upset(Upset.BUSY_START, busy, INSERTS, Goal(">=", _INSERT_GOALS[Medium.SIMULATED][4])),
        _upset(Upset.STALL, stalled, workloads.FIRST_COMMITS, NO_HARM),
    ]


def _synchronous(prefix: str, usual: Replication, goals: dict[int, float]) -> list[LoadCase]:
    """Each node has a simulated disk of its own."""

    def case(
        name: str,
        what: str,
        setup: Replication = usual,
        workload: Workload = INSERTS,
        clients: int = 4,
    ) -> LoadCase:
        plain = _simulated(f"{prefix}/{name}", what, workload, None, clients, NEVER_SLOWER)
        return replace(plain, replication=setup)

    what = "single-row inserts, with a synchronous standby"
    inserts = [
        replace(
            case("inserts", what, clients=clients),
            goal=Goal(">=", bound),
            commit_delays_us=COMMIT_DELAYS_US if clients > 1 else (),
        )
        for clients, bound in goals.items()
    ]
    rate = case("rate", "mean latency at 1,000 inserts a second", clients=16)
    slow, fast, two = (replace(usual, latencies_us=us) for us in [(3000,), (200,), (1000, 1000)])
    return [
        *inserts,
        case("write-only", "sysbench's oltp_write_only", usual, workloads.OLTP_WRITE_ONLY, 8),
        replace(rate, metric=Metric.MEAN_LATENCY, rate=1000, goal=_fixed_rate(rate.medium).goal),
        case("slow-standby", "the standby's disk takes 3 ms", slow),
        case("fast-standby", "the standby's disk takes 0.2 ms", fast),
        case("quorum", "two standbys under ANY 1", two),
        case("distant", "a round trip of 1 ms", replace(usual, round_trip_us=1000)),
    ]


def _replication() -> list[LoadCase]:
    def other_standby(name: str, what: str, setup: Replication) -> LoadCase:
        case = _simulated(f"sync/{name}", what, INSERTS, None, 4, Goal(">=", 1.25))
        return replace(case, replication=setup)

    early = _synchronous("early", Replication(ring=True, early=True), {1: 1.7, 4: 2, 16: 1.7})
    return [
        *_synchronous("sync", Replication(), {1: NEVER_SLOWER.bound, 4: 1.25, 16: 1.2}),
        other_standby("stock-standby", "the standby is stock", Replication(stock_standby=True)),
        other_standby("ring-standby", "the standby has a ring", Replication(ring=True)),
        *(replace(case, engine="ring", ring=case.medium) for case in early),
    ]


def _under(engine: str, case: LoadCase) -> LoadCase:
    """The case for that engine. A ring goes on the same medium as pg_wal."""
    ring = case.medium if engine == "ring" else None
    return replace(case, name=f"{engine}/{case.name}", engine=engine, ring=ring)


def _emulated(engine: str) -> list[LoadCase]:
    def case(workload: Workload, what: str, goal: Goal | None, rival: Rival | None) -> LoadCase:
        name = f"{workload.name}/{Medium.EMULATED.value}/8"
        return _under(engine, LoadCase(name, what, workload, Medium.EMULATED, 8, goal, rival=rival))

    return [
        case(workloads.ROWS_24, "inserts of 24 bytes", Goal(">=", 1.1), NEAR_ASYNCHRONOUS),
        case(workloads.ROWS_328, "inserts of 328 bytes", Goal(">=", 1.1), NEAR_ASYNCHRONOUS),
        case(workloads.ROWS_8K, "inserts of 8 kB", LEVEL, None),
        case(TPCB, f"TPC-B at scale {TPCB_SCALE}", LEVEL, NEAR_ASYNCHRONOUS),
    ]


def _preallocation() -> list[LoadCase]:
    worst = replace(_growth(Medium.EMULATED), goal=None, rival=NO_PREALLOCATION)
    throughput = replace(
        worst,
        name=f"preallocate/{Medium.EMULATED.value}/8",
        description="8 kB commits while pg_wal grows",
        workload=workloads.LONG_GROWTH,
        clients=8,
        metric=Metric.TPS,
    )
    return [_under("mapped", case) for case in (throughput, worst)]


def _block_ring() -> list[LoadCase]:
    def inserts(medium: Medium, clients: int, limit_goal: Goal | None = None) -> LoadCase:
        name, what = f"inserts/{medium.value}/{clients}", "single-row inserts"
        return LoadCase(name, what, INSERTS, medium, clients, NEVER_SLOWER, limit_goal=limit_goal)

    cases = [
        replace(_fixed_rate(Medium.SIMULATED), goal=Goal("<=", 0.75)),
        inserts(Medium.SIMULATED, 1),
        inserts(Medium.SIMULATED, 4, limit_goal=Goal(">=", 0.85)),
        inserts(Medium.SIMULATED, 16),
        inserts(Medium.SIMULATED, 64),
        inserts(Medium.MACHINE, 8),
        _copy(Medium.SIMULATED),
    ]
    return [_under("ring", case) for case in cases]


def _ring_standby() -> LoadCase:
    name = f"ring/standby-sync/{Medium.EMULATED.value}+{Medium.SIMULATED.value}/8"
    case = _standby(Medium.SIMULATED, "sync")
    return replace(case, name=name, goal=None, engine="ring", ring=Medium.EMULATED)


def _startup(medium: Medium, crash: bool) -> ScalingCase:
    name = f"ring/startup{'-crash' if crash else ''}/{medium.value}"
    what = f"seconds added to a start {'after a crash ' if crash else ''}by a 10 GB ring"
    setting, sizes_mb = "walspeed.ring_size", (16, 10240)
    return ScalingCase(
        name, what, "ring", medium, Cost.STARTUP, setting, sizes_mb, Goal("<=", 1), crash
    )


def _startup_preallocating(engine: str) -> ScalingCase:
    name = f"{engine}/startup-preallocate/{Medium.EMULATED.value}"
    what = "seconds added to a start by 10 GB of preallocation"
    setting, sizes_mb = "walspeed.preallocate", (0, 10240)
    return ScalingCase(
        name, what, engine, Medium.EMULATED, Cost.STARTUP, setting, sizes_mb, Goal("<=", 1)
    )


def _private_memory(medium: Medium) -> ScalingCase:
    name, what = f"ring/private-memory/{medium.value}", "kB added to a backend by a 1 GB ring"
    # Room for the page tables of a fixed few mappings, but not for those of the whole ring.
    setting, sizes_mb, goal = "walspeed.ring_size", (16, 1024), Goal("<=", 256)
    return ScalingCase(name, what, "ring", medium, Cost.PRIVATE_MEMORY, setting, sizes_mb, goal)


def _shared_memory(engine: str | None = None) -> MemoryCase:
    name = f"{engine}/memory" if engine else "memory"
    return MemoryCase(name, "shared memory beyond stock's, in MB", Goal("<=", 16), engine)


CASES: tuple[Case, ...] = (
    *(_inserts(medium, clients) for medium in _DISKS for clients in (1, 4, 8, 16, 64)),
    *(_tpcb(clients) for clients in (4, 8)),
    *(_growth(medium) for medium in _DISKS),
    *(_fixed_rate(medium) for medium in _DISKS),
    *(_copy(medium) for medium in _DISKS),
    *(_standby(medium, "async") for medium in _DISKS),
    *(_standby(medium, "sync") for medium in _DISKS),
    *_production(),
    *_replication(),
    _stock_engine(Medium.MACHINE),
    _shared_memory(),
    *_emulated("mapped"),
    *_preallocation(),
    _startup_preallocating("mapped"),
    _shared_memory("mapped"),
    *_emulated("ring"),
    *_block_ring(),
    _ring_standby(),
    *(_startup(medium, crash) for medium in _RING_MEDIA for crash in (False, True)),
    _startup_preallocating("ring"),
    *(_private_memory(medium) for medium in _RING_MEDIA),
    _shared_memory("ring"),
)


def select(patterns: Sequence[str]) -> list[Case]:
    return select_among(CASES, patterns)
