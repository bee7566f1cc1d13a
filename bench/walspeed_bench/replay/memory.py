"""The memory of a whole server."""

import re
import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from walspeed_harness.cluster import Cluster

from ..common import machine

_SAMPLE_S = 0.02
# Shared memory, and the restart's index, which is a memory file. Other files are left out, such
# as mapped WAL: their pages are the kernel's cache, which stock fills too by reading them.
_SHARED_MAPPING = re.compile(
    r"^(?P<addresses>\S+) ...s \S+ (?P<file>\S+ \d+) +"
    r"/(?:dev/zero|anon_hugepage|memfd:|SYSV|dev/shm/PostgreSQL\.).*\n"
    r"(?:.*\n)*?Pss: +(?P<kb>\d+) kB",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Memory:
    private_kb: int
    page_tables_kb: int
    shared_kb: int  # touched, not merely mapped

    @property
    def total_mb(self) -> float:
        return (self.private_kb + self.page_tables_kb + self.shared_kb) / 1024


def sample(pids: Iterable[int]) -> Memory:
    # Proportional sizes, so that a page counts once however many processes have it.
    private = page_tables = 0
    mapped, allocated = Counter[str](), Counter[str]()
    for pid in pids:
        with suppress(OSError, KeyError):  # it has exited
            process = Path(f"/proc/{pid}")
            page_tables += machine.proc_kb(process / "status", "VmPTE")
            private += machine.proc_kb(process / "smaps_rollup", "Pss_Anon")
            for found in _SHARED_MAPPING.finditer((process / "smaps").read_text(errors="replace")):
                mapped[found["file"]] += int(found["kb"])
                # This includes pages that no living process maps, but only root may ask.
                with suppress(OSError):
                    file = process / "map_files" / found["addresses"]
                    allocated[found["file"]] = file.stat().st_blocks // 2
    return Memory(private, page_tables, (mapped | allocated).total())


def peak_until(cluster: Cluster, finished: Callable[[], bool]) -> Memory:
    """Watches a starting server. This slows it, so the run's times mean nothing."""
    samples = [sample(cluster.pids())]
    while not finished():
        time.sleep(_SAMPLE_S)
        samples.append(sample(cluster.pids()))
    return max(samples, key=lambda memory: memory.total_mb)
