"""Tiny real studies, with the check build as walspeed. Speeds are never asserted."""

import json
import os

import pytest

from bench.interruption import assert_sigterm_leaves_nothing
from walspeed_bench import cli
from walspeed_bench.common import media
from walspeed_bench.study import perf, sides
from walspeed_bench.study.parts import PARTS
from walspeed_harness import builds, simdisk
from walspeed_harness.cluster import make_server_dir, scratch_dir


@pytest.fixture
def directory():
    with scratch_dir() as scratch:
        yield make_server_dir(scratch / os.fsdecode(b'l\'\xc3\xa9t\xe9, "$a$ %p" <b>[/]'))


@pytest.fixture
def output(tmp_path):
    return tmp_path / "results"


def arguments(directory, output, *more):
    tiny = ["--quick", "--rounds=1", "--percent=1", "--rate=200", f"--dir={directory}"]
    check = f"--walspeed-bindir={builds.bindir('check')}"
    return ["study", *tiny, check, f"--output={output}", *more]


def parts_in(output):
    return {part["name"]: part for part in json.loads((output / "study.json").read_text())["parts"]}


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("--dir={directory}", "are on one file system"),
        ("--dir=/proc", "cannot write in /proc"),
        ("--pmem-dir=/dev/shm", "is not on persistent memory"),
        ("--stock-bindir={check}", "needs unpatched PostgreSQL"),
        ("--output=/proc/results", "cannot write results in /proc/results"),
    ],
)
def test_mistakes_are_found_before_anything_is_measured(mistake, message, work, output, capsys):
    mistake = mistake.format(directory=work, check=builds.bindir("check"))
    assert cli.main(arguments(work, output, "--part=preparing", mistake)) == 1
    assert message in capsys.readouterr().err
    assert not output.exists()
    assert list(work.iterdir()) == []


def test_parts_that_are_skipped_or_fail_do_not_lose_the_rest(directory, output, monkeypatch):
    monkeypatch.setenv("PATH", f"{directory.parent}:{os.environ['PATH']}")
    (directory.parent / "perf").write_text("#!/bin/sh\necho 'No permission' >&2; exit 1\n")
    (directory.parent / "perf").chmod(0o755)
    monkeypatch.setattr(media, "TMPFS", directory / "missing")
    # A side that only "curves" has cannot start, and goes first.
    monkeypatch.setitem(sides._SIDES, sides.UNLOGGED, (None, {"no_such_setting": 1}))
    monkeypatch.setattr("walspeed_bench.study.part.rotated", lambda items, _: items[::-1])

    chosen = ["--no-simulated", "--part=curves", "--part=cpu", "--part=preparing"]
    assert cli.main(arguments(directory, output, *chosen)) == 1

    parts = parts_in(output)
    assert [part["status"] for part in parts.values()] == ["failed", "skipped", "done"]
    assert "no_such_setting" in parts["curves"]["reason"]
    assert "No permission" in parts["cpu"]["reason"]
    assert "needs tmpfs" in parts["preparing"]["notes"][0]
    runs = {run["side"]: run for run in parts["preparing"]["runs"]}
    assert list(runs) == ["ring, first start", "ring, later start", "disk", "stock"]
    assert runs["disk"]["counters"]["segments_preallocated"] >= 1
    assert all(run["figures"]["startup_cpu_s"] > 0 for run in runs.values())
    assert (output / "report.html").read_text("utf-8").count("<svg") == 2
    assert list(directory.iterdir()) == []


def test_sigterm_leaves_only_the_parts_that_were_finished(directory, output):
    chosen = ["--no-simulated", "--part=preparing", "--part=lag", "--duration=1h"]
    assert_sigterm_leaves_nothing(arguments(directory, output, *chosen), directory, "*/standby-*")
    parts = parts_in(output)
    assert [part["status"] for part in parts.values()] == ["done", "interrupted"]
    assert parts["preparing"]["runs"]
    report = (output / "report.html").read_text("utf-8")
    assert report.count("<svg") == 2 and "Interrupted." in report


@pytest.mark.long
def test_every_part(directory, output):
    if reason := simdisk.unavailable_reason() or perf.unavailable_reason():
        pytest.skip(reason)
    assert cli.main(arguments(directory, output, "--duration=2s", "--svg")) == 0

    parts = parts_in(output)
    assert {name: part["status"] for name, part in parts.items()} == {p.name: "done" for p in PARTS}
    plots = [file.read_text("utf-8") for file in (output / "plots").iterdir()]
    assert len(plots) == 10
    assert all("EMULATED" in plot or "SIMULATED" in plot for plot in plots)
    for run in parts["timeline"]["runs"]:
        assert run["case"]["recycled"] or not run["figures"]["segments_recycled"]
    for run in parts["restart"]["runs"]:
        assert ("caught_up_s" in run["figures"]) == (run["side"] == "walspeed")
    ran = {(run["place"], run["case"]["method"]) for run in parts["sync"]["runs"]}
    assert ("sim1ms", "open_direct") in ran
    assert list(directory.iterdir()) == []
