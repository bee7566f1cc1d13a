"""Takes a cluster on simulated storage through power cuts, and audits each recovery."""

import random
import re
import time
from collections import Counter
from pathlib import Path
from typing import Any

from psycopg.rows import dict_row

from rigs.pmem import SimMemory
from rigs.workload import SCHEMA, Mix, Workload
from walspeed_harness.cluster import TIMEOUT_S, Cluster, ServerError, Settings
from walspeed_harness.simdisk import SimDisk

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
_ENGINE_COUNTERS = (
    "writes",
    "overlapped_writes",
    "padding_records",
    "segments_preallocated",
    "segments_prepared",
    "segments_prepared_inline",
    "ring_drains",
    "ring_stalls",
)
_MOST_STARTUP_CUTS = 100
_IDLE_DISK_S = 1  # commits that are wrongly left in the page cache make no requests
_FENCE = "pg_replslot/WAL-RING-NOT-DRAINED"
_READY = re.compile("database system is ready to accept connections")
_CRASHED = re.compile("database system (was|shutdown was) interrupted")
_REPLAYED = re.compile("walspeed: drained ring|" + _READY.pattern)
_REDO = re.compile("redo (starts at|is not required)")
_REDO_OR_READY = re.compile(f"{_REDO.pattern}|{_READY.pattern}")


class Trial:
    """One cluster, never shut down cleanly by walspeed once `begin` has returned.

    `settings` reach walspeed only. With `stock`, those binaries do every recovery, and are then
    swapped for walspeed. `counts` says what was done, and what the engine did meanwhile.

    A cut takes down `disk`, `ring_disk` and `memory`, whichever there are. When it is timed by
    one disk's requests, the others last a moment longer, as if that disk had failed first.
    """

    def __init__(
        self,
        cluster: Cluster,
        disk: SimDisk | None,
        settings: Settings,
        *,
        seed: int,
        stock: Path | None = None,
        ring_disk: SimDisk | None = None,
        memory: SimMemory | None = None,
    ) -> None:
        self.cluster, self.disk, self.ring_disk, self.memory = cluster, disk, ring_disk, memory
        self.settings = {**settings, **(memory.settings if memory else {})}
        self.workload = Workload(cluster, seed)
        self.counts: Counter[str] = Counter()
        self._disks = [each for each in (disk, ring_disk) if each]
        self._walspeed, self._stock = cluster.bindir, stock
        self._rng = random.Random(seed)
        self._startup_requests = 20  # the writes and flushes of a recovery, as last seen
        self._requests_before_redo = 0
        self._next_xids: dict[str, int] = {}  # by checkpoint
        self._redo_s = 0.1  # from the start of redo until ready, as last guessed

    def begin(self, configuration: Settings | None = None) -> None:
        """Creates the tables, durably whatever the settings, and starts walspeed."""
        self.cluster.configure({**_SETTINGS, **(configuration or {})})
        self.cluster.start({"walspeed.engine": "stock"})
        self.cluster.sql(SCHEMA)
        self.cluster.stop()
        for disk in self._disks:
            disk.sync()
        self.cluster.start(self.settings)

    def engine(self) -> dict[str, Any]:
        """The row of pg_stat_walspeed."""
        with self.cluster.connect() as connection:
            [row] = connection.cursor(row_factory=dict_row).execute("TABLE pg_stat_walspeed")
            return row

    def cut_under_load(self, mix: Mix, *, once: str | None = None) -> None:
        """Cuts the power while clients commit, and not before the counter `once` has moved."""
        with self.workload.running(mix):
            self._let_commit(mix, once)
            self._cut_amid_commits()
        self._restore("under load")

    def kill_under_load(self, mix: Mix) -> None:
        """Kills the server only, so that the next start reads WAL that is not yet durable."""
        with self.workload.running(mix):
            self._let_commit(mix)

    def cut_now(self, *, survival: float | None = None) -> None:
        """`survival` is the chance of each line of memory that is not surely durable."""
        self._power_off()
        self._restore("of an idle or dead server", survival)

    def cut_during_startup(self) -> None:
        """Cuts recoveries short until one had reached redo, and was not yet ready."""
        if not (self._cut_redo_by_requests(self.disk) if self.disk else self._cut_redo_by_time()):
            raise self.cluster.error(
                f"none of {_MOST_STARTUP_CUTS} cuts fell between redo and ready"
            )

    def cut_during_replay(self, stride: int) -> None:
        """Cuts the replay of the ring ever later, by up to `stride` requests, until one ends."""
        assert self.disk
        after = 0
        while self._is_fenced():
            after += self._rng.randint(1, stride)
            self.disk.cut(self._seed(), after=after)
            if self._stock:
                begun, ended = True, self._drain_unless_cut(self.disk)
            else:
                log = self._run_until(_REPLAYED)
                begun, ended = bool(_CRASHED.search(log)), bool(_REPLAYED.search(log))
            if not ended and self.disk.stats()["powered"]:
                raise self.cluster.error("the replay failed before the cut")
            self._power_off()
            self._restore(f"{'after' if ended else 'in' if begun else 'before'} ring replay")
            if ended:
                return

    def drain(self) -> None:
        """Runs `pg_walspeed drain`."""
        self._hand_over_memory()
        (self.cluster.data / "postmaster.pid").unlink(missing_ok=True)
        self.cluster.bindir = self._walspeed
        self.cluster.tool("pg_walspeed", "drain")

    def recover(self) -> None:
        """Recovers, promotes a standby, audits, and leaves walspeed running."""
        self._drain_for_stock()
        if self.disk:
            self.disk.stats(reset=True)
        self._start_recovery()
        self.cluster.wait_until_ready()
        if self.disk:
            stats = self.disk.stats()
            self._startup_requests = stats["writes"] + stats["flushes"]
        if (self.cluster.data / "standby.signal").exists():
            self.cluster.sql("SELECT pg_promote(wait_seconds => %s)", [TIMEOUT_S])
        self._audit()
        self.counts["recoveries by stock" if self._stock else "recoveries by walspeed"] += 1
        if self._stock:
            self.cluster.stop()
            self.cluster.bindir = self._walspeed
            self.cluster.start(self.settings)

    def _let_commit(self, mix: Mix, once: str | None = None) -> None:
        self.workload.wait_for_commits(len(mix) * self._rng.randint(5, 40))
        deadline = time.monotonic() + TIMEOUT_S
        engine = self.engine()
        while once and not engine[once]:
            if time.monotonic() > deadline:
                raise self.cluster.error(f"{once} did not move in {TIMEOUT_S} s")
            self.workload.wait_for_commits(len(mix))
            engine = self.engine()
        self.counts.update({name: engine[name] for name in _ENGINE_COUNTERS if engine[name]})
        self.workload.wait_for_commits(1)

    def _audit(self) -> None:
        self.workload.audit(discards_for_good=self._stock is None)

    def _cut_amid_commits(self) -> None:
        # A disk's failure may stop the server, which would leave no stores in flight.
        if self._disks and (self.memory is None or self._rng.random() < 0.25):
            self._cut_in_flight(self._rng.choice(self._disks))
        else:
            self.workload.freeze_backends()
        self._power_off()

    def _cut_in_flight(self, disk: SimDisk) -> None:
        """Returns once the disk is off, or has had too few requests."""
        disk.cut(self._seed(), after=self._rng.randint(1, 20))
        deadline = time.monotonic() + _IDLE_DISK_S
        while disk.stats()["powered"] and time.monotonic() < deadline:
            if not self.cluster.running and disk.stats()["powered"]:
                raise self.cluster.error("the server died before the cut")

    def _cut_redo_by_requests(self, disk: SimDisk) -> bool:
        early, late = self._requests_before_redo * 3 // 4, self._startup_requests
        for _ in range(_MOST_STARTUP_CUTS):
            after = self._rng.randint(early + 1, max(early + 1, late))
            self._drain_for_stock()
            disk.cut(self._seed(), after=after)
            log = self._run_until(_READY)
            if _READY.search(log):
                early, late = early // 2, after - 1
                self.cut_now()
                continue
            if disk.stats()["powered"]:
                raise self.cluster.error("recovery failed before the cut")
            self._power_off()
            if _REDO.search(log):
                self._restore("in or after redo")
                return True
            self._requests_before_redo = early = after
            late = max(late, after * 5 // 4)
            self._restore("before redo")
        return False

    def _cut_redo_by_time(self) -> bool:
        for _ in range(_MOST_STARTUP_CUTS):
            readies = len(_READY.findall(self.cluster.log_text()))
            # A cut just after the end-of-recovery checkpoint leaves the next start no redo.
            if not _REDO_OR_READY.search(self._run_until(_REDO_OR_READY, poll_s=0.0005)):
                raise self.cluster.error("recovery failed before the cut")
            time.sleep(self._rng.uniform(0, self._redo_s))
            if not self.cluster.running:
                raise self.cluster.error("recovery failed before the cut")
            self._power_off()
            if len(_READY.findall(self.cluster.log_text())) == readies:
                self._redo_s *= 1.25
                self._restore("in or after redo")
                return True
            self._redo_s /= 4
            self._restore("of an idle or dead server")
        return False

    def _power_off(self) -> None:
        self.cluster.freeze()
        for disk in self._disks:
            disk.cut(self._seed())  # which does nothing to one that is off
        self.cluster.kill()

    def _restore(self, moment: str, survival: float | None = None) -> None:
        for disk in self._disks:
            disk.restore()
        if self.memory:
            self.counts["lines of memory lost"] += self.memory.cut(self._seed(), survival)
        self.counts.update(["cuts", f"cuts {moment}"])

    def _is_fenced(self) -> bool:
        return (self.cluster.data / _FENCE).exists()

    def _drain_for_stock(self) -> None:
        if self._stock and self._is_fenced():
            self.drain()

    def _drain_unless_cut(self, disk: SimDisk) -> bool:
        try:
            self.drain()
        except (ServerError, OSError):
            if disk.stats()["powered"]:
                raise
            return False
        return True

    def _hand_over_memory(self) -> None:
        """Stock and pg_walspeed keep no shadows, and sync what they find before they use it."""
        if self.memory:
            self.memory.sync()

    def _start_recovery(self) -> None:
        (self.cluster.data / "postmaster.pid").unlink(missing_ok=True)  # it may be torn
        if self._stock:
            self._hand_over_memory()
            self._remove_future_two_phase_files()
        self.cluster.bindir = self._stock or self._walspeed
        self.cluster.start({} if self._stock else self.settings, wait=False)

    def _remove_future_two_phase_files(self) -> None:
        """Does what recovery means to do with the files of an unfinished checkpoint.

        Stock 18.6 derives the wrong name for them, keeps the file and skips the PREPARE in WAL.
        Without the file, the transaction has to come from WAL, so this hides no loss of WAL.
        """
        control = self.cluster.tool("pg_controldata")
        [checkpoint] = re.findall(r"Latest checkpoint location: +(\S+)", control)
        [(epoch, xid)] = re.findall(r"NextXID: +(\d+):(\d+)", control)
        # Recovery goes by the checkpoint record. One that is cut short can advance the copy here.
        next_xid = self._next_xids.setdefault(checkpoint, int(epoch) << 32 | int(xid))
        for file in list((self.cluster.data / "pg_twophase").iterdir()):
            if int(file.name, 16) >= next_xid:
                file.unlink()
                self.counts["future two-phase files removed"] += 1

    def _run_until(self, message: re.Pattern[str], poll_s: float = 0.01) -> str:
        """Starts recovery, and returns its log once that has the message or the server is dead."""
        with self.cluster.log.open(errors="replace") as file:
            file.seek(0, 2)
            self._start_recovery()
            deadline = time.monotonic() + TIMEOUT_S
            log = ""
            while self.cluster.running and not message.search(log):
                if time.monotonic() > deadline:
                    raise self.cluster.error(f"recovery did not end in {TIMEOUT_S} s")
                time.sleep(poll_s)
                log += file.read()
            return log + file.read()

    def _seed(self) -> int:
        return self._rng.getrandbits(32)
