"""The CPU time that a commit spends inserting WAL and flushing it, from perf's call stacks."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...common import pgbench
from ...common.header import STOCK
from ...common.testbed import spare_segments
from ...common.workloads import ROWS_328
from .. import perf, sides
from ..charts import Bars, Chart, Panel, Plot, Runs
from ..lab import Lab, Trial, Unavailable
from ..part import MAIN_AND_MEMORY, Part, turns
from ..places import Place
from ..plan import Plan
from ..results import Run
from ..sides import DISK, MAPPED, RING

INSERTING = "inserting"
FLUSHING = "flushing"
PREPARING = "preparing"
OTHER = "other"

_ORDER = (STOCK, DISK, MAPPED, RING)
_CLIENTS = 8
_MAX_SAMPLES = 8000  # each is 8 kB, and takes a while to unwind
_MIN_PERIOD_NS = 250_000
_ENTRANCES = {
    INSERTING: re.compile(r"XLog(BeginInsert|Register\w+|Insert|InsertRecord)"),
    FLUSHING: re.compile(
        r"XLog(Flush|BackgroundFlush|Write)|drain_\w+"
        r"|walspeed_(engine_(flush|write|background)|drain_\w+)"
    ),
    PREPARING: re.compile(
        r"XLogFileInitInternal|prepare_next|\w+_look_ahead"
        r"|walspeed_(engine_idle|prealloc_step|prepare_step|map_cache_(warm|close_below))"
    ),
}


def activity(stack: Sequence[str]) -> str:
    """The innermost decides: an insertion that must write WAL to make room is flushing."""
    for function in stack:
        for name, entrances in _ENTRANCES.items():
            if entrances.fullmatch(function):
                return name
    return OTHER


def _trials(plan: Plan, place: Place) -> Iterator[Trial]:
    return turns(place, [STOCK, sides.native(place), RING], [{}], plan.rounds)


def _measure(lab: Lab, trial: Trial) -> Iterator[Run]:
    side, seconds = lab.side(trial, {"autovacuum": False}), lab.plan.seconds
    busy_ns = seconds * min(_CLIENTS, len(os.sched_getaffinity(0))) * 10**9
    period_ns = max(_MIN_PERIOD_NS, busy_ns // _MAX_SAMPLES)
    spares = spare_segments(ROWS_328, seconds)
    with lab.server(trial.place, side, ROWS_328, spares) as cluster:
        # Warmed up apart, so that the samples are of the commits that are counted.
        for statement in ROWS_328.warm_up_sql:
            cluster.sql(statement)
        pgbench.run(cluster, ROWS_328.script, _CLIENTS, ["--transactions=50"])
        warm = replace(ROWS_328, warm_up_sql=(), warm_up_transactions=0)
        samples = cluster.data / "perf.data"
        # perf refuses a process that has gone, as a client's may have.
        lasting = cluster.sql("SELECT pid FROM pg_stat_activity WHERE client_port IS NULL")
        with perf.recording([cluster.pid, *(pid for (pid,) in lasting)], period_ns, samples):
            run = lab.load(cluster, trial, side, warm, _CLIENTS)
    counts = Counter(map(activity, perf.stacks(samples)))
    if not counts[INSERTING] or not counts[FLUSHING]:
        raise Unavailable(
            f"perf found no insertion or no flush in {counts.total()} samples of {side.name}: the "
            "server needs its symbols, and perf must be able to unwind DWARF"
        )
    us_a_sample = period_ns / 1000 / run.figures["transactions"]
    run.figures.update({f"{name}_us": counts[name] * us_a_sample for name in (*_ENTRANCES, OTHER)})
    run.figures.update(samples=counts.total(), period_ns=period_ns)
    yield run


def _chart(runs: Runs) -> Chart:
    figures = [f"{name}_us" for name in (*_ENTRANCES, OTHER)]
    panels, rows = [], []
    for place, here in runs.by_place():
        found = here.by_side(_ORDER)
        series = {
            name: {side: each.spread(f"{name}_us") for side, each in found} for name in _ENTRANCES
        }
        bars = Bars("CPU µs a commit", [side for side, _ in found], series, stacked=True)
        panels.append(Panel(place, f"{_CLIENTS} clients, 328-byte rows", bars))
        rows += [[place.label, side, *each.cells(*figures, "samples")] for side, each in found]
    activities = [f"{name}, µs" for name in (*_ENTRANCES, "all else")]
    return Chart([panels], ["pg_wal on", "side", *activities, "samples"], rows, text_columns=2)


_READING = (
    "A bar is the CPU time, the kernel's included, that all the server's processes spend on WAL "
    "for one commit: shorter is better, and time spent waiting for the device is not in it."
)
PART = Part(
    "cpu",
    [Plot(3, "cpu", "CPU time in inserting and in flushing WAL", _READING, _chart)],
    MAIN_AND_MEMORY,
    _trials,
    _measure,
    data_mb=lambda plan: 512 + 64 * plan.seconds,
    unavailable_reason=perf.unavailable_reason,
)
