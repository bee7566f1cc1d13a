"""`walspeed-bench commit`: runs each case's sides in turn, round after round."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from . import machine, render, results, simdisk
from .cases import Case, LoadCase, Medium, MemoryCase
from .progress import Progress
from .results import STOCK, WALSPEED
from .stats import rotated
from .testbed import SIMULATED_LATENCY_US, Side, Testbed


@dataclass(frozen=True)
class Options:
    stock_bindir: Path
    walspeed_bindir: Path
    directory: Path
    rounds: int
    seconds: int
    walspeed_settings: dict[str, str] = field(default_factory=dict)


def sides(case: Case, options: Options) -> list[Side]:
    """Stock, walspeed, and then stock with each commit_delay."""
    settings = dict(options.walspeed_settings)
    delays: tuple[int, ...] = ()
    if isinstance(case, LoadCase):
        delays = case.commit_delays_us
        if case.engine:
            settings["walspeed.engine"] = case.engine
    engine = settings.get("walspeed.engine", "auto").lower()
    return [
        Side(STOCK, options.stock_bindir, {}),
        Side(WALSPEED, options.walspeed_bindir, settings, engine),
        *(
            Side(
                f"commit_delay={us}", options.stock_bindir, dict(commit_delay=us, commit_siblings=0)
            )
            for us in delays
        ),
    ]


def measure(cases: Sequence[Case], options: Options) -> results.Report:
    started = datetime.now(UTC).isoformat(timespec="seconds")
    versions = {
        STOCK: machine.server_version(options.stock_bindir),
        WALSPEED: machine.server_version(options.walspeed_bindir),
    }
    hardware = machine.describe(options.directory)
    skipped = _skipped(cases)
    loads = [case for case in cases if isinstance(case, LoadCase) and case.name not in skipped]
    steps = options.rounds * sum(len(sides(case, options)) for case in loads)

    found: list[results.Result] = []
    with Progress(steps) as progress, ExitStack() as stack:
        if hardware.disk_is_memory:
            progress.say(render.memory_warning(hardware))
        testbed = Testbed(stack, options.directory, options.stock_bindir)
        for case in cases:
            if case.name in skipped:
                found.append(skipped[case.name])
            elif isinstance(case, MemoryCase):
                stock_mb, walspeed_mb = map(testbed.shared_memory_mb, sides(case, options))
                found.append(results.judge_memory(case, stock_mb, walspeed_mb))
            else:
                found.append(_measure_load(case, options, testbed, progress))
            progress.say(render.one_line(found[-1]))

    return results.Report(
        started=started,
        hardware=hardware,
        versions=versions,
        rounds=options.rounds,
        seconds=options.seconds,
        simulated_latency_us=SIMULATED_LATENCY_US,
        walspeed_settings=options.walspeed_settings,
        cases=found,
    )


def _skipped(cases: Sequence[Case]) -> dict[str, results.Skipped]:
    names = [c.name for c in cases if isinstance(c, LoadCase) and c.medium is Medium.SIMULATED]
    reason = simdisk.unavailable_reason() if names else None
    return {name: results.Skipped(name, reason) for name in names} if reason else {}


def _measure_load(
    case: LoadCase, options: Options, testbed: Testbed, progress: Progress
) -> results.LoadResult:
    progress.begin(f"{case.name}: setting up")
    testbed.prepare(case)
    runs = []
    for number in range(options.rounds):
        for side in rotated(sides(case, options), number):
            activity = f"{case.name} round {number + 1} {side.name}"
            progress.begin(activity)
            runs.append(testbed.run(case, side, number, options.seconds))
            progress.step_done(f"{activity}: {render.figure(runs[-1].value)} {case.metric.value}")
    return results.judge_load(case, runs)
