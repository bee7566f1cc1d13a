"""Inserts of 24-byte rows against 328-byte ones."""

from collections.abc import Iterator

from ...common.header import STOCK
from ...common.workloads import ROWS_24, ROWS_328
from .. import sides
from ..charts import Bars, Chart, Panel, Plot, Runs
from ..lab import Lab, Trial
from ..part import MAIN_AND_MEMORY, Part, turns
from ..places import Place
from ..plan import Plan
from ..results import Run
from ..sides import ASYNCHRONOUS, DISK, MAPPED, RING

_ORDER = (STOCK, DISK, MAPPED, RING, ASYNCHRONOUS)
_WORKLOADS = {24: ROWS_24, 328: ROWS_328}
_CLIENTS = 8


def _trials(plan: Plan, place: Place) -> Iterator[Trial]:
    contenders = [STOCK, sides.native(place), RING, ASYNCHRONOUS]
    return turns(place, contenders, [{"row_bytes": size} for size in _WORKLOADS], plan.rounds)


def _measure(lab: Lab, trial: Trial) -> Iterator[Run]:
    side, workload = lab.side(trial), _WORKLOADS[trial.case["row_bytes"]]
    with lab.server(trial.place, side, workload) as cluster:
        run = lab.load(cluster, trial, side, workload, _CLIENTS)
    run.figures["wal_bytes_a_commit"] = run.figures["wal_bytes"] / run.figures["transactions"]
    yield run


def _chart(runs: Runs) -> Chart:
    panels, rows = [], []
    for place, here in runs.by_place():
        series = {
            side: {f"{size} bytes": each.spread("tps") for size, each in of_side.by("row_bytes")}
            for side, of_side in here.by_side(_ORDER)
        }
        groups = [f"{size} bytes" for size, _ in here.by("row_bytes")]
        panels.append(Panel(place, f"{_CLIENTS} clients", Bars("commits a second", groups, series)))
        rows += [
            [place.label, side, str(size), *each.cells("tps", "wal_bytes_a_commit")]
            for size, of_size in here.by("row_bytes")
            for side, each in of_size.by_side(_ORDER)
        ]
    headings = "pg_wal on", "side", "row, bytes", "commits a second", "WAL bytes a commit"
    return Chart([panels], headings, rows, text_columns=2)


_READING = (
    "A bar is the median rate of single-row inserts, and its whisker the range of the rounds: "
    "where the two sizes are level, a commit's cost is the flush itself and not its bytes."
)
PART = Part(
    "rows",
    [Plot(4, "rows", "24-byte against 328-byte rows", _READING, _chart)],
    MAIN_AND_MEMORY,
    _trials,
    _measure,
    data_mb=lambda plan: 256 + 64 * plan.seconds,
)
