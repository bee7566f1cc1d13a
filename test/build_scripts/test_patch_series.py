"""A patch that would need fuzz stops the build."""

import os
import subprocess
from pathlib import Path

from walspeed_bench import builds

ROOT = Path(__file__).parents[2]


def test_a_patch_whose_context_has_changed_is_refused(tmp_path):
    [patch] = (ROOT / "patches").glob("0001-*.patch")
    text = patch.read_text()
    assert " subdir('unaccent')" in text
    (tmp_path / patch.name).write_text(text.replace(" subdir('unaccent')", " subdir('other')"))
    build = tmp_path / "build"
    settings = {
        "WALSPEED_BUILD_DIR": str(build),
        "WALSPEED_PATCH_DIR": str(tmp_path),
        "PG_TARBALL": "",
    }
    build.mkdir()
    (build / "postgresql.tar.bz2").symlink_to(builds.build_dir() / "postgresql.tar.bz2")

    command = [ROOT / "scripts/prepare-source", "walspeed"]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)

    assert done.returncode != 0
    assert f"{patch.name} does not apply exactly" in done.stderr
    assert not (build / "walspeed/source").exists()
