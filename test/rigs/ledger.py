"""What clients were promised, and whether a recovered cluster keeps it."""

from collections.abc import Set
from dataclasses import dataclass, field


class Violation(Exception):
    """A recovered cluster is not what it must be."""


def _require_none(numbers: Set[int], problem: str) -> None:
    if numbers:
        raise Violation(f"{len(numbers)} {problem}, such as {sorted(numbers)[:10]}")


@dataclass
class Ledger:
    """Transactions by number. One in flight at a cut is in `begun` only, and may go either way."""

    begun: set[int] = field(default_factory=set)
    prepared: set[int] = field(default_factory=set)
    committed: set[int] = field(default_factory=set)
    _recovered: set[int] = field(default_factory=set)
    _discarded: set[int] = field(default_factory=set)

    def audit(self, committed: Set[int], prepared: Set[int], *, discards_for_good: bool) -> None:
        """Checks what a recovery left, and holds later recoveries to it.

        Stock leaves discarded records on disk, so it does not promise that they never return.
        """
        found = committed | prepared
        _require_none(self.committed - committed, "acknowledged commits were lost")
        _require_none(self.prepared - found, "acknowledged prepared transactions were lost")
        _require_none(self._recovered - found, "transactions of an earlier recovery were lost")
        _require_none(self._discarded & found, "discarded transactions came back")
        _require_none(found - self.begun, "transactions were never begun")
        self._recovered = set(found)
        if discards_for_good:
            self._discarded = self.begun - found
