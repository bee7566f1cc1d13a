"""Each wal_sync_method, with archiving off and on, on each file system."""

import re
import time
from collections.abc import Iterator

from walspeed_harness.cluster import TIMEOUT_S, Cluster, ServerError

from ...common.errors import BenchError
from ...common.header import STOCK
from ...common.stats import rotated
from ...common.workloads import Workload
from ..charts import Bars, Chart, Panel, Plot, Runs
from ..lab import Lab, Trial
from ..part import Part
from ..places import Place
from ..plan import Plan
from ..results import Run
from ..sides import DISK

_AUTOMATIC = "automatic"
_STOCK_METHODS = ("fdatasync", "fsync", "open_datasync", "open_sync")
_METHODS = (_AUTOMATIC, *_STOCK_METHODS, "open_direct")
_ARCHIVING = {False: "archiving off", True: "archiving on"}
# Each segment overwrites the last, so the archive does not grow.
_ARCHIVE = {"archive_mode": "on", "archive_command": "cp %p archived-segment"}
_CLIENTS = 4
_MESSAGE_KB = 4
# Messages fill segments fast enough to keep the archiver at work, and fill no table.
_MESSAGES = Workload(
    "messages",
    lambda cluster: None,
    f"SELECT pg_logical_emit_message(true, '', repeat('x', {_MESSAGE_KB << 10}))",
    warm_up_transactions=20,
    wal_mb_per_s=96,
)


def _trials(plan: Plan, place: Place) -> Iterator[Trial]:
    pairs = [(m, side) for m in _METHODS for side in (STOCK, DISK)]
    pairs = [(m, side) for m, side in pairs if side == DISK or m in _STOCK_METHODS]
    # The simulated disk varies little from round to round.
    for number in range(plan.curve_rounds if place.kind == "simulated" else plan.rounds):
        for archiving in rotated(list(_ARCHIVING), number):
            for method, side in pairs[:: -1 if (number + archiving) % 2 else 1]:
                yield Trial(place, side, number, {"method": method, "archiving": archiving})


def _archived(cluster: Cluster) -> int:
    [(done, failed)] = cluster.sql("SELECT archived_count, failed_count FROM pg_stat_archiver")
    if failed:
        raise cluster.error("archiving failed")
    return int(done)


def _prove_archiving(cluster: Cluster) -> None:
    """A short run may end before a segment does."""
    cluster.sql("SELECT pg_switch_wal()")
    deadline = time.monotonic() + TIMEOUT_S
    while not _archived(cluster):
        if time.monotonic() > deadline:
            raise cluster.error("no segment was archived")
        time.sleep(0.02)


def _measure(lab: Lab, trial: Trial) -> Iterator[Run]:
    method, archiving = trial.case["method"], trial.case["archiving"]
    settings = {"wal_sync_method": method} if method != _AUTOMATIC else {}
    side = lab.side(trial, settings | (_ARCHIVE if archiving else {}))
    try:
        with lab.server(trial.place, side, _MESSAGES) as cluster:
            run = lab.load(cluster, trial, side, _MESSAGES, _CLIENTS)
            run.figures["archived_segments"] = _archived(cluster)
            if archiving and not run.figures["archived_segments"]:
                _prove_archiving(cluster)
    except ServerError as error:
        refusal = re.search(r'cannot be "open_direct" for "[^"]*": (.*)', str(error))
        if not refusal or method != "open_direct":
            raise
        lab.notes.append(f"{trial.place.label}: walspeed refuses open_direct: {refusal[1]}")
        return
    if run.counters and method not in (_AUTOMATIC, run.counters["sync_method"]):
        raise BenchError(f"the run did not use {method}: pg_stat_walspeed shows {run.counters}")
    yield run


def _method_used(runs: Runs) -> str:
    used = {
        f"{'direct' if found['direct_io'] else 'buffered'} {found['sync_method']}"
        if (found := run.counters)
        else f"buffered {run.case['method']}"
        for run in runs.runs
    }
    return " or ".join(sorted(used))


def _chart(runs: Runs) -> Chart:
    panels, rows = [], []
    for place, here in runs.by_place():
        row = []
        for archiving, subtitle in _ARCHIVING.items():
            if not (shown := here.having(archiving=archiving)):
                continue
            methods = {m: each for m in _METHODS if (each := shown.having(method=m))}
            series = {
                side: {
                    m: each.of(side).spread("tps") for m, each in methods.items() if each.of(side)
                }
                for side in (STOCK, DISK)
            }
            label = f"commits of {_MESSAGE_KB} kB a second, {_CLIENTS} clients"
            row.append(Panel(place, subtitle, Bars(label, list(methods), series)))
            rows += [
                [
                    place.label,
                    subtitle,
                    m,
                    side,
                    _method_used(each),
                    *each.cells("tps", "archived_segments"),
                ]
                for m, of_method in methods.items()
                for side, each in of_method.by_side((STOCK, DISK))
            ]
        panels.append(row)
    headings = "pg_wal on", "archiving", "method", "side", "writes"
    return Chart(panels, [*headings, "commits a second", "segments archived"], rows, len(headings))


_READING = (
    "Longer bars are better: compare walspeed's automatic choice with fdatasync, which is stock's "
    "default, and the left with the right to see what copying each segment to an archive costs."
)
PART = Part(
    "sync",
    [Plot(6, "sync", "Sync methods, with archiving off and on", _READING, _chart)],
    ("disk", "simulated"),
    _trials,
    _measure,
    data_mb=lambda plan: 256,
)
