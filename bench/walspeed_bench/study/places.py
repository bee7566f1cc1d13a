"""The storage that a study puts WAL on."""

import mmap
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from walspeed_harness import simdisk
from walspeed_harness.cluster import scratch_dir

from ..common import machine, media
from ..common.errors import BenchError
from ..common.interrupts import deferred
from ..common.media import Medium

Kind = Literal["disk", "simulated", "emulated", "pmem"]

MAIN = "dir1"  # also holds every data directory

_MAP_SHARED_VALIDATE = 0x03
_MAP_SYNC = 0x80000


@dataclass(frozen=True)
class Place:
    name: str
    kind: Kind
    directory: str | None  # None for the simulated disk
    file_system: str
    device: str
    write_cache: str | None

    @property
    def medium(self) -> Medium:
        """As the other benchmarks know it."""
        standing_in = {"simulated": Medium.SIMULATED, "emulated": Medium.EMULATED}
        return standing_in.get(self.kind, Medium.MACHINE)

    @property
    def is_persistent_memory(self) -> bool:
        return self.kind in ("pmem", "emulated")

    @property
    def label(self) -> str:
        """Says what is not real. It has no path, so that a plot can be published."""
        if self.kind == "simulated":
            return "SIMULATED disk (1 ms a request)"
        if self.kind == "emulated":
            return "EMULATED persistent memory (tmpfs)"
        if self.kind == "pmem":
            return f"persistent memory ({self.device})"
        if self.file_system in machine.MEMORY_FILE_SYSTEMS:
            return f"MEMORY, not a disk ({self.file_system})"
        return f"{self.file_system} on {self.device}"

    def unavailable_reason(self, needed_mb: int) -> str | None:
        if self.directory is not None:
            return media.unavailable_reason(self.medium, Path(self.directory), needed_mb)
        if machine.available_memory_mb() < needed_mb:
            return f"the simulated disk needs {needed_mb:,} MB of free memory"
        return simdisk.unavailable_reason()


def find(directories: Sequence[Path], pmem: Path | None, *, simulated: bool) -> list[Place]:
    """Fails unless the server can work in each directory."""
    seen: dict[int, Path] = {}
    for directory in directories:
        if (device := directory.stat().st_dev) in seen:
            raise BenchError(
                f"{seen[device]} and {directory} are on one file system: give one --dir for each"
            )
        seen[device] = directory
    found = [_examine(f"dir{n}", "disk", each) for n, each in enumerate(directories, 1)]
    if simulated:
        found.append(Place(Medium.SIMULATED.value, "simulated", None, "ext4", "loop", None))
    if pmem:
        return [*found, _examine("pmem", "pmem", pmem)]
    return [*found, Place("emulated", "emulated", str(media.TMPFS), "tmpfs", "tmpfs", None)]


def _examine(name: str, kind: Kind, directory: Path) -> Place:
    try:
        with deferred(), scratch_dir(directory) as scratch:
            machine.require_access(scratch)
            if kind == "pmem" and not _grants_map_sync(scratch):
                raise BenchError(
                    f"{directory} is not on persistent memory (the kernel refuses MAP_SYNC): "
                    "mount it with -o dax, or leave out --pmem-dir for emulation"
                )
    except OSError as error:
        raise BenchError(
            f"cannot write in {directory} ({error.strerror}): name another directory"
        ) from None
    disk = machine.describe(directory)
    return Place(name, kind, str(directory), disk.file_system, disk.device, disk.write_cache)


def _grants_map_sync(directory: Path) -> bool:
    with tempfile.TemporaryFile(dir=directory) as file:
        file.truncate(mmap.PAGESIZE)
        try:
            mmap.mmap(file.fileno(), mmap.PAGESIZE, _MAP_SHARED_VALIDATE | _MAP_SYNC).close()
        except OSError:
            return False
        return True
