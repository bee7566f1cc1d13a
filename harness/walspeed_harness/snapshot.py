"""Putting a data directory back to a saved state, byte for byte and cheaply.

A copy keeps its original's modification time, so only what a run has written is copied again.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Collection
from pathlib import Path

from .cluster import give_to_server_user, make_server_dir

SEGMENT_MB = 16
_SEGMENT_NAME = re.compile(r"[0-9A-F]{24}")
_SEGMENTS_PER_LOG = 4096 // SEGMENT_MB
_UNTOUCHED_NS = 0  # the modification time of a spare segment that is still all zeros


def segments(wal_dir: Path) -> list[str]:
    """The names of the WAL segments in a directory, oldest first."""
    return sorted(name for name in os.listdir(wal_dir) if _SEGMENT_NAME.fullmatch(name))


def segments_after(name: str, count: int) -> list[str]:
    number = int(name[8:16], 16) * _SEGMENTS_PER_LOG + int(name[16:], 16)
    parts = (divmod(number + step, _SEGMENTS_PER_LOG) for step in range(1, count + 1))
    return [f"{name[:8]}{log:08X}{segment:08X}" for log, segment in parts]


def mirror(source: Path, target: Path, ignore: Collection[str] = ()) -> None:
    """Makes `target` a copy of `source`, but for the top-level names in `ignore`."""
    make_server_dir(target)
    wanted = {entry.name: entry for entry in os.scandir(source) if entry.name not in ignore}
    for name in os.listdir(target):
        if name not in wanted and name not in ignore:
            _remove(target / name)
    for name, entry in wanted.items():
        if entry.is_dir():
            mirror(source / name, target / name)
        elif not _is_unchanged(entry.stat(), target / name):
            (target / name).unlink(missing_ok=True)
            shutil.copy2(entry, target / name)
            give_to_server_user(target / name)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink()


def _is_unchanged(original: os.stat_result, copy: Path) -> bool:
    try:
        found = copy.stat()
    except FileNotFoundError:
        return False
    return (found.st_size, found.st_mtime_ns) == (original.st_size, original.st_mtime_ns)


def restore(template: Path, data: Path, wal_dir: Path, spare_segments: int) -> None:
    """Restores a template, whose last segment is its current one, and leaves nothing dirty.

    The spare segments stand for those that a server in a steady state has recycled.
    """
    mirror(template, data, ignore=["pg_wal"])
    (data / "pg_wal").unlink(missing_ok=True)
    (data / "pg_wal").symlink_to(wal_dir)

    spares = segments_after(segments(template / "pg_wal")[-1], spare_segments)
    mirror(template / "pg_wal", wal_dir, ignore=spares)
    for name in spares:
        _zero_segment(wal_dir / name)

    subprocess.run(["sync", "--file-system", data, wal_dir], check=True)
    # Otherwise what is cached would depend on which side ran last.
    for name in segments(wal_dir):
        with (wal_dir / name).open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _zero_segment(path: Path) -> None:
    if path.exists() and path.stat().st_mtime_ns == _UNTOUCHED_NS:
        return
    path.unlink(missing_ok=True)
    path.write_bytes(bytes(SEGMENT_MB << 20))
    give_to_server_user(path)
    os.utime(path, ns=(_UNTOUCHED_NS, _UNTOUCHED_NS))
