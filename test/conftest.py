"""Fixtures for every test: scratch space, clusters and simulated disks."""

import itertools
import os
import subprocess
from collections import Counter, defaultdict
from contextlib import ExitStack
from pathlib import Path

import pytest

from walspeed_harness import builds, simdisk
from walspeed_harness.cluster import Cluster, as_server_user, make_server_dir, scratch_dir

pytest_plugins = ["support.fixtures", "support.recordings"]

LOG_LINES_SHOWN = 80
WORK = pytest.StashKey()


def copy_as_server_user(source, target):
    make_server_dir(target.parent)
    subprocess.run(as_server_user("cp", "-aT", source, target), check=True, cwd="/")


@pytest.fixture
def work(request):
    """A scratch directory that the server user owns."""
    with scratch_dir() as path:
        request.node.stash[WORK] = path
        yield path


@pytest.fixture
def memory():
    """A scratch directory on tmpfs, where persistent memory is emulated."""
    with scratch_dir(Path("/dev/shm")) as path:
        yield path


@pytest.fixture(scope="session")
def initdb_template():
    """initdb_template(bindir, segment_mb): a fresh cluster to copy, its WAL kept apart."""
    made = {}

    def template(bindir, segment_mb):
        if (bindir, segment_mb) not in made:
            if not (bindir / "postgres").exists():
                pytest.fail(f"there is no server in {bindir}: `make test` builds it", pytrace=False)
            cluster = Cluster(bindir, root / str(len(made)))
            cluster.init("--no-sync", f"--wal-segsize={segment_mb}")
            cluster.wal_dir = (cluster.data / "pg_wal").rename(cluster.work / "wal")
            made[bindir, segment_mb] = cluster
        return made[bindir, segment_mb]

    with scratch_dir() as root:
        yield template


@pytest.fixture
def make_simdisk(work):
    """make_simdisk(**options): a mounted SimDisk. Skips the test if there can be none."""
    paths = (work / f"disk{number}" for number in itertools.count())

    def make(**options):
        if reason := simdisk.unavailable_reason(options.get("fs", "ext4")):
            pytest.skip(reason)
        return disks.enter_context(simdisk.SimDisk(next(paths), **options))

    with ExitStack() as disks:
        yield make


@pytest.fixture
def make_cluster(work, memory, initdb_template, make_simdisk):
    """make_cluster(bindir, data=, wal_dir=, segment_mb=): an initialised cluster, not started.

    The default is the check build. The copy is not synced: call SimDisk.sync before a cut.
    This depends on the storage fixtures so that servers stop before those are taken down.
    """
    paths = (work / f"cluster{number}" for number in itertools.count())

    def make(bindir=None, *, data=None, wal_dir=None, segment_mb=1):
        bindir = bindir or builds.bindir("check")
        template = initdb_template(bindir, segment_mb)
        cluster = clusters.enter_context(Cluster(bindir, next(paths), data=data, wal_dir=wal_dir))
        copy_as_server_user(template.data, cluster.data)
        copy_as_server_user(template.wal_dir, cluster.wal_dir or cluster.data / "pg_wal")
        if cluster.wal_dir:
            link = as_server_user("ln", "-s", cluster.wal_dir, cluster.data / "pg_wal")
            subprocess.run(link, check=True, cwd="/")
        return cluster

    with ExitStack() as clusters:
        yield make


@pytest.fixture
def cluster(make_cluster):
    """A cluster of the check build with 1 MB segments and fsync on, not started."""
    return make_cluster()


@pytest.fixture
def tally(request):
    """tally(title, counts): adds to the totals that are printed at the end of the run."""
    properties = request.node.user_properties  # xdist can send a dict, but not a Counter
    return lambda title, counts: properties.append(("tally", (title, dict(counts))))


def pytest_terminal_summary(terminalreporter):
    totals = defaultdict(Counter)
    for report in terminalreporter.stats.get("passed", []):
        for title, counts in (value for name, value in report.user_properties if name == "tally"):
            totals[title].update(counts)
    if totals:
        terminalreporter.section("totals")
    for title, counts in sorted(totals.items()):
        figures = ", ".join(f"{count} {name}" for name, count in counts.items())
        terminalreporter.line(f"{title}: {figures}")


def forbid_skip_in_ci(report):
    if report.skipped and os.environ.get("CI") and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"In CI a skip is a failure. {report.longrepr[2]}"


def attach_server_logs(report, work):
    for log in [work / "server.log", *(child / "server.log" for child in sorted(work.iterdir()))]:
        if os.path.isfile(log):  # unlike Path's, false on a disk whose power is off
            lines = log.read_text("utf-8", "replace").splitlines()[-LOG_LINES_SHOWN:]
            report.sections.append((f"end of {log.relative_to(work)}", "\n".join(lines)))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item, call):
    report = yield
    forbid_skip_in_ci(report)
    if report.failed and call.when != "teardown" and WORK in item.stash:
        attach_server_logs(report, item.stash[WORK])
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    report = yield
    forbid_skip_in_ci(report)
    return report
