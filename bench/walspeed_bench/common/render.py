"""The tables, figures and notes that the commands print for people."""

import sys
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.measure import Measurement
from rich.table import Table
from rich.text import Text

from .machine import Hardware
from .media import Medium
from .results import Comparison, Skipped
from .stats import Goal, Interval, Spread

_WIDE = 200


def console() -> Console:
    """Standard output. Only a terminal limits the width."""
    width = None if sys.stdout.isatty() else _WIDE
    return Console(width=width, markup=False, highlight=False, emoji=False)


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def spread_text(spread: Spread) -> str:
    return f"{spread.median:.2f} ({spread.min:.2f}..{spread.max:.2f})"


def interval_text(interval: Interval | None) -> str:
    return f"{interval.low:.2f}..{interval.high:.2f}" if interval else "-"


def goal_text(goal: Goal | None) -> str:
    return f"{goal.relation} {goal.bound:.3g}" if goal else "none"


def verdict_text(goal: Goal | None, met: bool | None) -> Text:
    if goal is None:
        return Text(goal_text(goal))
    return Text(f"{goal_text(goal)} {'met' if met else 'MISSED'}", "green" if met else "bold red")


def comparison_cells(found: Comparison) -> list[str | Text]:
    medians = figure(found.stock), figure(found.walspeed)
    return [*medians, spread_text(found.ratio), verdict_text(found.goal, found.met)]


def skipped_line(result: Skipped) -> str:
    return f"{result.name}: skipped: {result.reason}"


def memory_warning(hardware: Hardware) -> str:
    return (
        f'Warning: "{Medium.MACHINE.value}" is {hardware.file_system} here, which is memory and '
        "not a disk. Name a directory on a disk with --dir."
    )


def new_table(title: str | None, *headings: str, left: int = 1) -> Table:
    table = Table(
        title=title, title_justify="left", box=box.SIMPLE_HEAD, padding=0, show_edge=False
    )
    for place, heading in enumerate(headings):
        # A narrow terminal may break a cell, but must never hide digits.
        table.add_column(heading, justify="left" if place < left else "right", overflow="fold")
    return table


def print_table(out: Console, table: Table) -> None:
    if table.row_count:
        needed = Measurement.get(out, out.options.update_width(_WIDE), table).maximum
        if needed + len(table.columns) <= out.width:
            table.padding = (0, 1, 0, 0)
        out.print()
        out.print(table)


def print_rows(out: Console, headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    table = new_table(None, *headings, left=len(headings))
    for row in rows:
        table.add_row(*row)
    print_table(out, table)
