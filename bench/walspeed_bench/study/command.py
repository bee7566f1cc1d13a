"""The options of `walspeed-bench study`, and what it does with them."""

import argparse
import re
from dataclasses import replace
from datetime import datetime
from importlib.util import find_spec
from pathlib import Path

from walspeed_harness import builds

from ..common import header, interrupts, render
from ..common.errors import BenchError
from ..common.options import Options, add_bindir_arguments, bindirs, existing_directory, positive
from ..common.text import printable
from . import places, runner
from .parts import PARTS
from .plan import FULL, QUICK, Plan
from .results import BENCHMARK, Outcome, Study

_UNITS_S = {"s": 1, "m": 60, "h": 3600}
_MAX_DURATION_H = 168
# Those that only a measurement heeds.
_MEASURING = (
    *("dir", "pmem_dir", "no_simulated", "part", "quick", "duration", "rounds", "seconds"),
    *("percent", "rate", "stock_bindir", "walspeed_bindir"),
)


def duration(text: str) -> int:
    """In seconds."""
    found = re.fullmatch(r"([0-9]{1,6})([smh])", text)
    seconds = int(found[1]) * _UNITS_S[found[2]] if found else 0
    if not 0 < seconds <= _MAX_DURATION_H * 3600:
        raise argparse.ArgumentTypeError(
            f'"{text}" is not a time from 1s to {_MAX_DURATION_H}h, such as 90s, 10m or 4h'
        )
    return seconds


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--dir",
        action="append",
        type=existing_directory,
        metavar="DIR",
        help="a directory on each file system to measure; the first is the main one (the build "
        "directory)",
    )
    add(
        "--pmem-dir",
        type=existing_directory,
        metavar="DIR",
        help="a directory on real persistent memory (tmpfs emulates it)",
    )
    add(
        "--no-simulated", action="store_true", help="leave out the simulated disk, which needs root"
    )
    add("--quick", action="store_true", help="fewer and shorter runs, for about 15 minutes")
    add(
        "--part",
        action="append",
        choices=[part.name for part in PARTS],
        metavar="NAME",
        help="run only this part; may be repeated",
    )
    add(
        "--duration",
        type=duration,
        metavar="TIME",
        help=f"length of each run over time, such as 90s, 10m or 4h ({FULL.duration_s}s)",
    )
    for flag, meaning in (
        ("--rounds", f"runs of each side ({FULL.curve_rounds} or {FULL.rounds}, by part)"),
        ("--seconds", f"length of the other runs ({FULL.seconds})"),
        ("--percent", "size of the tables, and of the WAL prepared (100)"),
        ("--rate", f"transactions a second that a standby must follow ({FULL.standby_rate})"),
    ):
        add(flag, type=positive, metavar="N", help=meaning)
    add_bindir_arguments(parser)
    add("--output", type=Path, metavar="DIR", help="where the results go (study-DATE-TIME)")
    add("--svg", action="store_true", help="also write each plot as a file")
    instead = parser.add_mutually_exclusive_group().add_argument
    instead("--from", dest="saved", type=Path, metavar="JSON", help="only draw a saved study again")
    instead("--list", action="store_true", help="show the parts and run nothing")


def _plan(arguments: argparse.Namespace) -> Plan:
    given = {
        "rounds": arguments.rounds,
        "curve_rounds": arguments.rounds,
        "seconds": arguments.seconds,
        "duration_s": arguments.duration,
        "percent": arguments.percent,
        "standby_rate": arguments.rate,
    }
    chosen = {name: value for name, value in given.items() if value}
    return replace(QUICK if arguments.quick else FULL, **chosen)


def run(arguments: argparse.Namespace) -> None:
    parts = [part for part in PARTS if not arguments.part or part.name in arguments.part]
    if arguments.list:
        rows = [(part.name, f"{p.number}. {p.title}") for part in parts for p in part.plots]
        render.print_rows(render.console(), ("part", "plot"), rows)
        return
    if arguments.saved and (idle := [name for name in _MEASURING if getattr(arguments, name)]):
        raise BenchError(f"--from measures nothing: leave out --{idle[0].replace('_', '-')}")

    # Only now, since Matplotlib takes longer to load than most commands take to answer.
    if not find_spec("matplotlib"):
        raise BenchError(
            'the plots need Matplotlib, which "make demo" leaves out: run "make" first'
        )
    from . import output, page

    directory = arguments.output or Path(f"study-{datetime.now():%Y%m%d-%H%M%S}")
    files = output.Output(directory, svg=arguments.svg)
    announcement = printable(f"The report is {directory / output.REPORT}")
    if arguments.saved:
        study, report = output.read(arguments.saved)
        files.claim()
        files.write_json(study)
        files.write_report(report)
        print(announcement)
        return

    plan, directories = _plan(arguments), arguments.dir or [builds.build_dir()]
    options = Options(*bindirs(arguments), directories[0], plan.rounds, plan.seconds)
    study = Study(
        **vars(header.begin(BENCHMARK, options)),
        plan=plan,
        places=places.find(directories, arguments.pmem_dir, simulated=not arguments.no_simulated),
        parts=[Outcome(part.name) for part in parts],
    )
    runner.check_builds(study, options)
    files.claim()
    try:
        files.write_json(study)
        runner.run(study, parts, options, lambda: files.write_json(study))
    finally:
        with interrupts.deferred():
            files.write_json(study)
            files.write_report(page.render(study))
            print(announcement)
    if failed := [outcome.name for outcome in study.parts if outcome.status == "failed"]:
        raise BenchError(f"the report says why these parts failed: {', '.join(failed)}")
