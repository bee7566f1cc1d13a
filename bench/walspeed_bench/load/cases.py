"""The cases of `walspeed-bench load`, and the goals of each."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..common.cases import select_among
from ..common.header import STOCK
from ..common.media import Medium
from ..common.stats import Goal

ALWAYS_WAL = "always-wal"
ALWAYS_SYNC = "always-sync"
SMALL_POOL = "walspeed-128MB"
BETTER_BRANCH = "better-branch"  # whichever of ALWAYS_WAL and ALWAYS_SYNC has the better median

BYSTANDER_CLIENTS = 4
BYSTANDER_RATE = 500

_PAGE_KB = 8
_ROWS_A_PAGE = 58  # of the rows below, which are too narrow to need a TOAST table
_ROWS = "SELECT id, 'x'::char(100) AS filler FROM generate_series(1, {}) id"


@dataclass(frozen=True)
class NewTables:
    """A transaction that creates tables."""

    count: int
    size_kb: int

    set_up_sql = "SELECT"

    @property
    def name(self) -> str:
        size = f"{self.size_kb / 1024:g}MB" if self.size_kb >= 1024 else f"{self.size_kb}kB"
        return f"{self.count}x{size}"

    @property
    def megabytes(self) -> float:
        return self.count * self.size_kb / 1024

    @property
    def rough_ms(self) -> float:
        """Only sets how many loads a run has."""
        return 4 + 2 * self.count + 15 * self.megabytes

    def _tables(self, number: int) -> list[str]:
        return [f"load{number}_{table}" for table in range(self.count)]

    def load_sql(self, number: int) -> str:
        rows = _ROWS.format(self.size_kb // _PAGE_KB * _ROWS_A_PAGE)
        return "; ".join(f"CREATE TABLE {table} AS {rows}" for table in self._tables(number))

    def clean_up_sql(self, loads: int) -> list[str]:
        tables = [table for number in range(loads) for table in self._tables(number)]
        batches = (tables[at : at + 500] for at in range(0, len(tables), 500))
        return [f"DROP TABLE {', '.join(batch)}" for batch in batches]


@dataclass(frozen=True)
class Refill:
    """A transaction that truncates a table and inserts some rows."""

    rows: int

    set_up_sql = f"CREATE TABLE refilled AS {_ROWS.format(0)}"
    rough_ms = 10

    @property
    def megabytes(self) -> float:
        return self.rows / _ROWS_A_PAGE * _PAGE_KB / 1024

    def load_sql(self, number: int) -> str:
        return f"TRUNCATE refilled; INSERT INTO refilled {_ROWS.format(self.rows)}"

    def clean_up_sql(self, loads: int) -> list[str]:
        return []


@dataclass(frozen=True)
class BulkCase:
    """Each goal bounds walspeed's figure divided by that of the side named."""

    name: str
    description: str
    medium: Medium  # of the whole cluster
    load: NewTables | Refill
    goals: dict[str, Goal]
    bystanders: bool = False  # the figure is their latency, not the rate of loads

    @property
    def unit(self) -> str:
        return "ms p99" if self.bystanders else "loads/s"

    @property
    def rivals(self) -> list[str]:
        named = [side for side in self.goals if side != BETTER_BRANCH]
        return [*named, ALWAYS_WAL, ALWAYS_SYNC] if BETTER_BRANCH in self.goals else named


_NEAR_THE_BETTER = {BETTER_BRANCH: Goal(">=", 0.95)}
_SIZES_KB = {1: (8, 64, 512, 4096, 65536), 30: (8, 64, 512, 4096), 1000: (8, 128)}
_HUNDRED = NewTables(100, 1536)


def _cases_on(medium: Medium) -> list[BulkCase]:
    grid = [(NewTables(n, kb), _NEAR_THE_BETTER) for n, sizes in _SIZES_KB.items() for kb in sizes]
    grid.append((_HUNDRED, {STOCK: Goal(">=", 1.2), **_NEAR_THE_BETTER}))
    return [
        *(
            BulkCase(
                f"tables/{medium.value}/{load.name}",
                f"{load.count} new tables of {load.size_kb} kB a transaction",
                medium,
                load,
                goals,
            )
            for load, goals in grid
        ),
        BulkCase(
            f"truncate/{medium.value}",
            "truncate a table and insert 500 rows",
            medium,
            Refill(500),
            {STOCK: Goal(">=", 2.5), SMALL_POOL: Goal(">=", 0.8)},
        ),
        BulkCase(
            f"beside/{medium.value}",
            f"{BYSTANDER_RATE} small commits a second beside loads of {_HUNDRED.name}",
            medium,
            _HUNDRED,
            {STOCK: Goal("<=", 1)},
            bystanders=True,
        ),
    ]


CASES = [*_cases_on(Medium.MACHINE), *_cases_on(Medium.SIMULATED)]


def select(patterns: Sequence[str]) -> list[BulkCase]:
    return select_among(CASES, patterns)
