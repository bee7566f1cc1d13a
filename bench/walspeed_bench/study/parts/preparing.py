"""What preparing WAL costs a start, in time and in CPU: segments made ahead, and a new ring."""

import ctypes
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from walspeed_harness import snapshot
from walspeed_harness.cluster import TIMEOUT_S, Cluster
from walspeed_harness.snapshot import SEGMENT_MB

from ...common import counters
from ...common.errors import BenchError
from ...common.header import STOCK
from ...common.testbed import Side, identify
from ...common.workloads import INSERTS
from .. import sides
from ..charts import Chart, Line, Lines, Panel, Plot, Runs
from ..lab import Lab, Trial, check
from ..part import MAIN_AND_MEMORY, WAL_ROOM_MB, Part, turns
from ..places import Place
from ..plan import Plan
from ..results import Run
from ..sides import DISK, MAPPED, RING

NEW_RING = "ring, first start"
OLD_RING = "ring, later start"

_ORDER = (STOCK, DISK, MAPPED, NEW_RING, OLD_RING)
_POLL_S = 0.002
_SLOWEST_MB_PER_S = 10


def _trials(plan: Plan, place: Place) -> Iterator[Trial]:
    sizes = [{"size_mb": size} for size in plan.scaled(plan.prepared_mb, SEGMENT_MB)]
    return turns(place, [STOCK, sides.native(place), RING], sizes, plan.rounds)


def _cpu_seconds(cluster: Cluster) -> float:
    """Of the server's processes. Those that have exited count only in whole clock ticks."""

    def exited_ticks() -> int:
        fields = Path(f"/proc/{cluster.pid}/stat").read_bytes().rpartition(b")")[2].split()
        return int(fields[13]) + int(fields[14])

    libc, clock = ctypes.CDLL(None), ctypes.c_int()
    while True:
        ticks, living = exited_ticks(), 0.0
        for pid in cluster.pids():
            if libc.clock_getcpuclockid(pid, ctypes.byref(clock)) == 0:
                with suppress(OSError):
                    living += time.clock_gettime(clock.value)
        if exited_ticks() == ticks:  # otherwise one exited meanwhile, and may have been missed
            return living + ticks / os.sysconf("SC_CLK_TCK")


def _await_segments(cluster: Cluster, count: int) -> None:
    deadline = time.monotonic() + TIMEOUT_S + count * SEGMENT_MB / _SLOWEST_MB_PER_S
    while len(snapshot.segments(cluster.data / "pg_wal")) < count:
        if not cluster.running or time.monotonic() > deadline:
            raise cluster.error(f"pg_wal did not grow to {count} segments")
        time.sleep(5 * _POLL_S)


def _await_count(cluster: Cluster, count: int) -> None:
    """A segment is counted once its name has been synced, which is after it can be seen."""
    deadline = time.monotonic() + TIMEOUT_S
    while (found := counters.read(cluster))["segments_preallocated"] < count:
        if time.monotonic() > deadline:
            raise BenchError(f"the segments were not made ahead: pg_stat_walspeed shows {found}")
        time.sleep(5 * _POLL_S)


def _start(lab: Lab, trial: Trial, side: Side, segments_ahead: int = 0) -> Run:
    with lab.restored(trial.place, side, INSERTS, spares=0) as cluster:
        launched = time.monotonic()
        cluster.start(side.settings, wait=False)
        cluster.wait_until_ready(_POLL_S)
        cluster.sql("INSERT INTO narrow VALUES (0, 0)")
        committed = time.monotonic()
        figures = {"startup_s": committed - launched, "startup_cpu_s": _cpu_seconds(cluster)}
        if segments_ahead:
            _await_segments(cluster, 1 + segments_ahead)
            figures["background_s"] = time.monotonic() - committed
            figures["background_cpu_s"] = max(0, _cpu_seconds(cluster) - figures["startup_cpu_s"])
        identify(cluster, side)
        if segments_ahead:
            _await_count(cluster, segments_ahead)
        found = counters.read(cluster) if side.engine else None
        cluster.stop()
    check(found, side, trial.place)
    if ("creating ring" in cluster.log_text()) != (side.name == NEW_RING):
        raise cluster.error("a ring must be created at its first start, and only then")
    return trial.run(side, figures, found)


def _measure(lab: Lab, trial: Trial) -> Iterator[Run]:
    size_mb = trial.case["size_mb"]
    side = lab.side(trial, {"max_wal_size": f"{size_mb + 1024}MB"})  # which limits preallocation
    if trial.side == STOCK:
        yield _start(lab, trial, side)
    elif trial.side == RING:
        settings = {"walspeed.ring_size": f"{size_mb}MB", "walspeed.preallocate": 0}
        for name in (NEW_RING, OLD_RING):
            yield _start(lab, trial, side.varied(name, settings))
        lab.remove_rings(trial.place)
    else:
        side = side.varied(side.name, {"walspeed.preallocate": f"{size_mb}MB"})
        yield _start(lab, trial, side, size_mb // SEGMENT_MB)


def _chart(unit: str, suffix: str, runs: Runs) -> Chart:
    stages = {
        f"startup{suffix}": "from launch to the first commit",
        f"background{suffix}": "afterwards, in the background",
    }

    def lines(here: Runs, figure: str) -> list[Line]:
        found = here.where(lambda run: figure in run.figures).by_side(_ORDER)
        return [each.line(side, "size_mb", figure, 1024) for side, each in found]

    panels = [
        [
            Panel(place, stage, Lines("WAL prepared", unit, lines(here, figure), x_sizes=True))
            for place, here in runs.by_place()
        ]
        for figure, stage in stages.items()
    ]
    rows = [
        [place.label, side, f"{size:,}", *each.cells(*stages)]
        for place, here in runs.by_place()
        for side, of_side in here.by_side(_ORDER)
        for size, each in of_side.by("size_mb")
    ]
    headings = ["pg_wal on", "side", "prepared, MB", *(f"{unit} {s}" for s in stages.values())]
    return Chart(panels, headings, rows, text_columns=2)


_TIME_READING = (
    "A flat line in the upper row means that preparing more WAL does not delay the first commit, "
    "and the lower row shows how long preallocation goes on after it; stock prepares nothing."
)
_CPU_READING = (
    "The height above stock, which prepares nothing, is the CPU time that the server spends on "
    "preparing that much WAL: before the first commit in the upper row, and after it in the lower."
)
PART = Part(
    "preparing",
    [
        Plot(
            5,
            "startup",
            "Startup time against the WAL prepared",
            _TIME_READING,
            partial(_chart, "seconds", "_s"),
        ),
        Plot(
            9,
            "preparing-cpu",
            "CPU time of preparing WAL",
            _CPU_READING,
            partial(_chart, "CPU seconds", "_cpu_s"),
        ),
    ],
    MAIN_AND_MEMORY,
    _trials,
    _measure,
    data_mb=lambda plan: 256,
    # Preallocation leaves up to 1 GB of a volume free.
    wal_mb=lambda plan: WAL_ROOM_MB + max(plan.scaled(plan.prepared_mb, SEGMENT_MB)),
)
