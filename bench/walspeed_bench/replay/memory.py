"""The memory of a whole server."""

import re
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from walspeed_harness.cluster import Cluster

from ..common import machine

_SAMPLE_S = 0.02


@dataclass(frozen=True)
class Memory:
    private_kb: int
    page_tables_kb: int
    shared_kb: int  # touched, not merely mapped

    @property
    def total_mb(self) -> float:
        return (self.private_kb + self.page_tables_kb + self.shared_kb) / 1024


def _allocated_shared_kb(pid: int) -> int:
    """Includes pages that no living process maps. Only root may ask; others get 0."""
    total = 0
    with suppress(OSError):
        maps = Path(f"/proc/{pid}/maps").read_text(errors="replace")
        for addresses in re.findall(r"^(\S+) rw-s .* /(?:dev/zero|anon_hugepage)", maps, re.M):
            total += Path(f"/proc/{pid}/map_files/{addresses}").stat().st_blocks // 2
    return total


def sample(cluster: Cluster) -> Memory:
    # Proportional sizes, so that a page counts once however many processes have it.
    private = page_tables = shared = 0
    for pid in cluster.pids():
        with suppress(OSError, KeyError):  # it has exited
            process = Path(f"/proc/{pid}")
            page_tables += machine.proc_kb(process / "status", "VmPTE")
            private += machine.proc_kb(process / "smaps_rollup", "Pss_Anon")
            shared += machine.proc_kb(process / "smaps_rollup", "Pss_Shmem")
    return Memory(private, page_tables, max(shared, _allocated_shared_kb(cluster.pid)))


def peak_until_ready(cluster: Cluster) -> Memory:
    """Watches a starting server. This slows it, so the run's time means nothing."""
    samples = [sample(cluster)]
    while cluster.running and not cluster.is_ready():
        time.sleep(_SAMPLE_S)
        samples.append(sample(cluster))
    return max(samples, key=lambda memory: memory.total_mb)
