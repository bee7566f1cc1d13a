"""The command line of walspeed-bench."""

import argparse
import json
import os
import re
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import psycopg

from . import builds, cases, commit, demo, interrupts, load, load_cases, load_report, render
from .cluster import ServerError
from .errors import BenchError
from .replay import command as replay
from .simdisk import SimDiskError

_FAILURES = (
    BenchError,
    ServerError,
    SimDiskError,
    OSError,
    subprocess.CalledProcessError,
    psycopg.Error,
)
# The benchmark's own: setting them would move the server out of its scratch directory.
_RESERVED = frozenset({"data_directory", "listen_addresses", "port", "unix_socket_directories"})


def _positive(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,6}", text) or int(text) == 0:
        raise argparse.ArgumentTypeError(f'"{text}" is not a whole number from 1 to 999999')
    return int(text)


def _setting(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    name = name.lower()
    if not equals or not re.fullmatch(r"[a-z_][a-z0-9_.]*", name):
        raise argparse.ArgumentTypeError(f'"{text}" is not NAME=VALUE, as in walspeed.padding=off')
    if name in _RESERVED:
        raise argparse.ArgumentTypeError(f'"{name}" is set by the benchmark: leave it out')
    return name, value


def _directory(text: str) -> Path:
    if not os.path.isdir(text):
        raise argparse.ArgumentTypeError(f'"{text}" is not a directory')
    return Path(text).resolve()


def _add_shared_arguments(parser: argparse.ArgumentParser, rounds: int, seconds: int) -> None:
    add = parser.add_argument
    for flag, default, meaning in (
        ("--rounds", rounds, "runs of each side in each case"),
        ("--seconds", seconds, "length of a run"),
    ):
        add(flag, type=_positive, default=default, metavar="N", help=f"{meaning} ({default})")
    for flag, meaning in (
        ("--dir", "a directory on the disk to measure (the build directory)"),
        ("--stock-bindir", "unpatched PostgreSQL's programs (the stock build)"),
        ("--walspeed-bindir", "walspeed's programs (the release build)"),
    ):
        add(flag, type=_directory, metavar="DIR", help=meaning)


def _add_case_arguments(parser: argparse.ArgumentParser, examples: str) -> None:
    add = parser.add_argument
    add(
        "--case",
        action="append",
        default=[],
        metavar="GLOB",
        help=f"run only these, such as {examples}; may be repeated",
    )
    add(
        "--set",
        action="append",
        default=[],
        type=_setting,
        metavar="NAME=VALUE",
        help="a server setting for walspeed's side; may be repeated",
    )
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--list", action="store_true", help="show the cases and run nothing")
    output.add_argument("--json", action="store_true", help="print JSON, with every run")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="walspeed-bench", description="Compare walspeed with stock PostgreSQL."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    command = commands.add_parser(
        "commit",
        help="measure commits against every goal",
        description="Measure commits in interleaved pgbench runs. Defaults are in parentheses.",
        epilog="A missed goal is reported, but does not change the exit status.",
    )
    command.set_defaults(action=_commit)
    _add_case_arguments(command, "tpcb or 'inserts/*/8'")
    _add_shared_arguments(command, rounds=5, seconds=2)

    command = commands.add_parser(
        "load",
        help="measure bulk loads that skip WAL",
        description="Measure bulk loads in interleaved runs. Defaults are in parentheses.",
        epilog="A missed goal is reported, but does not change the exit status.",
    )
    command.set_defaults(action=_load)
    _add_case_arguments(command, "truncate or '*/disk'")
    _add_shared_arguments(command, rounds=5, seconds=1)

    command = commands.add_parser("demo", help="a minute's comparison, then a crash and recovery")
    command.set_defaults(action=_demo, set=[])
    _add_shared_arguments(command, rounds=demo.ROUNDS, seconds=demo.SECONDS)

    command = commands.add_parser(
        "replay",
        help="measure crash recovery and standbys against every goal",
        description="Measure replay in interleaved runs. Defaults are in parentheses.",
        epilog="--seconds is for standby/lag. A missed goal does not change the exit status.",
    )
    command.set_defaults(action=lambda arguments: replay.run(arguments, _options(arguments)))
    _add_case_arguments(command, "cached or 'cold*'")
    _add_shared_arguments(command, rounds=replay.ROUNDS, seconds=replay.SECONDS)
    replay.add_arguments(command, _positive)
    return parser


def _options(arguments: argparse.Namespace) -> commit.Options:
    return commit.Options(
        stock_bindir=arguments.stock_bindir or builds.bindir("stock"),
        walspeed_bindir=arguments.walspeed_bindir or builds.bindir("release"),
        directory=arguments.dir or builds.build_dir(),
        rounds=arguments.rounds,
        seconds=arguments.seconds,
        walspeed_settings=dict(arguments.set),
    )


def _commit(arguments: argparse.Namespace) -> None:
    chosen = cases.select(arguments.case)
    if arguments.list:
        render.print_cases(render.console(), chosen)
        return
    report = commit.measure(chosen, _options(arguments))
    if arguments.json:
        print(json.dumps(asdict(report), indent=2))
    else:
        render.print_report(render.console(), report)


def _load(arguments: argparse.Namespace) -> None:
    chosen = load_cases.select(arguments.case)
    if arguments.list:
        load_report.print_cases(render.console(), chosen)
        return
    report = load.measure(chosen, _options(arguments))
    if arguments.json:
        print(json.dumps(asdict(report), indent=2))
    else:
        load_report.print_report(render.console(), report)


def _demo(arguments: argparse.Namespace) -> None:
    demo.run(_options(arguments))


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        with interrupts.raising():
            arguments.action(arguments)
    except interrupts.Interrupted as stopped:
        print("walspeed-bench: interrupted", file=sys.stderr)
        return 128 + stopped.number
    except _FAILURES as error:
        print(f"walspeed-bench: {error}", file=sys.stderr)
        return 1
    return 0
