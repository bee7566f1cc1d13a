"""walspeed's own version is the same wherever it is shown."""

import subprocess
import tomllib

import psycopg
import pytest

from support.servers import alter_system
from walspeed_harness.builds import CHECKOUT
from walspeed_harness.cluster import ServerError


@pytest.fixture(scope="module")
def version():
    script = "source scripts/common.sh && walspeed_version"
    return subprocess.check_output(["bash", "-c", script], cwd=CHECKOUT, text=True).strip()


def test_the_server_and_the_tool_show_it(make_server, version):
    server = make_server()
    assert server.scalar("SHOW walspeed.version") == version
    assert f"LOG:  walspeed: version {version}\n" in server.log_text()
    assert server.tool("pg_walspeed", "--version").endswith(f" (walspeed {version})\n")
    assert "walspeed" not in server.scalar("SELECT version() || current_setting('server_version')")


def test_it_cannot_be_set(make_server):
    server = make_server()
    with pytest.raises(psycopg.Error, match="cannot be changed"):
        server.sql("SET walspeed.version = '9'")
    with pytest.raises(psycopg.Error, match="cannot be changed"):
        alter_system(server, "walspeed.version", "9")
    server.stop()
    with pytest.raises(ServerError, match="It cannot be set"):
        server.start({"walspeed.version": "9"})


def test_the_changelog_and_the_python_package_agree(version):
    lines = (CHECKOUT / "CHANGELOG.md").read_text("utf-8").splitlines()
    assert next(line for line in lines if line.startswith("## ")).split()[1] == version
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text("utf-8"))["project"]
    assert project["version"] == version
