"""Crashed rings of each format version, with as much of a data directory as a drain needs.

Never replace one. When a version is added, bring ringfile.py up to date, and add the new ones:

    PYTHONPATH=test build/venv/bin/python -m support.ring.specimen
"""

import hashlib
import io
import json
import shutil
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from support.engines import engine_settings
from support.injection import InjectionPoints
from support.ring import ringfile, steps
from support.servers import INSERT, MB, engine, make_synchronous, wait_until
from support.wal import Wal, emit, flush_position
from walspeed_harness import builds
from walspeed_harness.cluster import Cluster, give_to_server_user, scratch_dir

DIRECTORY = builds.CHECKOUT / "test" / "commit" / "ring" / "specimens"
SPECIMENS = sorted(DIRECTORY.glob(f"*-{sys.byteorder}-endian.tar.xz"))
PRIMARIES = [path for path in SPECIMENS if path.name.startswith("v1-")]
STANDBYS = [path for path in SPECIMENS if path.name.startswith("v2-")]

_RING = "rings/specimen.ring"
_LAP_BYTES = 16 * MB - ringfile.DATA_START - ringfile.MAX_FRAME


class Expected(NamedTuple):
    """The undrained WAL, as the server that wrote it went on to drain it.

    A standby's ends with its tail. The file `tail` of its specimen is what a drain made of that.
    """

    start: int
    end: int
    sha256: str
    commits: int


def unpack(specimen: Path, cluster: Cluster) -> tuple[ringfile.Ring, Expected]:
    with tarfile.open(specimen) as archive:
        for member in archive:
            content = archive.extractfile(member)
            assert content is not None
            path = cluster.work / member.name
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.write_bytes(content.read())
    for path in cluster.work.rglob("*"):
        give_to_server_user(path)
    expected = Expected(**json.loads((cluster.work / "expected.json").read_text()))
    return ringfile.Ring(cluster.work / _RING), expected


def _approach_the_end_of_the_lap(server: Cluster) -> None:
    ring = steps.fenced_ring(server)
    server.sql("CREATE TABLE t (id int)")
    while (left := _LAP_BYTES - ring.header().drained_position) > MB:
        emit(server, left // 2)
        steps.wait_for_drain(server)
    server.sql("CHECKPOINT")
    steps.insert(server, 1)


def _copy_without_local_details(server: Cluster, target: Path) -> ringfile.Ring:
    source, wal = steps.fenced_ring(server), Wal(server)
    header = source.header()
    segments = [path for path in wal.files() if path == wal.file(header.anchor_lsn - 1)]
    fence = (server.data / ringfile.FENCE).iterdir()
    names = {
        path: path.relative_to(server.work)
        for path in [server.data / "global/pg_control", *segments, *fence]
    }
    for path, name in (names | {source.path: Path(_RING)}).items():
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (target / name).write_bytes(path.read_bytes())
    ring = ringfile.Ring(target / _RING)
    ring.write_header(header._replace(owner_path=b"/nonexistent/data"))
    place = f"/nonexistent/{_RING}".encode()
    ringfile.write_fence(target / "data", ringfile.Fence(header.token, place, b"../rings"))
    return ring


def _pack(tree: Path, specimen: Path) -> None:
    with tarfile.open(specimen, "x:xz", preset=9) as archive:
        for path in sorted(filter(Path.is_file, tree.rglob("*"))):
            content = path.read_bytes()
            member = tarfile.TarInfo(str(path.relative_to(tree)))
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def make(name: str, specimen: Path) -> None:
    """Makes one under that ring of engines.ENGINES."""
    with (
        scratch_dir() as work,
        scratch_dir(Path("/dev/shm")) as memory,
        Cluster(builds.bindir("check"), work / "server") as server,
    ):
        server.init("--no-sync", "--wal-segsize=1")
        # What initdb wrote compresses badly, and this leaves none of it in pg_wal.
        server.tool("pg_resetwal", server.data)
        small = {"wal_recycle": False, "autovacuum": False, "wal_compression": "pglz"}
        server.start(engine_settings(name, memory) | steps.UNDISTURBED | small)
        server.sql("CREATE EXTENSION walspeed")
        _approach_the_end_of_the_lap(server)
        with steps.undrained(server):
            # Small frames and the largest, across the end of a lap and of a segment.
            steps.insert(server, steps.ROWS // 2)
            emit(server, MB)
            steps.insert(server, steps.ROWS // 2)
            end = flush_position(server)
            start = _copy_without_local_details(server, work / "tree").header().drained_lsn
        steps.wait_for_drain(server)
        digest = hashlib.sha256(Wal(server).read(start, end)).hexdigest()
        expected = Expected(start, end, digest, steps.ROWS)
        (work / "tree/expected.json").write_text(json.dumps(expected._asdict()))
        _pack(work / "tree", specimen)


def _crash_with_a_tail(primary: Cluster, standby: Cluster, points: InjectionPoints) -> None:
    """After ROWS commits, the standby has one more only as early WAL."""
    make_synchronous(primary)
    wait_until(lambda: primary.sql(INSERT) or engine(standby)["early_bytes"], "WAL comes early")
    ring = steps.fenced_ring(standby)
    steps.insert(primary)
    points.attach("early-before-write")
    flushed = flush_position(primary)
    with ThreadPoolExecutor() as pool:
        insert = pool.submit(primary.sql, f"SET synchronous_commit = local; {INSERT}")
        wait_until(lambda: [*ring.frames()][-1].end_lsn > flushed, "the commit is in a frame")
        standby.kill()
        points.detach("early-before-write")
        insert.result()


def make_standby(name: str, specimen: Path) -> None:
    """Makes one of a standby that has received WAL early."""
    with (
        scratch_dir() as work,
        scratch_dir(Path("/dev/shm")) as memory,
        Cluster(builds.bindir("check"), work / "primary") as primary,
    ):
        primary.init("--no-sync", "--wal-segsize=1")
        primary.configure({"walspeed.early_wal": True, "wal_recycle": False, "autovacuum": False})
        points = InjectionPoints(work, "receiver-stays-unsettled")
        ring = engine_settings("ring-block", memory)
        primary.start(points.settings | ring | {"wal_keep_size": "1GB"})
        primary.sql("CREATE EXTENSION walspeed; CREATE TABLE t (id int)")
        with primary.standby(work / "standby") as standby:
            standby.start(points.settings | engine_settings(name, memory))
            _crash_with_a_tail(primary, standby, points)
            ring = _copy_without_local_details(standby, work / "tree")
            steps.pg_walspeed(standby, "drain", expect=steps.NEEDS_DRAIN)
            shutil.copy(standby.data / ringfile.TAIL_FENCE / "tail", work / "tree")
        start, end = ring.header().drained_lsn, [*ring.frames()][-1].end_lsn
        primary.stop()
        wal = Wal(primary)
        digest = hashlib.sha256(wal.read(start, end)).hexdigest()
        expected = Expected(start, end, digest, wal.count("Transaction/COMMIT", start, end))
        (work / "tree/expected.json").write_text(json.dumps(expected._asdict()))
        _pack(work / "tree", specimen)


if __name__ == "__main__":
    for version, maker in [(1, make), (2, make_standby)]:
        for medium in ["block", "emulated"]:
            file = DIRECTORY / f"v{version}-{medium}-{sys.byteorder}-endian.tar.xz"
            if not file.exists():
                maker(f"ring-{medium}", file)
