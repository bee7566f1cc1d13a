"""Cuts the power at each stage of an instant restart, and has stock or walspeed recover."""

import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

from psycopg.errors import DataCorrupted

from rigs import datadir
from rigs.ledger import Violation
from rigs.powercut import Trial
from rigs.workload import Client, Mix
from walspeed_harness.cluster import TIMEOUT_S, Settings

# No client asks for a checkpoint, which would end the catch-up.
LOAD: Mix = [Client.transfer, Client.two_phase, Client.asynchronous]

BALLAST_LOST = "rows of the ballast were lost"

_HELD = "catch-up-held"
_REBUILDS = "catch-up-rebuilds"
_CHECKPOINT = "checkpoint-begins"
_CHECKPOINT_DONE = "checkpoint complete"
_CLOSED = "staying closed"
_OPEN = re.compile("ready to accept connections")
_WORKLOAD_FILE = re.compile(r"\d{5,}(_vm)?")
_POLL_S = 0.005
_LONGEST_RUN_S = 0.002  # for which the catch-up is let go
_SETTINGS: Settings = {
    "max_wal_size": "128MB",
    "checkpoint_timeout": "1d",
    # Most of a round's cost is in starting processes.
    "io_workers": 1,
    "max_logical_replication_workers": 0,
}

# Each row has a page. No client reads them, so they are pending until the catch-up comes to them.
_BALLAST_ROWS = 150
_CREATE_BALLAST = "CREATE TABLE ballast (generation int, filler char(500)) WITH (fillfactor = 10)"
_FILL_BALLAST = f"INSERT INTO ballast SELECT %s, '' FROM generate_series(1, {_BALLAST_ROWS})"


class Points(Protocol):
    """The injection points that the server obeys."""

    def attach(self, name: str) -> None: ...
    def detach(self, name: str) -> None: ...
    def reached(self, name: str) -> bool: ...


class RestartTrial(Trial):
    """A round is `crash`, one of the methods that cut the restart, and `finish`.

    A cut counts as one with pages pending only if it finds a process stopped at an injection
    point, about to rebuild one.
    """

    def __init__(self, *arguments: Any, points: Points, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.points = points
        self._finisher, self._stock = self._stock, None
        self._generation = 0
        self._left_prepared = 0
        self._log_start = 0
        self._newest_page = 0
        self._may_open_early = False
        self._checkpoint_requests = 60  # as last guessed

    def begin(self, configuration: Settings | None = None) -> None:
        super().begin({**(configuration or {}), **_SETTINGS})
        self.cluster.sql(_CREATE_BALLAST)
        self.cluster.sql(_FILL_BALLAST, [self._generation])
        self.cluster.sql("CHECKPOINT")

    def change_ballast(self) -> None:
        self._generation += 1
        self.cluster.sql("UPDATE ballast SET generation = %s", [self._generation])

    def refill_ballast(self) -> None:
        """Truncates its file on the way, as redo will again."""
        self.cluster.sql("DELETE FROM ballast")
        self.cluster.sql("VACUUM ballast")
        self.cluster.sql(_FILL_BALLAST, [self._generation])

    def prepare(self) -> None:
        """Leaves a transaction prepared until the next audit."""
        with self.cluster.connect() as connection:
            self._left_prepared = self.workload.client(connection).prepare()

    def crash(self) -> None:
        """The first crash, which is a cut or a kill."""
        if self._rng.random() < 0.25:
            self.prepare()
        is_cut = self._rng.random() < 0.25
        with self.workload.running(LOAD):
            self._let_commit(LOAD)
            self.change_ballast()  # last, so as to be in the last round of the analysis
            if is_cut:
                self._cut_amid_commits()
        if is_cut:
            self._restore("under load")

    def launch(self, until: str) -> None:
        """Starts walspeed, and waits until it stands at that injection point."""
        self.points.attach(until)
        self._log_start = self.cluster.log.stat().st_size
        self._start_recovery()
        self._wait(lambda: self.points.reached(until))

    def open(self) -> None:
        """Starts walspeed with the catch-up held."""
        self.points.attach(_HELD)
        self._log_start = self.cluster.log.stat().st_size
        self._run_until(_OPEN, _POLL_S)
        self.cluster.wait_until_ready(_POLL_S)
        self._require_instant()
        if not self.cluster.scalar("SELECT pages_pending FROM pg_stat_walspeed_replay"):
            raise self.cluster.error("no page is pending")
        self._may_open_early = False

    def release(self) -> None:
        self.points.detach(_HELD)

    def log(self) -> str:
        """Since the restart began."""
        with self.cluster.log.open(errors="replace") as file:
            file.seek(self._log_start)
            return file.read()

    def cut_in_analysis(self) -> bool:
        self.launch("analysis-ends")
        self._cut_closed_server("analysis-ends", "in the analysis")
        return True

    def cut_before_marker(self) -> bool:
        return self._cut_on_opening("opening-before-marker", "before the marker")

    def cut_after_marker(self) -> bool:
        return self._cut_on_opening("opening-after-marker", "after the marker")

    def cut_in_catch_up(self) -> bool:
        """Returns false if the catch-up got to its end first, as the others do if they miss."""
        self._open_for_clients()
        with self.workload.running(LOAD):
            self._let_commit(LOAD)
            pending = self._stop_at_a_page()
            self._start_write_back()
            self._cut_amid_commits()
        self.points.detach(_REBUILDS)
        self._may_open_early = not pending
        self._restore("while open with pages pending" if pending else "too early or late")
        return pending

    def cut_in_checkpoint(self) -> bool:
        """No client runs meanwhile, so the request that is cut is most likely the checkpoint's."""
        self._open_for_clients()
        with self.cluster.connect() as connection:
            client = self.workload.client(connection)
            for _ in range(10):
                client.transfer()
        self.points.attach(_CHECKPOINT)
        self.release()
        self._wait(lambda: self.points.reached(_CHECKPOINT))
        if disk := self.disk:
            disk.cut(self._seed(), after=self._rng.randint(1, self._checkpoint_requests))
            self.points.detach(_CHECKPOINT)
            while disk.stats()["powered"] and _CHECKPOINT_DONE not in self.log():
                if not self.cluster.running and disk.stats()["powered"]:
                    raise self.cluster.error("the server died before the cut")
        self._power_off()
        if not self.disk:
            self.points.detach(_CHECKPOINT)
        hit = _CHECKPOINT_DONE not in self.log()
        if not hit:
            self._checkpoint_requests = max(self._checkpoint_requests // 3, 1)
        self._may_open_early = True  # pg_control is written before the log
        self._restore("in the checkpoint that follows" if hit else "too early or late")
        return hit

    def finish(self, *, by_stock: bool) -> None:
        """Recovers and audits, and leaves walspeed running with no checkpoint under way."""
        assert self._finisher
        self._newest_page = datadir.newest_page(self._files())
        self._log_start = self.cluster.log.stat().st_size
        self._stock = self._finisher if by_stock else None
        try:
            self.recover()
        finally:
            self._stock = None

    def _audit(self) -> None:
        try:
            [(end, found)] = self.cluster.sql(
                "SELECT redo_lsn, (SELECT count(*) FROM ballast WHERE generation = %s) "
                "FROM pg_control_checkpoint()",
                [self._generation],
            )
        except DataCorrupted as error:  # a torn page whose image is gone
            raise Violation(f"{BALLAST_LOST}: {error}") from error
        if found != _BALLAST_ROWS:
            raise Violation(f"{_BALLAST_ROWS - found} {BALLAST_LOST}")
        if "walspeed: restart open" in self.log():
            if not self._may_open_early:
                raise self.cluster.error("it opened early twice from one checkpoint")
            self.cluster.sql("CHECKPOINT")
        elif self._newest_page > datadir.parse_lsn(end):
            newest = datadir.lsn_text(self._newest_page)
            raise Violation(f"a page is ahead of WAL: {newest} is past {end}")
        super()._audit()

    def _let_commit(self, mix: Mix, once: str | None = None) -> None:
        self.workload.wait_for_commits(self._rng.randint(5, 50))

    def _require_instant(self) -> None:
        log = self.log()
        if "walspeed: restart instant" not in log or _CLOSED in log:
            raise self.cluster.error("the restart is not instant")

    def _open_for_clients(self) -> None:
        """The audit rebuilds most pages, so it is usually left until after the second crash."""
        self.open()
        if self._rng.random() < 0.2:
            self.workload.audit(discards_for_good=True)
        with self.cluster.connect() as connection:
            blocking = "SELECT gid::bigint FROM pg_prepared_xacts WHERE gid::bigint <> %s"
            for (number,) in connection.execute(blocking, [self._left_prepared]).fetchall():
                connection.execute(f"COMMIT PREPARED '{number}'")
                self.workload.ledger.committed.add(number)
            self.workload.client(connection).prepare()

    def _cut_on_opening(self, point: str, moment: str) -> bool:
        """Only a worker rebuilds pages at this stage."""
        self.points.attach(_HELD)
        self.launch(point)
        self.points.attach(_REBUILDS)
        self.release()
        self._wait(lambda: self.points.reached(_REBUILDS))
        self._cut_closed_server(point, f"{moment}, with pages pending")
        self.points.detach(_REBUILDS)
        return True

    def _cut_closed_server(self, point: str, moment: str) -> None:
        self._require_instant()
        self._start_write_back()
        self._power_off()
        self.points.detach(point)
        self._may_open_early = False
        self._restore(moment)

    def _stop_at_a_page(self) -> bool:
        """Lets the catch-up run for a moment. Returns false if that was enough for all pages."""

        def stop() -> bool:
            self._wait(lambda: self.points.reached(_REBUILDS) or "caught up" in self.log())
            return self.points.reached(_REBUILDS)

        self.points.attach(_REBUILDS)
        self.release()
        if stop() and self._rng.random() < 0.3:
            self.points.attach(_HELD)  # however late we wake, it claims no more pages
            self.points.detach(_REBUILDS)
            time.sleep(self._rng.uniform(0, _LONGEST_RUN_S))
            self.points.attach(_REBUILDS)
            self.release()
        return stop()

    def _files(self) -> list[Path]:
        database = self.cluster.data / "base/5"
        return [file for file in database.iterdir() if _WORKLOAD_FILE.fullmatch(file.name)]

    def _start_write_back(self) -> None:
        datadir.start_write_back(self._files(), self._rng)

    def _wait(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + TIMEOUT_S
        while not condition():
            if not self.cluster.running:
                raise self.cluster.error("the server died before the cut")
            if time.monotonic() > deadline:
                raise self.cluster.error(f"the restart made no progress in {TIMEOUT_S} s")
            time.sleep(_POLL_S)
