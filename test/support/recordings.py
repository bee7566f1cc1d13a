"""Histories, recorded once for all of a run's workers, and clusters that replay them."""

import fcntl
import itertools
import os
import pickle
import shutil
from contextlib import ExitStack

import pytest

from rigs import history
from rigs.replayer import Replayer
from support import accounts, everything, hot_pages, large, tables, unbroken
from support.modes import NO_IMAGES
from walspeed_harness import builds
from walspeed_harness.cluster import Cluster

LOGICAL = {"wal_compression": "lz4", "wal_level": "logical"}
CHECKED = {"wal_consistency_checking": "all", "wal_compression": "lz4"}
# The files that the crash leaves then have pages of every age. VACUUM would skip a page that the
# background writer had pinned.
SMALL_POOL = {"shared_buffers": "2MB", "bgwriter_lru_maxpages": 0}

# Each history's script, settings, and whether it has data checksums.
HISTORIES = {
    "images": (everything, {}, True),
    "no-images": (everything, NO_IMAGES, True),
    "no-checksums": (everything, LOGICAL, False),
    "checked": (everything, CHECKED, True),
    "unbroken": (unbroken, SMALL_POOL, True),
    "unbroken-no-images": (unbroken, SMALL_POOL | NO_IMAGES, True),
    "unbroken-no-checksums": (unbroken, SMALL_POOL | LOGICAL, False),
    "unbroken-checked": (unbroken, SMALL_POOL | CHECKED, True),
    "hot-pages": (hot_pages, {}, False),
    "hot-pages-checked": (hot_pages, CHECKED, False),
    "tables": (tables, {}, True),
    "tables-no-images": (tables, NO_IMAGES, True),
    "tables-checked": (tables, NO_IMAGES | CHECKED, True),
    "large": (large, {}, True),
    "large-no-images": (large, NO_IMAGES, True),
    "accounts": (accounts, {}, True),
    "accounts-no-images": (accounts, NO_IMAGES, True),
}


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    """once(name, make): what make(path) returned, in whichever worker asked first."""
    root = tmp_path_factory.getbasetemp()
    shared = (root.parent if "PYTEST_XDIST_WORKER" in os.environ else root) / "replay"
    shared.mkdir(exist_ok=True)

    def get(name, make):
        result = shared / f"{name}.pickle"
        with (shared / f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not result.exists():
                shutil.rmtree(shared / name, ignore_errors=True)
                result.write_bytes(pickle.dumps(make(shared / name)))
        return pickle.loads(result.read_bytes())

    return get


@pytest.fixture(scope="session")
def recorded(once):
    """recorded(name): one of HISTORIES."""

    def get(name):
        story, settings, checksums = HISTORIES[name]
        arguments = story.prepare, story.script, settings
        return once(name, lambda path: history.record(path, *arguments, checksums=checksums))

    return get


@pytest.fixture
def make_replayer(work, recorded, make_simdisk):
    """make_replayer(history or its name, start, build=, disk=): a Replayer, not started.

    This depends on make_simdisk so that servers stop before their disks are taken down.
    """
    paths = (work / f"replay{number}" for number in itertools.count())

    def make(what, start, *, build="check", disk=None):
        data = disk.path / "data" if disk else None
        cluster = clusters.enter_context(Cluster(builds.bindir(build), next(paths), data=data))
        replayer = Replayer(cluster, recorded(what) if isinstance(what, str) else what, start)
        cluster.configure({"shared_buffers": "2MB", "fsync": disk is not None})
        if disk:
            disk.sync()
        return replayer

    with ExitStack() as clusters:
        yield make
