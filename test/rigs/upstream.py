"""Runs PostgreSQL's own test suites against the check build, with fsync on."""

import os
import re
import shutil
import subprocess
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from rigs.replayer import totals
from walspeed_harness import builds
from walspeed_harness.cluster import TIMEOUT_S, Cluster, Settings, as_server_user, make_server_dir

_LINES_SHOWN = 120

# Each suite's runner, schedule and database.
_SCHEDULED = {
    "regress": ("pg_regress", "parallel_schedule", "regression"),
    "isolation": ("pg_isolation_regress", "isolation_schedule", "isolation_regression"),
}


class SuiteError(Exception):
    """A suite failed. The message says where its logs are."""


def source_dir() -> Path:
    return builds.build_dir() / "walspeed" / "source"


def _objects_dir() -> Path:
    return builds.build_dir() / "walspeed" / builds.resolve("check")


def _logged(pattern: str, logs: Iterable[Path]) -> list[str]:
    texts = (log.read_text("utf-8", "replace") for log in logs)
    return [found for text in texts for found in re.findall(f"LOG: .*walspeed: {pattern}", text)]


def announcements(logs: Iterable[Path]) -> list[str]:
    """What each server said of its engine and medium when it started."""
    return _logged(r"engine (\w+ \(.*)", logs)


def durable_writes(engine: str, logs: Iterable[Path]) -> list[int]:
    """What each server that ran the engine reported when it exited."""
    return [int(count) for count in _logged(rf"engine {engine} made (\d+) durable writes", logs)]


def replays(logs: Iterable[Path]) -> Counter[str]:
    """How many replays were "on" and "off" when they began, and how many were "done"."""
    return Counter(_logged("replay (on|off|done):", logs))


def instant_restarts(logs: Iterable[Path]) -> list[int]:
    """How many pages were pending, each time that a server opened without a checkpoint."""
    return [int(pages) for pages in _logged(r"restart open after .*, with (\d+) pages", logs)]


def replay_totals(logs: Iterable[Path]) -> Counter[str]:
    """The counters of the replays that were done, added up."""
    return sum((totals(log.read_text("utf-8", "replace")) for log in logs), Counter())


def _run(
    name: str, command: Sequence[object], cwd: Path, env: Mapping[str, str], logs: Sequence[Path]
) -> str:
    """Runs a suite. Its output goes to BUILD/test-logs/NAME, and so do `logs` if it fails."""
    kept = builds.build_dir() / "test-logs" / name
    shutil.rmtree(kept, ignore_errors=True)
    kept.mkdir(parents=True)
    with (kept / "output").open("wb") as file:
        status = subprocess.call(
            as_server_user(*command),
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            cwd=cwd,
            env=env,
        )
    output = (kept / "output").read_text("utf-8", "replace")
    if status == 0:
        return output
    for log in logs:
        if log.is_dir():
            shutil.copytree(log, kept / log.name)
        elif log.exists():
            shutil.copy(log, kept)
    news = [
        line for line in output.splitlines() if not re.match(r"ok |# parallel|.* \.+ ok\b", line)
    ]
    raise SuiteError("\n".join([f"{name} failed; its logs are in {kept}", *news[-_LINES_SHOWN:]]))


def schedule(suite: str) -> list[str]:
    """The lines of the schedule of "regress" or "isolation" that name tests."""
    lines = (source_dir() / "src/test" / suite / _SCHEDULED[suite][1]).read_text().splitlines()
    return [line for line in lines if line.startswith("test:")]


def run_schedule(suite: str, cluster: Cluster, name: str, part: slice = slice(None)) -> int:
    """Runs "regress" or "isolation" on a running server, and returns how many tests passed.

    A server started by the runner itself would have fsync off, whatever its configuration.
    A `part` of the schedule that is not the first goes on in the database that the first has left.
    """
    runner, _, database = _SCHEDULED[suite]
    inputs, objects = source_dir() / "src/test" / suite, _objects_dir() / "src/test" / suite
    outputs = make_server_dir(cluster.work / suite)
    (outputs / "schedule").write_text("\n".join([*schedule(suite)[part], ""]))
    (outputs / "schedule").chmod(0o644)
    command = [
        objects / runner,
        f"--bindir={cluster.bindir}",
        f"--inputdir={inputs}",
        f"--expecteddir={inputs}",
        f"--outputdir={outputs}",
        f"--dlpath={objects}",
        f"--schedule={outputs / 'schedule'}",
        f"--dbname={database}",
        *(["--use-existing"] if part.start else []),
    ]
    output = _run(name, command, outputs, cluster.environment(), [outputs, cluster.log])
    return len(re.findall(r"^ok ", output, re.MULTILINE))


class Prover:
    """Runs TAP tests in the environment that PostgreSQL's own build would give them."""

    def __init__(self, work: Path, settings: Settings, nodes: Path) -> None:
        """Every node gets the settings, and keeps its data and its WAL below `nodes`."""
        self._work = work
        self.logs = make_server_dir(work / "log")
        # A copy, because the server user may be unable to read the checkout.
        Path(shutil.copy(builds.CHECKOUT / "test/upstream/DrainOnStop.pm", work)).chmod(0o644)
        bindir = builds.bindir("check")
        regress = _objects_dir() / "src/test/regress"
        configuration = work / "extra.conf"
        lines = (f"{name} = '{value}'\n" for name, value in {"fsync": "on", **settings}.items())
        configuration.write_text("".join(lines))
        configuration.chmod(0o644)
        inherited = {
            name: text
            for name, text in os.environ.items()
            if name.startswith("PG_TEST_") or not name.startswith(("PG", "LC_"))
        }
        # Upstream's limits are for a machine that does nothing else, with fsync off.
        inherited.setdefault("PG_TEST_TIMEOUT_DEFAULT", str(2 * TIMEOUT_S))
        self._env = inherited | {
            "PGCTLTIMEOUT": str(TIMEOUT_S),
            "PATH": f"{bindir}:{os.environ['PATH']}",
            "HOME": str(work),
            "LANG": "C.UTF-8",
            "TEMP_CONFIG": str(configuration),
            "TESTDATADIR": str(make_server_dir(nodes / "data")),
            "TESTLOGDIR": str(self.logs),
            "PG_TEST_PORT_DIR": str(make_server_dir(work / "ports")),
            "INITDB_TEMPLATE": str(work / "template"),
            "PG_REGRESS": str(regress / "pg_regress"),
            "REGRESS_SHLIB": str(regress / "regress.so"),
            "enable_injection_points": "yes",
            "with_icu": "yes",
            "GZIP_PROGRAM": shutil.which("gzip") or "",
            "LZ4": shutil.which("lz4") or "",
            "TAR": shutil.which("tar") or "",
        }
        initdb = [bindir / "initdb", "--auth=trust", "--no-sync", "--lc-messages=C"]
        subprocess.run(
            as_server_user(*initdb, self._env["INITDB_TEMPLATE"]),
            stdout=subprocess.DEVNULL,
            cwd=work,
            env=self._env,
            check=True,
        )

    def prove(
        self, name: str, directory: Path, files: Sequence[Path], drain_in: Iterable[str] = ()
    ) -> str:
        """Runs those files of the suite in `directory`, and returns prove's output.

        In the files named by `drain_in`, a node's ring is drained after each immediate stop.
        """
        modules = [source_dir() / "src/test/perl", directory, self._work]
        env = self._env | {
            "PERL5LIB": ":".join(map(str, modules)),
            "DRAIN_ON_STOP": " ".join(drain_in),
        }
        relative = [file.relative_to(directory) for file in files]
        command = ["prove", "--norc", "--timer", "-j3", "--exec=perl -MDrainOnStop", *relative]
        return _run(name, command, directory, env, [self.logs])
