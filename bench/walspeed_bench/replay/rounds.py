"""Runs each case's sides in turn, round after round."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from walspeed_harness import simdisk
from walspeed_harness.cluster import make_server_dir, scratch_dir

from ..common import header, machine
from ..common.header import WALSPEED
from ..common.interrupts import enter_whole
from ..common.media import Medium
from ..common.options import Options as SharedOptions
from ..common.progress import Progress
from ..common.render import figure, memory_warning
from ..common.results import Skipped
from ..common.stats import rotated
from ..common.testbed import Side, Testbed
from . import cases, recovery, render, results, standby
from .cases import (
    DEFAULT,
    SERIAL,
    TUNED,
    Case,
    GrowthCase,
    IdleCase,
    LagCase,
    MemoryCase,
    RecoveryCase,
    ThroughputCase,
)
from .prepared import Store
from .recovery import Bed, Run
from .results import LARGE, SMALL
from .workloads import share

FIRST_SECONDS = 60


@dataclass(frozen=True)
class Options:
    shared: SharedOptions
    keep: Path | None = None  # where prepared directories outlast the benchmark
    percent: int = 100
    rate: int | None = None  # instead of the standby's own
    first_seconds: int = FIRST_SECONDS


def sides(case: Case, options: Options, *, watch_memory: bool = False) -> list[Side]:
    shared = options.shared
    stock = Side(DEFAULT, shared.stock_bindir, {})
    walspeed = Side(WALSPEED, shared.walspeed_bindir, {}, "auto")
    if isinstance(case, RecoveryCase | GrowthCase):
        walspeed = walspeed.varied(WALSPEED, case.walspeed_settings)
    walspeed = walspeed.varied(WALSPEED, shared.walspeed_settings)
    if isinstance(case, GrowthCase):
        sizes = [walspeed.varied(size, {}) for size in (SMALL, LARGE)]
        return [*sizes, stock] if watch_memory and case.memory_beyond_stock else sizes
    if not isinstance(case, RecoveryCase | ThroughputCase):
        return [stock, walspeed]
    rivals = {DEFAULT: stock, TUNED: stock.varied(TUNED, cases.TUNED_SETTINGS)}
    found = [*(rivals[name] for name in case.rivals), walspeed]
    if isinstance(case, RecoveryCase) and any(each.against_serial for each in case.milestones):
        found.append(walspeed.varied(SERIAL, cases.SERIAL_SETTINGS))
    return found


def _steps(case: Case, options: Options) -> int:
    timed = 0 if isinstance(case, MemoryCase) else options.shared.rounds
    watched = isinstance(case, MemoryCase | GrowthCase)  # memory hardly varies, so in one round
    watched_sides = sides(case, options, watch_memory=True)
    return len(sides(case, options)) * timed + len(watched_sides) * watched


def open_bed(stack: ExitStack, options: Options) -> Bed:
    """Closing `stack` removes everything but what is to be kept."""
    shared = options.shared
    testbed = Testbed(stack, shared.directory, shared.stock_bindir)
    directory = make_server_dir(options.keep or testbed.root(Medium.MACHINE) / "prepared")
    machine.require_access(directory)
    store = Store(directory, testbed, shared.stock_bindir, options.percent)
    return Bed(testbed, store, enter_whole(stack, scratch_dir()), shared.stock_bindir)


def prepare(chosen: Sequence[Case], options: Options) -> None:
    machine.server_version(options.shared.stock_bindir)
    needed = {workload.name: workload for case in chosen for workload in cases.workloads_of(case)}
    with Progress(len(needed)) as progress, ExitStack() as stack:
        store = open_bed(stack, options).store
        for name, workload in needed.items():
            progress.begin(name)
            progress.step_done(f"{name}: {store.get(workload).data}")


def measure(chosen: Sequence[Case], options: Options) -> results.Report:
    head = header.begin("replay", options.shared)
    skipped = {
        case.name: Skipped(case.name, reason)
        for case in chosen
        if cases.needs_simulated_disk(case) and (reason := simdisk.unavailable_reason())
    }
    steps = sum(_steps(case, options) for case in chosen if case.name not in skipped)

    found: list[results.Result] = []
    with Progress(steps) as progress, ExitStack() as stack:
        if head.hardware.disk_is_memory:
            progress.say(memory_warning(head.hardware))
        bed = open_bed(stack, options)
        for case in chosen:
            found.append(skipped.get(case.name) or _Runner(bed, case, options, progress).measure())
            progress.say(render.one_line(found[-1]))

    return results.Report(**vars(head), percent=options.percent, cases=found)


class _Runner:
    """Measures one case."""

    def __init__(self, bed: Bed, case: Case, options: Options, progress: Progress) -> None:
        self._bed, self._case, self._options, self._progress = bed, case, options, progress
        self._activity = ""

    def measure(self) -> results.Result:
        case = self._case
        self._progress.begin(f"{case.name}: preparing")
        for workload in cases.workloads_of(case):
            self._bed.store.get(workload)
        result: results.Result
        match case:
            case RecoveryCase():
                result = results.judge_recovery(case, self._recoveries(case), self._first(case))
            case ThroughputCase():
                result = self._throughput(case)
            case MemoryCase():
                result = results.judge_memory(case, self._recoveries(case, watch_memory=True))
            case GrowthCase():
                runs = self._recoveries(case) + self._recoveries(case, watch_memory=True)
                result = results.judge_growth(case, runs)
            case LagCase():
                result = self._lag(case)
            case IdleCase():
                result = self._idle(case)
        if cases.needs_simulated_disk(case):  # it is small, and held in memory
            for data in self._bed.testbed.root(Medium.SIMULATED).glob("*-*"):
                shutil.rmtree(data)
        return result

    def _first(self, case: RecoveryCase | ThroughputCase) -> int:
        return share(case.recovery.commits, self._options.percent)

    def _turns(self, rounds: int, *, watch_memory: bool = False) -> Iterator[tuple[Side, int]]:
        contenders = sides(self._case, self._options, watch_memory=watch_memory)
        for number in range(rounds):
            for side in rotated(contenders, number):
                self._activity = f"{self._case.name} round {number + 1} {side.name}"
                self._progress.begin(self._activity)
                yield side, number

    def _done(self, outcome: str) -> None:
        self._progress.step_done(f"{self._activity}: {outcome}")

    def _recoveries(
        self, case: RecoveryCase | MemoryCase | GrowthCase, *, watch_memory: bool = False
    ) -> list[Run]:
        runs = []
        rounds = 1 if watch_memory else self._options.shared.rounds
        for side, number in self._turns(rounds, watch_memory=watch_memory):
            if isinstance(case, GrowthCase):
                which = case.small if side.name == SMALL else case.large
            else:
                which = case.recovery
            run, _ = recovery.run(self._bed, which, side, number, watch_memory=watch_memory)
            runs.append(run)
            self._done(render.run_line(run))
        return runs

    def _throughput(self, case: ThroughputCase) -> results.ThroughputResult:
        seconds, timed = self._options.first_seconds, []
        for side, number in self._turns(self._options.shared.rounds):
            run, timeline = recovery.run(self._bed, case.recovery, side, number, at_least_s=seconds)
            timed.append((run, timeline))
            completed = timeline.completed_by(seconds)
            self._done(f"{render.run_line(run)}, {completed:,} commits in {seconds} s")
        return results.judge_throughput(case, timed, self._first(case), seconds)

    def _lag(self, case: LagCase) -> results.LagResult:
        shared, rate, runs = self._options.shared, self._options.rate or case.rate, []
        for side, number in self._turns(shared.rounds):
            runs.append(standby.run_lag(self._bed, case, side, number, rate, shared.seconds))
            self._done(f"{runs[-1].worst_seconds:.2f} s behind at {runs[-1].rate:,.0f} a second")
        return results.judge_lag(case, runs, rate)

    def _idle(self, case: IdleCase) -> results.IdleResult:
        runs = []
        for side, number in self._turns(self._options.shared.rounds):
            runs.append(standby.run_idle(self._bed, case, side, number))
            self._done(f"{figure(runs[-1].latency_ms)} ms")
        return results.judge_idle(case, runs)
