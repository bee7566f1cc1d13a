"""The size from which syncing a new relation at commit is cheaper than logging it."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

from ...common import text
from ...common.header import WALSPEED
from ...common.stats import Goal, rotated
from ...load import command as load
from ...load.cases import ALWAYS_SYNC, ALWAYS_WAL, BETTER_BRANCH, BulkCase, NewTables
from ..charts import Chart, Lines, Panel, Plot, Runs
from ..lab import Lab, Trial
from ..part import WAL_ROOM_MB, Part
from ..places import MAIN, Place
from ..plan import Plan
from ..results import Run

LOGGED = "stock, always logging"
SYNCED = "stock, always syncing"
THRESHOLD = "stock's default threshold"
CROSSING = "measured break-even"

_NAMES = {ALWAYS_WAL: LOGGED, ALWAYS_SYNC: SYNCED, WALSPEED: WALSPEED}
_THRESHOLD_KB = 2048
_PAGE_KB = 8
_SETTINGS = {"shared_buffers": "1GB"}
_LOADING_MS_A_SECOND = 200  # of --seconds, for each size and side


def _trials(plan: Plan, place: Place) -> Iterator[Trial]:
    """The sides take their turns within a trial, since walspeed learns as its server runs."""
    return (Trial(place, "all sides", number, {}) for number in range(plan.rounds))


def _case(place: Place, size_kb: int) -> BulkCase:
    return BulkCase("", "", place.medium, NewTables(1, size_kb), {BETTER_BRANCH: Goal(">=", 0)})


def _measure(lab: Lab, trial: Trial) -> Iterator[Run]:
    sizes = lab.plan.scaled(lab.plan.relation_kb, _PAGE_KB)
    largest = _case(trial.place, sizes[-1])
    with load.open_sessions(largest, lab.options, lab.testbed, lab.sockets, _SETTINGS) as sessions:
        for session in sessions:
            load.time_loads(largest, session, trial.round, [0])
        for offset, size_kb in enumerate(sizes):
            case = _case(trial.place, size_kb)
            loads = max(2, round(lab.plan.seconds * _LOADING_MS_A_SECOND / case.load.rough_ms))
            for session in rotated(sessions, trial.round + offset):
                run = load.time_loads(case, session, trial.round, range(loads))
                figures = {
                    "commit_ms": run.commit_seconds / loads * 1000,
                    "transaction_ms": run.seconds / loads * 1000,
                    "loads": loads,
                    "wal_bytes": run.wal_bytes,
                }
                given = session.connection.execute(
                    "SELECT name, current_setting(name) FROM pg_settings"
                    " WHERE source IN ('command line', 'session')"
                    " AND name NOT IN ('listen_addresses', 'port', 'unix_socket_directories')"
                )
                side = session.side.varied(_NAMES[run.side], dict(given.fetchall()))
                yield trial.run(side, figures, run.counters, size_kb=size_kb)


def crossing(points: Sequence[tuple[float, float, float]]) -> float | None:
    """The size from which syncing stays cheaper, given each size's times to log and to sync."""
    ratios = [(math.log(size), math.log(logging / syncing)) for size, logging, syncing in points]
    for (right, above), (left, below) in pairwise(reversed(ratios)):
        if above <= 0:
            break
        if below <= 0:
            return math.exp(left + (right - left) * below / (below - above))
    return None


def _marks(runs: Runs) -> list[tuple[float, str]]:
    points = [
        (size, *(each.of(side).spread("commit_ms").median for side in (LOGGED, SYNCED)))
        for size, each in runs.by("size_kb")
        if each.of(LOGGED) and each.of(SYNCED)
    ]
    found = crossing([(size, logging, syncing) for size, logging, syncing in points])
    return [(_THRESHOLD_KB, THRESHOLD), *([(found, CROSSING)] if found else [])]


def _synced_share(runs: Runs) -> str:
    counted = [run.counters for run in runs.runs if run.counters]
    synced = sum(found["skip_synced_relations"] for found in counted)
    logged = sum(found["skip_logged_relations"] for found in counted)
    return f"{synced} of {synced + logged}" if counted else ""


def _chart(runs: Runs) -> Chart:
    panels, rows = [], []
    for place, here in runs.by_place():
        found, marks = here.by_side(_NAMES.values()), _marks(here)
        lines = [each.line(side, "size_kb", "commit_ms") for side, each in found]
        content = Lines(
            "size of the new table", "ms in COMMIT", lines, x_sizes=True, log_y=True, marks=marks
        )
        even = [f"break-even at {text.size(size)}" for size, name in marks if name == CROSSING]
        panels.append(Panel(place, even[0] if even else "no break-even among these sizes", content))
        rows += [
            [
                place.label,
                side,
                text.size(size),
                *each.cells("commit_ms", "transaction_ms"),
                _synced_share(each),
            ]
            for size, of_size in here.by("size_kb")
            for side, each in of_size.by_side(_NAMES.values())
        ]
    headings = "cluster on", "side", "table", "ms in COMMIT", "ms in all", "walspeed synced"
    return Chart([panels], headings, rows, text_columns=2)


_READING = (
    "With wal_level = minimal a commit must log a new table or sync it: the right threshold is "
    "where stock's two lines cross, and walspeed, which has none, should follow the lower one."
)
PART = Part(
    "break-even",
    [Plot(8, "break-even", "Logging against syncing a new relation", _READING, _chart)],
    (MAIN, "simulated"),
    _trials,
    _measure,
    data_mb=lambda plan: 256,
    wal_mb=lambda plan: 2 * WAL_ROOM_MB,  # for two servers
)
