"""`scripts/test long` carries on where it stopped, in a project of a few toy tests."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TOYS = """
import pathlib, pytest

@pytest.fixture
def step(request):
    name = request.node.name
    with open("ran", "a") as ran:
        print(name, file=ran)
    yield
    assert not (name == "test_teardown" and pathlib.Path("broken").exists())

@pytest.mark.long
def test_NAME(step):
    assert not ("NAME" == "call" and pathlib.Path("broken").exists())

def test_short(step):
    pass
"""


@pytest.fixture
def run(tmp_path):
    """run(**variables): the exit status, the tests that ran, and the output."""
    for folder in ["src", "patches", "bench", "harness", "packaging", "examples"]:
        (tmp_path / folder).mkdir()
    (tmp_path / "build/install/check/bin").mkdir(parents=True)
    (tmp_path / "build/install/check/bin/postgres").touch()
    (tmp_path / "build/venv").symlink_to(sys.prefix)
    (tmp_path / "pytest.ini").write_text("[pytest]\ntestpaths = test\nmarkers = long\n")
    for file in ["scripts/test", "scripts/common.sh", "test/rigs/resume.py"]:
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / file, tmp_path / file)
    for part, name in [("one", "sound"), ("one", "call"), ("two", "teardown")]:
        (tmp_path / "test" / part).mkdir(exist_ok=True)
        (tmp_path / f"test/{part}/test_{name}.py").write_text(TOYS.replace("NAME", name))

    def run(workers=0, **variables):
        (tmp_path / "ran").write_text("")
        variables |= {
            "PATH": os.environ["PATH"],
            "WALSPEED_BUILD_DIR": tmp_path / "build",
            "PYTEST_OPTIONS": f"--numprocesses={workers}",
        }
        command = [tmp_path / "scripts/test", "long"]
        done = subprocess.run(command, env=variables, capture_output=True, text=True)
        ran = sorted(name.removeprefix("test_") for name in (tmp_path / "ran").read_text().split())
        return done.returncode, ran, done.stdout + done.stderr

    return run


def test_only_what_has_not_passed_is_run_again(run, tmp_path):
    (tmp_path / "broken").touch()
    status, ran, output = run(workers=2)
    assert (status, ran) == (1, ["call", "sound", "teardown"])
    assert "2 of 3 are left: 1 in one, 1 in two" in output

    (tmp_path / "broken").unlink()
    status, ran, output = run(PART="two")
    assert (status, ran) == (0, ["teardown"])
    assert "1 of 3 are left: 1 in one" in output
    assert run(workers=2)[:2] == (0, ["call"])

    status, ran, output = run()
    assert (status, ran) == (0, [])
    assert "0 of 3 are left" in output
    assert run(RESUME="never")[:2] == (0, ["call", "sound", "teardown"])


def test_changed_code_starts_afresh_unless_told_to_go_on(run, tmp_path):
    assert run(PART="one")[:2] == (0, ["call", "sound"])
    (tmp_path / "src/new.c").touch()
    assert run(RESUME="always")[:2] == (0, ["teardown"])
    (tmp_path / "src/new.c").write_text("changed")
    assert run()[:2] == (0, ["call", "sound", "teardown"])


@pytest.mark.parametrize("variables", [{"PART": "three"}, {"PART": ".."}, {"RESUME": "yes"}])
def test_a_wrong_value_is_refused(run, variables):
    status, ran, output = run(**variables)
    assert (status, ran) == (1, [])
    assert f"{next(iter(variables))} must" in output
