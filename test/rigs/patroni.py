"""A member of a Patroni cluster, configured by examples/patroni."""

import json
import os
import shutil
import signal
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, cast

import psycopg

from rigs import tools
from rigs.daemon import LOOPBACK, Daemon, bare_environment, reserve_port
from rigs.etcd import Etcd
from walspeed_harness import builds
from walspeed_harness.cluster import SUPERUSER, TIMEOUT_S, Cluster, Settings, make_server_dir

EXAMPLES = builds.CHECKOUT / "examples" / "patroni"
KEYS = "/service/walspeed"

# Patroni reacts at once, and gives up on nobody who is merely slow. So a dead leader's lease
# outlasts the test, unless Etcd.expire ends it.
PATIENT = {"ttl": 3000, "loop_wait": 1, "retry_timeout": 120, "primary_start_timeout": 3000}
_TIMING = {"wal_sender_timeout": 0, "wal_receiver_timeout": 0, "checkpoint_completion_target": 0}


class _Adopted:
    """What Cluster needs of a Popen, for a postmaster that Patroni has started and disowned."""

    def __init__(self, pid: int, data: Path) -> None:
        self.pid, self._data = pid, data

    def poll(self) -> int | None:
        # By its working directory, since the id may have passed to another process.
        with suppress(OSError):
            if Path(f"/proc/{self.pid}/cwd").samefile(self._data):
                return None
        return 0

    def send_signal(self, number: int) -> None:
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)

    def wait(self, timeout: float = TIMEOUT_S) -> int:
        """Until it is reaped: a zombie still holds the data directory's lock file."""
        deadline = time.monotonic() + timeout
        while Path(f"/proc/{self.pid}").exists():
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired("postgres", timeout)
            time.sleep(0.01)
        return 0


class Member(Cluster):
    """Patroni and its server, on loopback. Both write to the log, and stop with `held`."""

    def __init__(self, work: Path, etcd: Etcd, password: str, held: ExitStack) -> None:
        super().__init__(builds.bindir("check"), work)
        self.name = work.name
        self.host, self.port = LOOPBACK, reserve_port(held)
        self.etcd = etcd
        self._api = f"{LOOPBACK}:{reserve_port(held)}"
        self._password = password
        self._files = make_server_dir(work / "patroni")
        self._patroni: Daemon | None = None
        held.callback(self.kill)

    def install(self, examples: list[str], parameters: Settings, dcs: Settings) -> None:
        """Copies cluster.yml and these examples, and adds a file with this member's places."""
        for file in self._files.iterdir():
            file.unlink()
        for example in ["cluster", *examples]:
            shutil.copyfile(EXAMPLES / f"{example}.yml", self._files / f"{example}.yml")
        address = f"{self.host}:{self.port}"
        wal = [{"waldir": self.wal_dir}]
        own = {
            "name": self.name,
            "restapi": {"listen": self._api, "connect_address": self._api},
            "etcd3": {"hosts": [self.etcd.address]},
            "watchdog": {"mode": "off"},  # a real one would reset this machine
            "bootstrap": {"dcs": dcs, **({"initdb": wal} if self.wal_dir else {})},
            "postgresql": {
                "listen": address,
                "connect_address": address,
                "bin_dir": self.bindir,
                "data_dir": self.data,
                "pgpass": self.work / "pgpass",
                "pg_ctl_timeout": TIMEOUT_S,
                "parameters": {"unix_socket_directories": self.work, **_TIMING, **parameters},
                **({"basebackup": wal} if self.wal_dir else {}),
            },
        }
        # JSON is YAML, and this name sorts last.
        (self._files / "this-member.yml").write_text(json.dumps(own, default=str))
        for file in self._files.iterdir():
            file.chmod(0o644)

    def launch(self) -> None:
        """Starts Patroni, and leaves the rest to it."""
        users = ["SUPERUSER", "REPLICATION", "REWIND"]
        passwords = {f"PATRONI_{user}_PASSWORD": self._password for user in users}
        self._log_start = self.log.stat().st_size if self.log.exists() else 0
        self._patroni = Daemon(
            tools.python_program("patroni"),
            self._files,
            log=self.log,
            environment=bare_environment(self.work) | passwords,
        )

    def relaunch_if_timed_out(self) -> None:
        """Patroni exits if a statement of its bootstrap takes 2 s, and no setting changes that."""
        exited = self._patroni and not self._patroni.running
        if exited and "statement timeout" in self.log_since_launch():
            self.launch()

    def shut_down(self) -> None:
        """Has Patroni stop its server and exit."""
        if self._patroni:
            self._patroni.stop()

    def log_since_launch(self) -> str:
        return self.log.read_bytes()[self._log_start :].decode(errors="replace")

    def patronictl(self, *arguments: str) -> str:
        # An absolute path takes the place of bindir.
        return self.tool(str(tools.python_program("patronictl")), "-c", self._files, *arguments)

    def adopt(self) -> None:
        """Makes Cluster's methods act on the server that runs now."""
        with suppress(OSError, ValueError, IndexError):
            pid = abs(int((self.data / "postmaster.pid").read_text().split()[0]))
            self._postmaster = cast("subprocess.Popen[bytes]", _Adopted(pid, self.data))

    def kill(self) -> None:
        """As when the machine fails: neither Patroni nor the server has a last word."""
        if self._patroni:
            self._patroni.kill()
        self.adopt()
        super().kill()

    def connect(self, dbname: str = "postgres") -> psycopg.Connection[tuple[Any, ...]]:
        return psycopg.connect(
            hostaddr=self.host,
            port=self.port,
            user=SUPERUSER,
            password=self._password,
            dbname=dbname,
            autocommit=True,
            options="",
        )

    def environment(self) -> dict[str, str]:
        own = {name: text for name, text in super().environment().items() if name[:2] == "PG"}
        return bare_environment(self.work) | own | {"PGPASSWORD": self._password}
