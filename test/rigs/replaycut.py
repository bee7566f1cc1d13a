"""Cuts the power while walspeed replays WAL serially, and has stock finish what is left."""

import re
from pathlib import Path

from rigs import datadir
from rigs.ledger import Violation
from rigs.powercut import Trial
from rigs.replayer import READY, children, totals
from rigs.workload import Client, Mix
from rigs.write_paths import WRITE_PATHS
from walspeed_harness.cluster import Cluster, Settings, make_server_dir
from walspeed_harness.simdisk import SimDisk

# Small records all over the tables, and no checkpoint to shorten their replay.
BACKLOG: Mix = [*[Client.transfer] * 4, Client.two_phase, Client.asynchronous]

_BACKLOG_COMMITS = 1000  # about 3 MB of WAL
_MOST_CUTS = 20
_SETTINGS: Settings = {
    "walspeed.restart": "serial",
    "shared_buffers": "1MB",
    "max_wal_size": "256MB",
    "min_wal_size": "2MB",
    "log_startup_progress_interval": "1ms",  # cuts are timed by it
}


class ReplayTrial(Trial):
    """walspeed does the recoveries that are cut, and `finisher` the one that is audited.

    Without `wal_disk`, the whole cluster is on `disk`. With it, `disk` holds only the workload's
    relations, so that no flush of WAL or of pg_control can hide a missing one.
    """

    def __init__(
        self,
        cluster: Cluster,
        disk: SimDisk,
        wal_disk: SimDisk | None,
        settings: Settings,
        *,
        seed: int,
        finisher: Path,
    ) -> None:
        super().__init__(cluster, disk, settings, seed=seed)
        self._finisher = finisher
        self._tablespace = disk.path / "relations" if wal_disk else None
        self._disks += [wal_disk] if wal_disk else []

    def begin(self, configuration: Settings | None = None) -> None:
        super().begin({**_SETTINGS, **(configuration or {})})
        if self._tablespace:
            self.cluster.sql(
                f"CREATE TABLESPACE apart LOCATION '{make_server_dir(self._tablespace)}'"
            )
            for kind in ("TABLE", "INDEX"):
                self.cluster.sql(f"ALTER {kind} ALL IN TABLESPACE pg_default SET TABLESPACE apart")
            self.cluster.sql("CHECKPOINT")
            for disk in self._disks:
                disk.sync()

    def kill_with_nothing_synced(self) -> None:
        """Leaves all of a load's WAL in the page cache, where a kill leaves only the last of it.

        Its commits are owed from the start of redo, so the next cut must not come before that.
        """
        self.cluster.stop()
        buffered = {"debug_io_direct": "", **WRITE_PATHS["fdatasync-buffered"]}
        self.cluster.start({**self.settings, **buffered, "fsync": False})
        self.kill_under_load(BACKLOG)

    def cut_in_redo(self) -> None:
        """Cuts recoveries until one was still in redo, with pages that the cleaner had written."""
        for _ in range(_MOST_CUTS):
            percents = "|".join(map(str, range(self._rng.randint(20, 80), 101)))
            start = self.cluster.log.stat().st_size
            self._run_until(re.compile(f"progress: ({percents})%|{READY}"), poll_s=0.001)
            if not self.cluster.running:
                raise self.cluster.error("recovery failed before the cut")
            self.cluster.freeze()
            log = self.cluster.log.read_bytes()[start:].decode(errors="replace")
            hit = "replay done" not in log and self._cleaner_has_written()
            self.start_write_back()
            self._power_off()
            self._restore("in redo, after the cleaner's writes" if hit else "too early or late")
            if hit:
                return
            if READY in log:  # there is nothing left to replay
                self.finish()
                self.kill_with_nothing_synced()
        raise self.cluster.error(f"none of {_MOST_CUTS} cuts fell in redo")

    def cut_once_recovered(self) -> None:
        """The checkpoint is complete, so nothing will replay that WAL again."""
        self._start_recovery()
        self.cluster.wait_until_ready()
        self._power_off()
        self._restore("just after recovery")

    def start_write_back(self) -> None:
        datadir.start_write_back(datadir.relation_files(self.cluster), self._rng)

    def finish(self) -> None:
        """Stock recovers and is audited, and walspeed is left running."""
        self._stock = self._finisher
        if not (self.cluster.data / "standby.signal").exists():
            self._require_wal_for_every_page()
        self.recover()
        self._stock = None

    def replayed(self) -> dict[str, int]:
        """The counters of the replays that reached the end of WAL."""
        return totals(self.cluster.log_text())

    def _require_wal_for_every_page(self) -> None:
        """The audit would miss such a page until its transactions' numbers were used again."""
        newest = datadir.newest_page(datadir.relation_files(self.cluster))
        self._start_recovery()
        self.cluster.wait_until_ready()
        end = self.cluster.scalar("SELECT redo_lsn FROM pg_control_checkpoint()")
        if newest > datadir.parse_lsn(end):
            raise Violation(f"a page is ahead of WAL: {datadir.lsn_text(newest)} is past {end}")
        self.cluster.stop()

    def _cleaner_has_written(self) -> bool:
        """The log has no counters until redo ends, but the kernel has."""
        pids = children(self.cluster, "walspeed cleaner")
        accounts = (Path(f"/proc/{pid}/io").read_text() for pid in pids)
        return any(re.search(r"^write_bytes: [1-9]", each, re.MULTILINE) for each in accounts)

    def _let_commit(self, mix: Mix, once: str | None = None) -> None:
        if mix is BACKLOG:
            self.workload.wait_for_commits(_BACKLOG_COMMITS)
        super()._let_commit(mix, once)
