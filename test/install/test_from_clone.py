"""An installation from a fresh clone works once the clone is gone."""

import shutil

import pytest

from install.session import ROOT, Session, make, run
from walspeed_harness import builds

pytestmark = pytest.mark.long


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is not a git checkout")
def test_an_installation_outlives_its_clone(work):
    clone, prefix = work / "clone", work / "installed"
    run("git", "clone", ROOT.as_uri(), clone)
    make(
        f"--directory={clone}",
        "install",
        f"PREFIX={prefix}",
        PG_TARBALL=builds.build_dir() / "postgresql.tar.bz2",
        WALSPEED_BUILD_DIR=clone / "build",
    )
    shutil.rmtree(clone)

    Session(prefix, work).try_everything()
