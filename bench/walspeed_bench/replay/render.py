"""Results as text for people."""

from collections.abc import Sequence
from statistics import median

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..common.header import WALSPEED
from ..common.render import (
    figure,
    goal_text,
    memory_warning,
    new_table,
    print_table,
    skipped_line,
    spread_text,
    verdict_text,
)
from ..common.results import Skipped
from .cases import DEFAULT, TUNED, Case
from .results import (
    LARGE,
    SMALL,
    GrowthResult,
    IdleResult,
    LagResult,
    MemoryResult,
    RecoveryResult,
    Report,
    Result,
    Times,
)

Row = list[str | Text]


def times(found: Times) -> str:
    return f"{found.seconds:.2f} ({found.redo_seconds:.2f})"


def _other_rows(result: Result) -> list[Row]:
    """The case, the unit, stock or the small run, walspeed, their comparison and the verdict."""
    match result:
        case MemoryResult():
            sizes = f"{result.stock_mb:.0f}", f"{result.walspeed_mb:.0f}"
            extra = f"{result.walspeed_mb - result.stock_mb:+.0f}"
            return [[result.name, "MB", *sizes, extra, verdict_text(result.goal, result.met)]]
        case GrowthResult():
            both = times(result.sides[SMALL]), times(result.sides[LARGE])
            sizes = f"{result.small_mb:.0f}", f"{result.large_mb:.0f}"
            extra = f"{result.large_mb - result.small_mb:+.0f}"
            verdict = verdict_text(result.goal, result.met)
            return [
                [result.name, "s (redo)", *both, spread_text(result.ratio), verdict],
                ["", "MB", *sizes, extra, verdict_text(result.memory_goal, result.memory_met)],
            ]
        case LagResult():
            verdict = verdict_text(result.goal, result.met)
            if result.met is None:
                verdict = Text(f"{goal_text(result.goal)} inconclusive", "yellow")
            lags = spread_text(result.stock), spread_text(result.walspeed)
            return [[result.name, "s worst", *lags, "", verdict]]
        case IdleResult():
            both = figure(result.stock_ms), figure(result.walspeed_ms)
            verdict = verdict_text(result.goal, result.met)
            return [[result.name, "ms median", *both, spread_text(result.ratio), verdict]]
    return []


def one_line(result: Result) -> str:
    if isinstance(result, Skipped):
        return skipped_line(result)
    if isinstance(result, RecoveryResult):
        sides = ", ".join(f"{side} {found.seconds:.2f} s" for side, found in result.sides.items())
        return f"{result.name}: {sides}, speed-up {spread_text(result.speedup)}"
    name, unit, first, second, *_ = _other_rows(result)[0]
    return f"{name}: {second} against {first} {unit}"


def print_cases(out: Console, cases: Sequence[Case]) -> None:
    table = new_table(None, "case", "what", "goal", left=3)
    for case in cases:
        table.add_row(case.name, case.description, goal_text(case.goal))
    print_table(out, table)


def _recovery_table(results: Sequence[Result]) -> Table:
    sides = DEFAULT, TUNED, WALSPEED
    title = "Seconds to the first connection (of redo alone)"
    table = new_table(title, "case", *sides, "speed-up (min..max)", "of redo", "goal")
    for result in results:
        if isinstance(result, RecoveryResult):
            table.add_row(
                result.name,
                *(times(result.sides[side]) if side in result.sides else "" for side in sides),
                spread_text(result.speedup),
                f"{result.redo_speedup.median:.2f}",
                verdict_text(result.goal, result.met),
            )
    return table


def _other_table(results: Sequence[Result]) -> Table:
    headings = "case", "unit", "stock or small", "walspeed", "ratio or difference", "goal"
    table = new_table("Standbys, memory and growth", *headings, left=2)
    for result in results:
        for row in _other_rows(result):
            table.add_row(*row)
    return table


def _counter_table(results: Sequence[Result]) -> Table:
    table = new_table("Replay counters", "case", "median of a run; zeros left out", left=2)
    table.columns[0].no_wrap = True
    for result in results:
        if not isinstance(result, RecoveryResult | LagResult | IdleResult):
            continue
        runs = [run.counters for run in result.runs if run.counters]
        words = []
        for name in runs[0] if runs else ():
            values = [run[name] for run in runs if run[name] is not None]
            if values and isinstance(values[0], str):
                words.append(f"{name}={'|'.join(sorted(set(values)))}")
            elif any(values):
                words.append(f"{name}={median(values):.0f}")
        if words:
            table.add_row(result.name, " ".join(words))
    return table


def _notes(report: Report) -> list[str]:
    hardware = report.hardware
    notes = [
        f"Medians of {report.rounds} interleaved rounds. A speed-up is the faster stock's time / "
        "walspeed's in a round.",
        f"{report.versions[DEFAULT]} on {hardware.cores} cores of {hardware.cpu}, "
        f"and {hardware.device} ({hardware.file_system}).",
        "The cold and standby cases are on a simulated disk, 1 ms a request.",
    ]
    if report.percent != 100:
        notes.append(f"Workloads were at {report.percent}% of the size that the goals are for.")
    if hardware.disk_is_memory:
        notes.append(memory_warning(hardware))
    notes += [f"walspeed ran with {n} = {v}" for n, v in report.walspeed_settings.items()]
    for result in report.cases:
        if isinstance(result, Skipped):
            notes.append(one_line(result))
        elif isinstance(result, LagResult) and result.inconclusive_because:
            notes.append(f"{result.name}: {result.inconclusive_because}: try another --rate.")
    return notes


def print_report(out: Console, report: Report) -> None:
    for table in (_counter_table, _recovery_table, _other_table):
        print_table(out, table(report.cases))
    out.print("", *_notes(report), sep="\n")
