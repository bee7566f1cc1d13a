"""Putting files into the kernel's page cache and taking them out, with no effect on others."""

import os
import subprocess
from collections.abc import Iterable
from pathlib import Path

_CHUNK_BYTES = 1 << 20


def files_under(directory: Path) -> list[str]:
    return [os.path.join(top, name) for top, _, names in os.walk(directory) for name in names]


def evict(files: Iterable[str]) -> None:
    """Drops the clean pages, and starts writing the dirty ones."""
    for name in files:
        with open(name, "rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def settle(directory: Path, *, cached: bool) -> None:
    """Leaves nothing under the directory dirty, and either all of it cached or none."""
    subprocess.run(["sync", "--file-system", directory], check=True)
    if not cached:
        evict(files_under(directory))
        return
    chunk = bytearray(_CHUNK_BYTES)
    for name in files_under(directory):
        with open(name, "rb", buffering=0) as file:
            while file.readinto(chunk) == _CHUNK_BYTES:
                pass
