"""The arithmetic and the arguments of `walspeed-bench replay`. No server runs."""

from pathlib import Path

import pytest

from walspeed_bench import cli
from walspeed_bench.common.errors import BenchError
from walspeed_bench.common.options import Options
from walspeed_bench.replay import counters, results, rounds, standby
from walspeed_bench.replay.cases import CASES, TUNED_SETTINGS
from walspeed_bench.replay.recovery import Run

CASE = {case.name: case for case in CASES}
LOG = """\
2026-01-01 23:59:59.900 UTC [7] LOG:  redo starts at 0/1000028
2026-01-02 00:00:01.150 UTC [7] LOG:  walspeed: replay done: 3 MB in 1.2 s
2026-01-02 00:00:01.150 UTC [7] DETAIL:  records=12 wal_bytes=3000000 stalls=0
2026-01-02 00:00:01.150 UTC [7] LOG:  redo done at 0/2000000 system usage: elapsed: 1.25 s
"""


def recoveries(**sides):
    return [
        Run(side, number, seconds, redo_seconds, 1, None, None)
        for side, times in sides.items()
        for number, (seconds, redo_seconds) in enumerate(times)
    ]


def lag_run(side, lags, rate=1000):
    samples = [standby.Sample(second, lag, None) for second, lag in enumerate(lags)]
    return standby.LagRun(side, 0, rate, samples, None)


def test_each_time_is_judged_against_the_rival_that_is_faster_at_it():
    runs = recoveries(stock=[(6, 2), (8, 4)], tuned=[(3, 3), (5, 5)], walspeed=[(2, 1), (4, 2)])
    result = results.judge_recovery(CASE["cached"], runs)
    assert result.against == "tuned"
    assert (result.speedup.min, result.speedup.max) == (1.25, 1.5)
    assert result.redo_speedup.median == 2
    assert result.met is False


def test_direct_io_is_for_walspeed_alone_and_tuning_for_stock_alone():
    options = rounds.Options(Options(Path("a"), Path("b"), Path("."), 1, 1, {"x": "y"}))
    assert [(s.bindir.name, s.settings) for s in rounds.sides(CASE["cold-direct"], options)] == [
        ("a", TUNED_SETTINGS),
        ("b", {"debug_io_direct": "data", "x": "y"}),
    ]


@pytest.mark.parametrize(("replayed", "lag"), [(5, 3), (10, 2), (19, 2), (20, 0), (30, 0)])
def test_lag_is_the_age_of_the_oldest_commit_not_replayed(replayed, lag):
    assert standby.lag_seconds([(10, 1.0), (20, 2.0), (30, 5.0)], replayed, now=4.0) == lag


@pytest.mark.parametrize(
    ("stock", "walspeed", "rate", "met"),
    [
        ([1, 2, 3], [0, 0.5, 0], 1000, True),
        ([1, 2, 3], [0, 1.5, 0], 1000, False),
        ([1, 3, 2], [0, 0.5, 0], 1000, None),
        ([0.1, 0.2, 0.3], [0, 0, 0], 1000, None),
        ([1, 2, 3], [0, 0.5, 0], 800, None),
    ],
    ids=["met", "missed", "stock catches up", "stock keeps up", "the load fell short"],
)
def test_lag_is_judged_only_under_a_load_that_stock_cannot_bear(stock, walspeed, rate, met):
    runs = [lag_run("stock", stock), lag_run("walspeed", walspeed, rate)]
    result = results.judge_lag(CASE["standby/lag"], runs, 1000)
    assert result.met is met
    assert (result.inconclusive_because is None) == (met is not None)


def test_the_log_gives_the_redo_time_and_the_counters():
    assert counters.redo_seconds(LOG) == 1.25
    assert counters.from_log(LOG) == {"records": 12, "wal_bytes": 3000000, "stalls": 0}


def test_a_run_that_replayed_nothing_or_not_with_walspeed_is_an_error():
    with pytest.raises(BenchError, match="redo starts"):
        counters.redo_seconds("LOG:  redo is not required")
    with pytest.raises(BenchError, match='no "records"'):
        counters.check(counters.from_log(LOG.splitlines()[0]), "records")


def test_list_shows_the_selected_cases(capsys):
    assert cli.main(["replay", "--list", "--case", "standby"]) == 0
    out = capsys.readouterr().out
    assert "standby/lag" in out
    assert "evicting" not in out


def test_prepare_needs_a_place(capsys):
    assert cli.main(["replay", "--prepare"]) == 1
    assert "--prepare needs --keep" in capsys.readouterr().err
