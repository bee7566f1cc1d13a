"""The package, installed by dpkg beside Debian's own PostgreSQL, used and purged."""

import fcntl
import re
import shutil
from pathlib import Path

import pytest

from install import sandbox
from install.session import ROOT, Session, make, run
from walspeed_harness import builds

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(not Path("/etc/debian_version").exists(), reason="this is not Debian"),
]

NAME = "walspeed-18"
PREFIX = Path("/usr/lib/walspeed/18")
DEBIANS = ["postgresql", "postgresql-client", "libpq-dev", "libecpg-dev"]
PRIVATE = ["-o", "listen_addresses=", "--", "--no-sync"]


def files_in(package):
    listing = run("dpkg-deb", "--contents", package).splitlines()
    return {line.split()[5].removeprefix(".") for line in listing if not line.startswith("d")}


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    def release():
        files = (builds.build_dir() / "install/release").rglob("*")
        return {file: file.lstat().st_ctime_ns for file in files}

    # Another worker's "make deb" would remove the file.
    with (builds.build_dir() / "deb-test.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        before = release()
        built = make(f"--directory={ROOT}", "deb").splitlines()[-1]
        assert release() == before
        return shutil.copy(built, tmp_path_factory.mktemp("package"))


@pytest.fixture
def machine(work):
    """Runs commands where Debian's PostgreSQL is installed, and walspeed is not."""
    if reason := sandbox.unavailable_reason():
        pytest.skip(reason)
    (work / "archives/partial").mkdir(parents=True)
    install = ["apt-get", "install", "--yes", "--no-install-recommends", "postgresql", "libpmem1"]
    install += ["tzdata", "-o", f"Dir::Cache::Archives={work}/archives"]
    run(*install, "--download-only", "-o", "Debug::NoLocking=true")
    with sandbox.sandbox(work / "changes") as inside:
        inside(*install, "--no-download")
        inside("dpkg", "--purge", NAME)
        yield inside


def test_it_shares_no_file_with_debians_packages_and_names_no_build_path(package, tmp_path):
    depends = run("apt-cache", "depends", "--recurse", "--important", *DEBIANS).splitlines()
    names = [name for name in depends if name.startswith(("postgresql", "libpq", "libecpg"))]
    run("apt-get", "download", *names, cwd=tmp_path)
    theirs = set().union(*map(files_in, tmp_path.glob("*.deb")))
    assert {"postgres", "libpq.so.5", "pg_config"} <= {Path(file).name for file in theirs}
    assert not files_in(package) & theirs

    relations = run("dpkg-deb", "--field", package, "Depends", "Conflicts", "Provides", "Replaces")
    assert "libicu" in relations and "liburing" in relations
    assert "libpq" not in relations and "postgresql" not in relations

    run("dpkg-deb", "--extract", package, tmp_path / "files")
    # Binaries name their scanners' source files, for error reports alone.
    pattern = re.compile(re.escape(bytes(builds.build_dir())) + rb"(?![\w/-]+\.l\0)")
    files = filter(Path.is_file, (tmp_path / "files").rglob("*"))
    assert [file for file in files if pattern.search(file.read_bytes())] == []


def test_it_runs_beside_debians_server_and_purging_leaves_the_data(package, machine, work):
    def state():
        return (
            machine("find", "/etc", "/usr"),
            machine("cat", "/etc/passwd"),
            machine("psql", "--version"),
        )

    def servers():
        return machine("pgrep", "--exact", "--parent=1", "postgres").split()

    def debians_answer():
        return machine("runuser", "-u", "postgres", "--", "psql", "-XAtc", "SELECT version()")

    [*_, version] = sorted(map(int, machine("ls", "/usr/lib/postgresql").split()))
    machine("pg_createcluster", "--start", "--port=5432", str(version), "beside", *PRIVATE)
    before, running, answer = state(), servers(), debians_answer()

    machine("dpkg", "--install", package)
    assert servers() == running
    assert machine("dpkg", "--verify", NAME).count(str(PREFIX)) == 0
    Session(PREFIX, work, machine).try_everything()
    machine("rm", "-df", PREFIX / "lib/postgresql/bitcode")  # PGXS made it for the test's extension
    assert debians_answer() == answer

    checksums = ["find", work / "data", work / "rings", "-type", "f", "-exec", "cksum", "{}", "+"]
    data = run(*checksums)
    machine("dpkg", "--purge", NAME)
    assert run(*checksums) == data
    for now, then in zip(state(), before, strict=True):
        assert set(now.splitlines()) ^ set(then.splitlines()) == set()
    assert (servers(), debians_answer()) == (running, answer)


def test_pg_ctlcluster_can_switch_a_cluster_to_walspeed_and_back(package, machine):
    """The stock build stands in for the package postgresql-18, which Debian 12 lacks."""
    machine("dpkg", "--install", package)
    machine("rm", "-rf", "/usr/lib/postgresql/18")
    machine("cp", "-R", builds.bindir("stock").parent, "/usr/lib/postgresql/18")
    machine("pg_createcluster", "--port=5432", "18", "main", *PRIVATE)

    def restart_with(options):
        machine("pg_conftool", "--", "18", "main", "pg_ctl.conf", "set", "pg_ctl_options", options)
        machine("pg_ctlcluster", "18", "main", "restart")

    def sql(query):
        psql = [PREFIX / "bin/psql", "--host=/var/run/postgresql", "-XAtqc", query]
        return machine("runuser", "-u", "postgres", "--", *psql)

    engine = "SELECT current_setting('walspeed.engine', true)"
    restart_with(f"-p {PREFIX}/bin/postgres")
    assert sql(engine) == "auto"
    sql("CREATE TABLE kept AS SELECT 42")
    restart_with("")
    assert (sql(engine), sql("TABLE kept")) == ("", "42")
