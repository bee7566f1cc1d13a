"""The data directories that runs start from, which stock makes once."""

import json
from dataclasses import dataclass
from pathlib import Path

from walspeed_harness import snapshot
from walspeed_harness.cluster import Cluster, scratch_dir

from ..common.counters import wal_position
from ..common.errors import BenchError
from ..common.testbed import Testbed
from .workloads import Workload

# Speed for the preparation, and no checkpoint but the one before the load.
_WRITING = {
    "fsync": False,
    "synchronous_commit": False,
    "autovacuum": False,
    "bgwriter_lru_maxpages": 0,
    "checkpoint_timeout": "1d",
    "max_wal_size": "100GB",
    "wal_recycle": False,
    "wal_init_zero": False,
    "shared_buffers": "1GB",
}
_MANIFEST = "manifest.json"


@dataclass(frozen=True)
class Prepared:
    data: Path
    wal_bytes: int  # to replay
    digest: list[str]


def digest(cluster: Cluster, workload: Workload) -> list[str]:
    return [repr(cluster.sql(query)) for query in workload.digest]


class Store:
    """Keeps each workload's directory in `directory`, and uses those that it finds there."""

    def __init__(self, directory: Path, testbed: Testbed, stock_bindir: Path, percent: int) -> None:
        self._directory = directory
        self._testbed = testbed
        self._stock_bindir = stock_bindir
        self.percent = percent

    def get(self, workload: Workload) -> Prepared:
        suffix = "" if self.percent == 100 else f"-{self.percent}"
        home = self._directory / f"{workload.name}{suffix}"
        if not home.exists():
            # Renamed when complete, so that an interrupted preparation is never used.
            with scratch_dir(self._directory) as draft:
                self._make(workload, draft)
                draft.rename(home)
        try:
            manifest = json.loads((home / _MANIFEST).read_text())
            return Prepared(home / "data", manifest["wal_bytes"], manifest["digest"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise BenchError(
                f"{home} is not a prepared workload ({error}): remove it, or name another "
                "directory with --keep"
            ) from None

    def _make(self, workload: Workload, home: Path) -> None:
        with scratch_dir() as work, scratch_dir(home) as live:
            snapshot.mirror(self._testbed.empty_template(), live)
            with Cluster(self._stock_bindir, work, data=live) as cluster:
                # At the minimal level, filling a new table writes no WAL.
                cluster.start({**_WRITING, "wal_level": "minimal", "max_wal_senders": 0})
                workload.set_up(cluster, self.percent)
                cluster.stop()
                cluster.start(_WRITING)  # records the default level
                cluster.stop()
                if workload.load:
                    cluster.start({**_WRITING, **workload.settings})
                    start = wal_position(cluster)
                    workload.load(cluster, self.percent)
                    cluster.sql("SELECT pg_logical_emit_message(false, '', '', flush => true)")
                    wal_bytes = wal_position(cluster) - start
                    # A copy of an idle server's files is what a crash would leave. The server
                    # goes on to say what recovery must arrive at.
                    snapshot.mirror(live, home / "data", ignore=["postmaster.pid"])
                    manifest = {"wal_bytes": wal_bytes, "digest": digest(cluster, workload)}
                else:
                    snapshot.mirror(live, home / "data")
                    manifest = {"wal_bytes": 0, "digest": []}
        (home / _MANIFEST).write_text(json.dumps(manifest))
