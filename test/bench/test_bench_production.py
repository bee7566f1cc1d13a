"""The cases with caps, readers of WAL and slow spells. No time is bounded from above."""

import json
import time
from dataclasses import replace

import pytest

from walspeed_bench.commit import cases, conditions, runs
from walspeed_bench.common import background, sysbench
from walspeed_bench.common.errors import BenchError
from walspeed_harness import simdisk


@pytest.fixture
def bench(commit_bench):
    return lambda *more: json.loads(commit_bench("--json", *more))["cases"]


@pytest.fixture
def simulated():
    if reason := simdisk.unavailable_reason():
        pytest.skip(reason)


@pytest.mark.parametrize(
    ("flags", "noise", "rounds"),
    [
        ([], 1.01, 5),
        ([], 1.1, 9),
        ([], 2, 15),
        (["--precision=50"], 2, 6),
        (["--rounds=3"], 2, 3),
        (["--max-rounds=3"], 2, 3),
        (["--rounds=1", "--max-rounds=4"], 1, 2),
    ],
)
def test_rounds_are_added_until_the_interval_is_narrow(bench, monkeypatch, flags, noise, rounds):
    def run(testbed, case, side, number, seconds):
        value = noise if side.engine and number % 2 else 1
        return runs.Run(side.name, number, value, 1, value, 1, 1, 1, 1, None)

    monkeypatch.setattr(runs, "prepare", lambda *_: None)
    monkeypatch.setattr(runs, "run", run)
    [result] = bench("--case=inserts/disk/4", *flags)
    assert result["rounds"] == rounds
    assert len(result["runs"]) == 2 * rounds


def test_a_case_is_skipped_without_sysbench(bench, monkeypatch):
    monkeypatch.setattr(sysbench, "unavailable_reason", lambda: "no sysbench")
    found = bench("--case=logical", "--case=neighbour")
    assert [result["reason"] for result in found] == ["no sysbench"] * 2


def test_a_program_that_quits_beside_a_run_is_an_error(tmp_path):
    command = ["sh", "-c", "echo broken; exit 3"]
    with (
        pytest.raises(BenchError, match="status 3:\nbroken"),
        background.running("it", command, tmp_path) as process,
    ):
        process.wait()


def test_sysbench_with_an_archiver_and_logical_decoding(bench, simulated, monkeypatch):
    # A fixed amount of work reaches the segment's end however slow the machine is.
    [case] = cases.select(["logical"])
    workload = replace(case.workload, transactions=lambda _: 1600)
    monkeypatch.setattr(cases, "CASES", [replace(case, workload=workload)])
    [result] = bench("--rounds=1")
    for run in result["runs"]:
        assert (run["transactions"], run["archived"]) == (1600, 1)
        assert run["usage"]["bytes_written"] >= run["wal_bytes"] / 2
    assert result["writes_per_commit"]["stock"] > 0


@pytest.mark.long
def test_a_volume_caps_both_sides(bench, simulated):
    neighbour, archive, stream = bench("--rounds=1", "--case=neighbour", "--case=*/mbps30")
    for run in neighbour["runs"]:
        assert 0 < run["value"] < 1.1 * conditions.IOPS_3000.iops
        assert run["usage"]["bytes_read"] > 0
    assert neighbour["commits"]["stock"] == neighbour["runs"][0]["tps"]
    for run in archive["runs"] + stream["runs"]:
        assert run["wal_bytes"] > 30 << 20
        assert run["value"] > 0.9
    assert [run["archived"] for run in archive["runs"]] == [2, 2]


@pytest.mark.long
def test_sysbench_at_a_fixed_rate(bench, simulated):
    for result in bench("--rounds=1", "--case=rate-*"):
        for run in result["runs"]:
            assert run["value"] == run["mean_latency_ms"] > 1  # the disk's own latency
            assert run["tps"] < 2000


@pytest.mark.long
def test_slow_spells_strike_both_sides(bench, simulated, monkeypatch):
    taken_ms = {upset: [] for upset in conditions.Upset}
    start_upset = conditions.start_upset

    def timed(*arguments):
        start = time.monotonic()
        start_upset(*arguments)
        taken_ms[arguments[-1]].append(1000 * (time.monotonic() - start))

    monkeypatch.setattr(conditions, "start_upset", timed)
    _, stall = bench("--rounds=1", "--case=busy-start", "--case=stall")
    assert [run["transactions"] for run in stall["runs"]] == [200, 200]
    assert [ms >= conditions.STALL_MS for ms in taken_ms[conditions.Upset.STALL]] == [True, True]
    assert len(taken_ms[conditions.Upset.BUSY_START]) == 2


@pytest.mark.parametrize("case", ["distant", pytest.param("quorum", marks=pytest.mark.long)])
def test_commits_wait_for_standbys_on_disks_of_their_own(bench, simulated, case):
    [result] = bench(f"--case=sync/{case}", "--rounds=1")
    stock, walspeed = sorted(result["runs"], key=lambda run: run["side"])
    assert stock["transactions"] > 0
    assert walspeed["counters"]["standby_waits"] > 0
