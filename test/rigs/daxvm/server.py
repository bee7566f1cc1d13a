"""A cluster in the guest, with its pg_wal or its ring on persistent memory."""

import re
import shlex
from pathlib import Path

from rigs.daxvm.guest import Guest
from walspeed_harness.cluster import SUPERUSER, TIMEOUT_S, Cluster, make_server_dir

_EPOLL_WAIT = 232  # the system call in which an idle process waits
_PSQL = "psql -XAtq -P pager=off"
_SETTINGS = {
    "listen_addresses": "",
    "shared_buffers": "16MB",
    "min_wal_size": "4MB",
    "max_wal_size": "32MB",
    "checkpoint_timeout": "1d",
    "autovacuum": False,
    "recovery_init_sync_method": "syncfs",
    "walspeed.ring_size": "16MB",
}


def make_template(bindir: Path, work: Path) -> Path:
    """Makes what the guest's disk must hold. The host is many times faster at it."""
    with Cluster(bindir, work, data=make_server_dir(work / "disk") / "template") as cluster:
        cluster.init("--no-sync", "--wal-segsize=2")  # the least that a huge page can map
        cluster.configure(_SETTINGS)
        cluster.start()
        cluster.sql("CREATE EXTENSION walspeed; CREATE TABLE t (id int, payload text)")
        # Less to copy in the guest.
        for database in ("template0", "template1"):
            cluster.sql(f"ALTER DATABASE {database} IS_TEMPLATE false")
            cluster.sql(f"DROP DATABASE {database}")
        cluster.sql("SELECT pg_switch_wal()")
        cluster.stop()
    return cluster.data.parent


class Server:
    """Paths that are strings are the guest's. `shared` is the host's, and holds the log."""

    def __init__(self, guest: Guest, name: str) -> None:
        self.guest = guest
        self.name = name
        self.data = f"/disk/{name}"
        self.pmem = f"/pmem/{name}"
        self.shared = make_server_dir(guest.shared / name)
        self._log = self.shared / "server.log"
        self._log_start = 0

    def create(self, engine: str) -> None:
        """Lays the cluster out so that `auto` has reason to choose "mapped" or "ring"."""
        self.run(f"cp -a /disk/template {self.data}")
        if engine == "mapped":
            self.run(f"mv {self.data}/pg_wal {self.pmem}; ln -s {self.pmem} {self.data}/pg_wal")
        else:
            self.run(f"echo \"walspeed.ring_directory = '{self.pmem}'\" >>postgresql.conf")
        self.guest.run("sync")

    def _as_owner(self, command: str) -> str:
        owner = self.shared.stat()
        return (
            f"cd {self.data} 2>/dev/null || cd /;"
            f" PGDATA={self.data} PGHOST=/tmp/{self.name} PGUSER={SUPERUSER} PGDATABASE=postgres"
            f" setpriv --reuid={owner.st_uid} --regid={owner.st_gid} --clear-groups"
            f" sh -ec {shlex.quote(command)}"
        )

    def run(self, command: str) -> str:
        """Runs a command as the server user, in the data directory once there is one."""
        return self.guest.run(self._as_owner(command))

    def attempt(self, command: str) -> tuple[int, str]:
        return self.guest.attempt(self._as_owner(command))

    def sql(self, query: str) -> str:
        return self.run(f"{_PSQL} -c {shlex.quote(query)}")

    def starts(self) -> bool:
        """Starts the server, and returns false if it refuses."""
        self._log_start = self._log.stat().st_size if self._log.exists() else 0
        log = f"/shared/{self.name}/{self._log.name}"
        start = f'mkdir -p $PGHOST; pg_ctl start -t {TIMEOUT_S} -l {log} -o "-k $PGHOST"'
        return self.attempt(start)[0] == 0

    def stop(self, mode: str = "fast") -> None:
        """Stops the server, if it runs."""
        self.run(f"! pg_ctl status || pg_ctl stop -t {TIMEOUT_S} -m {mode}")

    def log_text(self) -> str:
        """The log since the latest start."""
        log = self._log.read_bytes() if self._log.exists() else b""
        return log[self._log_start :].decode(errors="replace")

    def hold_worker(self) -> None:
        """Suspends the worker while it is idle, so that a ring is not drained."""
        self.guest.run(
            f"pid=$(pgrep -P $(head -1 {self.data}/postmaster.pid) -f 'walspeed worker');"
            f" until kill -STOP $pid; sleep 0.2; grep -q '^{_EPOLL_WAIT} ' /proc/$pid/syscall;"
            " do kill -CONT $pid; sleep 0.2; done"
        )

    def engine(self) -> tuple[str, ...]:
        """The engine in force, and its medium."""
        return tuple(self.sql("SELECT engine, medium FROM pg_stat_walspeed").split("|"))

    def commit_rows(self, ids: range) -> set[int]:
        """One commit each, of about 1 kB. "<row ID>" can be found in WAL."""
        insert = "INSERT INTO t VALUES (n, concat('<row ', n, '>', repeat('x', 1000)))"
        self.sql(
            f"DO $$ BEGIN FOR n IN {ids[0]}..{ids[-1]} LOOP {insert}; COMMIT; END LOOP; END $$"
        )
        return set(ids)

    def start_clients(self, count: int, first: int = 0) -> None:
        """Each commits rows until its connection breaks, and tells the host of every one."""
        insert = "INSERT INTO t VALUES (&, repeat(chr(120), & % 1500)) RETURNING id;"
        self.run(
            f"for id in $(seq {first} {first + count - 1}); do"
            f" (seq $id {count} 100000000 | sed 's/.*/{insert}/' | {_PSQL})"
            f" >/shared/{self.name}/client$id 2>/dev/null & done"
        )

    def acknowledged(self) -> set[int]:
        texts = (file.read_text() for file in self.shared.glob("client*"))
        return {int(row) for text in texts for row in re.findall(r"(\d+)\n", text)}

    def rows(self) -> set[int]:
        return {int(row) for row in self.sql("SELECT id FROM t").split()}
