"""Where scripts/install-tools has put the programs that operators run beside walspeed."""

import shutil
from pathlib import Path

from walspeed_harness import builds


class Unavailable(Exception):
    """A program is not installed. The message says how to get it."""


def _installed(path: str, remedy: str) -> Path:
    found = builds.build_dir() / "tools" / path
    if not found.exists():
        raise Unavailable(f"there is no {found}: {remedy}")
    return found


def python_program(name: str) -> Path:
    """One of Patroni's or Barman's."""
    return _installed(f"python/bin/{name}", "`make deps-test` installs it")


def etcd() -> Path:
    try:
        return _installed("etcd/usr/bin/etcd", "run `make deps-test` on Debian, or install etcd")
    except Unavailable:
        if on_path := shutil.which("etcd"):
            return Path(on_path)
        raise


def prometheus_program(name: str) -> Path:
    """promtool, or Debian's name for postgres_exporter."""
    return _installed(f"prometheus/usr/bin/{name}", "`make deps-long` installs it on Debian")


def bindir(build: str) -> Path:
    """One of our builds, or conda-forge's "independent" PostgreSQL 18 or its "older" release."""
    if build not in ("independent", "older"):
        return builds.bindir(build)
    return _installed(f"{build}/bin", "`make deps-long` installs it if micromamba is on PATH")
