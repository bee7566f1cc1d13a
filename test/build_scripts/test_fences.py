"""Neither package can be removed while a cluster needs walspeed's programs."""

import shlex
import subprocess

import pytest

from support.ring import ringfile
from walspeed_harness import builds

DEB = builds.CHECKOUT / "packaging/deb"


def check(*directories):
    script = f'set -e; . {shlex.quote(str(DEB / "fences.sh"))}; require_unfenced "$@"'
    command = ["sh", "-c", script, "sh", *directories]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.fixture
def data(tmp_path):
    path = tmp_path / "it's data"
    (path / "pg_replslot").mkdir(parents=True)
    return path


def test_a_cluster_with_no_fence_passes(data):
    done = check("", data, data / "missing")
    assert (done.returncode, done.stderr) == (0, "")


def test_an_undrained_ring_is_refused_with_a_command(data):
    (data / ringfile.FENCE).mkdir()
    done = check(data.parent, data)
    assert done.returncode == 1
    assert shlex.split(done.stderr.splitlines()[-1])[3:] == [
        "pg_walspeed",
        "drain",
        "-D",
        str(data),
    ]


def test_a_tail_is_refused(data):
    (data / ringfile.TAIL_FENCE).mkdir()
    done = check(data.parent, data)
    assert done.returncode == 1
    assert f"the standby in {data} holds a tail" in done.stderr


@pytest.mark.parametrize("kind", ["beside", "dropin"])
def test_each_package_checks(kind):
    script = (DEB / kind / "prerm").read_text()
    assert "\n# @FENCES@\n" in script and "require_unfenced " in script
