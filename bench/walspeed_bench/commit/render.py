"""Results as text for people."""

from collections.abc import Sequence
from statistics import median

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..common.counters import Counters
from ..common.header import STOCK, WALSPEED
from ..common.media import TMPFS, Medium
from ..common.render import (
    comparison_cells,
    figure,
    goal_text,
    interval_text,
    memory_warning,
    new_table,
    print_table,
    skipped_line,
    spread_text,
    verdict_text,
)
from ..common.results import Comparison, Skipped
from .cases import Case, Cost, LoadCase
from .conditions import VOLUMES, Volume
from .results import LIMIT, LoadResult, MemoryResult, Report, Result, ScalingResult

_EMULATED_NOTE = (
    f"{Medium.EMULATED.value}: tmpfs ({TMPFS}) standing in for persistent memory. "
    "No real persistent memory is measured."
)


def _volume_note(volume: Volume) -> str:
    caps = f"{volume.iops:,} IOPS and {volume.mbps} MB/s"
    return f"{volume.name}: the whole cluster on the simulated disk, capped at {caps}."


def _goals(case: Case) -> str:
    goals = [goal_text(case.goal)] if case.goal else []
    if isinstance(case, LoadCase) and case.rival and case.rival.goal:
        goals.append(f"{goal_text(case.rival.goal)} of {case.rival.name}")
    if isinstance(case, LoadCase) and case.limit_goal:
        goals.append(f"{goal_text(case.limit_goal)} of the {LIMIT}")
    if isinstance(case, LoadCase) and case.writes_goal:
        goals.append(f"{goal_text(case.writes_goal)} of the writes")
    return ", ".join(goals) or goal_text(None)


def one_line(result: Result) -> str:
    match result:
        case Skipped():
            return skipped_line(result)
        case MemoryResult():
            return f"{result.name}: stock {result.stock_mb} MB, walspeed {result.walspeed_mb} MB"
        case ScalingResult(sizes_mb=(small_mb, large_mb)):
            return (
                f"{result.name}: {figure(result.small)} {result.unit} at {small_mb} MB, "
                f"{figure(result.large)} {result.unit} at {large_mb} MB"
            )
        case LoadResult(default=found):
            return (
                f"{result.name}: stock {figure(found.stock)}, walspeed {figure(found.walspeed)} "
                f"{found.unit}, ratio {spread_text(found.ratio)}"
                + (f", 95% interval {interval_text(found.interval)}" if found.interval else "")
            ) + "".join(f", against {o.against} {spread_text(o.ratio)}" for o in result.others)


def print_cases(out: Console, cases: Sequence[Case]) -> None:
    table = new_table(None, "workload/disk/clients", "what", "goal", left=3)
    for case in cases:
        table.add_row(case.name, case.description, _goals(case))
    print_table(out, table)
    out.print(f"\n{Medium.SIMULATED.value} is a simulated 1 ms disk; disk is the machine's own.")
    out.print(*map(_volume_note, VOLUMES), _EMULATED_NOTE, sep="\n")


def _speed_cells(found: Comparison, rounds: str = "") -> list[str | Text]:
    *figures, verdict = comparison_cells(found)
    return [found.unit, *figures, interval_text(found.interval), rounds, verdict]


def _speed_table(results: Sequence[Result]) -> Table:
    headings = "workload/disk/clients", "unit", "stock", "walspeed", "ratio (min..max)"
    table = new_table("Speed", *headings, "95% interval", "rounds", "goal", left=2)
    for result in results:
        if isinstance(result, LoadResult):
            table.add_row(result.name, *_speed_cells(result.default, str(result.rounds)))
            if result.commits:
                table.add_row(" the commits", *_speed_cells(result.commits))
            if best := result.best_commit_delay:
                table.add_row(f" best: {best.against}", *_speed_cells(best))
            for other in result.others:
                table.add_row(f" against {other.against}", *_speed_cells(other))
        elif isinstance(result, MemoryResult):
            sizes = str(result.stock_mb), str(result.walspeed_mb)
            extra = f"{result.walspeed_mb - result.stock_mb:+} MB"
            verdict = verdict_text(result.goal, result.met)
            table.add_row(result.name, "MB", *sizes, extra, "", "", verdict)
    return table


def _scaling_table(results: Sequence[Result]) -> Table:
    headings = "case", "MB", "unit", "small", "large", "difference (min..max)", "goal"
    table = new_table("Growth with a setting", *headings, left=3)
    for result in results:
        if isinstance(result, ScalingResult):
            digits, spread = (2 if result.unit == Cost.STARTUP.value else 0), result.difference
            table.add_row(
                result.name,
                " to ".join(map(str, result.sizes_mb)),
                result.unit,
                figure(result.small),
                figure(result.large),
                f"{spread.median:+.{digits}f} ({spread.min:+.{digits}f}..{spread.max:+.{digits}f})",
                verdict_text(result.goal, result.met),
            )
    return table


def _wal_table(loads: Sequence[LoadResult]) -> Table:
    table = new_table("WAL bytes a commit", "case", "stock", "walspeed", "ratio (min..max)", "goal")
    for result in loads:
        table.add_row(result.name, *comparison_cells(result.wal_per_commit))
    return table


def _usage_table(loads: Sequence[LoadResult]) -> Table:
    headings = "device writes", "bytes written", "bytes read", "processor us"
    title = "For each commit: stock / walspeed"
    table = new_table(title, "case", *headings, "ratio of writes", "goal")
    for result in loads:
        cells: list[str | Text] = []
        for name in ("device_writes", "bytes_written", "bytes_read", "cpu_us"):
            sides = result.usage_per_commit.get(name)
            cells.append(f"{figure(sides[STOCK])} / {figure(sides[WALSPEED])}" if sides else "-")
        if writes := result.writes_per_commit:
            cells += [f"{writes.ratio.median:.2f}", verdict_text(writes.goal, writes.met)]
        table.add_row(result.name, *cells)
    return table


def _counter_text(runs: Sequence[Counters]) -> str:
    # The server chooses its method as it runs, so runs may end with different ones.
    methods = {f"{run['sync_method']}{'+direct' if run['direct_io'] else ''}" for run in runs}
    words = [f"engine={runs[0]['engine']}"]
    if runs[0].get("medium"):
        words.append(f"medium={runs[0]['medium']}")
    if runs[0]["sync_method"]:
        words.append(f"method={'|'.join(sorted(methods))}")
    for name in runs[0]:
        numbers = [run[name] for run in runs if type(run[name]) in (int, float)]
        if any(numbers):
            words.append(f"{name}={median(numbers):.0f}")
    return " ".join(words)


def _counter_table(loads: Sequence[LoadResult]) -> Table:
    table = new_table("The engine's counters", "case", "median of a run; zeros left out", left=2)
    table.columns[0].no_wrap = True
    for result in loads:
        rows: dict[str, list[Counters]] = {result.name: []}
        for run in result.runs:
            if run.counters:
                label = result.name if run.side == WALSPEED else f" {run.side}"
                rows.setdefault(label, []).append(run.counters)
            if run.standby_counters:
                rows.setdefault(" standby", []).append(run.standby_counters)
        for label, runs in rows.items():
            table.add_row(label, _counter_text(runs))
    return table


def _notes(report: Report) -> list[str]:
    hardware = report.hardware
    cache = f", {hardware.write_cache} cache" if hardware.write_cache else ""
    loads = [result for result in report.cases if isinstance(result, LoadResult)]
    media = {medium for result in loads for medium in (result.medium, result.ring_medium)}
    media |= {result.medium for result in report.cases if isinstance(result, ScalingResult)}
    more = f" to {report.max_rounds}" if report.max_rounds > report.rounds else ""
    notes = [
        f"Medians of interleaved rounds ({report.rounds}{more} x {report.seconds} s). "
        "A ratio is walspeed / stock in a round.",
        "An interval is the 95% confidence interval of the ratios' geometric mean.",
        f"{report.versions['stock']} on {hardware.cores} cores of {hardware.cpu}.",
    ]
    if Medium.SIMULATED.value in media:
        notes.append(f"{Medium.SIMULATED.value}: pg_wal on a simulated disk, 1 ms a write.")
    volumes = {result.volume for result in loads}
    notes += [_volume_note(volume) for volume in VOLUMES if volume in volumes]
    if Medium.MACHINE.value in media:
        notes.append(f"disk: this machine's {hardware.device} ({hardware.file_system}{cache}).")
    if Medium.EMULATED.value in media:
        notes.append(_EMULATED_NOTE)
    if latencies := [latency for result in loads for latency in result.write_latencies_us]:
        notes.append(
            f"{LIMIT}: clients / {median(latencies):,.0f} us, a lone durable write's time."
        )
    if hardware.disk_is_memory:
        notes.append(memory_warning(hardware))
    notes += [f"walspeed ran with {n} = {v}" for n, v in report.walspeed_settings.items()]
    return notes + [one_line(result) for result in report.cases if isinstance(result, Skipped)]


def print_report(out: Console, report: Report) -> None:
    loads = [result for result in report.cases if isinstance(result, LoadResult)]
    print_table(out, _counter_table(loads))
    print_table(out, _wal_table(loads))
    print_table(out, _usage_table(loads))
    print_table(out, _speed_table(report.cases))
    print_table(out, _scaling_table(report.cases))
    out.print("", *_notes(report), sep="\n")
