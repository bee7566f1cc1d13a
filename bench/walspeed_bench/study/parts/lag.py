"""A standby's lag and I/O depth over time, under a steady load from a stock primary."""

import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from statistics import mean
from threading import Event

from walspeed_harness.cluster import Cluster

from ...common.errors import BenchError
from ...common.header import STOCK, WALSPEED
from ...replay import standby as standbys
from ...replay.standby import BATCHES_A_SECOND
from ...replay.workloads import LARGE_BANK, share
from .. import trace
from ..charts import Chart, Lines, Panel, Plot, Runs
from ..lab import Lab, Trial
from ..part import Part, turns
from ..places import MAIN, Place
from ..plan import Plan
from ..results import Run
from ..trace import Trace

_ORDER = (STOCK, WALSPEED)
_BANK_MB = 800
_READING_S = 0.1
# What keeps a run of hours within bounds: a standby's pg_wal holds all that it has not replayed.
_MAX_LAG_S = 60
_PRIMARY = {"max_wal_size": "512MB", "wal_keep_size": "256MB"}
_BATCHES_A_HISTORY = 60 * BATCHES_A_SECOND
_BALANCES = """
SELECT (SELECT count(*) FROM pgbench_history), sum(aid::bigint * abalance) FROM pgbench_accounts
"""


def _trials(plan: Plan, place: Place) -> Iterator[Trial]:
    case = {"duration_s": plan.duration_s, "rate": plan.standby_rate}
    return turns(place, _ORDER[:: 1 if place.name == MAIN else -1], [case], rounds=1)


class _Watcher:
    """Compares the standby with the batches that the primary has committed."""

    def __init__(self, standby: Cluster, duration_s: int) -> None:
        self.started = time.monotonic()
        self.readings = Trace(duration_s)
        self.waiting: list[tuple[int, float]] = []  # the position and time of each, until replayed
        self.lag_s = 0.0
        self._standby = standby

    def watch(self, done: Event) -> None:
        query = "SELECT pg_last_wal_replay_lsn() - '0/0', io_depth FROM pg_stat_recovery_prefetch"
        with self._standby.connect() as connection:
            while not done.wait(_READING_S):
                [(replayed, depth)] = connection.execute(query)
                now = time.monotonic()
                while self.waiting and self.waiting[0][0] <= replayed:
                    del self.waiting[0]
                self.lag_s = standbys.lag_seconds(self.waiting, int(replayed), now)
                self.readings.add(now - self.started, lag_s=self.lag_s, io_depth=depth)


def _load(primary: Cluster, standby: Cluster, rate: int, duration_s: int) -> tuple[_Watcher, float]:
    """Also returns the rate that the primary reached."""
    batch, batches = max(1, rate // BATCHES_A_SECOND), 0
    watcher = _Watcher(standby, duration_s)
    with (
        trace.beside(partial(standbys.keep_cold, standby)),
        trace.beside(watcher.watch) as watching,
        closing(standbys.run_batches(primary, batch, duration_s * BATCHES_A_SECOND)) as commits,
    ):
        for batches, (position, now) in enumerate(commits, 1):
            watcher.waiting.append((position, now))
            if watcher.lag_s > _MAX_LAG_S or watching.done() or now > watcher.started + duration_s:
                break
            if batches % _BATCHES_A_HISTORY == 0:
                primary.sql("TRUNCATE pgbench_history")
        seconds = max(time.monotonic() - watcher.started, batches / BATCHES_A_SECOND)
    return watcher, batch * batches / seconds


def _measure(lab: Lab, trial: Trial) -> Iterator[Run]:
    side, bed = lab.replaying_side(trial), lab.bed()
    with standbys.servers(bed, LARGE_BANK, side, "async", trial.place.medium, _PRIMARY) as pair:
        primary, standby = pair
        watcher, rate = _load(primary, standby, trial.case["rate"], trial.case["duration_s"])
        if watcher.lag_s > _MAX_LAG_S:
            lab.notes.append(
                f"{trial.place.label}: {side.name}'s run was ended at {_MAX_LAG_S} s behind"
            )
        else:
            primary.sql("SELECT pg_logical_emit_message(false, '', '', flush => true)")
            standbys.catch_up(primary, standby)
            if standby.sql(_BALANCES) != primary.sql(_BALANCES):
                raise BenchError(f"{side.name}'s standby does not have the primary's balances")
        found = standbys.checked_counters(standby, side)
    if not (samples := watcher.readings.samples):
        raise BenchError("the standby answered no query during the load: try a larger --duration")
    figures = {
        "tps": rate,
        "mean_lag_s": mean(sample["lag_s"] for sample in samples),
        "worst_lag_s": max(sample["lag_s_max"] for sample in samples),
        "mean_io_depth": mean(sample["io_depth"] for sample in samples),
        "highest_io_depth": max(sample["io_depth_max"] for sample in samples),
    }
    yield replace(trial.run(side, figures, found), samples=samples)


def _chart(runs: Runs) -> Chart:
    unit, unit_s = trace.time_unit(runs.runs)
    subtitle = f"the standby; {runs.runs[0].case['rate']:,} transactions a second offered"

    def panel(place: Place, here: Runs, reading: str, label: str) -> Panel:
        lines = [trace.line(each.runs[0], reading, unit_s) for _, each in here.by_side(_ORDER)]
        return Panel(place, subtitle, Lines(unit, label, lines, over_time=True))

    panels = [
        [panel(place, here, reading, label) for place, here in runs.by_place()]
        for reading, label in (("lag_s", "lag, seconds"), ("io_depth", "reads ahead of redo"))
    ]
    figures = "tps", "mean_lag_s", "worst_lag_s", "mean_io_depth", "highest_io_depth"
    rows = [
        [place.label, side, *each.cells(*figures)]
        for place, here in runs.by_place()
        for side, each in here.by_side(_ORDER)
    ]
    headings = "rate reached", "mean lag, s", "worst lag, s", "mean depth", "highest depth"
    return Chart(panels, ["standby on", "side", *headings], rows, text_columns=2)


_READING = (
    "A lag that keeps rising is a standby that cannot keep up, and the lower row shows how many "
    "reads it had started ahead of redo; the table says whether the primary kept the same rate."
)
PART = Part(
    "lag",
    [Plot(7, "lag", "Replica lag and I/O depth over time", _READING, _chart)],
    (MAIN, "simulated"),
    _trials,
    _measure,
    data_mb=lambda plan: 1024 + 2 * share(_BANK_MB, plan.percent),
    wal_mb=lambda plan: 1536 + share(_BANK_MB, plan.percent),
)
