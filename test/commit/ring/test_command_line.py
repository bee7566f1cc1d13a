"""How pg_walspeed is called."""

import shutil
import subprocess

import pytest

from support.processes import SUDO
from support.ring.steps import ERROR, UNUSABLE, pg_walspeed, recovery_state


def test_help_and_version(cluster):
    for words in [["--help"], ["-?"], ["drain", "--help"], ["probe", "--help"]]:
        assert "Exit status:" in pg_walspeed(cluster, *words)
    for word in ["--version", "-V"]:
        assert pg_walspeed(cluster, word).startswith("pg_walspeed (PostgreSQL) 18")


def test_usage_errors(cluster):
    for words, complaint in [
        ([], "no command specified"),
        (["replay"], 'unrecognized command "replay"'),
        (["status", "drain"], "too many command-line arguments"),
        (["status", "--verbose"], "unrecognized option"),
        (["status", "-D"], "requires an argument"),
        (["status", "-D", ""], "no data directory specified"),
        (["status", "--ring", ""], "no ring specified"),
        (["drain", "--force"], "does not take --force"),
        (["status", "--json"], "does not take --json"),
        (["probe"], "no directory specified"),
        (["probe", ""], "no directory specified"),
        (["probe", "data", "data"], "too many command-line arguments"),
        (["probe", "-D", "data"], "does not take --pgdata"),
        (["probe", "--ring", "ring", "data"], "does not take --ring"),
        (["probe", "--force", "data"], "does not take --force"),
    ]:
        said = pg_walspeed(cluster, *words, expect=ERROR)
        assert complaint in said
        assert 'Try "pg_walspeed --help"' in said


def test_the_data_directory_comes_from_the_option_or_else_pgdata(cluster):
    unset = {name: value for name, value in cluster.environment().items() if name != "PGDATA"}
    assert "PGDATA is not set" in pg_walspeed(cluster, "status", env=unset, expect=ERROR)
    assert "state: clear" in pg_walspeed(cluster, "status")
    wrong = unset | {"PGDATA": "nowhere"}
    for words in [["status", "-D", "data"], [f"--pgdata={cluster.data}", "status"]]:
        assert "state: clear" in pg_walspeed(cluster, *words, env=wrong)


def test_what_is_not_a_data_directory_is_an_error(cluster):
    assert "No such file" in pg_walspeed(cluster, "status", "-D", "nowhere", expect=ERROR)
    assert "is not a data directory" in pg_walspeed(cluster, "status", "-D", ".", expect=ERROR)
    (cluster.data / "global/pg_control").write_bytes(bytes(8192))
    assert "is corrupt" in pg_walspeed(cluster, "status", expect=ERROR)


def test_what_is_not_a_ring_is_refused(cluster):
    before = recovery_state(cluster)
    for path in ["nowhere", "data", "data/PG_VERSION", "data/postgresql.conf"]:
        for command in [["status"], ["drain"], ["discard", "--force"]]:
            assert path in pg_walspeed(cluster, *command, "--ring", path, expect=UNUSABLE)
    assert recovery_state(cluster) == before


def test_a_cluster_without_a_ring_has_nothing_to_discard(cluster):
    assert "nothing was discarded" in pg_walspeed(cluster, "discard", "--force")


def test_only_the_owner_may_change_a_data_directory(cluster):
    if not shutil.which([*SUDO, "true"][0]) or subprocess.run([*SUDO, "true"]).returncode:
        pytest.skip("a second user takes root, or sudo without a password")
    for words, status, answer in [
        (["status"], 0, "state: clear"),
        (["drain"], ERROR, "belongs to another user"),
        (["discard", "--force"], ERROR, "belongs to another user"),
    ]:
        command = [*SUDO, cluster.bindir / "pg_walspeed", *words, "-D", cluster.data]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == status
        assert answer in done.stdout + done.stderr
