"""Replays a recorded history with either build, and reads what the log says of it."""

import os
import re
import shlex
import shutil
import subprocess
import time
from collections import Counter
from collections.abc import Callable
from typing import Literal

from rigs import datadir
from rigs.history import History, copy_tree, segment_name
from walspeed_harness.cluster import TIMEOUT_S, Cluster, Settings, make_server_dir

# crash: every write since the history began was lost. rerun: none was, but for pg_control's.
# archive and standby: a cold backup, with WAL from restore_command.
Start = Literal["crash", "rerun", "archive", "standby"]

READY = "database system is ready to accept connections"

# It waits for as long as the segment is held.
_RESTORE = "while [ -e {0}/held/%f ]; do : >{0}/wanted/%f; sleep 0.01; done; cp {0}/archive/%f %p"
_TOTALS = re.compile(r"walspeed: replay done: .*\n.*DETAIL: +(.*)")


def totals(log: str) -> Counter[str]:
    """The counters of all the replays in a log, added up."""
    sums: Counter[str] = Counter()
    for line in _TOTALS.findall(log):
        sums.update({name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", line)})
    return sums


def redo_messages(log: str) -> list[str]:
    """What PostgreSQL's own code said during redo, less what varies from run to run."""
    text = re.sub(r".*walspeed.*\n(.*DETAIL: .*\n)?|.*redo in progress.*\n", "", log)
    found = re.findall(r"((?:LOG|WARNING|ERROR|FATAL|PANIC|DETAIL|CONTEXT): .*)", text)
    messages = [re.sub(r" system usage: .*| \(PID \d+\)", "", message) for message in found]
    first = next(at for at, message in enumerate(messages) if "redo starts at" in message)
    ends = (at for at, each in enumerate(messages) if re.search("redo done|startup process", each))
    return messages[first : next(ends) + 1]


def children(cluster: Cluster, title: str, *, check: bool = False) -> list[int]:
    """The server's processes that have this in their title. `check` insists that it has any."""
    listing = ["ps", "--ppid", str(cluster.pid), "-ww", "-o", "pid=,args="]
    lines = subprocess.run(listing, capture_output=True, text=True, check=check).stdout.splitlines()
    return [int(line.split()[0]) for line in lines if title in line]


class Replayer:
    """Fills a cluster that has no data directory yet, and takes it through recovery."""

    def __init__(self, cluster: Cluster, history: History, start: Start) -> None:
        self.cluster, self.history, self.start = cluster, history, start
        self._log_start = 0
        copy_tree(history.path / ("after" if start == "rerun" else "before"), cluster.data)
        if start in ("crash", "rerun"):
            self.wal = cluster.data / "pg_wal"
            shutil.copyfile(history.path / "pg_control", cluster.data / "global/pg_control")
        else:
            self.wal = make_server_dir(cluster.work / "archive")
            make_server_dir(cluster.work / "held")
            make_server_dir(cluster.work / "wanted")
            (cluster.data / f"{'standby' if start == 'standby' else 'recovery'}.signal").touch()
            restore = _RESTORE.format(shlex.quote(str(cluster.work)))
            cluster.configure({"restore_command": f"{restore} 2>/dev/null", "hot_standby": False})
        subprocess.run(["cp", "-a", *history.segments(), self.wal], check=True)

    def log(self) -> str:
        """Since the latest start."""
        return self.cluster.log.read_bytes()[self._log_start :].decode(errors="replace")

    def launch(self, settings: Settings | None = None) -> None:
        self._log_start = os.path.getsize(self.cluster.log) if self.cluster.log.exists() else 0
        (self.cluster.data / "postmaster.pid").unlink(missing_ok=True)  # a cut may have torn it
        self.cluster.start(settings, wait=False)

    def wait(self, condition: Callable[[], object]) -> bool:
        """Waits until the condition holds, or returns false if the server exits first."""
        deadline = time.monotonic() + TIMEOUT_S
        while self.cluster.running and not condition():
            if time.monotonic() > deadline:
                raise self.cluster.error(f"gave up waiting after {TIMEOUT_S} s")
            time.sleep(0.005)
        return self.cluster.running or bool(condition())

    def wait_for_end(self) -> bool:
        """Waits until all WAL is replayed, or returns false if the server exits first."""
        end = "waiting for WAL to become available" if self.start == "standby" else READY
        return self.wait(lambda: end in self.log())

    def finish(self) -> None:
        """Waits for the end of WAL, and stops the server with its files complete."""
        if not self.wait_for_end():
            raise self.cluster.error("recovery failed")
        # A shutdown checkpoint would make up for whatever the end of recovery left unwritten.
        self.cluster.stop("fast" if self.start == "standby" else "immediate")

    def to_end(self, settings: Settings | None = None) -> None:
        self.launch(settings)
        self.finish()

    def to_target(self, settings: Settings) -> None:
        """Shuts down at the target that `settings` name.

        That writes every buffer only if a checkpoint record was replayed since the last stop.
        """
        self.launch({**settings, "recovery_target_action": "shutdown"})
        self.wait(lambda: False)
        if not re.search("shutdown at recovery target(?s:.*)restartpoint complete", self.log()):
            raise self.cluster.error("recovery did not end in a restartpoint at its target")

    def snapshot(self) -> datadir.Snapshot:
        """Redo of a truncation changes the free space map without dirtying its pages.

        Whether that reaches the file depends on when they are written, so only its size counts.
        """
        found = datadir.snapshot(self.cluster)
        for name in (f"{file}_fsm" for file in self.history.truncated):
            if pages := found.get(name):
                found[name] = [b""] * len(pages)
        return found

    def hold(self, position: int) -> None:
        """restore_command will wait for the release of each segment from that position on."""
        for segment in self.history.segments():
            if segment.name >= segment_name(position):
                (self.cluster.work / "held" / segment.name).touch()

    def wait_until_held(self) -> None:
        earliest = min((self.cluster.work / "held").iterdir())
        if not self.wait((self.cluster.work / "wanted" / earliest.name).exists):
            raise self.cluster.error("recovery ended before the segment that was held")

    def release(self, count: int | None = None) -> None:
        """Releases so many of the earliest segments that are held, or all."""
        for held in sorted((self.cluster.work / "held").iterdir())[:count]:
            held.unlink()
