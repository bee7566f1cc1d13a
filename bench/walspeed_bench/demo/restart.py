"""The demonstration's restart: stock and walspeed each start from the same crashed files."""

from collections.abc import Sequence
from contextlib import ExitStack

from rich.console import Console

from ..common.header import STOCK, WALSPEED
from ..common.options import Options
from ..common.render import new_table, print_table
from ..common.testbed import Side
from ..replay import cases, recovery, rounds
from ..replay.clients import CLIENTS
from ..replay.recovery import Run

PERCENT = 50  # of the benchmark's WAL, which takes longer to write than to replay


def measure(options: Options) -> list[Run]:
    """Stock's run and walspeed's. It fails if either loses a commit."""
    sides = (
        Side(STOCK, options.stock_bindir, {}),
        Side(WALSPEED, options.walspeed_bindir, {}, "auto"),
    )
    with ExitStack() as stack:
        bed = rounds.open_bed(stack, rounds.Options(options, percent=PERCENT))
        return [recovery.run(bed, cases.EVICTING, side, 0)[0] for side in sides]


def print_report(out: Console, runs: Sequence[Run]) -> None:
    stock, ours = runs
    title = f"Restart after a crash, with {stock.wal_bytes >> 20:,} MB of WAL to replay"
    table = new_table(title, "seconds from the start until", STOCK, WALSPEED, "times as soon")
    for moment, theirs_s, ours_s in (
        ("the first connection", stock.seconds, ours.seconds),
        ("the first commit", stock.first_commit_seconds, ours.first_commit_seconds),
    ):
        table.add_row(moment, f"{theirs_s:.2f}", f"{ours_s:.2f}", f"{theirs_s / ours_s:.1f}")
    print_table(out, table)

    notes = [
        f"Each server started once from the same crashed files, with its default settings and "
        f"{CLIENTS} clients waiting to commit."
    ]
    if ours.caught_up_seconds:
        notes.append(
            "walspeed opened first and rebuilt its pages afterwards. It had finished "
            f"{ours.caught_up_seconds:.2f} s after the start."
        )
    notes.append(
        "Nothing was lost: stock then read walspeed's files, and found the data from before the "
        f"crash and all {ours.commits:,} commits since."
    )
    out.print("", *notes, sep="\n")
