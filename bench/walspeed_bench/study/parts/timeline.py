"""Throughput over time and across checkpoints, with new segments and with recycled ones."""

import re
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from threading import Event

from walspeed_harness.cluster import Cluster
from walspeed_harness.snapshot import SEGMENT_MB

from ...common import counters, pgbench
from ...common.errors import BenchError
from ...common.header import STOCK
from ...common.workloads import Workload
from .. import sides, trace
from ..charts import Chart, Lines, Panel, Plot, Runs
from ..lab import Lab, Trial, check
from ..part import MAIN_AND_MEMORY, Part, turns
from ..places import Place
from ..plan import Plan
from ..results import Figures, Run
from ..sides import DISK, DISK_BARE, MAPPED, MAPPED_BARE
from ..trace import Trace

CHECKPOINT = "checkpoint"

_ORDER = (STOCK, DISK_BARE, DISK, MAPPED_BARE, MAPPED)
_SEGMENTS = {False: "new segments", True: "recycled segments"}
_CLIENTS = 8
_ROWS = 5000
_READING_S = 0.1
_MAX_CHECKPOINT_INTERVAL_S = 300
_MAX_CHECKPOINTS_MARKED = 24
_POOL_MB_PER_S = 256  # for two intervals at a generous rate
_MAX_POOL_MB = 1008


def _prepare(cluster: Cluster) -> None:
    cluster.sql(
        "CREATE TABLE fixed (id int PRIMARY KEY, payload text STORAGE PLAIN) WITH (fillfactor = 40)"
    )
    cluster.sql("INSERT INTO fixed SELECT generate_series(1, %s::int), repeat('x', 1024)", [_ROWS])
    cluster.sql("VACUUM ANALYZE fixed")


# Updates within the page, so that hours of them take no more room than seconds.
_UPDATES = Workload(
    "updates",
    _prepare,
    f"\\set id random(1, {_ROWS})\n"
    "UPDATE fixed SET payload = repeat(md5(random()::text), 32) WHERE id = :id;\n",
    warm_up_transactions=0,
    wal_mb_per_s=None,
)


def _checkpoint_interval_s(duration_s: int) -> float:
    return min(duration_s / 4, _MAX_CHECKPOINT_INTERVAL_S)


def _trials(plan: Plan, place: Place) -> Iterator[Trial]:
    cases = [{"recycled": recycled, "duration_s": plan.duration_s} for recycled in _SEGMENTS]
    return turns(place, [STOCK, sides.bare(place), sides.native(place)], cases, rounds=1)


def _checkpoint(cluster: Cluster, started: float, duration_s: int, done: Event) -> None:
    """At the same moments for every side."""
    interval_s = _checkpoint_interval_s(duration_s)
    while True:
        elapsed = time.monotonic() - started
        due = (elapsed // interval_s + 1) * interval_s
        if due >= duration_s or done.wait(due - elapsed):
            return
        cluster.sql("CHECKPOINT")


def _watch(cluster: Cluster, started: float, readings: Trace, done: Event) -> None:
    """Each commit takes one transaction ID."""
    with cluster.connect() as connection:

        def read() -> tuple[float, int]:
            [(ended,)] = connection.execute("SELECT pg_snapshot_xmax(pg_current_snapshot())::text")
            return time.monotonic(), int(ended)

        then, before = first = read()
        while not done.wait(_READING_S):
            now, after = read()
            if before > first[1]:  # pgbench has connected
                readings.add(now - started, tps=(after - before) / (now - then))
            then, before = now, after


def _checkpoint_totals(cluster: Cluster) -> Figures:
    found = re.findall(r"checkpoint complete.* (\d+) removed, (\d+) recycled", cluster.log_text())
    return {
        "checkpoints": len(found),
        "segments_removed": sum(int(removed) for removed, _ in found),
        "segments_recycled": sum(int(recycled) for _, recycled in found),
    }


def _measure(lab: Lab, trial: Trial) -> Iterator[Run]:
    duration_s, recycled = trial.case["duration_s"], trial.case["recycled"]
    wanted_mb = max(4 * SEGMENT_MB, _checkpoint_interval_s(duration_s) * _POOL_MB_PER_S)
    spares = int(min(wanted_mb, _MAX_POOL_MB)) // SEGMENT_MB if recycled else 0
    pool = {"min_wal_size": f"{spares * SEGMENT_MB}MB"} if recycled else {}
    side = lab.side(trial, {"wal_recycle": recycled, **pool})
    readings = Trace(duration_s)

    with lab.server(trial.place, side, _UPDATES, spares) as cluster:
        cluster.sql("SELECT count(*) FROM fixed")
        before = counters.read(cluster) if side.engine else None
        wal_start, started = counters.wal_position(cluster), time.monotonic()
        with (
            trace.beside(partial(_watch, cluster, started, readings)),
            trace.beside(partial(_checkpoint, cluster, started, duration_s)),
        ):
            options = [f"--time={duration_s}", "--random-seed=1"]
            summary = pgbench.run(cluster, _UPDATES.script, _CLIENTS, options)
        found = counters.since(before, counters.read(cluster)) if before else None
        figures = {"tps": summary.tps, "wal_bytes": counters.wal_position(cluster) - wal_start}
    check(found, side, trial.place)
    if not (samples := readings.samples):
        raise BenchError("the run was over before it was sampled: try a larger --duration")
    figures["lowest_tps"] = min(sample["tps_min"] for sample in samples)
    yield replace(trial.run(side, figures | _checkpoint_totals(cluster), found), samples=samples)


def _chart(runs: Runs) -> Chart:
    unit, unit_s = trace.time_unit(runs.runs)
    duration_s = runs.runs[0].case["duration_s"]
    interval_s = _checkpoint_interval_s(duration_s)
    moments = range(1, -int(-duration_s // interval_s))
    marks = [(number * interval_s / unit_s, CHECKPOINT) for number in moments]
    marks *= len(marks) <= _MAX_CHECKPOINTS_MARKED

    figures = "tps", "lowest_tps", "checkpoints", "segments_recycled", "segments_removed"
    panels, rows = [], []
    for place, here in runs.by_place():
        row = []
        for recycled, subtitle in _SEGMENTS.items():
            if found := here.having(recycled=recycled).by_side(_ORDER):
                lines = [trace.line(each.runs[0], "tps", unit_s) for _, each in found]
                content = Lines(unit, "commits a second", lines, over_time=True, marks=marks)
                row.append(Panel(place, subtitle, content))
                rows += [
                    [place.label, subtitle, side, *each.cells(*figures)] for side, each in found
                ]
        panels.append(row)
    headings = "commits a second", "in the worst 0.1 s", "checkpoints", "recycled", "removed"
    return Chart(panels, ["pg_wal on", "with", "side", *headings], rows, text_columns=3)


_READING = (
    "A line is the mean rate of 1 kB updates, and its shade reaches the slowest and fastest tenth "
    "of a second: if preallocation leads on the left but not on the right, it matters only until "
    "segments are recycled."
)
PART = Part(
    "timeline",
    [Plot(2, "timeline", "Throughput over time, across checkpoints", _READING, _chart)],
    MAIN_AND_MEMORY,
    _trials,
    _measure,
    data_mb=lambda plan: 512,
)
