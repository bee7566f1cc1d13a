"""How `pg_walspeed check` finds a cluster, and that it leaves the cluster alone."""

import os
import shutil
import subprocess

import pytest

from cli.check.checking import CONNECT, GO, check, findings, module, refusal, run, the
from support.processes import SUDO
from support.servers import restart
from walspeed_harness import builds
from walspeed_harness.cluster import as_server_user, make_server_dir

MISSING = {"shared_preload_libraries": "absent"}


def as_root(*command):
    return [*SUDO, *command]


def as_a_stranger(*command):
    return as_root("setpriv", "--reuid=54321", "--regid=54321", "--clear-groups", *command)


def files(cluster):
    paths = [cluster.data, *cluster.data.rglob("*")]
    return {path: (path.stat().st_ctime_ns, path.stat().st_size) for path in paths}


@pytest.mark.quick
def test_a_plain_cluster_passes_while_stock_serves_and_then_starts(stock):
    report = check(stock, *CONNECT)
    assert report["directory"] == str(stock.data)
    assert report["config_file"] == str(stock.data / "postgresql.conf")
    assert report["complete"] and report["connected"]
    assert report["findings"] == []

    done = run(stock)
    assert done.returncode == GO
    assert 'add "-d postgres"' in done.stdout
    assert done.stdout.endswith("Nothing blocks the switch, and there is 1 note.\n")

    stock.bindir = builds.bindir("check")
    restart(stock)
    assert check(stock, *CONNECT)["findings"] == []


def test_it_changes_no_file_and_makes_no_lock_or_shared_memory(stock, work):
    ring = work / "ring"
    stock.configure(
        {
            "shared_preload_libraries": "pg_stat_statements, pg_prewarm",
            "logging_collector": True,
            "walspeed.ring_directory": ring,
        }
    )
    trace = work / "trace"
    calls = "shmget,semget,flock,bind,mmap,mkdir,unlink,rename,openat"
    stock.freeze()
    before = files(stock)
    report = check(
        stock, wrap=lambda *c: as_server_user("strace", "-fo", trace, f"--trace={calls}", *c)
    )
    assert report["complete"]
    assert files(stock) == before
    assert not ring.exists()
    traced = trace.read_text()
    assert "pg_prewarm.so" in traced
    changes = ["shmget(", "semget(", "flock(", "bind(", "mkdir(", "unlink(", "rename(", "O_CREAT"]
    assert [word for word in [*changes, "MAP_SHARED|MAP_ANON"] if word in traced] == []


def test_a_library_may_not_write_as_it_loads(stock, work):
    init = """if (fopen("scribble", "w") == NULL)
        ereport(ERROR, errcode_for_file_access(), errmsg("no scribble: %m"))""".replace("\n", "")
    stock.configure({"shared_preload_libraries": module(work / "writer.so", init)})
    report = check(stock)
    assert not (stock.data / "scribble").exists()
    assert report["ok"]
    assert the(report, "note", "no scribble")["kind"] == "unchecked"


@pytest.fixture
def split(stopped, work):
    """Debian's layout. This is the directory of the configuration."""
    etc = make_server_dir(work / "etc/18/main")
    stopped.configure({"data_directory": stopped.data})
    stopped.configure({f"{name}_file": etc / f"pg_{name}.conf" for name in ["hba", "ident"]})
    for name in ["postgresql.conf", "pg_hba.conf", "pg_ident.conf"]:
        (stopped.data / name).rename(etc / name)
    other = make_server_dir(work / "etc/18/another")
    (other / "postgresql.conf").write_text(f"data_directory = '{work}'\n")
    return etc


def test_debians_layout_is_found_from_either_directory(stopped, split, work):
    stopped.start({"config_file": split / "postgresql.conf", "commit_delay": 5})
    stopped.sql("ALTER SYSTEM SET shared_preload_libraries = absent")
    nowhere = {"PG_CLUSTER_CONF_ROOT": str(work / "nowhere")}
    report = check(stopped, "-D", stopped.data, *CONNECT, env=nowhere)
    assert report["config_file"] == str(split / "postgresql.conf")
    assert "postgresql.auto.conf" in the(report, "blocker", '"absent"')["where"][0]
    assert the(report, "note", "commit_delay")
    assert check(stopped, "-D", split, *CONNECT, env=nowhere) == report


def test_debians_layout_is_found_before_any_start(stopped, split, work):
    report = check(stopped, env={"PG_CLUSTER_CONF_ROOT": str(work / "etc")})
    assert report["ok"]
    assert report["config_file"] == str(split / "postgresql.conf")
    said = refusal(stopped, env={"PG_CLUSTER_CONF_ROOT": str(work / "nowhere")})
    assert 'could not find a "postgresql.conf"' in said


def test_a_syntax_error_in_debians_layout_is_named(stopped, split):
    (split / "postgresql.conf").write_text("\nwork_mem = = 4\n")
    report = check(stopped, "-D", split)
    assert the(report, "blocker", f'syntax error in file "{split}/postgresql.conf" line 2')
    assert not report["complete"]


def test_an_earlier_version_is_named_although_its_settings_are_unknown(stopped, split):
    with (split / "postgresql.conf").open("a") as conf:
        conf.write("old_snapshot_threshold = -1\n")
    (stopped.data / "PG_VERSION").write_text("16\n")
    for directory in [stopped.data, split]:
        said = refusal(stopped, "-D", directory)
        assert "is of PostgreSQL 16" in said and "pg_upgrade" in said


def test_the_servers_command_line_counts(stopped, work):
    library = module(work / "it's a $library.so")
    command = 'test ! -f "/no where/%f" && cp "%p" "/no where/%f"'
    stopped.configure(MISSING)
    stopped.start({"archive_command": command, "shared_preload_libraries": f'"{library}"'})
    assert check(stopped)["ok"]
    library.unlink()
    [blocker] = findings(check(stopped), "blocker")
    assert library.name in blocker["message"]
    assert blocker["where"] == ["shared_preload_libraries, on the server's command line"]


def test_a_copy_is_checked_and_not_its_original(stock, work):
    stock.stop()
    copy = work / "copy"
    subprocess.run(as_server_user("cp", "-a", stock.data, copy), check=True, cwd="/")
    stock.configure(MISSING)
    assert check(stock, "-D", copy)["ok"]
    assert not check(stock)["ok"]


def test_directories_that_are_no_cluster(stopped, work):
    assert "No such file or directory" in refusal(stopped, "-D", work / "absent")
    assert "Not a directory" in refusal(stopped, "-D", stopped.data / "PG_VERSION")
    assert 'has neither "PG_VERSION" nor' in refusal(stopped, "-D", work)
    (stopped.data / "PG_VERSION").write_text("")
    assert "does not hold a version" in refusal(stopped)
    (stopped.data / "PG_VERSION").write_text("18\n")
    (stopped.data / "global/pg_control").write_bytes(bytes(8192))
    assert the(check(stopped), "blocker", "incompatible with server")
    (stopped.data / "global/pg_control").unlink()
    assert the(check(stopped), "blocker", "could not find the database system")


def test_root_becomes_the_owner_and_a_stranger_is_told_to(stock, work):
    init = 'elog(ERROR, "loaded by %d", (int) geteuid())'
    stock.configure({"shared_preload_libraries": module(work / "who.so", init)})
    report = check(stock, "-D", stock.data, "-d", "user=postgres", wrap=as_root)
    assert the(report, "blocker", f"loaded by {stock.data.stat().st_uid}")

    said = refusal(stock, "-D", stock.data, wrap=as_a_stranger)
    assert "Permission denied" in said and "as the server's user" in said
    for directory in [work, stock.work, stock.data]:
        directory.chmod(0o755)
    assert "belongs to another user" in refusal(stock, "-D", stock.data, wrap=as_a_stranger)


def test_another_postgres_beside_it_is_refused_and_does_not_start(stopped, work):
    program = shutil.copy(builds.bindir("check") / "pg_walspeed", work)
    assert "could not run" in refusal(stopped, program=program)
    os.symlink(builds.bindir("stock") / "postgres", work / "postgres")
    before = files(stopped)
    assert "did not answer as the server of walspeed" in refusal(stopped, program=program)
    assert files(stopped) == before


def test_usage_errors(stopped):
    assert "does not take --force" in refusal(stopped, "--force")
    assert "too many command-line arguments" in refusal(stopped, stopped.data)
    assert "no database specified" in refusal(stopped, "-d", "")
    assert "no data directory specified" in refusal(stopped, "-D", "")
