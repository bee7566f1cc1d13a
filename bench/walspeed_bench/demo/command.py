"""`walspeed-bench demo`: a short comparison, a restart, a crash, and what to do next."""

import os

from ..commit import command as commit
from ..common.errors import BenchError
from ..common.options import Options
from ..common.render import console
from . import comparison, crash, restart

ROUNDS = 3
SECONDS = 1


def describe_crash(outcome: crash.Outcome) -> str:
    if outcome.no_power_cut_because:
        event = f"Killed walspeed with kill -9 under {crash.CLIENTS} committing clients."
        caveat = (
            "\nThat tests recovery but not flushing, since the page cache survives. "
            f"A power cut needs the simulated disk: {outcome.no_power_cut_because}"
        )
    else:
        event = f"Cut the power of a simulated disk under {crash.CLIENTS} committing clients."
        caveat = ""
    return (
        f"{event}\nwalspeed recovered in {outcome.recovery_s:.1f} s: "
        f"{outcome.acknowledged:,} commits were acknowledged, {outcome.lost:,} lost.{caveat}"
    )


def next_steps(*, root: bool) -> str:
    if root:
        lines = [
            "make install PREFIX=/opt/walspeed",
            "# PostgreSQL refuses to run as root, so give it a user of its own",
            "useradd --create-home --shell /bin/bash walspeed",
            "su - walspeed",
            "export PATH=/opt/walspeed/bin:$PATH",
        ]
    else:
        lines = ["make install PREFIX=$HOME/walspeed", "export PATH=$HOME/walspeed/bin:$PATH"]
    lines += [
        "initdb -D ~/pgdata",
        "pg_ctl -D ~/pgdata -l ~/pgdata.log start",
        "psql postgres -c 'CREATE EXTENSION walspeed' -xc 'TABLE pg_stat_walspeed'",
    ]
    return "\n".join(["To start a server of your own:", "", *(f"    {line}" for line in lines)])


def run(options: Options) -> None:
    out = console()
    out.print("Comparing stock PostgreSQL with walspeed under pgbench, for about a minute.")
    report = commit.measure(comparison.cases(), options)
    out.print("Restarting each of them after a crash.")
    restarts = restart.measure(options)
    out.print("Crashing walspeed under load.")
    outcome = crash.crash_and_recover(options.walspeed_bindir, options.directory)

    comparison.print_report(out, report)
    restart.print_report(out, restarts)
    out.print("", describe_crash(outcome), "", sep="\n")
    if outcome.lost:
        raise BenchError("acknowledged commits were lost: do not use this build")
    out.print(next_steps(root=os.geteuid() == 0), soft_wrap=True)
    out.print("\nTo compare more workloads: bench/walspeed-bench commit")
