"""What a command that has cases does with --list and --json."""

import argparse
import json
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Protocol, TypeVar

from rich.console import Console

from .header import Header
from .render import console

Case = TypeVar("Case", contravariant=True)
Report = TypeVar("Report", bound=Header, contravariant=True)


class Printer(Protocol[Case, Report]):
    """The module that shows a command's cases and results to people."""

    def print_cases(self, out: Console, cases: Sequence[Case]) -> None: ...

    def print_report(self, out: Console, report: Report) -> None: ...


def dispatch(
    arguments: argparse.Namespace,
    cases: Sequence[Case],
    measure: Callable[[Sequence[Case]], Report],
    printer: Printer[Case, Report],
) -> None:
    if arguments.list:
        printer.print_cases(console(), cases)
    elif arguments.json:
        print(json.dumps(asdict(measure(cases)), indent=2))
    else:
        printer.print_report(console(), measure(cases))
