"""A throwaway PostgreSQL cluster, for the benchmarks and the tests."""

import os
import pwd
import re
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, Self

import psycopg
from psycopg.abc import Params
from psycopg.sql import SQL, Composed

Query = str | bytes | SQL | Composed
Settings = Mapping[str, object]

SUPERUSER = "postgres"
TIMEOUT_S = 300
_POLL_S = 0.01
_MAX_SOCKET_PATH = 107


class ServerError(RuntimeError):
    """A server or one of its programs failed. The message ends with what it said."""


def as_server_user(*command: object) -> list[str]:
    """The command, made to run as "nobody" if we are root, whom PostgreSQL refuses."""
    words = [str(word) for word in command]
    if os.geteuid() != 0:
        return words
    user = pwd.getpwnam("nobody")
    return ["setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups", *words]


def make_server_dir(path: Path) -> Path:
    """Creates a directory for the server user. One that exists is left as it is."""
    if not path.exists():
        make_server_dir(path.parent)
        path.mkdir(mode=0o700)
        give_to_server_user(path)
    return path


def give_to_server_user(path: Path) -> None:
    if os.geteuid() == 0:
        user = pwd.getpwnam("nobody")
        os.chown(path, user.pw_uid, user.pw_gid)


@contextmanager
def scratch_dir(parent: Path | None = None) -> Iterator[Path]:
    """A temporary directory that the server user owns."""
    path = Path(tempfile.mkdtemp(prefix="walspeed-", dir=parent)).resolve()
    try:
        give_to_server_user(path)
        yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)


def setting_text(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return str(value)


def _process_state(pid: int) -> tuple[str, int] | None:
    """A process's state letter and parent, or None if it is gone."""
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:  # each kill reads them all
            state, parent, _ = file.read(256).rpartition(b")")[2].split(maxsplit=2)
    except (OSError, ValueError):
        return None
    return state.decode(), int(parent)


def _children(parent: int) -> list[int]:
    pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
    return [pid for pid in pids if (state := _process_state(pid)) and state[1] == parent]


def _wait_for_state(pid: int, letters: str) -> None:
    deadline = time.monotonic() + TIMEOUT_S
    while (state := _process_state(pid)) and state[0] not in letters:
        if time.monotonic() > deadline:
            raise ServerError(f"process {pid} did not react to a signal in {TIMEOUT_S} s")
        time.sleep(0.001)


def _mapped_shared_memory(pid: int) -> tuple[set[str], set[str]]:
    """The files and System V identifiers that would outlive a killed server process."""
    try:
        maps = Path(f"/proc/{pid}/maps").read_text(errors="replace")
    except OSError:
        return set(), set()
    files = re.findall(r"/dev/shm/PostgreSQL\.\d+$", maps, re.MULTILINE)
    return set(files), set(re.findall(r"(\d+) +/SYSV[0-9a-f]{8}", maps))


class Cluster:
    """A data directory and its server, reachable only through a socket in `work`."""

    def __init__(
        self, bindir: Path, work: Path, *, data: Path | None = None, wal_dir: Path | None = None
    ) -> None:
        self.bindir = bindir
        self.work = make_server_dir(work.absolute())
        self.data = (data or self.work / "data").absolute()
        self.wal_dir = wal_dir.absolute() if wal_dir else None
        self.log = self.work / "server.log"
        self.host = str(self.work)
        self.port = 5432  # only names the socket
        self._postmaster: subprocess.Popen[bytes] | None = None
        self._log_start = 0
        socket = os.fsencode(f"{self.host}/.s.PGSQL.{self.port}")
        if len(socket) > _MAX_SOCKET_PATH or b"," in socket:
            raise ServerError(
                f"{self.work} cannot hold the server's socket: set TMPDIR to a short path "
                "without commas"
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.stop("immediate")
        finally:
            self.kill()

    def init(self, *initdb_options: object) -> None:
        """Creates the data directory."""
        options: list[object] = ["--auth=trust", "--no-locale", "--encoding=UTF8"]
        if self.wal_dir:
            options += ["--waldir", self.wal_dir]
        self.tool("initdb", "-D", self.data, "-U", SUPERUSER, *options, *initdb_options)

    def configure(self, settings: Settings) -> None:
        """Appends to postgresql.conf."""
        with (self.data / "postgresql.conf").open("a", encoding="utf-8") as conf:
            for name, value in settings.items():
                text = setting_text(value).replace("\\", "\\\\").replace("'", "''")
                text = text.replace("\n", "\\n")
                conf.write(f"{name} = '{text}'\n")
            conf.flush()
            os.fsync(conf.fileno())  # a power cut may follow

    def standby(self, work: Path, bindir: Path | None = None) -> "Cluster":
        """A streaming standby of this running server, not yet started."""
        standby = Cluster(bindir or self.bindir, work)
        self.tool("pg_basebackup", "-D", standby.data, "-R", "--checkpoint=fast", "--no-sync")
        return standby

    @property
    def running(self) -> bool:
        return self._postmaster is not None and self._postmaster.poll() is None

    @property
    def pid(self) -> int:
        """The process id of the postmaster last started."""
        if self._postmaster is None:
            raise ServerError(f"the server of {self.data} was never started")
        return self._postmaster.pid

    def pids(self) -> list[int]:
        """The postmaster and its children."""
        return [self.pid, *_children(self.pid)]

    def start(self, settings: Settings | None = None, *, wait: bool = True) -> None:
        """Starts the server with these command-line settings."""
        if self.running:
            raise ServerError(f"the server of {self.data} is already running")
        socket_dir = '"' + self.host.replace('"', '""') + '"'
        own = {"listen_addresses": "", "unix_socket_directories": socket_dir, "port": self.port}
        command: list[object] = [self.bindir / "postgres", "-D", self.data]
        for name, value in {**own, **(settings or {})}.items():
            command += ["-c", f"{name}={setting_text(value)}"]
        with self.log.open("ab") as log:
            self._log_start = log.tell()
            # In a session of its own, so that on Ctrl-C we decide how it stops.
            self._postmaster = subprocess.Popen(
                as_server_user(*command),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd="/",
                env=self.environment(),
                start_new_session=True,
            )
        if wait:
            self.wait_until_ready()

    def wait_until_ready(self, poll_s: float = _POLL_S, *, accepting: bool = False) -> None:
        deadline = time.monotonic() + TIMEOUT_S
        while not self.is_ready(accepting=accepting):
            if not self.running:
                raise self.error("the server exited while starting")
            if time.monotonic() > deadline:
                raise self.error(f"the server did not start in {TIMEOUT_S} s")
            time.sleep(poll_s)

    def is_ready(self, *, accepting: bool = False) -> bool:
        """Archive recovery without hot_standby is ready before it is `accepting` connections."""
        try:
            lines = (self.data / "postmaster.pid").read_bytes().splitlines()
        except OSError:
            return False
        # A killed server's file says "ready" too, hence the process id.
        ours = len(lines) >= 8 and lines[0] == b"%d" % self.pid
        states = [b"ready"] if accepting else [b"ready", b"standby"]
        return ours and lines[7].strip() in states

    def stop(self, mode: Literal["fast", "immediate"] = "fast") -> None:
        """Stops the server, if it runs. Only "fast" writes a checkpoint."""
        if self._postmaster is None or not self.running:
            return
        self._postmaster.send_signal({"fast": signal.SIGINT, "immediate": signal.SIGQUIT}[mode])
        self._postmaster.send_signal(signal.SIGCONT)  # in case it is frozen
        self._signal_children(signal.SIGCONT)
        try:
            status = self._postmaster.wait(TIMEOUT_S)
        except subprocess.TimeoutExpired:
            self.kill()
            raise self.error(f"the server did not stop in {TIMEOUT_S} s") from None
        if mode == "fast" and status != 0:
            raise self.error(f"the server stopped with status {status}")

    def freeze(self) -> None:
        """Suspends every process of the server."""
        if self.running:
            os.kill(self.pid, signal.SIGSTOP)
            self._signal_children(signal.SIGSTOP)
            # It may have been in the middle of a fork.
            _wait_for_state(self.pid, "TtZ")
            self._signal_children(signal.SIGSTOP)

    def kill(self) -> None:
        """Kills every process of the server, and frees the shared memory that they leave."""
        if self._postmaster is None or not self.running:
            return
        self.freeze()
        children = _children(self.pid)
        mapped = [_mapped_shared_memory(pid) for pid in (self.pid, *children)]
        self._signal_children(signal.SIGKILL)
        self._postmaster.kill()
        self._postmaster.wait()
        for child in children:
            _wait_for_state(child, "ZX")
        for file in set().union(*(files for files, _ in mapped)):
            Path(file).unlink(missing_ok=True)
        for identifier in set().union(*(identifiers for _, identifiers in mapped)):
            subprocess.run(["ipcrm", "--shmem-id", identifier], capture_output=True, check=False)

    def _signal_children(self, number: signal.Signals) -> None:
        # Each child leads a process group of its own, so there is no one group to signal.
        for child in _children(self.pid):
            with suppress(ProcessLookupError):
                os.kill(child, number)

    def connect(self, dbname: str = "postgres") -> psycopg.Connection[tuple[Any, ...]]:
        """A new connection, in autocommit mode."""
        return psycopg.connect(
            host=self.host,
            port=self.port,
            user=SUPERUSER,
            dbname=dbname,
            autocommit=True,
            # Empty, so that PGHOSTADDR and PGOPTIONS cannot redirect or alter the session.
            hostaddr="",
            options="",
        )

    def sql(self, query: Query, params: Params | None = None) -> list[tuple[Any, ...]]:
        """Runs a query in a session of its own, and returns its rows, if any."""
        with self.connect() as connection:
            cursor = connection.execute(query, params)
            return cursor.fetchall() if cursor.description else []

    def scalar(self, query: Query, params: Params | None = None) -> Any:
        """The value of a query with one row and one column."""
        [(value,)] = self.sql(query, params)
        return value

    def environment(self) -> dict[str, str]:
        """An environment in which PostgreSQL's programs reach this server and no other."""
        inherited = {name: text for name, text in os.environ.items() if not name.startswith("PG")}
        return inherited | {
            "PGHOST": self.host,
            "PGPORT": str(self.port),
            "PGUSER": SUPERUSER,
            "PGDATABASE": "postgres",
            "PGDATA": str(self.data),
            "HOME": str(self.work),  # the server user may be unable to read ours
            "LC_ALL": "C",  # programs' output is parsed
        }

    def tool(self, name: str, *arguments: object) -> str:
        """Runs a program of `bindir` as the server user, and returns its standard output."""
        done = subprocess.run(
            as_server_user(self.bindir / name, *arguments),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            cwd=self.work,
            env=self.environment(),
            check=False,
        )
        if done.returncode != 0:
            said = (done.stdout[-2000:] + done.stderr[-4000:]).strip()
            raise ServerError(f"{name} exited with status {done.returncode}:\n{said}")
        return done.stdout

    def log_text(self) -> str:
        """The log of every start so far."""
        return self.log.read_text("utf-8", "replace") if self.log.exists() else ""

    def error(self, problem: str) -> ServerError:
        """An error that carries the end of the latest start's log."""
        lines = self.log.read_bytes()[self._log_start :].decode(errors="replace").splitlines()
        return ServerError("\n".join([f"{problem}; its log ends:", *lines[-30:]]))
