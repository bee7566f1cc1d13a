"""WAL as a string of cells, each given from the very beginning so that they are easy to compare.

A cell names its kind, and the run of the server that wrote it, which tells two histories apart.
"""

from enum import IntEnum, auto


class Kind(IntEnum):
    COMMIT = 0
    PART = auto()  # of a record that the next cell ends
    OTHER = auto()
    FORK_POINT = auto()
    TIMELINE_CHANGE = auto()  # an end-of-recovery record that names the old timeline as parent
    NO_CHANGE = auto()  # one that names the new timeline twice


_KINDS = len(Kind)
LAST_RUN = 256 // _KINDS - 1


def cells(run: int, *kinds: Kind) -> bytes:
    return bytes(run * _KINDS + kind for kind in kinds)


def is_a(kind: Kind, cell: int) -> bool:
    return cell % _KINDS == kind


def turned_into(kind: Kind, cell: int) -> int:
    return cell - cell % _KINDS + kind


def whole_records(wal: bytes) -> bytes:
    return wal[:-1] if wal and is_a(Kind.PART, wal[-1]) else wal


def to_last_commit(wal: bytes) -> bytes:
    end = len(wal)
    while end and not is_a(Kind.COMMIT, wal[end - 1]):
        end -= 1
    return wal[:end]


def is_one_history(wal: bytes) -> bool:
    runs = [cell // _KINDS for cell in wal]
    return runs == sorted(runs)


_EFFECTS = bytes(
    turned_into(Kind.FORK_POINT, cell) if is_a(Kind.TIMELINE_CHANGE, cell) else cell
    for cell in range(256)
)


def effects(wal: bytes) -> bytes:
    """What replay does to data pages, to which a change of timeline is a no-op too."""
    return wal.translate(_EFFECTS)
