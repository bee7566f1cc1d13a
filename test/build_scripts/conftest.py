"""A copy of the checkout in which scripts may change things, with no way to download."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


class Checkout:
    def __init__(self, parent):
        self.root = parent / "a checkout"
        self.build = parent / "a build"
        self.cached = self.build / "postgresql.tar.bz2"
        self.pin = self.root / "patches/postgresql.sha256"
        self.mirror = parent / "mirror"
        self.commands = parent / "commands"
        for directory in (self.root, self.build, self.mirror, self.commands):
            directory.mkdir()
        for name in ("docs", "examples", "packaging", "patches", "scripts", "src"):
            shutil.copytree(ROOT / name, self.root / name)
        for name in ("CHANGELOG.md", "LICENSE", "Makefile", "README.md"):
            shutil.copy(ROOT / name, self.root)
        self.mock("apt-get", "exit 0")  # names no mirror of Debian
        self.mock(
            "curl",
            """while (($# > 1)); do [[ $1 != --output ]] || exec >"$2"; shift; done
            cat "$MIRROR/${1##*/}" """,
        )

    def mock(self, name, script):
        (self.commands / name).write_text(f"#!/bin/bash\n{script}\n")
        (self.commands / name).chmod(0o755)

    def run(self, *command, fails=False, **variables):
        """Returns all that the command said."""
        inherited = ("PG_TARBALL", "PG_RELEASE", "MESON_OPTIONS", "MAKE", "GIT_", "DEB")
        environment = {k: v for k, v in os.environ.items() if not k.startswith(inherited)} | {
            "WALSPEED_BUILD_DIR": self.build,
            "MIRROR": self.mirror,
            "PATH": f"{self.commands}:{os.environ['PATH']}",
            "LC_ALL": "C.UTF-8",
            **variables,
        }
        done = subprocess.run(
            command, cwd=self.root, env=environment, capture_output=True, encoding="utf-8"
        )
        assert (done.returncode != 0) == fails, done.stdout + done.stderr
        return done.stdout + done.stderr

    def git(self, directory, *arguments, **variables):
        identity = ["-c", "user.name=walspeed", "-c", "user.email=walspeed@example.invalid"]
        command = ["git", "-C", directory, *identity, *arguments]
        return self.run(*command, GIT_CONFIG_GLOBAL=os.devnull, **variables)


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path)
