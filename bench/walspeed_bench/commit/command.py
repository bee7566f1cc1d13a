"""`walspeed-bench commit`: runs each case's sides in turn, round after round."""

import argparse
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ..common import header, media, sysbench
from ..common.dispatch import dispatch
from ..common.errors import BenchError
from ..common.header import STOCK, WALSPEED
from ..common.media import Medium
from ..common.options import Options, positive
from ..common.progress import Progress
from ..common.render import figure, memory_warning
from ..common.results import Skipped
from ..common.stats import rotated
from ..common.testbed import SIMULATED_SIZE, Side, Testbed
from . import render, results, runs, scaling
from .cases import Case, LoadCase, MemoryCase, Metric, ScalingCase, select

# For pg_wal at its default limit, and a ring.
_WORKING_ROOM_MB = 1536
# A virtual machine may take seconds to provide each gigabyte of a simulated disk.
_SMALL_DISK = "768M"
_SMALL_DISK_WAL_MB = 128

ROUNDS = 5
_MAX_ROUNDS = 15
_PRECISION_PERCENT = 4  # so that intervals around 1.0 and 1.1 do not overlap


@dataclass(frozen=True)
class Effort:
    """What a load gets beyond Options. By default, nothing."""

    max_rounds: int = 0
    precision_percent: int = _PRECISION_PERCENT
    warm_up: int | None = None  # transactions for each client, instead of the workload's own


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(rounds=None)  # run() must know whether --rounds was given
    add = partial(parser.add_argument, type=positive, metavar="N")
    meaning = f"add rounds to a noisy case, up to N in all ({_MAX_ROUNDS}; none after --rounds)"
    add("--max-rounds", help=meaning)
    meaning = f"a case is noisy until its ratio is known to N percent ({_PRECISION_PERCENT})"
    add("--precision", default=_PRECISION_PERCENT, help=meaning)
    add("--warm-up", help="transactions of each client before a run (50)")


def run(arguments: argparse.Namespace, options: Options) -> None:
    most = arguments.max_rounds or arguments.rounds or _MAX_ROUNDS
    if arguments.rounds and most < arguments.rounds:
        raise BenchError("--max-rounds is less than --rounds: raise it, or leave it out")
    options = replace(options, rounds=arguments.rounds or min(ROUNDS, most))
    effort = Effort(most, arguments.precision, arguments.warm_up)
    chosen = select(arguments.case)
    dispatch(arguments, chosen, partial(measure, options=options, effort=effort), render)


def sides(case: Case, options: Options) -> list[Side]:
    """Stock, walspeed, and then stock with each commit_delay, or the case's rival."""
    settings = dict(options.walspeed_settings)
    if case.engine:
        settings["walspeed.engine"] = case.engine
    if Medium.EMULATED in _needs_mb(case):
        settings["walspeed.pmem_emulation"] = "on"
    engine = settings.get("walspeed.engine", "auto").lower()
    stock = Side(STOCK, options.stock_bindir, {})
    walspeed = Side(WALSPEED, options.walspeed_bindir, settings, engine)
    found = [stock, walspeed]
    if isinstance(case, LoadCase):
        for us in case.commit_delays_us:
            found.append(
                stock.varied(f"commit_delay={us}", dict(commit_delay=us, commit_siblings=0))
            )
        if rival := case.rival:
            base = walspeed if rival.patched else stock
            found.append(base.varied(rival.name, {rival.setting: rival.value}))
    return found


def measure(
    cases: Sequence[Case], options: Options, effort: Effort | None = None
) -> results.Report:
    effort = effort or Effort()
    head = header.begin("commit", options)
    skipped = _skipped(cases, options.directory)
    steps = options.rounds * sum(_runs_a_round(c, options) for c in cases if c.name not in skipped)

    found: list[results.Result] = []
    with Progress(steps) as progress, ExitStack() as stack:
        if head.hardware.disk_is_memory:
            progress.say(memory_warning(head.hardware))
        small = all(_fits_small_disk(case, options.seconds, effort) for case in cases)
        size = _SMALL_DISK if small else SIMULATED_SIZE
        testbed = Testbed(stack, options.directory, options.stock_bindir, size)
        for case in cases:
            if case.name in skipped:
                found.append(skipped[case.name])
            elif isinstance(case, MemoryCase):
                stock_mb, walspeed_mb = map(testbed.shared_memory_mb, sides(case, options))
                found.append(results.judge_memory(case, stock_mb, walspeed_mb))
            elif isinstance(case, ScalingCase):
                found.append(_measure_scaling(case, options, testbed, progress))
            else:
                found.append(_measure_load(case, options, effort, testbed, progress))
            testbed.release()
            progress.say(render.one_line(found[-1]))

    return results.Report(
        **vars(head),
        cases=found,
        max_rounds=max(options.rounds, effort.max_rounds),
        precision_percent=effort.precision_percent,
        warm_up=effort.warm_up,
    )


def _runs_a_round(case: Case, options: Options) -> int:
    if isinstance(case, ScalingCase):
        return len(case.sizes_mb)
    return len(sides(case, options)) if isinstance(case, LoadCase) else 0


def _needs_mb(case: Case) -> dict[Medium, int]:
    """The media that a case uses, and the room that it needs on each."""
    if isinstance(case, ScalingCase):
        return {case.medium: sum(case.sizes_mb) + _WORKING_ROOM_MB}
    if isinstance(case, LoadCase):
        return {m: _WORKING_ROOM_MB if m is Medium.EMULATED else 0 for m in case.media}
    return {}


def _fits_small_disk(case: Case, seconds: int, effort: Effort) -> bool:
    if Medium.SIMULATED not in _needs_mb(case):
        return True
    if not isinstance(case, LoadCase) or case.standby or case.ring or (effort.warm_up or 0) > 1000:
        return False
    wal_mb_per_s = case.workload.wal_mb_per_s
    return wal_mb_per_s is not None and wal_mb_per_s * seconds <= _SMALL_DISK_WAL_MB


def _skipped(cases: Sequence[Case], directory: Path) -> dict[str, Skipped]:
    def reasons(case: Case) -> list[str | None]:
        needs = _needs_mb(case).items()
        found = [media.unavailable_reason(medium, directory, mb) for medium, mb in needs]
        if isinstance(case, LoadCase) and case.needs_sysbench:
            found.append(sysbench.unavailable_reason())
        return found

    return {
        case.name: Skipped(case.name, reason)
        for case in cases
        for reason in reasons(case)
        if reason
    }


def _measure_load(
    case: LoadCase, options: Options, effort: Effort, testbed: Testbed, progress: Progress
) -> results.LoadResult:
    progress.begin(f"{case.name}: setting up")
    runs.prepare(testbed, case)
    if effort.warm_up and case.workload.warm_up_transactions:
        case = replace(case, workload=replace(case.workload, warm_up_transactions=effort.warm_up))
    measured: list[runs.Run] = []
    write_latencies_us: list[float] = []
    for number in range(max(options.rounds, effort.max_rounds)):
        if number >= options.rounds:
            if not _is_noisy(case, results.judge_load(case, measured, write_latencies_us), effort):
                break
            progress.add_steps(_runs_a_round(case, options))
        if case.limit_goal:
            write_latencies_us.append(media.write_latency_us(testbed.root(case.medium)))
        for side in rotated(sides(case, options), number):
            activity = f"{case.name} round {number + 1} {side.name}"
            progress.begin(activity)
            measured.append(runs.run(testbed, case, side, number, options.seconds))
            progress.step_done(f"{activity}: {figure(measured[-1].value)} {case.metric.value}")
    return results.judge_load(case, measured, write_latencies_us)


def _is_noisy(case: LoadCase, so_far: results.LoadResult, effort: Effort) -> bool:
    """Only the interval's width counts. To stop at a pleasing ratio would bias the result."""
    if case.metric is Metric.WORST_LATENCY:
        return False  # no bearable number of rounds pins a maximum down
    interval = so_far.default.interval
    return interval is None or not interval.is_within(effort.precision_percent)


def _measure_scaling(
    case: ScalingCase, options: Options, testbed: Testbed, progress: Progress
) -> results.ScalingResult:
    progress.begin(f"{case.name}: setting up")
    _, walspeed = sides(case, options)
    sized = {size: scaling.prepare(testbed, case, walspeed, size) for size in case.sizes_mb}
    samples = []
    for number in range(options.rounds):
        for size in rotated(case.sizes_mb, number):
            activity = f"{case.name} round {number + 1} {sized[size].name}"
            progress.begin(activity)
            samples.append(scaling.run(testbed, case, sized[size], size, number))
            progress.step_done(f"{activity}: {figure(samples[-1].value)} {case.cost.value}")
    return results.judge_scaling(case, samples)
