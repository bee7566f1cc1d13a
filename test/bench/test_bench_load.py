"""`walspeed-bench load`: its verdicts, and a very short real run. Speeds are never asserted."""

import json

import pytest

from walspeed_bench import cli
from walspeed_bench.common import pgbench
from walspeed_bench.load import cases, results
from walspeed_bench.load.results import BulkRun
from walspeed_harness import builds, simdisk


def arguments(work, *more):
    return [
        "load",
        "--rounds=1",
        f"--dir={work}",
        f"--walspeed-bindir={builds.bindir('check')}",
        *more,
    ]


def test_walspeed_is_judged_against_the_better_branch():
    [case] = cases.select(["tables/disk/100x1.5MB"])
    rates = {"walspeed": [9, 12, 11], "stock": [6, 8, 11], "always-wal": [20, 8, 9]}
    rates["always-sync"] = [10, 12, 13]
    runs = [
        BulkRun(side, number, rate, 1, 1, 1, 0, None)
        for side, values in rates.items()
        for number, rate in enumerate(values)
    ]
    found = results.judge(case, runs).comparisons
    assert [(c.against, c.ratio.median, c.met) for c in found] == [
        ("stock", 1.5, True),
        ("always-sync", 0.9, False),
    ]


@pytest.mark.parametrize(("count", "expected_ms"), [(1, 1), (100, 99), (1000, 990)])
def test_p99(count, expected_ms):
    lines = [f"0 {number} {number * 1000} 0 0 0" for number in range(count, 0, -1)]
    assert pgbench.p99_latency_ms(lines) == expected_ms


def test_list_names_every_case(capsys):
    assert cli.main(["load", "--list"]) == 0
    out = capsys.readouterr().out
    assert all(case.name in out for case in cases.CASES)


def test_the_stock_engine_is_refused(work, capsys):
    assert cli.main(arguments(work, "--case=truncate/disk", "--set=walspeed.engine=stock")) == 1
    assert "PostgreSQL's own path" in capsys.readouterr().err


@pytest.mark.long
def test_json_report(work, capsys, monkeypatch):
    monkeypatch.setattr(simdisk, "unavailable_reason", lambda: "no FUSE")
    assert cli.main(arguments(work, "--json", "--case=tables/*/1x4MB")) == 0
    measured, skipped = json.loads(capsys.readouterr().out)["cases"]
    assert skipped == {"kind": "skipped", "name": "tables/sim1ms/1x4MB", "reason": "no FUSE"}

    runs = {run["side"]: run for run in measured["runs"]}
    loaded = runs["walspeed"]["loads"] * 4 << 20
    assert runs["always-wal"]["wal_bytes"] > loaded > 10 * runs["always-sync"]["wal_bytes"]
    counters = runs["walspeed"]["counters"]
    assert counters["skip_logged_bytes"] + counters["skip_synced_bytes"] >= loaded
    assert list(work.iterdir()) == []


@pytest.mark.long
def test_tables_of_the_other_kinds_of_case(work, capsys):
    assert cli.main(arguments(work, "--case=truncate/disk", "--case=beside/disk")) == 0
    out = capsys.readouterr().out
    assert "walspeed-128MB" in out and "ms p99" in out
