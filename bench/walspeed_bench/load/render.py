"""Results as text for people."""

from collections.abc import Sequence

from rich.console import Console

from ..common.header import WALSPEED
from ..common.media import Medium
from ..common.render import (
    comparison_cells,
    memory_warning,
    new_table,
    print_rows,
    print_table,
    skipped_line,
)
from ..common.results import Comparison, Skipped
from .cases import BulkCase
from .results import BulkReport, BulkResult

_COUNTERS_SHOWN = {
    "logged": "skip_logged_relations",
    "synced": "skip_synced_relations",
    "trials": "skip_trials",
    "look-ups": "buffer_lookups",
    "scans": "buffer_scans",
}


def print_cases(out: Console, cases: Sequence[BulkCase]) -> None:
    def goals(case: BulkCase) -> str:
        return ", ".join(f"{g.relation} {g.bound:g} of {side}" for side, g in case.goals.items())

    rows = [(case.name, case.description, goals(case)) for case in cases]
    print_rows(out, ("case", "what", "goal"), rows)


def _decisions(result: BulkResult) -> list[str]:
    runs = [run.counters for run in result.runs if run.side == WALSPEED and run.counters]
    totals = [f"{sum(run[name] for run in runs):,}" for name in _COUNTERS_SHOWN.values()]
    return [result.name, *totals, f"{runs[-1]['skip_break_even_bytes'] >> 10:,} kB"]


def _print_comparisons(out: Console, rows: Sequence[tuple[str, Comparison]]) -> None:
    """A line for each comparison, under its case's name."""
    headings = "case", "against", "unit", "that", "walspeed", "ratio (min..max)", "goal"
    table = new_table("Speed", *headings, left=3)
    for name, found in rows:
        table.add_row(name, found.against, found.unit, *comparison_cells(found))
    print_table(out, table)


def print_report(out: Console, report: BulkReport) -> None:
    results = [result for result in report.cases if isinstance(result, BulkResult)]
    headings = "case", *_COUNTERS_SHOWN, "last break-even"
    print_rows(out, headings, [_decisions(result) for result in results])
    _print_comparisons(out, [(r.name, found) for r in results for found in r.comparisons])

    hardware = report.hardware
    notes = [
        f"Medians of {report.rounds} interleaved rounds. A ratio is walspeed / that in a round.",
        f"{report.versions['stock']} on {hardware.cores} cores of {hardware.cpu}.",
        f"The whole cluster is on this machine's {hardware.device} ({Medium.MACHINE.value}), "
        f"or on a simulated disk with 1 ms a request ({Medium.SIMULATED.value}).",
    ]
    if hardware.disk_is_memory:
        notes.append(memory_warning(hardware))
    notes += [f"walspeed ran with {n} = {v}" for n, v in report.walspeed_settings.items()]
    notes += [skipped_line(result) for result in report.cases if isinstance(result, Skipped)]
    out.print("", *notes, sep="\n")
