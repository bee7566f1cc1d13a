"""Running `pg_walspeed check`, and building libraries for it to judge."""

import json
import subprocess
from pathlib import Path

from walspeed_harness import builds
from walspeed_harness.cluster import as_server_user

GO, ERROR, BLOCKED = 0, 1, 5
CONNECT = ("-d", "postgres")


def run(cluster, *arguments, wrap=as_server_user, program=None, env=None):
    """Without -D among the arguments, PGDATA names the cluster."""
    command = [program or builds.bindir("check") / "pg_walspeed", "check", *arguments]
    return subprocess.run(
        wrap(*command),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        cwd="/",
        env=cluster.environment() | (env or {}),
        check=False,
    )


def check(cluster, *arguments, **options):
    """The JSON report, which must agree with the exit status."""
    done = run(cluster, "--json", *arguments, **options)
    assert done.returncode in (GO, BLOCKED), done.stderr
    assert done.stderr == ""
    report = json.loads(done.stdout)
    assert report["ok"] == (done.returncode == GO) == (findings(report, "blocker") == [])
    assert all(finding["remedy"].endswith(".") for finding in report["findings"])
    return report


def refusal(cluster, *arguments, **options):
    """What a check that could not be made has said."""
    done = run(cluster, *arguments, **options)
    assert (done.returncode, done.stdout) == (ERROR, ""), done.stdout + done.stderr
    assert "pg_walspeed: hint: " in done.stderr
    return done.stderr


def findings(report, severity, kind=None):
    chosen = (each for each in report["findings"] if each["severity"] == severity)
    return [each for each in chosen if kind in (None, each["kind"])]


def the(report, severity, words):
    """The one finding whose message has these words."""
    found = [each for each in findings(report, severity) if words in each["message"]]
    assert len(found) == 1, json.dumps(report, indent=2)
    return found[0]


def compile_library(source, target, *options):
    pg_config = builds.bindir("stock") / "pg_config"
    headers = subprocess.check_output([pg_config, "--includedir-server"], text=True).strip()
    source = Path(__file__).with_name(source)
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-I", headers, *options, "-o", target, source], check=True
    )
    target.chmod(0o755)
    return target


def module(target, init=""):
    """A library for PostgreSQL whose _PG_init() runs this C."""
    return compile_library("module.c", target, "-D_GNU_SOURCE", f"-DINIT={init}")
