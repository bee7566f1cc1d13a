"""`walspeed-bench commit`: runs each case's sides in turn, round after round."""

import argparse
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from ..common import header, media
from ..common.dispatch import dispatch
from ..common.header import STOCK, WALSPEED
from ..common.media import Medium
from ..common.options import Options
from ..common.progress import Progress
from ..common.render import figure, memory_warning
from ..common.results import Skipped
from ..common.stats import rotated
from ..common.testbed import Side, Testbed
from . import render, results, runs, scaling
from .cases import Case, LoadCase, MemoryCase, ScalingCase, select

# For pg_wal at its default limit, and a ring.
_WORKING_ROOM_MB = 1536


def run(arguments: argparse.Namespace, options: Options) -> None:
    dispatch(arguments, select(arguments.case), partial(measure, options=options), render)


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


def measure(cases: Sequence[Case], options: Options) -> results.Report:
    head = header.begin("commit", options)
    skipped = _skipped(cases, options.directory)
    steps = options.rounds * sum(_runs_a_round(c, options) for c in cases if c.name not in skipped)

    found: list[results.Result] = []
    with Progress(steps) as progress, ExitStack() as stack:
        if head.hardware.disk_is_memory:
            progress.say(memory_warning(head.hardware))
        testbed = Testbed(stack, options.directory, options.stock_bindir)
        for case in cases:
            if case.name in skipped:
                found.append(skipped[case.name])
            elif isinstance(case, MemoryCase):
                stock_mb, walspeed_mb = map(testbed.shared_memory_mb, sides(case, options))
                found.append(results.judge_memory(case, stock_mb, walspeed_mb))
            elif isinstance(case, ScalingCase):
                found.append(_measure_scaling(case, options, testbed, progress))
            else:
                found.append(_measure_load(case, options, testbed, progress))
            testbed.release()
            progress.say(render.one_line(found[-1]))

    return results.Report(**vars(head), cases=found)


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


def _skipped(cases: Sequence[Case], directory: Path) -> dict[str, Skipped]:
    return {
        case.name: Skipped(case.name, reason)
        for case in cases
        for medium, needed_mb in _needs_mb(case).items()
        if (reason := media.unavailable_reason(medium, directory, needed_mb))
    }


def _measure_load(
    case: LoadCase, options: Options, testbed: Testbed, progress: Progress
) -> results.LoadResult:
    progress.begin(f"{case.name}: setting up")
    runs.prepare(testbed, case)
    measured, write_latencies_us = [], []
    for number in range(options.rounds):
        if case.limit_goal:
            write_latencies_us.append(media.write_latency_us(testbed.root(case.medium)))
        for side in rotated(sides(case, options), number):
            activity = f"{case.name} round {number + 1} {side.name}"
            progress.begin(activity)
            measured.append(runs.run(testbed, case, side, number, options.seconds))
            progress.step_done(f"{activity}: {figure(measured[-1].value)} {case.metric.value}")
    return results.judge_load(case, measured, write_latencies_us)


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
