"""Results as text for people."""

from collections.abc import Sequence
from statistics import median

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..common.header import WALSPEED
from ..common.render import (
    figure,
    goal_text,
    memory_warning,
    new_table,
    print_table,
    skipped_line,
    spread_text,
    verdict_text,
)
from ..common.results import Skipped
from .cases import DEFAULT, SERIAL, TUNED, Case, GrowthCase, Moment, RecoveryCase
from .clients import CLIENTS
from .recovery import Run
from .results import (
    LARGE,
    SMALL,
    GrowthResult,
    IdleResult,
    LagResult,
    MemoryResult,
    RecoveryResult,
    Report,
    Result,
    ThroughputResult,
    Times,
)

Row = list[str | Text]

_SIDES = DEFAULT, TUNED, SERIAL, WALSPEED
_MOMENTS: dict[Moment, str] = {
    "seconds": "first connection",
    "first_commit_seconds": "first commit",
    "first_commits_seconds": "first {:,} commits",
    "caught_up_seconds": "caught up",
}


def times(found: Times) -> str:
    return f"{found.seconds:.2f} ({found.redo_seconds:.2f})"


def run_line(run: Run) -> str:
    if run.memory:
        return f"{run.memory.total_mb:.0f} MB"
    caught_up = f", caught up {run.caught_up_seconds:.2f} s" if run.caught_up_seconds else ""
    return (
        f"{run.seconds:.2f} s, redo {run.redo_seconds:.2f} s, "
        f"first commit {run.first_commit_seconds:.2f} s{caught_up}"
    )


def _seconds(found: Times | None, moment: Moment) -> str:
    seconds = getattr(found, moment) if found else None
    return f"{seconds:.2f}" if seconds else ""


def _growth_rows(result: GrowthResult) -> list[Row]:
    small, large = result.sides[SMALL], result.sides[LARGE]
    verdict = verdict_text(result.goal, result.met)
    rows: list[Row] = [
        [result.name, "s (redo)", times(small), times(large), spread_text(result.ratio), verdict]
    ]
    for each in result.milestones:
        both = _seconds(small, each.moment), _seconds(large, each.moment)
        unit, verdict = f"s, {_MOMENTS[each.moment]}", verdict_text(each.goal, each.met)
        rows.append(["", unit, *both, spread_text(each.ratio), verdict])
    base_mb = result.stock_mb or result.small_mb
    sizes = f"{base_mb:.0f}", f"{result.large_mb:.0f}", f"{result.large_mb - base_mb:+.0f}"
    unit = "MB, beside stock" if result.stock_mb else "MB"
    return [*rows, ["", unit, *sizes, verdict_text(result.memory_goal, result.memory_met)]]


def _lead_line(result: ThroughputResult) -> str:
    worst = min(result.leads, key=lambda lead: lead.ratio)
    return (
        f"{result.name}: at the worst moment of {result.first_seconds} s, walspeed had completed "
        f"{spread_text(result.ratio)} times the commits of {result.against}. The lowest ratio was "
        f"at {worst.seconds:.1f} s, and the lowest margin was "
        f"{min(lead.margin for lead in result.leads):+,} commits."
    )


def _other_rows(result: Result) -> list[Row]:
    """The case, the unit, stock or the small run, walspeed, their comparison and the verdict."""
    match result:
        case MemoryResult():
            sizes = f"{result.stock_mb:.0f}", f"{result.walspeed_mb:.0f}"
            extra = f"{result.walspeed_mb - result.stock_mb:+.0f}"
            return [[result.name, "MB", *sizes, extra, verdict_text(result.goal, result.met)]]
        case GrowthResult():
            return _growth_rows(result)
        case ThroughputResult():
            totals: dict[str, list[int]] = {}
            for run, completed in zip(result.runs, result.completed, strict=True):
                totals.setdefault(run.side, []).append(completed[-1])
            counts = (f"{median(totals[side]):,.0f}" for side in (result.against, WALSPEED))
            ratio, verdict = spread_text(result.ratio), verdict_text(result.goal, result.met)
            return [[result.name, "commits", *counts, f"at worst {ratio}", verdict]]
        case LagResult():
            verdict = verdict_text(result.goal, result.met)
            if result.met is None:
                verdict = Text(f"{goal_text(result.goal)} inconclusive", "yellow")
            lags = spread_text(result.stock), spread_text(result.walspeed)
            return [[result.name, "s worst", *lags, "", verdict]]
        case IdleResult():
            both = figure(result.stock_ms), figure(result.walspeed_ms)
            verdict = verdict_text(result.goal, result.met)
            return [[result.name, "ms median", *both, spread_text(result.ratio), verdict]]
    return []


def one_line(result: Result) -> str:
    if isinstance(result, Skipped):
        return skipped_line(result)
    if isinstance(result, RecoveryResult):
        sides = ", ".join(f"{side} {found.seconds:.2f} s" for side, found in result.sides.items())
        return f"{result.name}: {sides}, speed-up {spread_text(result.speedup)}"
    if isinstance(result, ThroughputResult):
        return _lead_line(result)
    name, unit, first, second, *_ = _other_rows(result)[0]
    return f"{name}: {second} against {first} {unit}"


def _goals(case: Case) -> str:
    """Its own, and then any others by name."""
    goals = [goal_text(case.goal)] if case.goal else []
    if isinstance(case, GrowthCase):
        goals.append(f"MB {goal_text(case.memory_goal)}")
    if isinstance(case, RecoveryCase):
        for each in case.milestones:
            moment = _MOMENTS[each.moment].format(case.recovery.commits)
            rival = f" against {SERIAL}" if each.against_serial else ""
            goals += [f"{moment}{rival} {goal_text(each.goal)}"] if each.goal else []
    return "\n".join(goals) or goal_text(None)


def print_cases(out: Console, cases: Sequence[Case]) -> None:
    table = new_table(None, "case", "what", "goal", left=3)
    for case in cases:
        table.add_row(case.name, case.description, _goals(case))
    print_table(out, table)


def _recovery_table(results: Sequence[Result]) -> Table:
    sides = DEFAULT, TUNED, WALSPEED
    title = "Seconds to the first connection (of redo alone)"
    table = new_table(title, "case", *sides, "speed-up (min..max)", "of redo", "goal")
    for result in results:
        if isinstance(result, RecoveryResult):
            table.add_row(
                result.name,
                *(times(result.sides[side]) if side in result.sides else "" for side in sides),
                spread_text(result.speedup),
                f"{result.redo_speedup.median:.2f}",
                verdict_text(result.goal, result.met),
            )
    return table


def _milestone_table(results: Sequence[Result]) -> Table:
    headings = "case", "until", "against", *_SIDES, "speed-up (min..max)", "goal"
    table = new_table("Seconds to other moments", *headings, left=3)
    for result in results:
        if isinstance(result, RecoveryResult):
            for each in result.milestones:
                table.add_row(
                    result.name,
                    _MOMENTS[each.moment].format(result.first_commits),
                    each.against,
                    *(_seconds(result.sides.get(side), each.moment) for side in _SIDES),
                    spread_text(each.ratio),
                    verdict_text(each.goal, each.met),
                )
    return table


def _catch_up_table(results: Sequence[Result]) -> Table:
    headings = "case", "caught up, s", "p99 meanwhile, ms", "stock's p99, ms", "of its first"
    table = new_table("The catch-up", *headings)
    for result in results:
        if isinstance(result, RecoveryResult | ThroughputResult):
            ours, theirs = result.sides[WALSPEED], result.sides[result.against]
            if ours.caught_up_seconds:
                table.add_row(
                    result.name,
                    _seconds(ours, "caught_up_seconds"),
                    figure(ours.catch_up_p99_ms) if ours.catch_up_p99_ms else "no commit",
                    figure(theirs.p99_ms),
                    f"{result.first_commits:,}",
                )
    return table


def _other_table(results: Sequence[Result]) -> Table:
    headings = "case", "unit", "stock or small", "walspeed", "ratio or difference", "goal"
    table = new_table("Throughput, standbys, memory and growth", *headings, left=2)
    for result in results:
        for row in _other_rows(result):
            table.add_row(*row)
    return table


def _counter_table(results: Sequence[Result]) -> Table:
    table = new_table("Replay counters", "case", "median of a run; zeros left out", left=2)
    table.columns[0].no_wrap = True
    for result in results:
        if not isinstance(result, RecoveryResult | ThroughputResult | LagResult | IdleResult):
            continue
        runs = [run.counters for run in result.runs if run.counters and run.side == WALSPEED]
        words = []
        for name in runs[0] if runs else ():
            values = [run[name] for run in runs if run[name] is not None]
            if name in ("caught_up_at", "stats_reset"):  # times of day
                continue
            if values and isinstance(values[0], str):
                words.append(f"{name}={'|'.join(sorted(set(values)))}")
            elif any(values):
                words.append(f"{name}={median(values):.0f}")
        if words:
            table.add_row(result.name, " ".join(words))
    return table


def _restart_notes(result: RecoveryResult | ThroughputResult | GrowthResult) -> list[str]:
    reasons = {
        run.counters.get("restart_reason")
        for run in result.runs
        if run.counters and run.side != SERIAL and run.counters.get("restart") != "instant"
    }
    reasons.discard("walspeed.restart says so")
    notes = [
        f"{result.name}: walspeed stayed closed: {why}." for why in sorted(filter(None, reasons))
    ]
    if isinstance(result, ThroughputResult):
        notes.append(_lead_line(result))
    ours = result.sides.get(WALSPEED)
    if ours and ours.serial_share is not None:
        notes.append(
            f"{result.name}: {ours.serial_share:.0%} of walspeed's replay was serial, and workers "
            "shared the rest."
        )
    return notes


def _notes(report: Report) -> list[str]:
    hardware = report.hardware
    notes = [
        f"Medians of {report.rounds} interleaved rounds. A speed-up is the faster stock's time / "
        "walspeed's in a round.",
        f"{report.versions[DEFAULT]} on {hardware.cores} cores of {hardware.cpu}, "
        f"and {hardware.device} ({hardware.file_system}).",
        f"Times are from the launch. {CLIENTS} clients commit from the moment that a server opens.",
        "The cold and standby cases are on a simulated disk, 1 ms a request.",
    ]
    if report.percent != 100:
        notes.append(f"Workloads were at {report.percent}% of the size that the goals are for.")
    if hardware.disk_is_memory:
        notes.append(memory_warning(hardware))
    notes += [f"walspeed ran with {n} = {v}" for n, v in report.walspeed_settings.items()]
    for result in report.cases:
        if isinstance(result, Skipped):
            notes.append(one_line(result))
        elif isinstance(result, LagResult) and result.inconclusive_because:
            notes.append(f"{result.name}: {result.inconclusive_because}: try another --rate.")
        elif isinstance(result, RecoveryResult | ThroughputResult | GrowthResult):
            notes += _restart_notes(result)
    return notes


def print_report(out: Console, report: Report) -> None:
    for table in (_counter_table, _recovery_table, _milestone_table, _catch_up_table, _other_table):
        print_table(out, table(report.cases))
    out.print("", *_notes(report), sep="\n")
