"""Crashed clusters with commits behind a hole in their WAL."""

from dataclasses import dataclass

from support.ring.steps import pg_walspeed
from support.servers import INSERT, KEEP_WAL, QUIET
from support.wal import PAGE, SECTOR, Wal, end_position

SETTINGS = QUIET | KEEP_WAL
COMMITS = 3


@dataclass
class Tail:
    """A record starts at `hole`. COMMITS transactions lie between `start` and `end`."""

    wal: Wal
    hole: int
    start: int
    end: int
    contents: bytes

    def is_intact_in(self, wal):
        return wal.read(self.start, self.end) == self.contents

    def salvaged(self):
        """The only salvage copy."""
        cluster = self.wal.cluster
        [directory] = salvage_directories(cluster)
        return Wal(cluster, directory, segment_mb=self.wal.segment_size >> 20)


def salvage_directories(cluster):
    return sorted(path for path in cluster.data.glob("walspeed_salvage/*") if path.is_dir())


def give_up(cluster):
    assert "commits may be lost" in pg_walspeed(cluster, "discard", "--force")


def crash_with_tail(server, distance, *, segment_mb=1, hole_offset=4 * SECTOR, then=None):
    """Commits `distance` past a place for a hole, then stops with no checkpoint. No damage yet."""
    wal = Wal(server, segment_mb=segment_mb)
    server.sql("CHECKPOINT")
    server.sql(f"BEGIN; {INSERT}; ROLLBACK")  # full-page images come now, and not in the tail
    hole = wal.fill_to_next(PAGE, hole_offset)
    start = wal.fill_to(hole + distance)
    for _ in range(COMMITS):
        server.sql(INSERT)
    end = end_position(server)
    if then:
        then()
    server.stop("immediate")
    return Tail(wal, hole, start, end, wal.read(start, end))
