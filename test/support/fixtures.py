"""Running servers for the tests of behaviour."""

import itertools
import re
import subprocess
from contextlib import ExitStack

import pytest

from support.engines import engine_settings
from support.processes import SUDO
from support.servers import DIRECT
from support.wal import Wal
from walspeed_harness import builds
from walspeed_harness.cluster import Cluster


def remove_recycled_segments(cluster):
    """initdb leaves some, which would stand in for the segments that tests expect to be created."""
    [current] = re.findall(r"REDO WAL file: +(\w+)", cluster.tool("pg_controldata"))
    for segment in Wal(cluster).files():
        if segment.name > current:
            segment.unlink()


@pytest.fixture
def make_server(make_cluster):
    """make_server(settings, build=, disk=, ...): a running cluster with the view and a table `t`.

    `settings` go to postgresql.conf, and so outlast a restart. `disk` gets `pg_wal`.
    """

    def make(settings=None, *, build="check", disk=None, **options):
        if disk:
            options["wal_dir"] = disk.path / "wal"
        server = make_cluster(builds.bindir(build), **options)
        remove_recycled_segments(server)
        common = {"autovacuum": False, "shared_buffers": "32MB"}
        server.configure(common | (settings or {}))
        server.start()
        server.sql("CREATE TABLE t (id int, filler text STORAGE PLAIN)")
        if build != "stock":
            server.sql("CREATE EXTENSION walspeed")
        return server

    return make


@pytest.fixture
def make_slow_server(make_server, make_simdisk):
    """A server that writes directly to a disk slow enough for commits to queue on any machine."""

    def make(settings=None, **options):
        disk = make_simdisk(size="256M", cache="none", write_us=3000)
        return make_server(DIRECT | (settings or {}), disk=disk, **options)

    return make


@pytest.fixture
def make_engine_server(make_server, memory):
    """make_engine_server(name, settings, ...): make_server, under one of engines.ENGINES."""
    wal_dirs = (memory / f"wal{number}" for number in itertools.count())

    def make(name, settings=None, **options):
        if name == "mapped-emulated":
            options.setdefault("wal_dir", next(wal_dirs))
        return make_server(engine_settings(name, memory) | (settings or {}), **options)

    return make


@pytest.fixture
def make_standby(work, make_cluster):
    """make_standby(primary, settings, build=, disk=, wal_dir=): a running standby, streaming.

    This depends on make_cluster so that standbys stop before their disks are taken down.
    """
    paths = (work / f"standby{number}" for number in itertools.count())

    def make(primary, settings=None, *, build="check", disk=None, wal_dir=None):
        standby = standbys.enter_context(Cluster(builds.bindir(build), next(paths)))
        wal_dir = disk.path / "wal" if disk else wal_dir
        place = ["--waldir", wal_dir] if wal_dir else []
        primary.tool("pg_basebackup", "-D", standby.data, "-R", "-cfast", "--no-sync", *place)
        standby.configure(settings or {})
        standby.start()
        return standby

    with ExitStack() as standbys:
        yield make


@pytest.fixture
def small_tmpfs(work):
    """A tmpfs of 32 MB, for a test to fill."""
    path = work / "tmpfs"
    path.mkdir()
    mount = [*SUDO, "mount", "-t", "tmpfs", "-o", "size=32M,mode=777", "tmpfs", path]
    if subprocess.run(mount, check=False).returncode != 0:
        pytest.skip("mounting a tmpfs needs root or sudo")
    yield path
    subprocess.run([*SUDO, "umount", "--lazy", path], check=True)
