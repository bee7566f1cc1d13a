"""Takes a cluster on a simulated disk through power cuts, and audits each recovery."""

import random
import re
import time
from collections import Counter
from pathlib import Path
from typing import Any

from psycopg.rows import dict_row
from walspeed_bench.cluster import TIMEOUT_S, Cluster, Settings
from walspeed_bench.simdisk import SimDisk

from rigs.workload import SCHEMA, Mix, Workload

# For both builds. Small, so that a short load sees evictions, checkpoints and recycled segments.
_SETTINGS: Settings = {
    "shared_buffers": "2MB",
    "wal_buffers": "1MB",
    "max_connections": 20,
    "max_prepared_transactions": 10,
    "autovacuum": False,
    "restart_after_crash": False,
    "recovery_init_sync_method": "syncfs",  # one flush, not one a file
}
_ENGINE_COUNTERS = ("writes", "overlapped_writes", "padding_records", "segments_preallocated")
_MOST_STARTUP_CUTS = 100
_IDLE_DISK_S = 1  # commits that are wrongly left in the page cache make no requests
_READY = "database system is ready to accept connections"
_REDO = re.compile("redo (starts at|is not required)")


class Trial:
    """One cluster, never shut down cleanly by walspeed once `begin` has returned.

    `settings` reach walspeed only. With `stock`, those binaries do every recovery, and are then
    swapped for walspeed. `counts` says what was done, and what the engine did meanwhile.
    """

    def __init__(
        self,
        cluster: Cluster,
        disk: SimDisk,
        settings: Settings,
        *,
        seed: int,
        stock: Path | None = None,
    ) -> None:
        self.cluster, self.disk = cluster, disk
        self.workload = Workload(cluster, seed)
        self.counts: Counter[str] = Counter()
        self._settings, self._walspeed, self._stock = settings, cluster.bindir, stock
        self._rng = random.Random(seed)
        self._startup_requests = 20  # the writes and flushes of a recovery, as last seen
        self._requests_before_redo = 0

    def begin(self, configuration: Settings | None = None) -> None:
        """Creates the tables, durably whatever the settings, and starts walspeed."""
        self.cluster.configure({**_SETTINGS, **(configuration or {})})
        self.cluster.start({"walspeed.engine": "stock"})
        self.cluster.sql(SCHEMA)
        self.cluster.stop()
        self.disk.sync()
        self.cluster.start(self._settings)

    def engine(self) -> dict[str, Any]:
        """The row of pg_stat_walspeed."""
        with self.cluster.connect() as connection:
            [row] = connection.cursor(row_factory=dict_row).execute("TABLE pg_stat_walspeed")
            return row

    def cut_under_load(self, mix: Mix) -> None:
        """Cuts the power while clients commit and a request is in flight."""
        with self.workload.running(mix):
            self._let_commit(mix)
            self.disk.cut(self._seed(), after=self._rng.randint(1, 20))
            deadline = time.monotonic() + _IDLE_DISK_S
            while self.disk.stats()["powered"]:
                if not self.cluster.running and self.disk.stats()["powered"]:
                    raise self.cluster.error("the server died before the cut")
                if time.monotonic() > deadline:
                    self.disk.cut(self._seed())
        self._restore("under load")

    def kill_under_load(self, mix: Mix) -> None:
        """Kills the server only, so that the next start reads WAL that is not yet durable."""
        with self.workload.running(mix):
            self._let_commit(mix)

    def cut_now(self) -> None:
        self.disk.cut(self._seed())
        self.cluster.kill()
        self._restore("of an idle or dead server")

    def cut_during_startup(self) -> None:
        """Cuts recoveries short until one had reached redo, and was not yet ready."""
        early, late = self._requests_before_redo * 3 // 4, self._startup_requests
        for _ in range(_MOST_STARTUP_CUTS):
            after = self._rng.randint(early + 1, max(early + 1, late))
            self.disk.cut(self._seed(), after=after)
            log = self._run_until_ready_or_dead()
            if _READY in log:
                early, late = early // 2, after - 1
                self.cut_now()
            elif self.disk.stats()["powered"]:
                raise self.cluster.error("recovery failed before the cut")
            elif _REDO.search(log):
                self._restore("in or after redo")
                return
            else:
                self._requests_before_redo = early = after
                late = max(late, after * 5 // 4)
                self._restore("before redo")
        raise self.cluster.error(f"none of {_MOST_STARTUP_CUTS} cuts fell between redo and ready")

    def recover(self) -> None:
        """Recovers, audits, and leaves walspeed running."""
        self.disk.stats(reset=True)
        self._start_recovery()
        self.cluster.wait_until_ready()
        stats = self.disk.stats()
        self._startup_requests = stats["writes"] + stats["flushes"]
        self.workload.audit(discards_for_good=self._stock is None)
        self.counts["recoveries by stock" if self._stock else "recoveries by walspeed"] += 1
        if self._stock:
            self.cluster.stop()
            self.cluster.bindir = self._walspeed
            self.cluster.start(self._settings)

    def _let_commit(self, mix: Mix) -> None:
        self.workload.wait_for_commits(len(mix) * self._rng.randint(5, 40))
        engine = self.engine()
        self.counts.update({name: engine[name] for name in _ENGINE_COUNTERS})
        self.workload.wait_for_commits(1)

    def _restore(self, moment: str) -> None:
        self.disk.restore()
        self.counts.update(["cuts", f"cuts {moment}"])

    def _start_recovery(self) -> None:
        (self.cluster.data / "postmaster.pid").unlink(missing_ok=True)  # it may be torn
        if self._stock:
            self._remove_future_two_phase_files()
        self.cluster.bindir = self._stock or self._walspeed
        self.cluster.start({} if self._stock else self._settings, wait=False)

    def _remove_future_two_phase_files(self) -> None:
        """Does what recovery means to do with the files of an unfinished checkpoint.

        Stock 18.6 derives the wrong name for them, keeps the file and skips the PREPARE in WAL.
        Without the file, the transaction has to come from WAL, so this hides no loss of WAL.
        """
        if files := list((self.cluster.data / "pg_twophase").iterdir()):
            control = self.cluster.tool("pg_controldata")
            [(epoch, xid)] = re.findall(r"NextXID: +(\d+):(\d+)", control)
            for file in files:
                if int(file.name, 16) >= int(epoch) << 32 | int(xid):
                    file.unlink()
                    self.counts["future two-phase files removed"] += 1

    def _run_until_ready_or_dead(self) -> str:
        """Returns the log of this start. postmaster.pid cannot tell: its disk may be off."""
        with self.cluster.log.open(errors="replace") as file:
            file.seek(0, 2)
            self._start_recovery()
            deadline = time.monotonic() + TIMEOUT_S
            log = ""
            while self.cluster.running and _READY not in log:
                if time.monotonic() > deadline:
                    raise self.cluster.error(f"recovery did not end in {TIMEOUT_S} s")
                time.sleep(0.01)
                log += file.read()
            return log + file.read()

    def _seed(self) -> int:
        return self._rng.getrandbits(32)
