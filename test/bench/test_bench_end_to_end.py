"""Very short real runs, with the check build as walspeed. Speeds are never asserted."""

import json

import pytest

from bench.interruption import assert_sigterm_leaves_nothing
from walspeed_bench import cli
from walspeed_harness import builds, simdisk
from walspeed_harness.cluster import make_server_dir, scratch_dir


@pytest.fixture
def directory():
    with scratch_dir() as scratch:
        yield make_server_dir(scratch / 'l\'été, "a b"')


def arguments(directory, *more):
    short = ["--rounds=1", "--seconds=1", f"--dir={directory}"]
    return ["commit", *short, f"--walspeed-bindir={builds.bindir('check')}", *more]


def test_json_report(directory, capsys, monkeypatch):
    monkeypatch.setattr(simdisk, "unavailable_reason", lambda: "no FUSE")
    chosen = ["--case=inserts/[sd]*/4", "--case=memory", "--set=walspeed.padding=off"]
    assert cli.main(arguments(directory, "--json", *chosen)) == 0

    out, err = capsys.readouterr()
    report = json.loads(out)
    assert report["schema_version"] == 1
    assert report["hardware"]["cores"] >= 1
    assert report["walspeed_settings"] == {"walspeed.padding": "off"}
    skipped, load, memory = report["cases"]
    assert skipped == {"kind": "skipped", "name": "inserts/sim1ms/4", "reason": "no FUSE"}
    assert memory["walspeed_mb"] >= memory["stock_mb"] > 128

    stock, walspeed = load["runs"]
    ratio = walspeed["tps"] / stock["tps"]
    assert load["default"] == {
        "against": "stock",
        "unit": "commits/s",
        "stock": stock["tps"],
        "walspeed": walspeed["tps"],
        "ratio": {"median": ratio, "min": ratio, "max": ratio},
        "goal": {"relation": ">=", "bound": 1.15},
        "met": ratio >= 1.15,
        "interval": None,
    }
    assert load["wal_per_commit"]["stock"] >= 100  # an insert and a commit record
    assert load["usage_per_commit"]["cpu_us"]["stock"] > 0
    assert stock["counters"] is None
    assert walspeed["counters"]["engine"] == "disk"
    assert walspeed["counters"]["writes"] > 0
    assert walspeed["counters"]["padding_records"] == 0
    assert "[2/2]" in err
    assert list(directory.iterdir()) == []


def test_table_with_a_synchronous_standby(directory, capsys):
    assert cli.main(arguments(directory, "--case=standby-sync/disk")) == 0
    out = capsys.readouterr().out
    assert out.count("standby-sync/disk/8") == 4  # counters, WAL, usage and speed


def test_swapped_builds_are_refused(directory, capsys):
    swapped = f"--stock-bindir={builds.bindir('check')}"
    assert cli.main(arguments(directory, "--case=inserts/disk/1", swapped)) == 1
    assert "needs unpatched PostgreSQL" in capsys.readouterr().err


def test_sigterm_leaves_no_server_and_no_files(directory):
    chosen = arguments(directory, "--case=inserts/disk/1", "--seconds=30")
    assert_sigterm_leaves_nothing(chosen, directory, "*/primary")
