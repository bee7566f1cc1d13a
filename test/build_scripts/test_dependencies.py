"""Each make target installs what it needs and no more, in a checkout whose installers only log."""

import os
import platform
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.skipif(
    platform.freedesktop_os_release()["ID"] != "debian", reason="only Debian is set up by make"
)


def write_program(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


@pytest.fixture
def make(tmp_path):
    """make(target): the arguments of each installer and program that the target ran."""
    log, stubs = tmp_path / "log", tmp_path / "stubs"
    subprocess.run(["/usr/bin/python3", "-m", "venv", tmp_path / "build/venv"], check=True)
    scripts = "scripts/build", "scripts/install-tools", "scripts/test"
    for program in (*scripts, "bench/walspeed-bench", "build/venv/bin/pip", "stubs/apt-get"):
        write_program(tmp_path / program, f'echo "${{0##*/}}" "$@" >>"{log}"')
    write_program(stubs / "sudo", 'exec "$@"')
    write_program(stubs / "pkg-config", "exit 1")  # so every library seems to be missing
    scripts = "scripts/install-deps", "scripts/common.sh", "scripts/features.sh"
    for file in ["Makefile", "pyproject.toml", *scripts]:
        shutil.copy(ROOT / file, tmp_path / file)

    def run(*arguments):
        log.write_text("")
        path = f"{stubs}:{os.environ['PATH']}"
        variables = {"PATH": path, "WALSPEED_BUILD_DIR": tmp_path / "build"}
        subprocess.run(["make", *arguments], cwd=tmp_path, env=variables, check=True)
        ran = {}
        for program, *arguments in map(str.split, log.read_text().splitlines()):
            ran.setdefault(program, []).extend(arguments)
        return ran

    return run


def test_each_target_adds_only_what_it_needs(make, tmp_path):
    demo = make("demo")
    assert "install-tools" not in demo
    assert "libfuse3-dev" in demo["apt-get"]
    assert "libcmocka-dev" not in demo["apt-get"]
    assert demo["pip"] == ["install", "--editable", str(tmp_path)]
    assert (demo["build"], demo["walspeed-bench"]) == (["stock", "release"], ["demo"])

    everything = make("all")
    assert "install-tools" not in everything
    assert everything["pip"][-1] == f"{tmp_path}[study]"

    quick = make("test-quick")
    assert "install-tools" not in quick
    assert "libcmocka-dev" in quick["apt-get"]
    assert quick["pip"][-1] == f"{tmp_path}[dev]"
    assert (quick["build"], quick["test"]) == (["stock", "check"], ["unit", "quick"])

    tests = make("test")
    assert tests["install-tools"] == ["short"]
    assert (tests["build"], tests["test"]) == (["stock", "release", "check"], ["unit", "short"])

    assert "pip" not in make("demo")

    assert "libkrb5-dev" not in tests["apt-get"]
    install = make("install", "PREFIX=/nowhere", "MESON_OPTIONS=-Dpltcl=disabled")
    assert {"libkrb5-dev", "libsystemd-dev", "libxslt1-dev"} <= set(install["apt-get"])
    assert "tcl-dev" not in install["apt-get"]
    assert install["build"] == ["full", "/nowhere"]
