"""The drop-in package, on Debian's real postgresql-18, by the commands of docs/debian.md."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from install import roots, systemd
from install.session import ROOT, run
from rigs import manual
from support.servers import wait_until

pytestmark = pytest.mark.long

NAME = "walspeed-18-dropin"
SERVER = "/usr/lib/postgresql/18/bin/postgres"
DATA = "/var/lib/postgresql/18/main"
LOG = "/var/log/postgresql/postgresql-18-main.log"
PACKAGES = [
    *("postgresql-18-jit", "postgresql-plpython3-18", "postgresql-18-pgvector", "pgbackrest"),
    *("patroni", "python3-etcd", "etcd-server", "slapd", "libpmem1", "sudo", "apt-utils"),
    "systemd",
]


class Machine(roots.Root):
    def follow(self, heading):
        return self.shell("cd /walspeed\n" + manual.example("debian", heading))

    def postgres(self, *command):
        return self("runuser", "-u", "postgres", "--", *command)

    def sql(self, query, *options):
        return self.postgres("psql", "-XAtq", "-vON_ERROR_STOP=1", *options, "-c", query)

    def answers(self, query):
        command = self.command("runuser", "-u", "postgres", "--", "psql", "-XAtqc", query)
        return subprocess.run(command, capture_output=True, text=True).stdout.strip() == "t"

    def serves_walspeed(self, *options):
        return self.sql("SELECT current_setting('walspeed.version', true)", *options) != ""

    def cluster(self, *action):
        self("pg_ctlcluster", "18", "main", *action)

    def configure(self, **settings):
        lines = "".join(f"{name} = '{value}'\n" for name, value in settings.items())
        self.write("/etc/postgresql/18/main/conf.d/test.conf", lines)

    def version_of(self, package):
        return self("dpkg-query", "--show", "--showformat=${Version}", package)

    def file(self, path):
        """Where this machine's programs see a file of that one."""
        return Path(f"/proc/{self.pid}/root{path}")


@pytest.fixture
def machine(dropin, work):
    """Debian's cluster 18/main, not started, and the package where the manual has it."""
    depends = run("dpkg-deb", "--field", dropin, "Depends")
    [version] = re.findall(r"postgresql-18 \(= (.*?)\)", depends)
    system = roots.bootstrap(roots.SUITE_WITH_18, f"postgresql-18={version}", *PACKAGES)
    mounts = [(Path(dropin).parent, "/walspeed/build/deb")]
    with roots.enter(system, work / "root", mounts) as root:
        root.write("/etc/apt/apt.conf.d/yes", 'APT::Get::Assume-Yes "true";')
        root("pg_dropcluster", "18", "main")
        root("pg_createcluster", "18", "main", "--", "--no-sync")
        yield Machine(root.pid)


@pytest.fixture
def booted(machine):
    """The same machine under systemd, where packages start and stop their services."""
    machine("rm", "/usr/sbin/policy-rc.d")
    with systemd.boot(machine) as pid:
        yield Machine(pid)


@pytest.fixture
def switched(machine):
    machine.cluster("start")
    machine.follow("Switching on")
    assert machine.serves_walspeed()
    return machine


DIRECTORY = """
include /etc/ldap/schema/core.schema
database ldif
directory /tmp
suffix dc=test
rootdn cn=app,dc=test
rootpw secret
"""
LDAP_LINE = 'hostssl all app 127.0.0.1/32 ldap ldapserver=127.0.0.1 ldapprefix="cn=" '
LDAP_LINE += 'ldapsuffix=",dc=test"'
SCHEMA = """
CREATE ROLE app LOGIN;
CREATE EXTENSION amcheck; CREATE EXTENSION dblink; CREATE EXTENSION pg_stat_statements;
CREATE EXTENSION plpython3u; CREATE EXTENSION postgres_fdw; CREATE EXTENSION vector;
CREATE TABLE words (word text COLLATE "de-x-icu" PRIMARY KEY, place vector(2));
CREATE INDEX ON words USING hnsw (place vector_l2_ops);
INSERT INTO words SELECT chr(n) || n, ARRAY[n, n % 7] FROM generate_series(65, 900) n;
CREATE FUNCTION shout(word text) RETURNS text LANGUAGE plpython3u AS 'return word.upper()';
CREATE SERVER here FOREIGN DATA WRAPPER postgres_fdw;
CREATE USER MAPPING FOR postgres SERVER here;
CREATE FOREIGN TABLE far (word text) SERVER here OPTIONS (table_name 'words');
"""
JIT = "SET jit_above_cost = 0; SET jit_inline_above_cost = 0; SET jit_optimize_above_cost = 0;"
SUM = "SELECT sum(length(word) * 3 + ascii(word)) FROM words"
QUESTIONS = [
    "SHOW server_version",
    "SELECT string_agg(word, ' ' ORDER BY word), bt_index_check('words_pkey', true) FROM words",
    JIT + SUM,
    "SELECT shout('straße')",
    "SET enable_seqscan = off; SELECT word FROM words ORDER BY place <-> '[70.1,0]' LIMIT 1",
    "SELECT count(*) > 0 FROM pg_stat_statements",
    "SELECT count(*) FROM far",
    "SELECT * FROM dblink('dbname=postgres', 'SELECT 42') AS t (n int)",
    "SELECT name, timestamptz '2027-01-15 12:00Z' AT TIME ZONE name FROM pg_timezone_names"
    " ORDER BY name",
    "SELECT name, boot_val FROM pg_settings WHERE name NOT LIKE 'walspeed.%' ORDER BY name",
    "SELECT * FROM pg_config WHERE name IN"
    " ('BINDIR', 'PKGLIBDIR', 'SHAREDIR', 'LOCALEDIR', 'SYSCONFDIR')",
]


def everything_answered_by(machine):
    def login(password):
        address = f"host=127.0.0.1 user=app password={password} dbname=postgres sslmode=require"
        return ["psql", address, "-XAtc", "SELECT system_user"]

    assert machine(*login("secret")) == "ldap:cn=app,dc=test"
    assert "LDAP authentication failed" in machine.refusal(*login("wrong"))
    [plan] = json.loads(machine.sql(f"{JIT} EXPLAIN (ANALYZE, FORMAT JSON) {SUM}"))
    assert plan["JIT"]["Functions"] > 0 and plan["JIT"]["Timing"]["Inlining"] > 0
    in_german = ["psql", "-c", "SET lc_messages = 'de_DE.UTF-8'", "-c", "SELECT 1 / 0"]
    assert "Division durch Null" in machine.refusal("sudo", "-u", "postgres", *in_german)
    return {question: machine.sql(question).splitlines() for question in QUESTIONS}


def test_a_cluster_gives_the_same_answers_before_after_and_back(machine):
    def files():
        return machine.shell("find /usr /etc/apt ! -type d | sort"), machine("cksum", SERVER)

    machine("localedef", "-i", "de_DE", "-f", "UTF-8", "de_DE.UTF-8")
    machine.write("/etc/ldap/test.conf", DIRECTORY)
    machine("slapd", "-f", "/etc/ldap/test.conf", "-h", "ldap://127.0.0.1")
    machine("sed", "-i", f"1i {LDAP_LINE}", "/etc/postgresql/18/main/pg_hba.conf")
    machine.configure(shared_preload_libraries="$libdir/pg_stat_statements")
    machine.cluster("start")
    machine.sql(SCHEMA)
    before, installed = everything_answered_by(machine), files()
    assert not machine.serves_walspeed()

    machine.follow("Switching on")
    assert machine.serves_walspeed()
    assert everything_answered_by(machine) == before
    assert machine.sql("CREATE EXTENSION walspeed; SELECT engine FROM pg_stat_walspeed") == "disk"
    shipped = {file.name for file in machine.file("/usr/share/postgresql/18/extension").iterdir()}
    assert {file.name for file in (ROOT / "src/extension").glob("*.sql")} <= shipped
    machine.sql("CREATE TABLE kept AS SELECT 42")

    machine.follow("Going back")
    assert not machine.serves_walspeed()
    assert everything_answered_by(machine) == before
    assert machine.sql("DROP EXTENSION walspeed; TABLE kept") == "42"
    machine("dpkg", "--purge", NAME)
    assert files() == installed


def test_the_server_has_all_that_debians_offers_to_libraries_and_tracers(machine):
    def inspect(*command):
        return [run(*command, machine.file(path)) for path in (SERVER, f"{SERVER}.stock")]

    def lacking(pattern, *command):
        ours, debians = (set(re.findall(pattern, text, re.M)) for text in inspect(*command))
        assert len(debians) > 10
        return debians - ours

    machine.shell("dpkg --install /walspeed/build/deb/*.deb")

    # Debian's also defines copies of a few variables of libxml2, which ours imports.
    imported = run("nm", "--dynamic", "--undefined-only", machine.file(SERVER)).split()
    assert lacking(r" (\w+)$", "nm", "--dynamic", "--defined-only") <= set(imported)
    assert lacking(r"Name: (\w+)", "readelf", "--notes") == set()
    for text in inspect("readelf", "--wide", "--dynamic", "--dyn-syms", "--segments"):
        for hardening in ("NOW PIE", "GNU_RELRO", "__stack_chk_fail", "__memcpy_chk"):
            assert hardening in text
        assert "RUNPATH" not in text


def test_removal_is_refused_until_the_server_is_stopped_and_its_ring_drained(switched):
    remove = ["apt-get", "remove", NAME]
    switched.configure(**{"walspeed.ring_directory": "../rings", "walspeed.ring_size": "16MB"})
    switched.cluster("restart")
    assert f"is serving the data directory {DATA}" in switched.refusal(*remove)
    as_in_docker = ["setpriv", "--bounding-set=-sys_ptrace", "--inh-caps=-sys_ptrace"]
    assert f"is serving the data directory {DATA}" in switched.refusal(*as_in_docker, *remove)

    switched.sql("CREATE TABLE kept AS SELECT 42")
    switched.cluster("stop", "--mode=immediate")
    said = switched.refusal(*remove)
    assert f"the ring of {DATA} holds commits" in said

    # The same holds for a directory that Debian's tools do not know.
    switched.shell(f"cp -a {DATA} /var/lib/postgresql/other")
    switched.shell(re.search("sudo -u .*", said)[0])
    assert "the ring of /var/lib/postgresql/other" in switched.refusal(*remove)
    switched("rm", "-r", "/var/lib/postgresql/other")

    switched(*remove)
    switched.cluster("start")
    assert (switched.serves_walspeed(), switched.sql("TABLE kept")) == (False, "42")


def test_removal_warns_of_an_unlisted_directory_that_crashed(switched):
    switched.cluster("stop")
    switched.shell(f"cp -a {DATA} /var/lib/postgresql/clean")
    switched.cluster("start")
    switched.cluster("stop", "--mode=immediate")
    switched.shell(f"cp -a {DATA} /var/lib/postgresql/crashed")

    said = switched.shell(f"dpkg --remove {NAME} 2>&1")
    assert re.findall(r"WARNING: (\S+)", said) == ["/var/lib/postgresql/crashed"]

    assert "pg_walspeed check" in switched.shell("dpkg --install /walspeed/build/deb/*.deb")
    switched.shell(re.search("sudo -u .*", said)[0])


def test_installation_on_an_older_postgresql_changes_nothing(machine):
    version, stock = machine.version_of("postgresql-18"), machine("cksum", SERVER)
    older = f"/^Package: postgresql-18$/,/^$/ s/^Version: .*/Version: {version}~1/"
    machine("sed", "-i", older, "/var/lib/dpkg/status")

    said = machine.refusal("sh", "-c", "dpkg --install /walspeed/build/deb/*.deb")

    assert f"conflicts with postgresql-18 (<< {version})" in said
    assert (machine("cksum", SERVER), machine("dpkg-divert", "--list", NAME)) == (stock, "")


def test_removal_leaves_a_running_stock_server_alone(machine):
    machine.cluster("start")
    started = machine.sql("SELECT pg_postmaster_start_time()")

    machine.shell(f"apt-get install /walspeed/build/deb/*.deb; apt-get remove {NAME}")

    assert machine.sql("SELECT pg_postmaster_start_time()") == started


# The same files as the next revision of Debian's, in a repository, and a walspeed to go with it.
OFFER_UPDATE = r"""
cd /updates
for package in postgresql-18_*.deb /walspeed/build/deb/*.deb; do
    dpkg-deb --raw-extract "$package" files
    sed -i -E "/^(Version|Conflicts):/ s/$1/$2/g; s/(postgresql-18 \(= )$1/\1$2/" \
        files/DEBIAN/control
    find files -name warn-if-held -exec sed -i -E "s/$1/$2/" {} +
    dpkg-deb -Znone --build files "new-${package##*/}"
    rm -r files
done
mkdir -p repository /next/build/deb
mv new-postgresql-18_* repository
mv new-walspeed-* /next/build/deb/walspeed-18-dropin_next.deb
apt-ftparchive packages repository >Packages
echo 'deb [trusted=yes] file:/updates ./' >/etc/apt/sources.list
"""


def switch_and_offer_update(machine):
    """Returns the installed version of postgresql-18, and the one on offer."""
    machine.cluster("start")
    machine.follow("Switching on")
    old = machine.version_of("postgresql-18")
    new = f"{old}.1"
    machine.online("apt-get", "update")
    download = f"mkdir /updates; cd /updates; apt-get download postgresql-18={old}"
    machine.online("sh", "-c", download)
    machine("bash", "-euc", OFFER_UPDATE, "bash", re.escape(old), new)
    return old, new


def test_an_update_of_debians_waits_aloud_for_a_walspeed_that_fits(booted):
    old, new = switch_and_offer_update(booted)
    # Like Patroni's, this server is not one that Debian's package stops for an update.
    booted.cluster("stop")
    booted.cluster("start", "--skip-systemctl-redirect")

    warning = f"WARNING: postgresql-18 {new} may fix security holes, and is held back"
    booted.write("/usr/bin/logger", '#!/bin/sh\necho "$*" >>/tmp/logged\n')
    assert warning in booted.shell("apt-get update 2>&1")
    logged = booted("cat", "/tmp/logged")
    assert "--tag walspeed" in logged and warning.removeprefix("WARNING: ") in logged
    assert "kept back" in booted("apt-get", "upgrade")
    for attempt, refusal in (
        ("dpkg --install /updates/repository/*.deb", "conflicts with postgresql-18"),
        ("apt-get install postgresql-18", "is serving"),
        ("apt-get install /next/build/deb/*.deb", "is serving"),
    ):
        assert refusal in booted.refusal("sh", "-c", attempt)
        assert booted.version_of("postgresql-18") == old and booted.serves_walspeed()

    booted.cluster("stop")
    for mismatch in ("/next/build/deb/*.deb", "/updates/repository/*.deb"):
        assert "conflicts with" in booted.refusal("sh", "-c", f"dpkg --install {mismatch}")
    booted.cluster("start")

    booted.shell("cd /next\n" + manual.example("debian", "Updates"))
    assert booted.version_of("postgresql-18") == new and booted.serves_walspeed()
    assert "WARNING" not in booted.shell("apt-get update 2>&1")

    downgrade = "dpkg --install /updates/postgresql-18_*.deb"
    assert f"conflicts with postgresql-18 (<< {new})" in booted.refusal("sh", "-c", downgrade)
    booted.cluster("restart")
    assert booted.version_of("postgresql-18") == new and booted.serves_walspeed()

    booted.follow("Going back")
    assert not booted.serves_walspeed()
    assert "/usr/lib/postgresql" not in booted("dpkg", "--verify", "postgresql-18")


def test_an_update_of_both_restarts_a_cluster_of_systemds_once_and_as_walspeed(booted):
    booted.configure(**{"walspeed.ring_directory": "../rings", "walspeed.ring_size": "16MB"})
    _, new = switch_and_offer_update(booted)
    booted.sql("CREATE TABLE kept AS SELECT 42")
    booted.shell(f": >{LOG}")

    booted.shell("apt-get update; apt-get install /next/build/deb/*.deb")

    wait_until(lambda: booted.answers("SELECT true"), "it answers")
    assert (booted.version_of("postgresql-18"), booted.sql("TABLE kept")) == (new, "42")
    log = booted("cat", LOG)
    assert log.count("starting PostgreSQL") == log.count("walspeed: version") == 1


def test_systemd_switches_with_a_restart_and_its_stop_drains_a_ring(booted):
    unit = "postgresql@18-main"
    booted.configure(**{"walspeed.ring_directory": "../rings", "walspeed.ring_size": "16MB"})
    booted("systemctl", "start", unit)
    booted.shell("apt-get install /walspeed/build/deb/*.deb")
    assert not booted.serves_walspeed()

    booted("systemctl", "restart", unit)

    assert booted.sql("CREATE EXTENSION walspeed; SELECT engine FROM pg_stat_walspeed") == "ring"
    postmaster = booted("head", "-1", f"{DATA}/postmaster.pid")
    assert booted("systemctl", "show", "--value", "--property=MainPID", unit) == postmaster
    booted.sql("CREATE TABLE kept AS SELECT 42")
    booted("systemctl", "stop", unit)
    assert "state: clear" in booted.postgres("pg_walspeed", "status", "-D", DATA)

    booted("apt-get", "remove", NAME)
    booted("systemctl", "start", unit)
    assert (booted.serves_walspeed(), booted.sql("TABLE kept")) == (False, "42")


def test_the_server_runs_in_the_foreground(switched):
    switched.cluster("stop")

    command = switched.command("pg_ctlcluster", "--foreground", "18", "main", "start")
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        try:
            wait_until(lambda: switched.answers("SELECT true"), "it answers")
            assert switched.serves_walspeed()
        finally:
            switched.cluster("stop")
    assert server.returncode == 0


def test_pg_upgradecluster_brings_a_cluster_of_17_to_walspeed(switched):
    switched.write("/etc/apt/sources.list.d/17.list", f"deb {roots.mirror()} trixie main")
    switched.online("apt-get", "update")
    switched.online("apt-get", "install", "--no-install-recommends", "postgresql-17")

    for port, method in (("5440", "dump"), ("5450", "upgrade")):
        switched("pg_createcluster", "--start", f"--port={port}", "17", method, "--", "--no-sync")
        # Not a table: the dump of one from Debian's 17.12 has an option that its 18.6 lacks.
        switched.sql("SELECT lo_from_bytea(42, 'kept')", f"--port={port}")
        switched("pg_upgradecluster", f"--method={method}", "17", method)
        assert switched.serves_walspeed(f"--port={port}")
        assert switched.sql("SELECT encode(lo_get(42), 'escape')", f"--port={port}") == "kept"


PATRONI = """
scope: test
name: only
restapi: {listen: "127.0.0.1:8008", connect_address: "member.test:8008"}
etcd3: {host: "127.0.0.1:2379"}
bootstrap: {dcs: {loop_wait: 1}}
postgresql:
  listen: 127.0.0.1:5432
  connect_address: member.test:5432
  bin_dir: /usr/lib/postgresql/18/bin
  data_dir: /var/lib/postgresql/patroni
  use_unix_socket: true
  authentication: {superuser: {username: postgres}, replication: {username: replicator}}
"""


def test_patroni_switches_with_a_restart(machine):
    machine.shell("echo 127.0.0.1 member.test >>/etc/hosts")
    machine.write("/etc/patroni.yml", PATRONI)
    for daemon in ("etcd --data-dir=/tmp/etcd", "patroni /etc/patroni.yml"):
        machine.postgres("sh", "-c", f"{daemon} >/tmp/{daemon.split()[0]}.log 2>&1 &")
    log = machine.file("/tmp/patroni.log")
    wait_until(
        lambda: log.exists() and "the leader with the lock" in log.read_text(), "Patroni leads"
    )
    machine.sql("CREATE TABLE kept AS SELECT 42")

    machine.shell("apt-get install /walspeed/build/deb/*.deb")
    machine("pg_walspeed", "check", "-D", "/var/lib/postgresql/patroni", "-d", "postgres")
    assert not machine.serves_walspeed()
    machine("patronictl", "--config-file=/etc/patroni.yml", "restart", "--force", "test")

    assert (machine.serves_walspeed(), machine.sql("TABLE kept")) == (True, "42")


PGBACKREST = f"""
[global]
repo1-path=/var/lib/pgbackrest
repo1-retention-full=1
start-fast=y
compress-type=lz4
[main]
pg1-path={DATA}
"""


@pytest.mark.parametrize("engine", ["disk", "ring"])
def test_pgbackrest_restores_to_a_point_in_time_under_either_server(switched, engine):
    def pgbackrest(*arguments):
        switched.postgres("pgbackrest", "--stanza=main", *arguments)

    def restore():
        target = ["--type=name", "--target=wanted", "--target-action=promote"]
        pgbackrest("restore", "--delta", "--target-timeline=current", *target)
        switched.cluster("start")
        wait_until(lambda: switched.answers("SELECT NOT pg_is_in_recovery()"), "it is promoted")
        assert switched.sql("SELECT count(*) FROM pgbench_history") == "400"
        switched.postgres("/usr/lib/postgresql/18/bin/pg_amcheck", "--install-missing")

    switched.write("/etc/pgbackrest.conf", PGBACKREST)
    settings = {"archive_mode": "on", "archive_command": "pgbackrest --stanza=main archive-push %p"}
    if engine == "ring":
        settings |= {"walspeed.ring_directory": "../rings", "walspeed.ring_size": "16MB"}
    switched.configure(**settings)
    switched.cluster("restart")
    assert f"walspeed: engine {engine}" in switched("cat", LOG)
    pgbackrest("stanza-create")
    switched.postgres("pgbench", "--initialize")
    pgbackrest("backup")
    switched.postgres("pgbench", "--client=4", "--transactions=100")
    switched.sql("SELECT pg_create_restore_point('wanted')")
    switched.sql("DROP TABLE pgbench_history")
    pgbackrest("check")

    switched.cluster("stop", "--mode=immediate")
    restore()

    switched.follow("Going back")
    switched.cluster("stop")
    restore()
    assert not switched.serves_walspeed()
