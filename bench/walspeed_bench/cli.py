"""The command line of walspeed-bench."""

import argparse
import re
import sys
from collections.abc import Sequence

from walspeed_harness import builds

from .commit import command as commit
from .common import interrupts
from .common.errors import FAILURES
from .common.options import Options, add_bindir_arguments, bindirs, existing_directory, positive
from .common.text import printable
from .demo import command as demo
from .load import command as load
from .replay import command as replay
from .study import command as study

# The benchmark's own: setting them would move the server out of its scratch directory.
_RESERVED = frozenset({"data_directory", "listen_addresses", "port", "unix_socket_directories"})


def _setting(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    name = name.lower()
    if not equals or not re.fullmatch(r"[a-z_][a-z0-9_.]*", name):
        raise argparse.ArgumentTypeError(f'"{text}" is not NAME=VALUE, as in walspeed.padding=off')
    if name in _RESERVED:
        raise argparse.ArgumentTypeError(f'"{name}" is set by the benchmark: leave it out')
    return name, value


def _add_shared_arguments(parser: argparse.ArgumentParser, rounds: int, seconds: int) -> None:
    add = parser.add_argument
    for flag, default, meaning in (
        ("--rounds", rounds, "runs of each side in each case"),
        ("--seconds", seconds, "length of a run"),
    ):
        add(flag, type=positive, default=default, metavar="N", help=f"{meaning} ({default})")
    meaning = "a directory on the disk to measure (the build directory)"
    add("--dir", type=existing_directory, metavar="DIR", help=meaning)
    add_bindir_arguments(parser)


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
        description="Measure commits in interleaved runs. Defaults are in parentheses.",
        epilog="A missed goal is reported, but does not change the exit status.",
    )
    command.set_defaults(action=lambda arguments: commit.run(arguments, _options(arguments)))
    _add_case_arguments(command, "tpcb or 'inserts/*/8'")
    _add_shared_arguments(command, rounds=commit.ROUNDS, seconds=2)
    commit.add_arguments(command)

    command = commands.add_parser(
        "load",
        help="measure bulk loads that skip WAL",
        description="Measure bulk loads in interleaved runs. Defaults are in parentheses.",
        epilog="A missed goal is reported, but does not change the exit status.",
    )
    command.set_defaults(action=lambda arguments: load.run(arguments, _options(arguments)))
    _add_case_arguments(command, "truncate or '*/disk'")
    _add_shared_arguments(command, rounds=5, seconds=1)

    command = commands.add_parser("demo", help="a minute's comparison, then a crash and recovery")
    command.set_defaults(action=lambda arguments: demo.run(_options(arguments)), set=[])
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
    replay.add_arguments(command)

    command = commands.add_parser(
        "study",
        help="measure everything on your own storage, and write a report with plots",
        description="Write a report with plots, and JSON. Defaults are in parentheses.",
        epilog="A part that cannot run is skipped. One that fails makes the exit status 1.",
    )
    command.set_defaults(action=study.run)
    study.add_arguments(command)
    return parser


def _options(arguments: argparse.Namespace) -> Options:
    return Options(
        *bindirs(arguments),
        directory=arguments.dir or builds.build_dir(),
        rounds=arguments.rounds,
        seconds=arguments.seconds,
        walspeed_settings=dict(arguments.set),
    )


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        with interrupts.raising():
            arguments.action(arguments)
    except interrupts.Interrupted as stopped:
        print("walspeed-bench: interrupted", file=sys.stderr)
        return 128 + stopped.number
    except FAILURES as error:
        print(f"walspeed-bench: {printable(error)}", file=sys.stderr)
        return 1
    return 0
