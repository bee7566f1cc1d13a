"""Choosing among a command's cases by name."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Protocol, TypeVar

from .errors import BenchError


class _Named(Protocol):
    @property
    def name(self) -> str: ...


C = TypeVar("C", bound=_Named)


def select_among(cases: Sequence[C], patterns: Sequence[str]) -> list[C]:
    """The cases that match any of the globs, or that lie under one, as in a directory."""

    def matches(case: C, pattern: str) -> bool:
        return fnmatchcase(case.name, pattern) or fnmatchcase(case.name, f"{pattern}/*")

    for pattern in patterns:
        if not any(matches(case, pattern) for case in cases):
            raise BenchError(f'no case matches "{pattern}": --list shows their names')
    return [case for case in cases if not patterns or any(matches(case, p) for p in patterns)]
