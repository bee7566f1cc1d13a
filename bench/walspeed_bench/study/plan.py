"""How large a study is."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..replay.workloads import share


@dataclass(frozen=True)
class Plan:
    quick: bool
    rounds: int
    curve_rounds: int  # fewer, for runs that are many or steady
    seconds: int
    duration_s: int  # of each run over time
    percent: int
    clients: Sequence[int]
    scales: Sequence[int]
    prepared_mb: Sequence[int]
    relation_kb: Sequence[int]
    standby_rate: int
    restart_s: int = 60  # of each run from a launch

    def scaled(self, sizes: Sequence[int], unit: int = 1) -> list[int]:
        """The sizes at `percent`, in whole units, each once."""
        return sorted({share(size // unit, self.percent) * unit for size in sizes})


FULL = Plan(
    quick=False,
    rounds=5,
    curve_rounds=3,
    seconds=3,
    duration_s=60,
    percent=100,
    clients=(1, 2, 4, 8, 16, 32, 64),
    scales=(5, 100),
    prepared_mb=(64, 256, 1024, 4096),
    relation_kb=(8, 32, 128, 512, 2048, 8192, 32768, 131072),
    standby_rate=7000,
)
QUICK = Plan(
    quick=True,
    rounds=2,
    curve_rounds=1,
    seconds=1,
    duration_s=10,
    percent=100,
    clients=(1, 4, 16, 64),
    scales=(5, 30),
    prepared_mb=(64, 256, 1024),
    relation_kb=(8, 64, 512, 2048, 8192, 32768),
    standby_rate=7000,
    restart_s=30,
)
