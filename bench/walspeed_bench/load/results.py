"""The results of `walspeed-bench load`. The fields of these classes are the JSON schema."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median

from rich.console import Console

from . import render
from .counters import Counters
from .header import WALSPEED, Header
from .load_cases import ALWAYS_SYNC, ALWAYS_WAL, BETTER_BRANCH, BulkCase
from .media import Medium
from .results import Comparison, Skipped, compare

_COUNTERS_SHOWN = {
    "logged": "skip_logged_relations",
    "synced": "skip_synced_relations",
    "trials": "skip_trials",
    "look-ups": "buffer_lookups",
    "scans": "buffer_scans",
}


@dataclass(frozen=True)
class BulkRun:
    side: str
    round: int
    value: float  # in the case's unit
    loads: int
    seconds: float
    commit_seconds: float  # the part of that time spent in COMMIT
    wal_bytes: int
    counters: Counters | None


@dataclass(frozen=True)
class BulkResult:
    kind: str = field(default="bulk", init=False)
    name: str
    description: str
    medium: str
    comparisons: list[Comparison]
    runs: list[BulkRun]  # in the order that they ran


@dataclass(frozen=True)
class BulkReport(Header):
    cases: list[BulkResult | Skipped]


def judge(case: BulkCase, runs: Sequence[BulkRun]) -> BulkResult:
    values: dict[str, list[float]] = {}
    for run in sorted(runs, key=lambda run: run.round):
        values.setdefault(run.side, []).append(run.value)

    def side_of(name: str) -> str:
        if name != BETTER_BRANCH:
            return name
        return max(ALWAYS_WAL, ALWAYS_SYNC, key=lambda side: median(values[side]))

    found = [compare(values, side_of(name), case.unit, goal) for name, goal in case.goals.items()]
    return BulkResult(case.name, case.description, case.medium.value, found, list(runs))


def print_cases(out: Console, cases: Sequence[BulkCase]) -> None:
    def goals(case: BulkCase) -> str:
        return ", ".join(f"{g.relation} {g.bound:g} of {side}" for side, g in case.goals.items())

    rows = [(case.name, case.description, goals(case)) for case in cases]
    render.print_rows(out, ("case", "what", "goal"), rows)


def _decisions(result: BulkResult) -> list[str]:
    runs = [run.counters for run in result.runs if run.side == WALSPEED and run.counters]
    totals = [f"{sum(run[name] for run in runs):,}" for name in _COUNTERS_SHOWN.values()]
    return [result.name, *totals, f"{runs[-1]['skip_break_even_bytes'] >> 10:,} kB"]


def print_report(out: Console, report: BulkReport) -> None:
    results = [result for result in report.cases if isinstance(result, BulkResult)]
    headings = "case", *_COUNTERS_SHOWN, "last break-even"
    render.print_rows(out, headings, [_decisions(result) for result in results])
    render.print_comparisons(out, [(r.name, found) for r in results for found in r.comparisons])

    hardware = report.hardware
    notes = [
        f"Medians of {report.rounds} interleaved rounds. A ratio is walspeed / that in a round.",
        f"{report.versions['stock']} on {hardware.cores} cores of {hardware.cpu}.",
        f"The whole cluster is on this machine's {hardware.device} ({Medium.MACHINE.value}), "
        f"or on a simulated disk with 1 ms a request ({Medium.SIMULATED.value}).",
    ]
    if hardware.disk_is_memory:
        notes.append(render.memory_warning(hardware))
    notes += [f"walspeed ran with {n} = {v}" for n, v in report.walspeed_settings.items()]
    notes += [render.one_line(result) for result in report.cases if isinstance(result, Skipped)]
    out.print("", *notes, sep="\n")
