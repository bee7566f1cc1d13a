"""The container image, built and run by buildah on a minimal Debian."""

import gzip
import json
import lzma
import os
import shlex
import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from install import roots
from install.session import ROOT, make, run
from rigs import manual
from support.servers import wait_until
from walspeed_harness.cluster import TIMEOUT_S, scratch_dir

pytestmark = pytest.mark.long

IMAGE = "localhost/walspeed:18"
STOCK = "localhost/postgres:18"
ADDRESS = "192.0.2.1"  # on the loopback of the test's own network, where a password is asked for


def build(buildah, base, image, *options):
    builder = [*buildah, "build", "--network=host", "--pull-never", *options]
    builder += [f"--volume={roots.compiler_cache()}:/root/.ccache"]
    variables = {"BASE": base, "IMAGE": image, "IMAGE_BUILDER": " ".join(builder)}
    assert make(f"--directory={ROOT}", "image", **variables) == image


def derive(buildah, base, *options):
    """An image that differs from `base` by those options of "buildah config"."""
    container = run(*buildah, "from", "--pull-never", base)
    run(*buildah, "config", *options, container)
    run(*buildah, "commit", "--rm", container, "localhost/derived")
    return "localhost/derived"


@pytest.fixture(scope="module")
def buildah():
    """The command for a store with both images. STOCK stands in for the official one."""
    if not shutil.which("buildah"):
        pytest.skip("buildah is not installed")
    system = roots.bootstrap(roots.SUITE_WITH_18)
    with scratch_dir() as work:
        # The store's mounts end with each command. Unlike crun, runc works with any cgroups.
        command = ["env", "BUILDAH_RUNTIME=runc", "unshare", "--mount", "buildah"]
        command += [f"--root={work}/store", f"--runroot={work}/run"]
        empty = run(*command, "from", "scratch")
        run(*command, "add", empty, system, "/")
        run(*command, "config", '--cmd=["bash"]', empty)
        run(*command, "commit", "--rm", empty, "localhost/debian")

        build(command, "localhost/debian", STOCK, "--target=stock")
        build(command, STOCK, IMAGE)
        yield command


class Host:
    """Runs containers as Docker would, on one volume and in a network of their own."""

    def __init__(self, buildah, work, network):
        self.buildah, self.work = buildah, work
        self.in_network = ["nsenter", f"--target={network}", "--net"]
        self.volume, self.scripts = work / "volume", work / "scripts"
        self.data = self.volume / "18/docker"
        self.log = work / "server.log"
        for directory, mode in ((self.volume, 0o1777), (self.scripts, 0o755)):
            directory.mkdir()
            directory.chmod(mode)

    def config(self, image):
        return json.loads(run(*self.buildah, "inspect", "--type=image", image))["OCIv1"]["config"]

    def command(self, image, *arguments, options=(), **variables):
        config = self.config(image)
        options = [
            *options,
            *(f"--env={name}={value}" for name, value in variables.items()),
            f"--volume={self.volume}:/var/lib/postgresql",
            f"--volume={self.scripts}:/docker-entrypoint-initdb.d",
        ]
        container = run(*self.buildah, "from", "--pull-never", image)
        # buildah 1.28 sometimes mounts an empty volume for the image's own, in place of ours.
        run(*self.buildah, "config", "--volume=/var/lib/postgresql-", container)
        words = [*config["Entrypoint"], *(arguments or config["Cmd"])]
        return [
            *self.in_network,
            *self.buildah,
            "run",
            "--network=host",
            *options,
            container,
            *words,
        ]

    def refusal(self, *arguments, **options):
        command = self.command(IMAGE, *arguments, **options)
        limited = ["timeout", str(TIMEOUT_S), *command]
        done = subprocess.run(limited, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        assert done.returncode != 0, done.stderr
        return done.stderr

    def sql(self, query, login):
        return run(*self.command(STOCK, "psql", f"host={ADDRESS} {login}", "-XAtqc", query))

    def first_process(self):
        """The server, if it has become the first process of its container."""
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                status = dict(line.split(":", 1) for line in (process / "status").open())
                first = status["NSpid"].split()[1:] == ["1"] and "postgres" in status["Name"]
                if first and (process / "cwd").samefile(self.data):
                    return int(process.name)
        return None

    @contextmanager
    def server(self, image, *arguments, stop=None, **options):
        def ready():
            assert container.poll() is None
            state = self.data / "postmaster.pid"
            if not self.first_process():
                return False
            with suppress(FileNotFoundError):
                return "ready" in state.read_text() and state.stat().st_mtime_ns > began

        stop = stop or signal.Signals[self.config(image)["StopSignal"]]
        command = self.command(image, *arguments, **options)
        with self.log.open("w") as log:
            began = self.log.stat().st_mtime_ns
            container = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            wait_until(ready, "the server is ready")
            yield
            os.kill(self.first_process(), stop)
            assert (container.wait() == 0) == (stop != signal.SIGKILL)
        finally:
            container.terminate()
            container.wait()


@pytest.fixture
def host(buildah, work):
    script = f"ip link set lo up; ip address add {ADDRESS} dev lo; echo ready; read -r _"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["unshare", "--net", "sh", "-ec", script], **pipes) as network:
        assert network.stdout.readline() == b"ready\n"
        yield Host(buildah, work, network.pid)


def test_a_first_start_follows_the_variables_and_runs_the_scripts_once(host):
    user, database = "the owner", 'a "db"; --'
    (host.scripts / "1.sql").write_text("CREATE TABLE steps AS SELECT 1 AS step;")
    (host.scripts / "2.sql.gz").write_bytes(gzip.compress(b"INSERT INTO steps VALUES (2);"))
    (host.scripts / "3.sh").write_text("docker_process_sql -c 'INSERT INTO steps VALUES (3)'")
    (host.scripts / "password.txt").write_text("secret\n")
    variables = {
        "POSTGRES_USER": user,
        "POSTGRES_DB": database,
        "POSTGRES_PASSWORD_FILE": "/docker-entrypoint-initdb.d/password.txt",
        "POSTGRES_INITDB_ARGS": "--no-sync --set 'cluster_name=two words'",
        "POSTGRES_INITDB_WALDIR": "/var/lib/postgresql/wal",
    }
    login = f"user='{user}' dbname='{database}' password="
    settings = "SELECT current_setting(unnest('{cluster_name,work_mem,application_name}'::text[]))"

    for _ in range(2):
        with host.server(IMAGE, "-c", "work_mem=7MB", "-c", "syslog_ident=it's", **variables):
            assert host.sql("TABLE steps", login + "secret") == "1\n2\n3"
            assert host.sql(settings, login + "secret") == "two words\n7MB\npsql"
            said = host.refusal("psql", f"host={ADDRESS} {login}wrong")
            assert "password authentication failed" in said
            assert b"POSTGRES_" not in Path(f"/proc/{host.first_process()}/environ").read_bytes()
        log = host.log.read_text()
        assert "walspeed: engine disk" in log and "fast shutdown" in log

    assert (host.data / "pg_wal").readlink() == Path("/var/lib/postgresql/wal")
    assert (host.data.stat().st_uid, host.data.stat().st_mode & 0o7777) == (999, 0o700)
    config = host.config(IMAGE)
    assert (set(config["Volumes"]), set(config["ExposedPorts"])) == (
        {"/var/lib/postgresql"},
        {"5432/tcp"},
    )


def test_a_first_start_survives_a_mistyped_option_and_takes_files_as_they_are_saved(host):
    password = """it's "$HOME" $(id) `id`"""
    for name, text in (("user", "\ufeffowner\r\n"), ("password", f"{password}\r\n\r\n")):
        (host.scripts / name).write_bytes(text.encode())
    (host.scripts / "1.sql.xz").write_bytes(lzma.compress(b"CREATE TABLE steps AS SELECT 1;"))
    (host.scripts / "2.sql").write_text("INSERT INTO steps VALUES (2);")
    run(*host.command(STOCK, "zstd", "--rm", "/docker-entrypoint-initdb.d/2.sql"))
    (host.scripts / "3.sh").write_text("#!/bin/sh\npsql -U owner -c 'INSERT INTO steps VALUES (3)'")
    (host.scripts / "3.sh").chmod(0o755)
    variables = {
        "POSTGRES_USER_FILE": "/docker-entrypoint-initdb.d/user",
        "POSTGRES_PASSWORD_FILE": "/docker-entrypoint-initdb.d/password",
        "POSTGRES_INITDB_ARGS": "--no-sync --auth-local=scram-sha-256",
    }

    said = host.refusal("-c", "prot=5433", **variables)
    assert 'unrecognized configuration parameter "prot"' in said
    assert not any(host.data.iterdir())

    with host.server(IMAGE, "-c", "port=5433", **variables):
        login = "port=5433 user=owner password='{}'".format(password.replace("'", r"\'"))
        assert host.sql("TABLE steps", login) == "1\n2\n3"


def test_any_user_may_run_it(host):
    options = ["--user=4321:4321"]
    with host.server(IMAGE, options=options, POSTGRES_HOST_AUTH_METHOD="trust"):
        query = "SELECT datcollate, pg_jit_available() FROM pg_database LIMIT 1"
        assert host.sql(query, "user=postgres") == "en_US.utf8|t"
    assert host.data.stat().st_uid == 4321


def test_no_cluster_is_made_without_a_password_or_beside_an_older_one(host):
    assert "set POSTGRES_PASSWORD" in host.refusal()
    assert "both set" in host.refusal(POSTGRES_PASSWORD="a", POSTGRES_PASSWORD_FILE="/b")

    (host.volume / "PG_VERSION").write_text("17\n")
    assert "one of PostgreSQL 17 in /var/lib/postgresql;" in host.refusal(POSTGRES_PASSWORD="a")
    assert not any(host.data.iterdir())
    assert "(PostgreSQL) 18." in run(*host.command(IMAGE, "--version"))


def test_a_volume_of_stocks_goes_to_walspeed_and_comes_back_after_a_kill(host):
    def follow(heading):
        """Runs the manual's one command that is given to the new image."""
        [line] = [
            line for line in manual.example("containers", heading).splitlines() if " run " in line
        ]
        before, _, after = (part.strip() for part in line.partition(" db "))
        options = [word for word in shlex.split(before) if word.startswith("--user")]
        return run(*host.command(IMAGE, *shlex.split(after.removesuffix("&&")), options=options))

    login = "user=postgres password=secret"
    version = "SELECT current_setting('walspeed.version', true)"
    with host.server(STOCK, POSTGRES_PASSWORD="secret"):
        assert host.sql(version, login) == ""
        # The WAL writer flushes this commit, and keeps the segment open for drain to notice.
        host.sql("SET synchronous_commit = off; CREATE TABLE kept AS SELECT 1", login)
        written = "SELECT sum(writes) > 0 FROM pg_stat_io WHERE backend_type = 'walwriter'"
        wait_until(lambda: host.sql(written, login) == "t", "the WAL writer has written")
        follow("Switching on")
        assert "a server is running" in host.refusal("gosu", "postgres", "pg_walspeed", "drain")

    ring = ["-c", "walspeed.ring_directory=/var/lib/postgresql/rings", "-cwalspeed.ring_size=16MB"]
    with host.server(IMAGE, *ring, stop=signal.SIGKILL):
        assert host.sql(version, login) != ""
        host.sql("INSERT INTO kept VALUES (2)", login)

    assert "Drained ring" in follow("Going back")
    with host.server(STOCK):
        assert (host.sql(version, login), host.sql("TABLE kept", login)) == ("", "1\n2")


def test_a_base_keeps_its_user_entry_point_command_and_stop_signal(host):
    own = ["--user=26:26", '--entrypoint=["env", "PGPORT=5440", "docker-entrypoint.sh"]']
    own += ['--cmd=["postgres", "-c", "work_mem=9MB"]', "--stop-signal=SIGTERM"]
    base, image = derive(host.buildah, STOCK, *own), "localhost/own"

    build(host.buildah, base, image)

    assert host.config(image) == host.config(base)
    with host.server(image, POSTGRES_HOST_AUTH_METHOD="trust"):
        assert host.sql("SHOW work_mem", "user=postgres port=5440") == "9MB"
    log = host.log.read_text()
    assert "walspeed: engine disk" in log and "smart shutdown" in log
    assert host.data.stat().st_uid == 26


@pytest.mark.parametrize("own", ["--user=26", '--entrypoint=["tini"]', '--cmd=["/serve"]'])
def test_a_base_with_any_of_those_is_given_nothing_but_must_have_postgresql(buildah, own):
    with pytest.raises(AssertionError, match="of its own, but lacks Debian's postgresql-18"):
        build(buildah, derive(buildah, "localhost/debian", own), "localhost/refused")
