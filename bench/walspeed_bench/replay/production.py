"""What follows a primary in production: a synchronous standby, a logical consumer, an archiver."""

import os
import signal
import time
from contextlib import ExitStack, closing
from datetime import datetime
from pathlib import Path

from psycopg.conninfo import make_conninfo

from walspeed_harness import snapshot
from walspeed_harness.cluster import SUPERUSER, Cluster, Settings, give_to_server_user

from ..common import readers
from ..common.errors import BenchError
from ..common.testbed import signal_file
from . import counters
from .workloads import UNSENT_TRANSFERS, WAL_READERS, share

# By name, since "*" would let the consumer stand in for the standby.
SETTINGS: Settings = {**readers.settings(WAL_READERS), "synchronous_standby_names": "walreceiver"}
_RETRY: Settings = {"wal_retrieve_retry_interval": "10ms"}
_POLL_S = 0.01


class Followers:
    """They leave the primary alone until it opens, since a refused connection costs it a fork."""

    def __init__(
        self, stack: ExitStack, primary: Cluster, crashed: Path, settings: Settings
    ) -> None:
        """Starts a standby that has replayed all the crashed WAL. `stack` ends the followers."""
        self._stack, self._primary = stack, primary
        self._backlog = len(snapshot.segments(crashed / "pg_wal")) - 1
        self._received = primary.work / "received"
        self._received.write_bytes(b"")
        give_to_server_user(self._received)

        work, data = primary.work.with_name("follower"), primary.data.with_name("follower")
        self._standby = stack.enter_context(Cluster(primary.bindir, work, data=data))
        self._standby.log.unlink(missing_ok=True)
        snapshot.mirror(crashed, data)
        signal_file(self._standby, "standby.signal")
        self._standby.start({**settings, **_RETRY})  # it opens at the end of its WAL
        conninfo = make_conninfo(host=primary.host, port=primary.port, user=SUPERUSER)
        self._standby.configure({"primary_conninfo": conninfo})

    def reconnect(self) -> None:
        os.kill(self._standby.pid, signal.SIGHUP)
        self._stack.enter_context(readers.consuming(self._primary, self._received))

    def check(self, commits: int, first_commit_at: datetime, percent: int) -> None:
        """Fails unless each follower did its work. The primary can commit nothing afterwards."""
        self._check_archiver()
        self._check_consumer(share(UNSENT_TRANSFERS, percent) + commits)
        self._check_standby(first_commit_at)

    def _check_archiver(self) -> None:
        query = "SELECT archived_count >= %s FROM pg_stat_archiver"
        readers.wait_until(self._primary, "the backlog was not archived", query, [self._backlog])

    def _check_consumer(self, expected: int) -> None:
        """Each transfer has one of pgoutput's Insert messages, which begins a line."""
        history = self._primary.scalar("SELECT 'pgbench_history'::regclass::oid")
        insert = b"\nI" + history.to_bytes(4) + b"N"
        deadline = time.monotonic() + readers.TIMEOUT_S
        while (found := self._received.read_bytes().count(insert)) != expected:
            if found > expected or time.monotonic() > deadline:
                raise BenchError(f"the logical consumer received {found} of {expected} transfers")
            time.sleep(_POLL_S)

    def _check_standby(self, first_commit_at: datetime) -> None:
        """No commit came before the standby, and none is acknowledged without it."""
        joined = 'standby "walreceiver" is now a synchronous standby'
        joined_at = counters.logged_at(self._primary.log_text(), joined)
        self._standby.stop("immediate")
        if not joined_at or first_commit_at < joined_at or not self._a_commit_waits():
            raise BenchError(
                "commits did not wait for the standby, so the run's figures mean nothing"
            )

    def _a_commit_waits(self) -> bool:
        waiting = "SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
        with closing(self._primary.connect()) as connection:
            probe = connection.pgconn
            probe.send_query(b"SELECT pg_logical_emit_message(true, '', '')")
            while probe.is_busy():
                if self._primary.scalar(waiting):
                    return True
                probe.consume_input()
        return False
