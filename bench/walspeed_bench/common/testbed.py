"""The storage of a benchmark, and a starting state on it that is the same for every side.

The sides take turns on one data directory, restored before each run, so no server is ever idle
beside the measured one.
"""

import shutil
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from psycopg.conninfo import make_conninfo

from walspeed_harness import snapshot
from walspeed_harness.cluster import SUPERUSER, Cluster, Settings, give_to_server_user, scratch_dir
from walspeed_harness.simdisk import SimDisk

from . import media
from .errors import BenchError
from .interrupts import deferred, enter_whole
from .machine import describe, require_access
from .media import Medium
from .workloads import Workload

SIMULATED_LATENCY_US = 1000
# Room for a primary's and a standby's WAL, which checkpoints keep near max_wal_size.
SIMULATED_SIZE = "3G"
# The pool is what a run needs plus the default min_wal_size, within the default max_wal_size.
_MIN_SPARE_SEGMENTS = 5
_MAX_SPARE_SEGMENTS = 63
_STANDBY_TIMEOUT_S = 60


@dataclass(frozen=True)
class Side:
    """One contender."""

    name: str
    bindir: Path
    settings: Settings
    engine: str | None = None  # what walspeed.engine is set to; None for unpatched PostgreSQL

    def varied(self, name: str, settings: Settings) -> "Side":
        return replace(self, name=name, settings={**self.settings, **settings})


class Testbed:
    def __init__(
        self,
        stack: ExitStack,
        directory: Path,
        stock_bindir: Path,
        simulated_size: str = SIMULATED_SIZE,
    ) -> None:
        """Works under `directory`. Closing `stack` removes everything."""
        self._stack = stack
        self.stock_bindir = stock_bindir
        self._files = enter_whole(stack, scratch_dir(directory))
        # Apart from the files, since the path of a socket must be short.
        self._sockets = enter_whole(stack, scratch_dir())
        require_access(self._files)
        require_access(self._sockets)
        self._roots = {Medium.MACHINE: self._files}
        self._simulated_size = simulated_size
        self._disk: SimDisk | None = None
        self._other_disks: dict[str, SimDisk] = {}

    def root(self, medium: Medium) -> Path:
        """The server user's directory on that medium, which is set up on first use."""
        if medium not in self._roots and medium is Medium.EMULATED:
            self._roots[medium] = enter_whole(self._stack, scratch_dir(media.TMPFS))
        elif medium not in self._roots:
            self._roots[medium] = self.simulated_disk().path
        return self._roots[medium]

    def simulated_disk(self) -> SimDisk:
        if self._disk is None:
            mount = self._sockets / "simulated"
            disk = SimDisk(
                mount, size=self._simulated_size, cache="none", latency_us=SIMULATED_LATENCY_US
            )
            self._disk = enter_whole(self._stack, disk)
        return self._disk

    def other_disk(self, number: int, latency_us: int, size_mb: int) -> SimDisk:
        """One of the further simulated disks, for nodes that do not share the first."""
        name = f"simulated{number}-{latency_us}-{size_mb}"
        if name not in self._other_disks:
            mount, size = self._sockets / name, f"{size_mb}M"
            disk = SimDisk(mount, size=size, cache="none", latency_us=latency_us)
            self._other_disks[name] = enter_whole(self._stack, disk)
        return self._other_disks[name]

    def with_ring(self, side: Side, medium: Medium | None, name: str = "ring") -> Side:
        """The side, with a directory for its rings. They last until release()."""
        if medium is None or side.engine is None:
            return side
        directory = self.root(medium) / f"rings-{name}"
        return side.varied(side.name, {"walspeed.ring_directory": directory})

    def release(self) -> None:
        """Frees the rings and the memory that a case has used."""
        for medium, root in self._roots.items():
            for path in root.glob("*" if medium is Medium.EMULATED else "rings-*"):
                shutil.rmtree(path)

    def empty_template(self) -> Path:
        """A data directory fresh from stock's initdb."""
        data = self._files / "template"
        if not data.exists():
            cluster = Cluster(self.stock_bindir, self._sockets / "template", data=data)
            with deferred():  # a killed initdb leaves its backend writing
                cluster.init("--no-sync")
        return data

    def template(self, workload: Workload) -> Path:
        """A data directory with the workload's tables, which is made on first use."""
        data = self._files / f"template-{workload.name}"
        if not data.exists():
            snapshot.mirror(self.empty_template(), data)
            with Cluster(self.stock_bindir, self._sockets / "template", data=data) as cluster:
                # Without recycling, only the current segment is left at the end.
                cluster.start({"fsync": False, "wal_recycle": False})
                workload.prepare(cluster)
                cluster.stop()
        return data

    def shared_memory_mb(self, side: Side) -> int:
        cluster = Cluster(side.bindir, self._sockets / "template", data=self.empty_template())
        settings = [f"--{name}={value}" for name, value in side.settings.items()]
        return int(cluster.tool("postgres", "-C", "shared_memory_size", *settings))

    def restored(
        self,
        role: str,
        side: Side,
        workload: Workload,
        medium: Medium,
        seconds: int,
        whole: bool = False,
    ) -> Cluster:
        """A cluster in the workload's starting state, with spare segments for a run that long.

        The medium holds its pg_wal, or the `whole` of it.
        """
        spares = spare_segments(workload, seconds)
        return self.restored_at(role, side, workload, self.root(medium), spares, whole)

    def restored_at(
        self,
        role: str,
        side: Side,
        workload: Workload,
        wal_root: Path,
        spares: int,
        whole: bool = False,
    ) -> Cluster:
        """A cluster in the workload's starting state, with its pg_wal or `whole` in `wal_root`."""
        data, wal_dir = (wal_root if whole else self._files) / role, wal_root / f"{role}-wal"
        if wal_dir.exists() and describe(wal_root).disk_is_memory:
            shutil.rmtree(wal_dir)  # on tmpfs, stores to a mapping may leave a file's time as it is
        snapshot.restore(self.template(workload), data, wal_dir, spares)
        return Cluster(side.bindir, self._sockets / role, data=data)


def spare_segments(workload: Workload, seconds: int) -> int:
    if workload.wal_mb_per_s is None:
        return 0
    needed = workload.wal_mb_per_s * seconds // snapshot.SEGMENT_MB
    return min(_MIN_SPARE_SEGMENTS + needed, _MAX_SPARE_SEGMENTS)


def identify(cluster: Cluster, side: Side) -> None:
    """Checks that the binaries are what the side claims, and makes the counters readable."""
    patched = cluster.scalar("SELECT count(*) > 0 FROM pg_settings WHERE name = 'walspeed.engine'")
    if patched and side.engine is None:
        raise BenchError(f"{side.bindir} is walspeed: --stock-bindir needs unpatched PostgreSQL")
    if side.engine is not None:
        if not patched:
            raise BenchError(f"{side.bindir} is not walspeed: check --walspeed-bindir")
        cluster.sql("CREATE EXTENSION walspeed")


def signal_file(cluster: Cluster, name: str) -> None:
    (cluster.data / name).touch()
    give_to_server_user(cluster.data / name)


def follow(standby: Cluster, host: str, port: int, settings: Settings) -> None:
    # A copy of a cleanly stopped primary is as good as a base backup.
    signal_file(standby, "standby.signal")
    conninfo = make_conninfo(host=host, port=port, user=SUPERUSER)
    standby.start({**settings, "primary_conninfo": conninfo})


def attach(standby: Cluster, primary: Cluster, settings: Settings, mode: str) -> None:
    follow(standby, primary.host, primary.port, settings)
    deadline = time.monotonic() + _STANDBY_TIMEOUT_S
    while not is_streaming(primary, mode):
        if not standby.running or time.monotonic() > deadline:
            raise standby.error("the standby did not start streaming")
        time.sleep(0.02)


def is_streaming(primary: Cluster, mode: str) -> bool:
    return primary.sql("SELECT state, sync_state FROM pg_stat_replication") == [("streaming", mode)]
