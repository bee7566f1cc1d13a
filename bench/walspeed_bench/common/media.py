"""The storage that a case puts pg_wal or a ring on."""

import ctypes
import mmap
import os
import shutil
import time
from enum import Enum
from pathlib import Path
from statistics import median

from walspeed_harness import simdisk

from . import machine

TMPFS = Path("/dev/shm")

_PROBE_BYTES = 4096
_PROBE_WRITES = 200


class Medium(Enum):
    """The rest of the data directory is on the machine's disk, unless a case says otherwise."""

    SIMULATED = "sim1ms"
    MACHINE = "disk"
    EMULATED = "emulated"  # tmpfs, which walspeed treats as persistent memory


def unavailable_reason(medium: Medium, directory: Path, needed_mb: int) -> str | None:
    """Why a case cannot use that much of the medium, or None if it can."""
    if medium is Medium.SIMULATED:
        return simdisk.unavailable_reason()
    if medium is Medium.MACHINE:
        return lack_of_room(directory, needed_mb)
    if not TMPFS.is_dir() or machine.describe(TMPFS).file_system != "tmpfs":
        return f"emulated persistent memory needs tmpfs at {TMPFS}"
    try:
        ctypes.CDLL("libpmem.so.1")
    except OSError:
        return "emulated persistent memory needs PMDK's libpmem, which is not installed"
    return lack_of_room(TMPFS, needed_mb)


def lack_of_room(directory: Path, needed_mb: int) -> str | None:
    free_mb = shutil.disk_usage(directory).free >> 20
    if machine.describe(directory).disk_is_memory:  # its size may exceed the memory behind it
        free_mb = min(free_mb, machine.available_memory_mb())
    if free_mb < needed_mb:
        return f"it needs {needed_mb:,} MB in {directory}, which has room for {free_mb:,} MB"
    return None


def write_latency_us(directory: Path) -> float:
    """The median time of a durable direct write, one at a time, with no server involved."""
    path = directory / "latency-probe"
    times_ns = []
    try:
        with path.open("wb") as file:  # allocated first, so that no write changes metadata
            file.write(bytes(_PROBE_BYTES * _PROBE_WRITES))
            file.flush()
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        descriptor = os.open(path, os.O_WRONLY | os.O_DIRECT | os.O_DSYNC)
        with open(descriptor, "wb", buffering=0) as direct, mmap.mmap(-1, _PROBE_BYTES) as aligned:
            for _ in range(_PROBE_WRITES):
                start = time.perf_counter_ns()
                direct.write(aligned)
                times_ns.append(time.perf_counter_ns() - start)
    finally:
        path.unlink(missing_ok=True)
    return median(times_ns) / 1000
