"""What a data directory holds, page by page, and where two of them differ."""

import hashlib
import os
import random
import re
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path

from walspeed_harness.cluster import Cluster

PAGE = 8192

# By path, a digest of each page of a file or None for a directory; and the fields of pg_control.
Snapshot = dict[str, list[bytes] | str | None]

# Not the product of redo.
_SKIPPED = re.compile(
    r"pg_wal|pg_stat|walspeed_salvage|postmaster\.\w+|.*\.conf|.*\.signal|.*/pg_internal\.init"
    r"|global/pg_control"
)
# The clock, how far redo had come when a page was written, and a setting that tests vary.
_SKIPPED_FIELDS = re.compile(
    "pg_control last modified|Time of latest|Min(imum)? recovery ending|max_worker_processes"
)
_RELATION = re.compile(r"\d+(_vm|_init)?(\.\d+)?")
_LSN = struct.Struct("=II")


def parse_lsn(text: str) -> int:
    high, low = text.split("/")
    return int(high, 16) << 32 | int(low, 16)


def lsn_text(position: int) -> str:
    return f"{position >> 32:X}/{position & 0xFFFFFFFF:X}"


def control_fields(cluster: Cluster) -> dict[str, str]:
    lines = cluster.tool("pg_controldata").splitlines()
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def _walk(data: Path, directory: Path) -> Iterator[Path]:
    for path in directory.iterdir():
        if not _SKIPPED.fullmatch(str(path.relative_to(data))):
            yield path
            if path.is_dir():
                yield from _walk(data, path)


def _pages(file: Path) -> list[memoryview]:
    content = memoryview(file.read_bytes())
    return [content[at : at + PAGE] for at in range(0, len(content), PAGE)]


def snapshot(cluster: Cluster) -> Snapshot:
    """The server must be down, with every buffer written."""
    found: Snapshot = {}
    for path in _walk(cluster.data, cluster.data):
        digests = None if path.is_dir() else [hashlib.sha1(page).digest() for page in _pages(path)]
        found[str(path.relative_to(cluster.data))] = digests
    for name, value in control_fields(cluster).items():
        if not _SKIPPED_FIELDS.match(name):
            found[f"pg_control: {name}"] = value
    return found


def differences(expected: Snapshot, actual: Snapshot) -> list[str]:
    found = [f"{name} is missing" for name in expected.keys() - actual.keys()]
    found += [f"{name} is extra" for name in actual.keys() - expected.keys()]
    for name in expected.keys() & actual.keys():
        theirs, ours = expected[name], actual[name]
        if ours == theirs:
            continue
        if not (isinstance(ours, list) and isinstance(theirs, list)):
            found.append(f"{name} is {ours!r}, not {theirs!r}")
        elif len(ours) != len(theirs):
            found.append(f"{name} has {len(ours)} pages, not {len(theirs)}")
        else:
            blocks = [block for block, digest in enumerate(ours) if digest != theirs[block]]
            found.append(f"{name} differs in {len(blocks)} pages, from block {blocks[0]}")
    return sorted(found)


def relation_files(cluster: Cluster) -> list[Path]:
    """All forks but free space maps, which are not logged."""
    tops = (cluster.data / top for top in ("base", "global", "pg_tblspc"))
    paths = (path for top in tops for path in _walk(cluster.data, top))
    return [path for path in paths if _RELATION.fullmatch(path.name) and path.is_file()]


def write_back(files: Iterable[Path]) -> None:
    """Makes the files durable, as the kernel is free to do at any moment."""
    for file in files:
        with file.open("rb") as handle:
            os.fsync(handle.fileno())


def start_write_back(files: Iterable[Path], rng: random.Random) -> None:
    """The kernel may write any page at any time. Otherwise a cut would lose them all whole."""
    for file in files:
        if rng.random() < 0.7:
            with file.open("rb") as handle:
                start = rng.choice([0, rng.randint(0, file.stat().st_size)])
                os.posix_fadvise(handle.fileno(), start, 0, os.POSIX_FADV_DONTNEED)


def newest_page(files: Iterable[Path]) -> int:
    """The highest LSN in any of the files."""
    pages = (page for file in files for page in _pages(file) if len(page) >= _LSN.size)
    return int(max(high << 32 | low for high, low in map(_LSN.unpack_from, pages)))


def pages_ahead_of_min_recovery_point(cluster: Cluster) -> list[str]:
    """pg_control is read last, so the server may be running if it drops no file meanwhile."""
    positions = {
        (file, block): _LSN.unpack_from(page)
        for file in relation_files(cluster)
        for block, page in enumerate(_pages(file))
        if len(page) >= _LSN.size
    }
    limit = parse_lsn(control_fields(cluster)["Minimum recovery ending location"])
    return [
        f"block {block} of {file.relative_to(cluster.data)}"
        for (file, block), (high, low) in positions.items()
        if high << 32 | low > limit
    ]
