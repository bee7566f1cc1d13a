"""Results as text for people."""

import sys
from collections.abc import Sequence
from statistics import median

from rich import box
from rich.console import Console
from rich.measure import Measurement
from rich.table import Table
from rich.text import Text

from .cases import Case, Cost, LoadCase
from .counters import Counters
from .header import WALSPEED
from .machine import Hardware
from .media import TMPFS, Medium
from .results import (
    LIMIT,
    Comparison,
    LoadResult,
    MemoryResult,
    Report,
    Result,
    ScalingResult,
    Skipped,
)
from .stats import Goal, Spread

_WIDE = 200
_EMULATED_NOTE = (
    f"{Medium.EMULATED.value}: tmpfs ({TMPFS}) standing in for persistent memory. "
    "No real persistent memory is measured."
)


def console() -> Console:
    """Standard output. Only a terminal limits the width."""
    width = None if sys.stdout.isatty() else _WIDE
    return Console(width=width, markup=False, highlight=False, emoji=False)


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def _ratio(spread: Spread) -> str:
    return f"{spread.median:.2f} ({spread.min:.2f}..{spread.max:.2f})"


def _goal(goal: Goal | None) -> str:
    return f"{goal.relation} {goal.bound:.3g}" if goal else "none"


def _goals(case: Case) -> str:
    goals = [_goal(case.goal)] if case.goal else []
    if isinstance(case, LoadCase) and case.rival and case.rival.goal:
        goals.append(f"{_goal(case.rival.goal)} of {case.rival.name}")
    if isinstance(case, LoadCase) and case.limit_goal:
        goals.append(f"{_goal(case.limit_goal)} of the {LIMIT}")
    return ", ".join(goals) or _goal(None)


def _verdict(goal: Goal | None, met: bool | None) -> Text:
    if goal is None:
        return Text(_goal(goal))
    return Text(f"{_goal(goal)} {'met' if met else 'MISSED'}", "green" if met else "bold red")


def one_line(result: Result) -> str:
    match result:
        case Skipped():
            return f"{result.name}: skipped: {result.reason}"
        case MemoryResult():
            return f"{result.name}: stock {result.stock_mb} MB, walspeed {result.walspeed_mb} MB"
        case ScalingResult(sizes_mb=(small_mb, large_mb)):
            return (
                f"{result.name}: {figure(result.small)} {result.unit} at {small_mb} MB, "
                f"{figure(result.large)} {result.unit} at {large_mb} MB"
            )
        case LoadResult(default=found):
            return (
                f"{result.name}: stock {figure(found.stock)}, walspeed {figure(found.walspeed)} "
                f"{found.unit}, ratio {_ratio(found.ratio)}"
            ) + "".join(f", against {o.against} {_ratio(o.ratio)}" for o in result.others)


def memory_warning(hardware: Hardware) -> str:
    return (
        f'Warning: "{Medium.MACHINE.value}" is {hardware.file_system} here, which is memory and '
        "not a disk. Name a directory on a disk with --dir."
    )


def _table(title: str | None, *headings: str, left: int = 1) -> Table:
    table = Table(
        title=title, title_justify="left", box=box.SIMPLE_HEAD, padding=0, show_edge=False
    )
    for place, heading in enumerate(headings):
        # A narrow terminal may break a cell, but must never hide digits.
        table.add_column(heading, justify="left" if place < left else "right", overflow="fold")
    return table


def _print_table(out: Console, table: Table) -> None:
    if table.row_count:
        needed = Measurement.get(out, out.options.update_width(_WIDE), table).maximum
        if needed + len(table.columns) <= out.width:
            table.padding = (0, 1, 0, 0)
        out.print()
        out.print(table)


def print_cases(out: Console, cases: Sequence[Case]) -> None:
    table = _table(None, "workload/disk/clients", "what", "goal", left=3)
    for case in cases:
        table.add_row(case.name, case.description, _goals(case))
    _print_table(out, table)
    out.print(f"\n{Medium.SIMULATED.value} is a simulated 1 ms disk; disk is the machine's own.")
    out.print(_EMULATED_NOTE)


def _comparison_cells(found: Comparison) -> list[str | Text]:
    medians = figure(found.stock), figure(found.walspeed)
    return [*medians, _ratio(found.ratio), _verdict(found.goal, found.met)]


def print_rows(out: Console, headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    table = _table(None, *headings, left=len(headings))
    for row in rows:
        table.add_row(*row)
    _print_table(out, table)


def print_comparisons(out: Console, rows: Sequence[tuple[str, Comparison]]) -> None:
    """A line for each comparison, under its case's name."""
    headings = "case", "against", "unit", "that", "walspeed", "ratio (min..max)", "goal"
    table = _table("Speed", *headings, left=3)
    for name, found in rows:
        table.add_row(name, found.against, found.unit, *_comparison_cells(found))
    _print_table(out, table)


def _speed_table(results: Sequence[Result]) -> Table:
    headings = "workload/disk/clients", "unit", "stock", "walspeed", "ratio (min..max)", "goal"
    table = _table("Speed", *headings, left=2)
    for result in results:
        if isinstance(result, LoadResult):
            table.add_row(result.name, result.default.unit, *_comparison_cells(result.default))
            if best := result.best_commit_delay:
                table.add_row(f" best: {best.against}", best.unit, *_comparison_cells(best))
            for other in result.others:
                table.add_row(f" against {other.against}", other.unit, *_comparison_cells(other))
        elif isinstance(result, MemoryResult):
            sizes = str(result.stock_mb), str(result.walspeed_mb)
            extra = f"{result.walspeed_mb - result.stock_mb:+} MB"
            table.add_row(result.name, "MB", *sizes, extra, _verdict(result.goal, result.met))
    return table


def _scaling_table(results: Sequence[Result]) -> Table:
    headings = "case", "MB", "unit", "small", "large", "difference (min..max)", "goal"
    table = _table("Growth with a setting", *headings, left=3)
    for result in results:
        if isinstance(result, ScalingResult):
            digits, spread = (2 if result.unit == Cost.STARTUP.value else 0), result.difference
            table.add_row(
                result.name,
                " to ".join(map(str, result.sizes_mb)),
                result.unit,
                figure(result.small),
                figure(result.large),
                f"{spread.median:+.{digits}f} ({spread.min:+.{digits}f}..{spread.max:+.{digits}f})",
                _verdict(result.goal, result.met),
            )
    return table


def _wal_table(loads: Sequence[LoadResult]) -> Table:
    table = _table("WAL bytes a commit", "case", "stock", "walspeed", "ratio (min..max)", "goal")
    for result in loads:
        table.add_row(result.name, *_comparison_cells(result.wal_per_commit))
    return table


def _counter_text(runs: Sequence[Counters]) -> str:
    # The method is measured at each start, so it may differ between runs.
    methods = {f"{run['sync_method']}{'+direct' if run['direct_io'] else ''}" for run in runs}
    words = [f"engine={runs[0]['engine']}"]
    if runs[0].get("medium"):
        words.append(f"medium={runs[0]['medium']}")
    if runs[0]["sync_method"]:
        words.append(f"method={'|'.join(sorted(methods))}")
    for name in runs[0]:
        numbers = [run[name] for run in runs if type(run[name]) in (int, float)]
        if any(numbers):
            words.append(f"{name}={median(numbers):.0f}")
    return " ".join(words)


def _counter_table(loads: Sequence[LoadResult]) -> Table:
    table = _table("The engine's counters", "case", "median of a run; zeros left out", left=2)
    table.columns[0].no_wrap = True
    for result in loads:
        rows: dict[str, list[Counters]] = {result.name: []}
        for run in result.runs:
            if run.counters:
                label = result.name if run.side == WALSPEED else f" {run.side}"
                rows.setdefault(label, []).append(run.counters)
            if run.standby_counters:
                rows.setdefault(" standby", []).append(run.standby_counters)
        for label, runs in rows.items():
            table.add_row(label, _counter_text(runs))
    return table


def _notes(report: Report) -> list[str]:
    hardware = report.hardware
    cache = f", {hardware.write_cache} cache" if hardware.write_cache else ""
    loads = [result for result in report.cases if isinstance(result, LoadResult)]
    media = {medium for result in loads for medium in (result.medium, result.ring_medium)}
    media |= {result.medium for result in report.cases if isinstance(result, ScalingResult)}
    notes = [
        f"Medians of interleaved rounds ({report.rounds} x {report.seconds} s). "
        "A ratio is walspeed / stock in a round.",
        f"{report.versions['stock']} on {hardware.cores} cores of {hardware.cpu}.",
    ]
    if Medium.SIMULATED.value in media:
        notes.append(f"{Medium.SIMULATED.value}: pg_wal on a simulated disk, 1 ms a write.")
    if Medium.MACHINE.value in media:
        notes.append(f"disk: this machine's {hardware.device} ({hardware.file_system}{cache}).")
    if Medium.EMULATED.value in media:
        notes.append(_EMULATED_NOTE)
    if latencies := [latency for result in loads for latency in result.write_latencies_us]:
        notes.append(
            f"{LIMIT}: clients / {median(latencies):,.0f} us, a lone durable write's time."
        )
    if hardware.disk_is_memory:
        notes.append(memory_warning(hardware))
    notes += [f"walspeed ran with {n} = {v}" for n, v in report.walspeed_settings.items()]
    return notes + [one_line(result) for result in report.cases if isinstance(result, Skipped)]


def print_report(out: Console, report: Report, *, details: bool = True) -> None:
    if details:
        loads = [result for result in report.cases if isinstance(result, LoadResult)]
        _print_table(out, _counter_table(loads))
        _print_table(out, _wal_table(loads))
    _print_table(out, _speed_table(report.cases))
    _print_table(out, _scaling_table(report.cases))
    out.print("", *_notes(report), sep="\n")
