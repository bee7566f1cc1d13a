"""The drop-in package, built once in the Debian suite that has PostgreSQL 18."""

import shutil

import pytest

from install import roots
from walspeed_harness import builds
from walspeed_harness.cluster import scratch_dir


@pytest.fixture(scope="session")
def dropin(tmp_path_factory):
    """Where it is built, apt offers postgresql-18 but has not installed it."""
    system, build = roots.bootstrap(roots.SUITE_WITH_18), roots.kept("dropin")
    with (
        roots.alone("dropin"),
        scratch_dir() as work,
        roots.enter(system, work / "root", [(build, "/build")]) as root,
    ):
        shutil.copy(builds.build_dir() / "postgresql.tar.bz2", build)
        root.receive_checkout("/walspeed")
        root.online("apt-get", "update")
        root.online("apt-get", "install", "--yes", "make")
        made = root.online("make", "-sC", "/walspeed", "deb-dropin", "WALSPEED_BUILD_DIR=/build")
        return shutil.copy(build / made.removeprefix("/build/"), tmp_path_factory.mktemp("dropin"))
