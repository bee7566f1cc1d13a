"""From raw runs to verdicts."""

import random
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from walspeed_bench.commit import cases, results
from walspeed_bench.commit.runs import Run
from walspeed_bench.commit.usage import Usage
from walspeed_bench.common import counters, pgbench, sysbench
from walspeed_bench.common.errors import BenchError
from walspeed_bench.common.stats import Spread, paired_ratio, ratio_interval, rotated


def judge(name, values, wal_bytes=None):
    [case] = cases.select([name])
    runs = [
        Run(side, number, value, 10, value, 1.0, (wal_bytes or {}).get(side, 1000), 1, 1, None)
        for side, figures in values.items()
        for number, value in enumerate(figures)
    ]
    return results.judge_load(case, runs)


@settings(deadline=None, derandomize=True)
@given(st.integers(1, 8))
def test_each_side_takes_each_place_once(count):
    sides = list(range(count))
    orders = [rotated(sides, number) for number in range(count)]
    for line in (*orders, *zip(*orders, strict=True)):
        assert sorted(line) == sides


def test_ratio_is_the_median_of_ratios_not_the_ratio_of_medians():
    assert paired_ratio([20, 30, 400], [10, 60, 100]) == Spread(median=2, min=0.5, max=4)


@pytest.mark.parametrize("rounds", [2, 5, 12, 40])
def test_the_interval_holds_the_true_ratio_95_times_in_100(rounds):
    chance = random.Random(rounds)

    def holds():
        # A slow spell strikes both sides of a round, and must not widen the interval.
        spells = [chance.uniform(1, 2) for _ in range(rounds)]
        ours = [1.1 * spell * chance.lognormvariate(0, 0.1) for spell in spells]
        interval = ratio_interval(ours, spells)
        return interval.low <= 1.1 <= interval.high

    assert 935 <= sum(holds() for _ in range(1000)) <= 970


@pytest.mark.parametrize(("writes", "met"), [(20, True), (21, False)])
def test_device_writes_are_judged_per_commit(writes, met):
    [case] = cases.select(["write-only/iops3000"])
    stock = Run("stock", 0, 1, 10, 1, 1, 1, 1, 1, None, usage=Usage(5, 0, 0, 100))
    ours = replace(stock, side="walspeed", transactions=20, usage=Usage(writes, 0, 40, 100))
    result = results.judge_load(case, [stock, ours])
    assert result.writes_per_commit.met is met
    assert result.usage_per_commit["bytes_read"] == {"stock": 0, "walspeed": 2}
    assert result.usage_per_commit["cpu_us"] == {"stock": 10, "walspeed": 5}


def test_unreadable_sysbench_output_is_an_error():
    with pytest.raises(BenchError, match="sysbench printed no"):
        sysbench.parse_summary("    total number of events:   5\n")


@pytest.mark.parametrize(
    ("name", "walspeed", "met"),
    [
        ("inserts/disk/8", 115, True),
        ("inserts/disk/8", 114, False),
        ("growth/sim1ms/4", 25, True),
        ("growth/sim1ms/4", 26, False),
        ("rate/disk/16", 103, True),
        ("rate/disk/16", 104, False),
    ],
)
def test_throughput_must_be_high_and_latency_low(name, walspeed, met):
    assert judge(name, {"stock": [100], "walspeed": [walspeed]}).default.met is met


def test_best_commit_delay_is_the_one_with_the_best_median():
    result = judge(
        "inserts/sim1ms/4",
        {
            "stock": [100, 100, 100],
            "walspeed": [180, 180, 180],
            "commit_delay=100": [900, 110, 110],
            "commit_delay=300": [200, 200, 200],
        },
    )
    assert result.default.met
    best = result.best_commit_delay
    assert (best.against, best.ratio.median, best.met) == ("commit_delay=300", 0.9, False)


def test_wal_volume_is_judged_per_commit():
    result = judge("inserts/disk/8", {"stock": [1], "walspeed": [2]}, {"walspeed": 1400})
    wal = result.wal_per_commit
    assert (wal.stock, wal.walspeed, wal.met) == (100, 140, False)


@pytest.mark.parametrize(("walspeed_mb", "met"), [(166, True), (167, False)])
def test_memory_is_judged_by_the_difference(walspeed_mb, met):
    [case] = cases.select(["memory"])
    assert results.judge_memory(case, 150, walspeed_mb).met is met


def test_worst_latency_leaves_out_only_each_clients_first_transaction():
    log = ["0 1 90000 0 1 1", "0 2 1000 0 1 2", "1 1 80000 0 1 3", "1 2 7500 0 1 4"]
    assert pgbench.worst_latency_ms(log) == 7.5


def test_unreadable_pgbench_output_is_an_error():
    with pytest.raises(BenchError, match="pgbench printed no"):
        pgbench.parse_summary("number of transactions actually processed: 5\n")


def test_counters_are_subtracted_and_gauges_are_not():
    before = {"engine": "disk", "direct_io": True, "writes": 5, "max_in_flight": 3}
    assert counters.since(before, before | {"writes": 12}) == before | {"writes": 7}


@pytest.mark.parametrize(
    ("setting", "engine", "commits", "writes"),
    [
        ("auto", "stock", 0, 0),
        ("auto", "disk", 0, 9),
        ("disk", "disk", 9, 0),
        ("stock", "disk", 0, 0),
        ("stock", "stock", 9, 9),
    ],
)
def test_a_run_that_missed_the_engine_is_an_error(setting, engine, commits, writes):
    with pytest.raises(BenchError, match="did not go through"):
        counters.check({"engine": engine, "commits": commits, "writes": writes}, setting)
