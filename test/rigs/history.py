"""A cluster as it once was, and all the WAL that stock PostgreSQL wrote from then on."""

import re
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rigs.datadir import lsn_text, parse_lsn
from walspeed_harness import builds
from walspeed_harness.cluster import TIMEOUT_S, Cluster, Settings, as_server_user, scratch_dir

SEGMENT = 1024 * 1024

# Only a script writes WAL or starts a checkpoint, and only a shutdown starts a restartpoint.
_SETTINGS: Settings = {
    "allow_in_place_tablespaces": True,
    "autovacuum": False,
    "checkpoint_timeout": "1d",
    "fsync": False,
    "max_connections": 10,
    "max_logical_replication_workers": 0,
    "max_prepared_transactions": 4,
    "max_wal_size": "4GB",
    "track_commit_timestamp": True,
    "wal_keep_size": "4GB",
    "wal_recycle": False,
}
_RECORD = re.compile(r"rmgr: (\w+) +len \(rec/tot\): +\d+/ *(\d+),.*? lsn: (\S+), .*?desc: (\w*)")


@dataclass(frozen=True)
class Record:
    kind: str  # such as Heap/INSERT
    length: int
    position: int


@dataclass
class History:
    """`path` holds the data directories `before` and `after`, `wal`, and a `pg_control`.

    `before` was shut down cleanly. `pg_control` is from just after the start that followed, so
    with it either directory is that of a crash, and recovery has all of `wal` to replay.
    """

    path: Path
    start: int = 0
    end: int = 0
    truncated: list[str] = field(default_factory=list)  # relation files
    notes: dict[str, Any] = field(default_factory=dict)  # whatever the script wants remembered

    def segments(self) -> list[Path]:
        return sorted((self.path / "wal").iterdir())

    def records(self) -> list[Record]:
        found = _RECORD.findall(self.dump())
        return [
            Record(f"{rmgr}/{kind}", int(size), parse_lsn(at)) for rmgr, size, at, kind in found
        ]

    def dump(self, *options: str) -> str:
        span = [f"--start={lsn_text(self.start)}", f"--end={lsn_text(self.end)}"]
        command = [
            f"{builds.bindir('stock')}/pg_waldump",
            f"--path={self.path}/wal",
            *span,
            *options,
        ]
        return subprocess.check_output(command, text=True)


def segment_name(position: int) -> str:
    return f"{1:08X}{position >> 32:08X}{(position & 0xFFFFFFFF) // SEGMENT:08X}"


def copy_tree(source: Path, target: Path) -> None:
    subprocess.run(["cp", "-aT", source, target], check=True)


def run_single_user(cluster: Cluster, statements: str, *options: str) -> None:
    """Runs one statement a line with no postmaster, and appends to the cluster's log."""
    command = as_server_user(
        cluster.bindir / "postgres", "--single", "-c", "exit_on_error=on", *options, "postgres"
    )
    with cluster.log.open("ab") as log:
        done = subprocess.run(
            command,
            input=statements.encode(),
            stdout=subprocess.DEVNULL,
            stderr=log,
            cwd="/",
            env=cluster.environment(),
            timeout=TIMEOUT_S,
            check=False,
        )
    if done.returncode != 0:
        raise cluster.error(f"the single-user server exited with status {done.returncode}")


def record(
    path: Path,
    prepare: Callable[[Cluster], object],
    script: Callable[[Cluster, dict[str, Any]], object],
    settings: Settings,
    *,
    checksums: bool = True,
) -> History:
    """Runs `prepare`, and then records what `script` does. Both get a running server."""
    history = History(path)
    path.mkdir()
    with scratch_dir() as work, Cluster(builds.bindir("stock"), work) as cluster:
        cluster.init(
            "--no-sync", "--wal-segsize=1", *([] if checksums else ["--no-data-checksums"])
        )
        cluster.configure({**_SETTINGS, **settings})
        cluster.start()
        # One database fewer to copy and compare.
        cluster.sql("ALTER DATABASE template1 IS_TEMPLATE false")
        cluster.sql("DROP DATABASE template1")
        prepare(cluster)
        cluster.stop()
        copy_tree(cluster.data, path / "before")

        cluster.start()
        shutil.copy(cluster.data / "global/pg_control", path)
        history.start = parse_lsn(cluster.scalar("SELECT redo_lsn FROM pg_control_checkpoint()"))
        script(cluster, history.notes)
        history.end = parse_lsn(
            cluster.scalar("SELECT pg_logical_emit_message(false, '', '', true)")
        )
        cluster.stop("immediate")
        copy_tree(cluster.data, path / "after")

    (path / "wal").mkdir()
    for segment in (path / "after/pg_wal").glob("0*"):
        if segment_name(history.start) <= segment.name <= segment_name(history.end):
            segment.rename(path / "wal" / segment.name)
    for segment in path.glob("*/pg_wal/0*"):
        segment.unlink()
    # A checkpoint that this pg_control knows nothing of wrote these, and stock trips over them.
    for state in (path / "after/pg_twophase").iterdir():
        state.unlink()
    history.truncated = re.findall(r"desc: TRUNCATE (\S+)", history.dump("--rmgr=Storage"))
    return history
