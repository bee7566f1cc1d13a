"""Verdicts from raw runs. The fields of these classes are the JSON schema."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from statistics import median
from typing import Any, TypeVar

from ..common.header import WALSPEED, Header
from ..common.results import Skipped
from ..common.stats import Goal, Spread, paired_ratio
from .cases import (
    DEFAULT,
    SERIAL,
    GrowthCase,
    IdleCase,
    LagCase,
    MemoryCase,
    Milestone,
    Moment,
    RecoveryCase,
    ThroughputCase,
)
from .clients import Timeline
from .recovery import Run
from .standby import IdleRun, LagRun

R = TypeVar("R", Run, LagRun, IdleRun)

SMALL = "small"
LARGE = "large"
# A load that the primary fell further behind on was an easier one.
_RATE_KEPT = 0.95
_SAMPLES_A_SECOND = 10


@dataclass(frozen=True)
class Times:
    """The medians of one side."""

    seconds: float
    redo_seconds: float
    first_commit_seconds: float
    first_commits_seconds: float
    p99_ms: float
    caught_up_seconds: float | None
    catch_up_p99_ms: float | None
    serial_share: float | None


@dataclass(frozen=True)
class Reached:
    """The ratio of two sides' times to one moment."""

    moment: Moment
    against: str
    ratio: Spread
    goal: Goal | None
    met: bool | None


@dataclass(frozen=True)
class RecoveryResult:
    kind: str = field(default="recovery", init=False)
    name: str
    description: str
    sides: dict[str, Times]
    against: str  # the faster rival
    speedup: Spread
    redo_speedup: Spread  # against the rival whose redo is faster
    goal: Goal | None
    met: bool | None
    runs: list[Run]  # in the order that they ran
    first_commits: int  # how many count as the first
    milestones: list[Reached]


@dataclass(frozen=True)
class Lead:
    """How walspeed's commits so far stood to a rival's in one round, at the worst."""

    ratio: float
    seconds: float  # when the ratio was lowest
    margin: int  # the lowest difference, whenever that was


@dataclass(frozen=True)
class ThroughputResult:
    kind: str = field(default="throughput", init=False)
    name: str
    description: str
    first_seconds: int
    sides: dict[str, Times]
    against: str  # the rival that came closer
    ratio: Spread
    leads: list[Lead]  # over that rival, by round
    goal: Goal
    met: bool
    runs: list[Run]
    first_commits: int
    completed: list[list[int]]  # for each run, its commits by the end of each tenth of a second


@dataclass(frozen=True)
class MemoryResult:
    kind: str = field(default="memory", init=False)
    name: str
    description: str
    stock_mb: float
    walspeed_mb: float
    goal: Goal
    met: bool
    runs: list[Run]


@dataclass(frozen=True)
class GrowthResult:
    kind: str = field(default="growth", init=False)
    name: str
    description: str
    sides: dict[str, Times]
    wal_ratio: float
    ratio: Spread
    redo_ratio: Spread
    goal: Goal
    met: bool
    small_mb: float
    large_mb: float
    memory_goal: Goal
    memory_met: bool
    runs: list[Run]
    stock_mb: float | None  # on the large WAL, if the memory's goal is about that
    milestones: list[Reached]  # the large run's time divided by the small one's


@dataclass(frozen=True)
class LagResult:
    kind: str = field(default="lag", init=False)
    name: str
    description: str
    rate: int
    stock: Spread  # of each run's worst lag, in seconds
    walspeed: Spread
    goal: Goal
    met: bool | None  # None if the load was not the one that the goal is about
    inconclusive_because: str | None
    runs: list[LagRun]


@dataclass(frozen=True)
class IdleResult:
    kind: str = field(default="idle", init=False)
    name: str
    description: str
    stock_ms: float
    walspeed_ms: float
    ratio: Spread
    goal: Goal
    met: bool
    runs: list[IdleRun]


Result = (
    RecoveryResult
    | ThroughputResult
    | MemoryResult
    | GrowthResult
    | LagResult
    | IdleResult
    | Skipped
)


@dataclass(frozen=True)
class Report(Header):
    percent: int
    cases: list[Result]


def _by_side(runs: Sequence[R]) -> dict[str, list[R]]:
    sides: dict[str, list[R]] = {}
    for run in sorted(runs, key=lambda run: run.round):
        sides.setdefault(run.side, []).append(run)
    return sides


def _times(runs: Sequence[Run]) -> Times:
    def middle(name: str) -> Any:
        known = [value for run in runs if (value := getattr(run, name)) is not None]
        return median(known) if known else None

    return Times(*(middle(each.name) for each in fields(Times)))


def _ratio(above: Sequence[Run], below: Sequence[Run], moment: Moment) -> Spread:
    def reached(run: Run) -> float:
        # A server that stayed closed had caught up when it opened.
        return getattr(run, moment) or run.seconds

    return paired_ratio(list(map(reached, above)), list(map(reached, below)))


def _reached(moment: Moment, against: str, ratio: Spread, goal: Goal | None) -> Reached:
    return Reached(moment, against, ratio, goal, goal.met_by(ratio.median) if goal else None)


def _redo_ratio(above: Sequence[Run], below: Sequence[Run]) -> Spread:
    # The log's times are in milliseconds, so a tiny redo can take none.
    return paired_ratio(*([max(r.redo_seconds, 0.001) for r in runs] for runs in (above, below)))


def _peaks_mb(runs: Sequence[Run]) -> dict[str, float]:
    return {run.side: run.memory.total_mb for run in runs if run.memory}


def judge_recovery(case: RecoveryCase, runs: Sequence[Run], first_commits: int) -> RecoveryResult:
    sides = _by_side(runs)
    times = {side: _times(its_runs) for side, its_runs in sides.items()}

    def judge(milestone: Milestone) -> Reached:
        rivals = (SERIAL,) if milestone.against_serial else case.rivals
        against = min(rivals, key=lambda side: getattr(times[side], milestone.moment))
        ratio = _ratio(sides[against], sides[WALSPEED], milestone.moment)
        return _reached(milestone.moment, against, ratio, milestone.goal)

    connection = judge(Milestone("seconds", case.goal))
    redo_against = min(case.rivals, key=lambda side: times[side].redo_seconds)
    return RecoveryResult(
        name=case.name,
        description=case.description,
        sides=times,
        against=connection.against,
        speedup=connection.ratio,
        redo_speedup=_redo_ratio(sides[redo_against], sides[WALSPEED]),
        goal=case.goal,
        met=connection.met,
        runs=list(runs),
        first_commits=first_commits,
        milestones=[judge(milestone) for milestone in case.milestones],
    )


def worst_lead(ours: Timeline, theirs: Timeline, seconds: float) -> Lead:
    """A lead shrinks only when the rival commits, so those moments stand for all others."""
    # If the rival had not begun by then, its first commit is set against all that we made.
    counted = theirs.commits[: max(1, theirs.completed_by(seconds))]
    moments = [(ours.completed_by(end), count, end) for count, (end, _) in enumerate(counted, 1)]
    ratio, when = min((our / their, end) for our, their, end in moments)
    return Lead(ratio, when, min(our - their for our, their, _ in moments))


def judge_throughput(
    case: ThroughputCase, timed: Sequence[tuple[Run, Timeline]], first_commits: int, seconds: int
) -> ThroughputResult:
    runs = [run for run, _ in timed]
    sides = _by_side(runs)
    timelines = {(run.side, run.round): timeline for run, timeline in timed}
    leads = {
        rival: [
            worst_lead(timelines[WALSPEED, run.round], timelines[rival, run.round], seconds)
            for run in sides[rival]
        ]
        for rival in case.rivals
    }
    against = min(leads, key=lambda rival: median(lead.ratio for lead in leads[rival]))
    ratios = [lead.ratio for lead in leads[against]]
    ends = [(sample + 1) / _SAMPLES_A_SECOND for sample in range(seconds * _SAMPLES_A_SECOND)]
    return ThroughputResult(
        name=case.name,
        description=case.description,
        first_seconds=seconds,
        sides={side: _times(its_runs) for side, its_runs in sides.items()},
        against=against,
        ratio=Spread(median(ratios), min(ratios), max(ratios)),
        leads=leads[against],
        goal=case.goal,
        met=case.goal.met_by(median(ratios)),
        runs=runs,
        first_commits=first_commits,
        completed=[list(map(timeline.completed_by, ends)) for _, timeline in timed],
    )


def judge_memory(case: MemoryCase, runs: Sequence[Run]) -> MemoryResult:
    peaks = _peaks_mb(runs)
    met = case.goal.met_by(peaks[WALSPEED] - peaks[DEFAULT])
    return MemoryResult(
        case.name, case.description, peaks[DEFAULT], peaks[WALSPEED], case.goal, met, list(runs)
    )


def judge_growth(case: GrowthCase, runs: Sequence[Run]) -> GrowthResult:
    timed, peaks = _by_side([run for run in runs if not run.memory]), _peaks_mb(runs)
    ratio = _ratio(timed[LARGE], timed[SMALL], "seconds")
    later: list[Moment] = ["first_commit_seconds"]
    if any(run.caught_up_seconds for run in timed[LARGE]):
        later.append("caught_up_seconds")
    return GrowthResult(
        name=case.name,
        description=case.description,
        sides={side: _times(its_runs) for side, its_runs in timed.items()},
        wal_ratio=timed[LARGE][0].wal_bytes / timed[SMALL][0].wal_bytes,
        ratio=ratio,
        redo_ratio=_redo_ratio(timed[LARGE], timed[SMALL]),
        goal=case.goal,
        met=case.goal.met_by(ratio.median),
        small_mb=peaks[SMALL],
        large_mb=peaks[LARGE],
        memory_goal=case.memory_goal,
        memory_met=case.memory_goal.met_by(peaks[LARGE] - peaks.get(DEFAULT, peaks[SMALL])),
        runs=list(runs),
        stock_mb=peaks.get(DEFAULT),
        milestones=[
            _reached(moment, SMALL, _ratio(timed[LARGE], timed[SMALL], moment), case.goal)
            for moment in later
        ],
    )


def _lag_grows(run: LagRun, past_seconds: float) -> bool:
    """Whether each third of the run lagged more than the one before, and the last too much."""
    lags = [sample.lag_seconds for sample in run.samples]
    third = len(lags) // 3
    if third == 0:
        return False
    first, middle, last = median(lags[:third]), median(lags[third:-third]), median(lags[-third:])
    return first < middle < last and max(lags[-third:]) > past_seconds


def judge_lag(case: LagCase, runs: Sequence[LagRun], rate: int) -> LagResult:
    sides = _by_side(runs)

    def worst(side: str) -> Spread:
        lags = [run.worst_seconds for run in sides[side]]
        return Spread(median(lags), min(lags), max(lags))

    doubt = None
    if (reached := median(run.rate for run in sides[WALSPEED])) < _RATE_KEPT * rate:
        doubt = f"the primary reached only {reached:,.0f} transactions a second"
    elif 2 * sum(_lag_grows(run, case.goal.bound) for run in sides[DEFAULT]) <= len(sides[DEFAULT]):
        doubt = f"stock's lag did not keep growing at {rate:,} transactions a second"
    return LagResult(
        name=case.name,
        description=case.description,
        rate=rate,
        stock=worst(DEFAULT),
        walspeed=worst(WALSPEED),
        goal=case.goal,
        met=None if doubt else case.goal.met_by(worst(WALSPEED).median),
        inconclusive_because=doubt,
        runs=list(runs),
    )


def judge_idle(case: IdleCase, runs: Sequence[IdleRun]) -> IdleResult:
    sides = _by_side(runs)
    stock, ours = ([run.latency_ms for run in sides[side]] for side in (DEFAULT, WALSPEED))
    ratio = paired_ratio(ours, stock)
    return IdleResult(
        name=case.name,
        description=case.description,
        stock_ms=median(stock),
        walspeed_ms=median(ours),
        ratio=ratio,
        goal=case.goal,
        met=case.goal.met_by(ratio.median),
        runs=list(runs),
    )
