"""Installations from a fresh clone work once the clone is gone."""

import shutil

import pytest

from install.session import ROOT, Session, make, run
from walspeed_harness import builds

pytestmark = pytest.mark.long


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is not a git checkout")
def test_walspeed_and_stock_outlive_their_clone_and_share_a_cluster(work):
    clone = work / "clone"
    walspeed, stock = (Session(work / name, work) for name in ("walspeed", "stock"))
    run("git", "clone", ROOT.as_uri(), clone)
    for target, session in (("install", walspeed), ("install-stock", stock)):
        make(
            f"--directory={clone}",
            target,
            f"PREFIX={session.prefix}",
            PG_TARBALL=builds.build_dir() / "postgresql.tar.bz2",
            WALSPEED_BUILD_DIR=clone / "build",
        )
    shutil.rmtree(clone)

    walspeed.try_everything()

    assert stock("pg_config", "--cflags", "--libs") == walspeed("pg_config", "--cflags", "--libs")
    with stock.server():
        assert stock.sql("SELECT current_setting('walspeed.version', true) IS NULL") == "t"
        assert stock.sql("SELECT count(*) FROM pgbench_history") == "200"
