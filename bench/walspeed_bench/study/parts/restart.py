"""Throughput from the launch of a server that has crashed."""

from collections.abc import Iterator
from dataclasses import replace

from ...common.header import STOCK, WALSPEED
from ...common.stats import Spread
from ...replay import cases, recovery
from ...replay.clients import CLIENTS, Timeline
from ...replay.workloads import share
from ..charts import Chart, Line, Lines, Panel, Plot, Runs
from ..lab import Lab, Trial
from ..part import Part, turns
from ..places import MAIN, Place
from ..plan import Plan
from ..results import Figures, Run
from ..trace import MAX_SAMPLES

_ORDER = (STOCK, WALSPEED)
_CAUGHT_UP = "walspeed has rebuilt every page"
_CLUSTER_MB = 1536  # the larger of the two, with its WAL


def _trials(plan: Plan, place: Place) -> Iterator[Trial]:
    case = {"duration_s": share(plan.restart_s, plan.percent)}
    return turns(place, _ORDER[:: 1 if place.name == MAIN else -1], [case], rounds=1)


def samples(timeline: Timeline, duration_s: int) -> list[Figures]:
    """For each interval: its end, its rate, and the commits by then."""
    interval_s, found, before = duration_s / MAX_SAMPLES, [], 0
    for index in range(1, MAX_SAMPLES + 1):
        commits = timeline.completed_by(index * interval_s)
        rate = (commits - before) / interval_s
        found.append({"seconds": index * interval_s, "tps": rate, "commits": commits})
        before = commits
    return found


def _measure(lab: Lab, trial: Trial) -> Iterator[Run]:
    side, duration_s = lab.replaying_side(trial), trial.case["duration_s"]
    crash = cases.CACHED if trial.place.name == MAIN else cases.COLD_VOLUME
    side = side.varied(side.name, {"shared_buffers": crash.shared_buffers})  # for the report
    run, timeline = recovery.run(lab.bed(), crash, side, trial.round, at_least_s=duration_s)
    figures = {
        "wal_bytes": run.wal_bytes,
        "first_connection_s": run.seconds,
        "first_commit_s": run.first_commit_seconds,
        "caught_up_s": run.caught_up_seconds,
        "commits": timeline.completed_by(duration_s),
        "p99_ms": run.p99_ms,
        "catch_up_p99_ms": run.catch_up_p99_ms,
    }
    known = {name: value for name, value in figures.items() if value is not None}
    yield replace(trial.run(side, known, run.counters), samples=samples(timeline, duration_s))


def _panel(place: Place, here: Runs, reading: str, label: str) -> Panel:
    lines, marks = [], []
    for side, each in here.by_side(_ORDER):
        run = each.runs[0]
        values = [sample[reading] for sample in run.samples]
        xs = [sample["seconds"] for sample in run.samples]
        lines.append(Line(side, xs, [Spread(value, value, value) for value in values]))
        if (caught_up := run.figures.get("caught_up_s")) and caught_up <= xs[-1]:
            marks.append((caught_up, _CAUGHT_UP))
    state = "all cached" if place.name == MAIN else "none cached; 3,000 IOPS, 125 MB/s"
    subtitle = f"{here.runs[0].figures['wal_bytes'] / 2**20:,.0f} MB of WAL; {state}"
    content = Lines("seconds since the launch", label, lines, True, bands=False, marks=marks)
    return Panel(place, subtitle, content)


def _chart(runs: Runs) -> Chart:
    panels = [
        [_panel(place, here, reading, label) for place, here in runs.by_place()]
        for reading, label in (("tps", "commits a second"), ("commits", "commits so far"))
    ]
    columns = {
        "first_connection_s": "first connection, s",
        "first_commit_s": "first commit, s",
        "caught_up_s": "caught up, s",
        "commits": "commits",
        "p99_ms": "p99 of the first commits, ms",
        "catch_up_p99_ms": "p99 until caught up, ms",
    }
    rows = [
        [place.label, side, *each.cells(*columns)]
        for place, here in runs.by_place()
        for side, each in here.by_side(_ORDER)
    ]
    return Chart(panels, ["cluster on", "side", *columns.values()], rows, text_columns=2)


_READING = (
    f"Both servers start from the same crashed files, with {CLIENTS} clients waiting to commit: a "
    "line leaves zero when its server opens, and the lower row shows who has done more by then."
)
PART = Part(
    "restart",
    [Plot(10, "restart", "Throughput from the launch, after a crash", _READING, _chart)],
    (MAIN, "simulated"),
    _trials,
    _measure,
    data_mb=lambda plan: 256 + 2 * share(_CLUSTER_MB, plan.percent),
    wal_mb=lambda plan: 1024 + share(_CLUSTER_MB, plan.percent),
)
