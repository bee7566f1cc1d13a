"""Latency against throughput, as the number of clients grows."""

from collections.abc import Iterator
from dataclasses import replace

from walspeed_harness.cluster import Cluster

from ...common.header import STOCK
from ...common.stats import rotated
from ...common.testbed import spare_segments
from ...common.workloads import Workload
from ..charts import Chart, Line, Lines, Panel, Plot, Runs
from ..lab import Lab, Trial
from ..part import MAIN_AND_MEMORY, Part, turns
from ..places import MAIN, Place
from ..plan import Plan
from ..results import Run
from ..sides import ASYNCHRONOUS, DISK, MAPPED, MAPPED_BARE, RING, UNLOGGED

_ORDER = (STOCK, DISK, MAPPED_BARE, MAPPED, RING, ASYNCHRONOUS, UNLOGGED)
_ACCOUNTS_A_SCALE = 100_000
_MB_A_SCALE = 16
_CACHED_SCALE = 8  # the most that fits the default shared_buffers

# TPC-B's tellers and branches are left out: at a small scale, clients would queue for those rows.
_SCRIPT = """\\set account random(1, {accounts})
BEGIN;
UPDATE pgbench_accounts SET abalance = abalance + 1 WHERE aid = :account;
INSERT INTO pgbench_history VALUES (1, 1, :account, 1, localtimestamp);
COMMIT;
"""
# Changes every page once, so that a small database has logged their images before it is timed.
_TOUCH_PAGES = "UPDATE pgbench_accounts SET abalance = 1 WHERE aid % 60 = 0"


def _workload(scale: int, *, unlogged: bool) -> Workload:
    def prepare(cluster: Cluster) -> None:
        options = [f"--scale={scale}", "--fillfactor=95", *["--unlogged-tables"] * unlogged]
        cluster.tool("pgbench", "--initialize", "--quiet", *options)

    return Workload(
        f"accounts-{scale}{'-unlogged' * unlogged}",
        prepare,
        _SCRIPT.format(accounts=scale * _ACCOUNTS_A_SCALE),
        warm_up_transactions=5,
        wal_mb_per_s=0 if unlogged else 32 if scale <= _CACHED_SCALE else 96,
    )


def _trials(plan: Plan, place: Place) -> Iterator[Trial]:
    engines = [MAPPED_BARE, MAPPED] if place.is_persistent_memory else [DISK]
    # Unlogged tables write next to no WAL, so one place serves for all.
    sides = [STOCK, *engines, RING, ASYNCHRONOUS, *[UNLOGGED] * (place.name == MAIN)]
    scales = [{"scale": scale} for scale in plan.scaled(plan.scales)]
    return turns(place, sides, scales, plan.curve_rounds)


def _measure(lab: Lab, trial: Trial) -> Iterator[Run]:
    side, scale = lab.side(trial), trial.case["scale"]
    workload = _workload(scale, unlogged=trial.side == UNLOGGED)
    # Spares are slow to make on the simulated disk, which also takes less WAL.
    written = workload if trial.place.kind != "simulated" else replace(workload, wal_mb_per_s=48)
    spares = spare_segments(written, lab.plan.seconds * len(lab.plan.clients))
    with lab.server(trial.place, side, workload, spares) as cluster:
        if scale <= _CACHED_SCALE:
            cluster.sql(_TOUCH_PAGES)
        for clients in rotated(lab.plan.clients, trial.round):
            yield lab.load(cluster, trial, side, workload, clients)


def _curve(side: str, runs: Runs) -> Line:
    points = [point for _, point in runs.by("clients")]
    throughputs = [point.spread("tps").median for point in points]
    return Line(side, throughputs, [point.spread("mean_latency_ms") for point in points])


def _chart(runs: Runs) -> Chart:
    counts = ", ".join(str(clients) for clients, _ in runs.by("clients"))
    panels, rows = [], []
    for scale, of_scale in runs.by("scale"):
        row = []
        for place, here in of_scale.by_place():
            shown = [*here.by_side(_ORDER[:-1]), *of_scale.by_side([UNLOGGED])]
            lines = [_curve(side, of_side) for side, of_side in shown]
            content = Lines(
                "transactions a second", "mean latency, ms", lines, log_y=True, bands=False
            )
            row.append(Panel(place, f"scale {scale}; {counts} clients", content))
            rows += [
                [place.label, side, str(scale), str(n), *point.cells("tps", "mean_latency_ms")]
                for side, of_side in here.by_side(_ORDER)
                for n, point in of_side.by("clients")
            ]
        panels.append(row)
    headings = "pg_wal on", "side", "scale", "clients", "transactions a second", "mean latency, ms"
    return Chart(panels, headings, rows, text_columns=2)


_READING = (
    "Each line follows one side from the fewest clients, at its lower left, to the most: further "
    "right and lower is better, and the dashed ceilings are stock giving up durability."
)
PART = Part(
    "curves",
    [Plot(1, "curves", "Latency against throughput", _READING, _chart)],
    (*MAIN_AND_MEMORY, "simulated"),
    _trials,
    _measure,
    # Each scale has two templates, and the largest is copied for a run.
    data_mb=lambda plan: 512 + _MB_A_SCALE * 3 * sum(plan.scaled(plan.scales)),
)
