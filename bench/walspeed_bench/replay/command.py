"""The options that only `walspeed-bench replay` has, and what it does with them."""

import argparse
import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from .. import commit
from ..cases import select_among
from ..errors import BenchError
from ..render import console
from . import render, rounds
from .cases import CASES

ROUNDS = 3
SECONDS = 8


def add_arguments(parser: argparse.ArgumentParser, positive: Callable[[str], int]) -> None:
    add = parser.add_argument
    add(
        "--keep",
        type=lambda text: Path(text).resolve(),
        metavar="DIR",
        help="keep the crashed directories here, and use those already there",
    )
    add("--prepare", action="store_true", help="only fill the directory of --keep")
    add("--percent", type=positive, default=100, metavar="N", help="size of the workloads (100)")
    add("--rate", type=positive, metavar="N", help="transactions a second in standby/lag")


def run(arguments: argparse.Namespace, shared: commit.Options) -> None:
    chosen = select_among(CASES, arguments.case)
    options = rounds.Options(shared, arguments.keep, arguments.percent, arguments.rate)
    if arguments.list:
        render.print_cases(console(), chosen)
    elif arguments.prepare:
        if not arguments.keep:
            raise BenchError("--prepare needs --keep, to say where")
        rounds.prepare(chosen, options)
    elif arguments.json:
        print(json.dumps(asdict(rounds.measure(chosen, options)), indent=2))
    else:
        render.print_report(console(), rounds.measure(chosen, options))
