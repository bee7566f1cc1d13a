"""Tiny real runs, with the check build as walspeed. Speeds are never asserted."""

import json
import re

import pytest

from bench.interruption import assert_sigterm_leaves_nothing
from walspeed_bench import cli
from walspeed_bench.common import readers
from walspeed_bench.replay import clients, production
from walspeed_bench.replay.cases import CASES
from walspeed_harness import builds, simdisk, snapshot
from walspeed_harness.cluster import make_server_dir, scratch_dir


@pytest.fixture
def directory():
    with scratch_dir() as scratch:
        yield make_server_dir(scratch / 'l\'été, "a %p"')


def arguments(directory, *more):
    short = ["--rounds=1", "--seconds=1", "--percent=1", "--rate=100", f"--dir={directory}"]
    check = f"--walspeed-bindir={builds.bindir('check')}"
    return ["replay", *short, "--first-seconds=1", check, *more]


def test_json_report(directory, capsys, monkeypatch):
    monkeypatch.setattr(simdisk, "unavailable_reason", lambda: "no FUSE")
    assert cli.main(arguments(directory, "--json", "--case=cold", "--case=bulk")) == 0

    report = json.loads(capsys.readouterr().out)
    assert (report["benchmark"], report["percent"]) == ("replay", 1)
    skipped, bulk = report["cases"]
    assert skipped == {"kind": "skipped", "name": "cold", "reason": "no FUSE"}
    stock, tuned, walspeed, serial = bulk["runs"]
    speedup = min(stock["seconds"], tuned["seconds"]) / walspeed["seconds"]
    assert bulk["speedup"] == {"median": speedup, "min": speedup, "max": speedup}
    assert stock["counters"] is None
    assert walspeed["counters"]["records"] > 10_000  # one for each row of the INSERT
    assert [run["counters"]["restart"] for run in (walspeed, serial)] == ["instant", "serial"]
    assert [run["caught_up_seconds"] is None for run in bulk["runs"]] == [True, True, False, True]
    assert all(0 < run["seconds"] < run["first_commit_seconds"] for run in bulk["runs"])
    assert bulk["milestones"][-1]["ratio"]["median"] == (
        serial["first_commit_seconds"] / walspeed["first_commit_seconds"]
    )
    assert list(directory.iterdir()) == []


def test_the_tables_show_the_first_seconds_and_the_catch_up(directory, capsys):
    assert cli.main(arguments(directory, "--case=first-minute")) == 0
    out = capsys.readouterr().out
    assert re.search(r"^first-minute +commits +[\d,]+ +[\d,]+ +at worst [\d.]+ ", out, re.M)
    assert re.search(r"^The catch-up.*^first-minute +\d+\.\d\d ", out, re.M | re.S)
    assert "restart=instant" in out


def test_a_commit_that_was_acknowledged_and_is_missing_fails_the_run(
    directory, capsys, monkeypatch
):
    run = clients.run

    def lose_one(cluster, *more):
        timeline = run(cluster, *more)
        cluster.sql("DELETE FROM bulk WHERE number = (SELECT min(number) FROM bulk)")
        return timeline

    monkeypatch.setattr(clients, "run", lose_one)
    assert cli.main(arguments(directory, "--case=bulk")) == 1
    said = re.search(r"stock acknowledged (\d+) .* its files have (\d+)", capsys.readouterr().err)
    assert int(said[1]) == int(said[2]) + 1


def test_a_client_that_fails_ends_the_run(directory, capsys, monkeypatch):
    run = clients.run

    def without_table(cluster, *more):
        cluster.sql("DROP TABLE bulk")
        return run(cluster, *more)

    monkeypatch.setattr(clients, "run", without_table)
    assert cli.main(arguments(directory, "--case=bulk")) == 1
    assert 'relation "bulk" does not exist' in capsys.readouterr().err
    assert list(directory.iterdir()) == []


def test_a_primary_with_followers_restarts_instantly(directory, capsys):
    assert cli.main(arguments(directory, "--json", "--case=production")) == 0
    [case] = json.loads(capsys.readouterr().out)["cases"]
    assert [run["side"] for run in case["runs"]] == ["stock", "tuned", "walspeed"]
    assert case["runs"][-1]["counters"]["restart"] == "instant"
    assert list(directory.iterdir()) == []


@pytest.mark.long
@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ({"synchronous_commit": "local"}, "commits did not wait for the standby"),
        ({"synchronous_standby_names": ""}, "commits did not wait for the standby"),
        ({"archive_command": ""}, "the backlog was not archived"),
    ],
)
def test_a_follower_that_is_left_out_fails_the_run(setting, said, directory, capsys, monkeypatch):
    monkeypatch.setattr(production, "SETTINGS", production.SETTINGS | setting)
    if "archive_command" in setting:
        monkeypatch.setattr(readers, "TIMEOUT_S", 0)
    assert cli.main(arguments(directory, "--case=production")) == 1
    assert said in capsys.readouterr().err


@pytest.mark.long
def test_a_consumer_that_misses_the_new_commits_fails_the_run(directory, capsys, monkeypatch):
    run = clients.run

    def unpublished(cluster, *more):
        cluster.sql("ALTER PUBLICATION everything SET (publish = 'update')")
        readers.catch_up(cluster, [readers.Reader.ARCHIVER])
        monkeypatch.setattr(readers, "TIMEOUT_S", 2)
        return run(cluster, *more)

    monkeypatch.setattr(clients, "run", unpublished)
    assert cli.main(arguments(directory, "--case=production")) == 1
    assert "the logical consumer received" in capsys.readouterr().err


def test_a_kept_directory_is_reused_and_a_recovery_that_loses_data_fails(directory, capsys):
    chosen = arguments(directory, "--case=bulk", f"--keep={directory / 'kept'}")
    assert cli.main([*chosen, "--prepare"]) == 0
    wal = directory / "kept" / "bulk-1" / "data" / "pg_wal"
    segment = wal / snapshot.segments(wal)[-1]
    contents = segment.read_bytes()
    end = len(contents.rstrip(b"\0"))
    segment.write_bytes(contents[: end - 1000].ljust(len(contents), b"\0"))

    assert cli.main(chosen) == 1
    assert 'stock did not recover the data of "bulk"' in capsys.readouterr().err


def test_a_strange_directory_is_neither_used_nor_removed(directory, capsys):
    (directory / "bulk-1").mkdir()
    assert cli.main(arguments(directory, "--case=bulk", f"--keep={directory}")) == 1
    assert "is not a prepared workload" in capsys.readouterr().err
    assert (directory / "bulk-1").exists()


def test_sigterm_during_preparation_leaves_no_server_and_no_files(directory):
    chosen = arguments(directory, "--case=files", "--percent=100", f"--keep={directory}")
    assert_sigterm_leaves_nothing(chosen, directory, "*/walspeed-*")


@pytest.mark.long
@pytest.mark.parametrize("name", [case.name for case in CASES])
def test_every_case_recovers_its_data(name, directory, capsys):
    if name.startswith(("cold", "standby")) and (reason := simdisk.unavailable_reason()):
        pytest.skip(reason)
    size = ["--percent=30"] if name == "archive" else []  # for more than two segments
    assert cli.main(arguments(directory, f"--case={name}", *size)) == 0
    out = capsys.readouterr().out
    assert f"\n{name} " in out
    assert "skipped" not in out
    assert ("of walspeed's replay was serial" in out) == (name == "parallel")
