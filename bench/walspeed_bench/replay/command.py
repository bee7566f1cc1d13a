"""The options that only `walspeed-bench replay` has, and what it does with them."""

import argparse
from functools import partial
from pathlib import Path

from ..common.cases import select_among
from ..common.dispatch import dispatch
from ..common.errors import BenchError
from ..common.options import Options, positive
from . import render, rounds
from .cases import CASES

ROUNDS = 3
SECONDS = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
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
    add(
        "--first-seconds",
        type=positive,
        default=rounds.FIRST_SECONDS,
        metavar="N",
        help=f"length of a run of first-minute, from the launch ({rounds.FIRST_SECONDS})",
    )


def run(arguments: argparse.Namespace, shared: Options) -> None:
    chosen = select_among(CASES, arguments.case)
    options = rounds.Options(
        shared, arguments.keep, arguments.percent, arguments.rate, arguments.first_seconds
    )
    if arguments.list or not arguments.prepare:
        dispatch(arguments, chosen, partial(rounds.measure, options=options), render)
    elif arguments.keep:
        rounds.prepare(chosen, options)
    else:
        raise BenchError("--prepare needs --keep, to say where")
