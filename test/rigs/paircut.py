"""Takes a primary and its synchronous standby, each on a simulated disk, through power cuts."""

import os
import random
import re
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psycopg
from psycopg.conninfo import make_conninfo

from rigs.ledger import Violation
from rigs.workload import CONTENTS, SCHEMA, Client, Mix, Workload
from walspeed_harness.cluster import SUPERUSER, TIMEOUT_S, Cluster, Settings, give_to_server_user
from walspeed_harness.simdisk import SimDisk

_SEGMENT = 1 << 20
_COMPARED_SEGMENTS = 3

# Few processes, little memory and little WAL, because most of a series is spent on starting.
_SETTINGS: Settings = {
    "shared_buffers": "2MB",
    "wal_buffers": "256kB",
    "max_connections": 12,
    "max_prepared_transactions": 4,
    "max_logical_replication_workers": 0,
    "io_method": "sync",
    "autovacuum": False,
    "restart_after_crash": False,
    "recovery_init_sync_method": "syncfs",
    "min_wal_size": "2MB",
    "max_wal_size": "8MB",
    "wal_keep_size": "6MB",
    "checkpoint_completion_target": 0,
    "wal_retrieve_retry_interval": "100ms",
    "wal_sender_timeout": 0,
    "wal_receiver_timeout": 0,
}
_MIXES: list[Mix] = [
    [Client.transfer],
    [Client.tiny] * 3,
    [Client.tiny, Client.transfer, Client.two_phase, Client.asynchronous],
    [Client.tiny, Client.transfer, Client.transfer, Client.chore],
]
_IDLE_DISK_S = 0.5
_PROMOTION_REQUESTS = 40  # about as many writes and flushes as a promotion makes

_FENCE = "pg_replslot/WAL-RING-NOT-DRAINED"
# A standby that says one of these would wait for ever.
_ASTRAY = re.compile(
    "forked off current database system timeline|is ahead of the WAL flush position"
    "|is not in this server's history|has already been removed"
)
_MOST_BAD_RECORDS = 30
_BAD_RECORD = re.compile("incorrect |invalid (record|resource|magic|cont)|contrecord")


def _position(lsn: str) -> int:
    high, low = lsn.split("/")
    return int(high, 16) << 32 | int(low, 16)


class Node:
    """A cluster and the disk that holds all of it, its ring included."""

    def __init__(self, cluster: Cluster, disk: SimDisk) -> None:
        self.cluster, self.disk = cluster, disk
        self._log_start = 0

    @property
    def conninfo(self) -> str:
        return make_conninfo(host=self.cluster.host, user=SUPERUSER, dbname="postgres")

    def start(self, bindir: Path, settings: Settings) -> None:
        self.cluster.bindir = bindir
        (self.cluster.data / "postmaster.pid").unlink(missing_ok=True)  # it may be torn
        self._log_start = self.cluster.log.stat().st_size if self.cluster.log.exists() else 0
        ring = {"walspeed.ring_directory": self.disk.path / "rings", "walspeed.ring_size": "16MB"}
        self.cluster.start({**ring, **settings})

    def latest_log(self) -> str:
        return self.cluster.log.read_bytes()[self._log_start :].decode(errors="replace")

    def wait_for(self, query: str, *params: Any, check: Callable[[], None] = lambda: None) -> None:
        deadline = time.monotonic() + TIMEOUT_S
        with self.cluster.connect() as connection:
            while connection.execute(query, params).fetchall() != [(True,)]:
                check()
                if time.monotonic() > deadline:
                    raise self.cluster.error(f"{query} was not true in {TIMEOUT_S} s")
                time.sleep(0.01)


class Pair:
    """Two nodes, which change places at each promotion. `counts` says what has happened to them.

    A round is `run`: a load, some cuts of the standby that it comes back from, a last cut, and
    one of the public methods that begin with `then`. A node that is promoted goes on with the
    programs and settings of a standby until it is next started.
    """

    def __init__(
        self,
        nodes: tuple[Node, Node],
        primary_settings: Settings,
        standby_settings: Settings,
        *,
        seed: int,
        stock: Path,
        stock_standby: bool = False,
    ) -> None:
        self.primary, self.standby = self._nodes = nodes
        self.workload = Workload(self.primary.cluster, seed)
        self.counts: Counter[str] = Counter()
        self._primary_settings = {"synchronous_standby_names": "*", **primary_settings}
        self._standby_settings = {"synchronous_standby_names": "*", **standby_settings}
        self._walspeed, self._stock = self.primary.cluster.bindir, stock
        self._standby_bindir = stock if stock_standby else self._walspeed
        self._rng = random.Random(seed)

    def begin(self) -> None:
        """Creates the tables on the primary, makes the standby a copy of it, and starts both."""
        primary = self.primary.cluster
        primary.configure(_SETTINGS)
        primary.start({"walspeed.engine": "stock", "fsync": False})
        with primary.connect() as connection:
            connection.execute(SCHEMA)
            connection.execute("ALTER DATABASE template0 IS_TEMPLATE false")
            connection.execute("DROP DATABASE template0")  # one less for pg_rewind to go through
        primary.stop()
        primary.tool("/bin/cp", "-aT", primary.data, self.standby.cluster.data)
        for node in self._nodes:
            node.disk.sync()
        self.then_restart()

    def run(self, *, both: bool, standby_cuts: int = 0) -> None:
        """Cuts the primary's power, or both nodes', after so many cuts of the standby alone."""
        self.workload.cluster = self.primary.cluster
        with self.workload.running(self._rng.choice(_MIXES)):
            for _ in range(standby_cuts):
                self._cut(self.standby)
                self._restore("of the standby", self.standby)
                self._start_standby()
            victims = [self.standby, self.primary] if both else [self.primary]
            self._cut(*victims)
        self._restore("of both" if both else "of the primary", *victims)

    def cut_both_between_commits(self) -> None:
        """In place of `run`. No checkpoint or segment's end comes to the aid of the last commit."""
        self.workload.cluster = self.primary.cluster
        with self.primary.cluster.connect() as connection:
            connection.execute("SELECT pg_switch_wal()")
            client = self.workload.client(connection)
            for _ in range(20):
                client.tiny()
        self._power_off(*self._nodes)
        self._restore("of both", *self._nodes)

    def then_restart(self) -> None:
        """Both nodes go on as they were."""
        self._start_primary()
        if not self.standby.cluster.running:
            self._start_standby()
        self._audit()

    def then_promote(self) -> None:
        """The standby takes over, and the old primary is rewound."""
        if not self.standby.cluster.running:
            self._start_standby(alone=True)
        self._promote()

    def then_promote_unheard(self) -> None:
        """The primary comes back and writes other WAL, but the standby never hears of it."""
        self._start_primary()
        self._start_standby(alone=True)
        self.primary.cluster.stop()
        self._promote()

    def then_promote_twice(self) -> None:
        """The standby's power is cut in the middle of its first promotion."""
        node = self.standby
        self._start_standby(alone=True)
        node.disk.cut(self._seed(), after=self._rng.randint(1, _PROMOTION_REQUESTS))
        try:
            self._wait_for_promotion()
            self.counts["promotions completed before their cut"] += 1
        except psycopg.Error:
            self._require_power_off(node)
        self._power_off(node)
        self._restore("in or just after promotion", node)
        self.then_promote()

    def _cut(self, *victims: Node) -> None:
        """Half the time, a write or a flush is under way on the first of them."""
        self.workload.wait_for_commits(self._rng.randint(5, 20))
        first = victims[0]
        if self._rng.random() < 0.5:
            first.disk.cut(self._seed(), after=self._rng.randint(1, 6))
            deadline = time.monotonic() + _IDLE_DISK_S
            while first.cluster.running and time.monotonic() < deadline:
                time.sleep(0.01)
            if not first.cluster.running:
                self._require_power_off(first)
        self._power_off(*victims)

    def _require_power_off(self, node: Node) -> None:
        if node.disk.stats()["powered"]:
            raise node.cluster.error("the server failed before the cut")

    def _power_off(self, *nodes: Node) -> None:
        for node in nodes:
            node.cluster.freeze()
        for node in nodes:
            node.disk.cut(self._seed())  # which does nothing to one that is off
        for node in nodes:
            node.cluster.kill()
            if "TRAP:" in node.latest_log():
                raise node.cluster.error("an assertion failed")

    def _restore(self, kind: str, *nodes: Node) -> None:
        for node in nodes:
            node.disk.restore()
        self.counts.update(["cuts", f"cuts {kind}"])

    def _start_primary(self) -> None:
        self.primary.start(self._walspeed, self._primary_settings)

    def _start_standby(self, *, alone: bool = False) -> None:
        """Like Patroni, this starts a node as a standby however far its promotion had come."""
        file = self.standby.cluster.data / "standby.signal"
        file.touch()
        give_to_server_user(file)
        source = "" if alone else self.primary.conninfo
        self.standby.start(
            self._standby_bindir, self._standby_settings | {"primary_conninfo": source}
        )

    def _wait_for_promotion(self) -> None:
        self.standby.cluster.sql("SELECT pg_promote(wait => false)")
        self.standby.wait_for("SELECT NOT pg_is_in_recovery()")

    def _promote(self) -> None:
        self._wait_for_promotion()
        self.primary, self.standby = self.standby, self.primary
        self.counts["promotions"] += 1

        loser = self.standby.cluster
        (loser.data / "postmaster.pid").unlink(missing_ok=True)
        if (loser.data / _FENCE).exists():
            loser.tool(str(self._walspeed / "pg_walspeed"), "drain")
        source = ["--source-server", self.primary.conninfo]
        loser.tool(str(self._stock / "pg_rewind"), "-D", loser.data, *source, "--no-sync")
        self.standby.disk.sync()
        self._start_standby()
        self._audit()

    def _audit(self) -> None:
        """The primary has what was promised, and the standby comes to the same WAL and rows."""
        primary, standby = self.primary.cluster, self.standby.cluster
        self.workload.cluster = primary
        self._wait_for_standby()  # or to commit what was left prepared might never end
        self.workload.audit(discards_for_good=True)
        end, last = self._wait_for_standby()
        if primary.sql(CONTENTS) != standby.sql(CONTENTS):
            raise Violation("the nodes' tables differ")

        if (primary.data / _FENCE).exists():  # its ring may be ahead of its files
            self.primary.wait_for("SELECT ring_used_bytes = 0 FROM pg_stat_walspeed")
        compared = 0
        for back in range(_COMPARED_SEGMENTS):
            number = (end - 1) // _SEGMENT - back
            name = f"{last[:8]}{number >> 12:08X}{number & 0xFFF:08X}"
            files = [node.cluster.data / "pg_wal" / name for node in self._nodes]
            if all(file.exists() for file in files):
                one, other = (file.read_bytes()[: end - number * _SEGMENT] for file in files)
                if one != other:
                    at = len(os.path.commonprefix([one, other]))
                    raise Violation(f"the nodes' WAL differs in {name} at {at:#x} of {len(one):#x}")
                compared += 1
        if not compared:
            raise Violation(f"a node lacks {last}")

    def _wait_for_standby(self) -> tuple[int, str]:
        """Returns where the WAL that both now have ends, and the name of its last segment."""

        begun = len(self.standby.latest_log())

        def check() -> None:
            log = self.standby.latest_log()[begun:]
            if _ASTRAY.search(log) or len(_BAD_RECORD.findall(log)) > _MOST_BAD_RECORDS:
                raise Violation(f"the standby cannot follow: {log[-500:]}")

        # A record of our own, since a switch or a partial page leaves replay short of the flush.
        query = (
            "SELECT e, pg_walfile_name(e - 1) FROM pg_logical_emit_message(false, '', '', true) e"
        )
        [(end, name)] = self.primary.cluster.sql(query)
        self.standby.wait_for("SELECT pg_last_wal_replay_lsn() >= %s::pg_lsn", end, check=check)
        return _position(end), name

    def _seed(self) -> int:
        return self._rng.getrandbits(32)
