"""What a new user does with an installation, by its own programs alone."""

import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

from walspeed_harness.cluster import as_server_user

ROOT = Path(__file__).parents[2]

EXTENSION = {
    "Makefile": "MODULES = twice\nPGXS := $(shell pg_config --pgxs)\ninclude $(PGXS)\n",
    "twice.c": """#include "postgres.h"
#include "fmgr.h"
PG_MODULE_MAGIC;
PG_FUNCTION_INFO_V1(twice);
Datum twice(PG_FUNCTION_ARGS) { PG_RETURN_INT32(2 * PG_GETARG_INT32(0)); }
""",
}


def run(*command, **options):
    """Returns the standard output of a command that must succeed."""
    defaults = {"cwd": "/", "stdin": subprocess.DEVNULL}
    done = subprocess.run(command, capture_output=True, text=True, **defaults | options)
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout.strip()


def make(*arguments, **variables):
    """Runs make as if from a shell. A variable that is None is unset."""
    environment = os.environ | {"MAKEFLAGS": None, "MAKELEVEL": None} | variables
    environment = {name: value for name, value in environment.items() if value is not None}
    return run("make", "--no-print-directory", *arguments, env=environment)


class Session:
    """An unprivileged user in `home`, with `prefix`/bin first on the path. `host` runs commands."""

    def __init__(self, prefix, home, host=run):
        self.prefix, self.home, self.host = prefix, home, host

    def __call__(self, *command):
        variables = {
            "PATH": f"{self.prefix}/bin:/usr/bin:/bin",
            "PGDATA": self.home / "data",
            "PGHOST": self.home,
            "PGDATABASE": "postgres",
        }
        settings = (f"{name}={value}" for name, value in variables.items())
        return self.host(*as_server_user("env", "-i", "-C", self.home, *settings, *command))

    def sql(self, query):
        return self("psql", "-XAtqc", query)

    @contextmanager
    def server(self):
        options = f"-h '' -k '{self.home}' -c walspeed.ring_directory=../rings"
        self("pg_ctl", "start", "--timeout=300", "--log=server.log", "-o", options)
        try:
            yield
        finally:
            self("pg_ctl", "stop", "--timeout=300")

    def try_everything(self):
        self("initdb", "--auth=trust", "--no-sync")
        self("sh", "-c", "echo 'walspeed.ring_size = 16MB' >>data/postgresql.conf")
        for name, text in EXTENSION.items():
            (self.home / name).write_text(text)
            (self.home / name).chmod(0o644)
        assert "ccache" not in self("make") + self("pg_config")
        install = ["env", f"PATH={self.prefix}/bin:/usr/bin:/bin", "make", "-C", self.home]
        self.host(*install, "install")
        assert f"{self.prefix}/lib/libpq.so.5" in self("ldd", self.prefix / "bin/pgbench")

        with self.server():
            self("pgbench", "--initialize")
            self("pgbench", "--client=4", "--transactions=50")
            assert self.sql("SELECT count(*) FROM pgbench_history") == "200"
            assert (
                self.sql("CREATE EXTENSION walspeed; SELECT engine FROM pg_stat_walspeed") == "ring"
            )
            assert self.sql("CREATE EXTENSION citext; SELECT 'A'::citext = 'a'") == "t"
            noon = "timestamptz '2020-01-01 12:00Z' AT TIME ZONE 'Asia/Tokyo'"
            assert self.sql(f"SELECT {noon}") == "2020-01-01 21:00:00"
            keytab = f"FILE:{self('pg_config', '--sysconfdir')}/krb5.keytab"
            assert self.sql("SHOW krb_server_keyfile") == keytab
            self.sql("CREATE FUNCTION twice(int) RETURNS int LANGUAGE C AS '$libdir/twice'")
            assert self.sql("SELECT twice(21)") == "42"
        self.host(*install, "uninstall")
        assert "state: clear" in self("pg_walspeed", "status")
