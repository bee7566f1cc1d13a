"""The demonstration's comparison: three cases of `walspeed-bench commit`, in plain words."""

from dataclasses import replace

from rich.console import Console

from ..commit.cases import CASES, LoadCase
from ..commit.results import LoadResult, Report
from ..common.header import STOCK
from ..common.render import (
    figure,
    memory_warning,
    new_table,
    print_table,
    skipped_line,
    spread_text,
)
from ..common.results import Skipped

_PLAIN_NAMES = {
    "inserts/sim1ms/8": "Small commits, simulated disk",
    "inserts/disk/8": "Small commits, your disk",
    "growth/sim1ms/4": "Slowest commit, simulated disk",
}


def cases() -> list[LoadCase]:
    """Each is compared with stock's defaults only, so that all take about a minute."""
    return [
        replace(case, name=_PLAIN_NAMES[case.name], commit_delays_us=())
        for case in CASES
        if isinstance(case, LoadCase) and case.name in _PLAIN_NAMES
    ]


def print_report(out: Console, report: Report) -> None:
    table = new_table(None, "test", "unit", "stock", "walspeed", "ratio (min..max)", left=2)
    for result in report.cases:
        if isinstance(result, LoadResult):
            found = result.default
            medians = figure(found.stock), figure(found.walspeed)
            table.add_row(result.name, found.unit, *medians, spread_text(found.ratio))
    print_table(out, table)

    hardware = report.hardware
    release = report.versions[STOCK].removeprefix("postgres (PostgreSQL) ")
    notes = [
        "Small commits: 8 clients each insert one row and commit, over and over. Higher is better.",
        "Slowest commit: the longest wait of 4 clients that commit 8 kB rows while pg_wal grows. "
        "Lower is better.",
        f"The simulated disk holds the WAL, and takes 1 ms for a write. Your disk is "
        f"{hardware.device} ({hardware.file_system}).",
        f"Stock is unpatched PostgreSQL {release}, with its default settings. "
        f"Both servers ran on {hardware.cores} cores of {hardware.cpu}.",
        f"The servers took turns ({report.rounds} x {report.seconds} s each). The figures "
        "are medians, and a ratio is walspeed's figure divided by stock's in the same round.",
    ]
    if hardware.disk_is_memory:
        notes.append(memory_warning(hardware))
    notes += [skipped_line(result) for result in report.cases if isinstance(result, Skipped)]
    out.print("", *notes, sep="\n")
