"""The flags that the commands share, and what they come to."""

import argparse
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from walspeed_harness import builds


@dataclass(frozen=True)
class Options:
    stock_bindir: Path
    walspeed_bindir: Path
    directory: Path
    rounds: int
    seconds: int
    walspeed_settings: dict[str, str] = field(default_factory=dict)


def positive(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,6}", text) or int(text) == 0:
        raise argparse.ArgumentTypeError(f'"{text}" is not a whole number from 1 to 999999')
    return int(text)


def existing_directory(text: str) -> Path:
    if not os.path.isdir(text):
        raise argparse.ArgumentTypeError(f'"{text}" is not a directory')
    return Path(text).resolve()


def add_bindir_arguments(parser: argparse.ArgumentParser) -> None:
    for flag, meaning in (
        ("--stock-bindir", "unpatched PostgreSQL's programs (the stock build)"),
        ("--walspeed-bindir", "walspeed's programs (the release build)"),
    ):
        parser.add_argument(flag, type=existing_directory, metavar="DIR", help=meaning)


def bindirs(arguments: argparse.Namespace) -> tuple[Path, Path]:
    """Stock's and walspeed's."""
    return (
        arguments.stock_bindir or builds.bindir("stock"),
        arguments.walspeed_bindir or builds.bindir("release"),
    )
