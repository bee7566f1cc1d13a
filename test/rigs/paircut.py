"""Takes a primary and its synchronous standby, each on a simulated disk, through power cuts."""

import os
import random
import re
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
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
_STALL_US = 30_000_000  # longer than it takes to cut the power
_IDLE_DISK_S = 0.5
_PROMOTION_REQUESTS = 60  # about as many writes and flushes as an adoption and promotion make

_FENCE = "pg_replslot/WAL-RING-NOT-DRAINED"
_KEPT = re.compile(r"walspeed: kept a tail .* to (\w+/\w+)")
_DRAINED = re.compile(r"walspeed: drained ring .* to (\w+/\w+)")
# A standby that says one of these would wait for ever.
_ASTRAY = re.compile(
    "forked off current database system timeline|is ahead of the WAL flush position"
    "|is not in this server's history|has already been removed"
)
_SWITCH = re.compile(rb"\x18\0{7}.{8}\x40\0{3}.{4}", re.DOTALL)
_MOST_BAD_RECORDS = 30
_BAD_RECORD = re.compile("incorrect |invalid (record|resource|magic|cont)|contrecord")
_LOGGED = {
    "tails kept": "walspeed: kept a tail",
    "tails dropped": "walspeed: dropped the tail",
    "tails adopted": "walspeed: adopted the tail",
    "streams ended with unconfirmed WAL": "that the primary had not confirmed",
}


class Moment(Enum):
    """When the power goes."""

    ANY = auto()
    IN_FLIGHT = auto()  # with a write or a flush under way on the first node to fail
    STALLED = auto()  # the primary has sent WAL that its disk will never take
    ACKNOWLEDGED = auto()  # no frame yet says that the latest commit was confirmed


def _position(lsn: str) -> int:
    high, low = lsn.split("/")
    return int(high, 16) << 32 | int(low, 16)


def _ends_with_switch(wal: bytes) -> bool:
    """Nobody reads the filler after that record, so a cut may leave any part of it unwritten."""
    end = -(-len(wal.rstrip(b"\0")) // 8) * 8
    return _SWITCH.fullmatch(wal[end - 24 : end]) is not None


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
        self._primary_settings = {"synchronous_standby_names": "*", **primary_settings}
        self._standby_settings = {"synchronous_standby_names": "*", **standby_settings}
        self._walspeed, self._stock = self.primary.cluster.bindir, stock
        self._standby_bindir = stock if stock_standby else self._walspeed
        self._counts: Counter[str] = Counter()
        self._rng = random.Random(seed)
        self._receiver = 0
        self._stop_at_commit, self._stopped = threading.Event(), threading.Event()

    @property
    def counts(self) -> Counter[str]:
        logs = "".join(node.cluster.log_text() for node in self._nodes)
        return self._counts + Counter({name: logs.count(text) for name, text in _LOGGED.items()})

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

    def run(self, moment: Moment, *, both: bool, standby_cuts: int = 0) -> None:
        """Cuts the primary's power, or both nodes', after so many cuts of the standby alone."""
        self.workload.cluster = self.primary.cluster
        mix = [self._commit_and_stop] if moment is Moment.ACKNOWLEDGED else self._rng.choice(_MIXES)
        with self.workload.running(mix):
            for _ in range(standby_cuts):
                self._cut(self._rng.choice([Moment.ANY, Moment.IN_FLIGHT]), self.standby)
                self._restore("of the standby", self.standby)
                self._start_standby()
            victims = [self.standby, self.primary] if both else [self.primary]
            self._cut(moment, *victims)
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
            self._compare_tail_with_primary()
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
        self._compare_tail_with_primary()
        self.primary.cluster.stop()
        self._promote()

    def then_promote_after_more_cuts(self) -> None:
        """The standby is cut while it holds its tail, and then in the middle of its promotion."""
        node = self.standby
        self._start_standby(alone=True)
        self._power_off(node)
        self._restore("of the standby", node)
        self._start_standby(alone=True)
        node.disk.cut(self._seed(), after=self._rng.randint(1, _PROMOTION_REQUESTS))
        try:
            self._wait_for_promotion()
            self._counts["promotions completed before their cut"] += 1
        except psycopg.Error:
            self._require_power_off(node)
        self._power_off(node)
        self._restore("in or just after promotion", node)
        self.then_promote()

    def _commit_and_stop(self, client: Client) -> None:
        client.transfer()
        if self._stop_at_commit.is_set():
            self._stop_at_commit.clear()
            os.kill(self._receiver, signal.SIGSTOP)
            self._stopped.set()

    def _let_commit(self) -> None:
        """Until the stream is under way, with early WAL if that is set."""
        if not self._standby_settings.get("walspeed.early_wal"):
            self.workload.wait_for_commits(self._rng.randint(5, 20))
            self._receiver = self.standby.cluster.scalar("SELECT pid FROM pg_stat_wal_receiver")
            return
        self.workload.wait_for_commits(self._rng.randint(1, 8))
        query = "SELECT pid, early_bytes FROM pg_stat_wal_receiver, pg_stat_walspeed"
        deadline = time.monotonic() + TIMEOUT_S
        with self.standby.cluster.connect() as connection:
            [(self._receiver, before)] = connection.execute(query)
            self.workload.wait_for_commits(2)
            while connection.execute(query).fetchall() == [(self._receiver, before)]:
                if time.monotonic() > deadline:
                    raise self.standby.cluster.error(f"no WAL came early in {TIMEOUT_S} s")
                self.workload.wait_for_commits(2)
        self.workload.wait_for_commits(1)

    def _cut(self, moment: Moment, *victims: Node) -> None:
        self._let_commit()
        match moment:
            case Moment.IN_FLIGHT:
                first = victims[0]
                first.disk.cut(self._seed(), after=self._rng.randint(1, 6))
                deadline = time.monotonic() + _IDLE_DISK_S
                while first.cluster.running and time.monotonic() < deadline:
                    time.sleep(0.01)
                if not first.cluster.running:
                    self._require_power_off(first)
            case Moment.STALLED:
                self.primary.disk.stall(_STALL_US, writes=1000)
                time.sleep(self._rng.uniform(0.02, 0.15))  # the standby may drain meanwhile
            case Moment.ACKNOWLEDGED:
                self._stopped.clear()
                self._stop_at_commit.set()
                if not self._stopped.wait(TIMEOUT_S):
                    raise self.primary.cluster.error(f"commits stalled for {TIMEOUT_S} s")
        # First, or it might see the primary go and end its stream in order.
        if self.standby in victims:
            with suppress(ProcessLookupError):
                if self.standby.cluster.running:
                    os.kill(self._receiver, signal.SIGSTOP)
        self._power_off(*victims)
        if moment is Moment.STALLED:
            self.primary.disk.stall(0, 0)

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
        self._counts.update(["cuts", f"cuts {kind}"])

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

    def _compare_tail_with_primary(self) -> None:
        """Both nodes have just recovered."""
        kept = _KEPT.search(self.standby.latest_log())
        recovered = _DRAINED.search(self.primary.latest_log())
        if kept and recovered and _position(kept[1]) > _position(recovered[1]):
            self._counts["tails with WAL that the primary had lost"] += 1
            resumed = self.primary.cluster.scalar("SELECT pg_current_wal_insert_lsn()")
            if _position(resumed) < _position(kept[1]):
                raise Violation(f"a dead tail to {kept[1]} outranks new commits from {resumed}")

    def _wait_for_promotion(self) -> None:
        self.standby.cluster.sql("SELECT pg_promote(wait => false)")
        self.standby.wait_for("SELECT NOT pg_is_in_recovery()")

    def _promote(self) -> None:
        self._wait_for_promotion()
        self.primary, self.standby = self.standby, self.primary
        self._counts["promotions"] += 1

        # Or pg_rewind may go by an old restartpoint, whose WAL the first checkpoint then removes.
        self.primary.cluster.sql("CHECKPOINT")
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
                at = len(one) if one == other else len(os.path.commonprefix([one, other]))
                if one != other and not _ends_with_switch(one[:at]):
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
