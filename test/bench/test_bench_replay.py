"""The arithmetic and the arguments of `walspeed-bench replay`. No server runs."""

from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pytest

from walspeed_bench import cli
from walspeed_bench.common.errors import BenchError
from walspeed_bench.common.options import Options
from walspeed_bench.common.testbed import Side
from walspeed_bench.replay import counters, results, rounds, standby
from walspeed_bench.replay.cases import CASES, TUNED_SETTINGS
from walspeed_bench.replay.clients import Timeline
from walspeed_bench.replay.memory import Memory
from walspeed_bench.replay.recovery import Run

CASE = {case.name: case for case in CASES}
LOG = """\
2026-01-01 23:59:59.900 UTC [7] LOG:  redo starts at 0/1000028
2026-01-02 00:00:01.150 UTC [7] LOG:  walspeed: replay done: 3 MB in 1.2 s
2026-01-02 00:00:01.150 UTC [7] DETAIL:  records=12 wal_bytes=3000000 stalls=0
2026-01-02 00:00:01.150 UTC [7] LOG:  redo done at 0/2000000 system usage: elapsed: 1.25 s
"""


OPEN = "2026-01-02 00:00:01.2 UTC [7] LOG:  walspeed: restart open after 1.3 s, with 9 pages\n"
CAUGHT_UP = "2026-01-02 00:00:02.5 UTC [8] LOG:  walspeed: restart caught up in 1.3 s: 9 pages\n"
REBUILT = "2026-01-02 00:00:01.1 UTC [7] LOG:  walspeed: restart rebuilt 9 pages in 0.45 s\n"


def run_of(side, number, seconds, redo_seconds=1, first_commit=None):
    commit = first_commit or seconds
    return Run(side, number, seconds, redo_seconds, 1, None, None, 1, commit, commit + 1, 1)


def recoveries(**sides):
    return [
        run_of(side, number, *each)
        for side, times in sides.items()
        for number, each in enumerate(times)
    ]


def timeline(*ends):
    return Timeline(0, [(end, end) for end in ends])


def verdicts(result):
    return [(each.moment, each.against, each.ratio.median, each.met) for each in result.milestones]


def lag_run(side, lags, rate=1000):
    samples = [standby.Sample(second, lag, None) for second, lag in enumerate(lags)]
    return standby.LagRun(side, 0, rate, samples, None)


def test_each_time_is_judged_against_the_rival_that_is_faster_at_it():
    runs = recoveries(stock=[(6, 2), (8, 4)], tuned=[(3, 3), (5, 5)], walspeed=[(2, 1), (4, 2)])
    result = results.judge_recovery(CASE["cached"], runs, 2000)
    assert result.against == "tuned"
    assert (result.speedup.min, result.speedup.max) == (1.25, 1.5)
    assert result.redo_speedup.median == 2
    assert result.met is False


def test_commits_are_judged_against_the_rival_that_commits_sooner():
    runs = recoveries(stock=[(3, 1, 4)], tuned=[(2.5, 1, 5)], walspeed=[(0.5, 1, 1)])
    result = results.judge_recovery(CASE["cached"], runs, 2000)
    assert (result.against, result.met) == ("tuned", True)
    assert verdicts(result) == [
        ("first_commit_seconds", "stock", 4, True),
        ("first_commits_seconds", "stock", 2.5, False),
    ]


def test_opening_sooner_than_serial_replay_does_not_excuse_committing_later():
    runs = recoveries(stock=[(8,)], tuned=[(9,)], serial=[(2,)], walspeed=[(1, 1, 4)])
    assert verdicts(results.judge_recovery(CASE["ddl"], runs, 100)) == [
        ("first_commit_seconds", "stock", 2, None),
        ("seconds", "serial", 2, True),
        ("first_commit_seconds", "serial", 0.5, False),
    ]


@pytest.mark.parametrize(
    ("ours", "lead"),
    [
        ((1, 1, 1, 1, 1, 1, 6), results.Lead(2, 4, 3)),
        ((1, 4.001, 4.002, 4.003, 4.004), results.Lead(1 / 3, 4, -2)),
        ((2.001, 2.002, 2.003, 2.004), results.Lead(0, 2, -1)),
    ],
    ids=["ahead", "overtaken for a moment", "begun later"],
)
def test_the_worst_moment_of_the_first_seconds_is_found(ours, lead):
    assert results.worst_lead(timeline(*ours), timeline(2, 3, 4, *[5.5] * 9), 5) == lead


def test_throughput_is_judged_against_the_rival_that_comes_closer():
    ends = {"stock": (0.5,), "tuned": (0.7, 0.8, 0.9), "walspeed": (0.1, 0.25, 1.5)}
    timed = [(run_of(side, 0, 1), timeline(*each)) for side, each in ends.items()]
    result = results.judge_throughput(CASE["first-minute"], timed, 1, seconds=1)
    assert (result.against, result.ratio.median, result.met) == ("tuned", 2 / 3, False)
    assert result.completed[2] == [1, 1, *[2] * 8]


def test_a_commit_that_waits_out_the_catch_up_counts_for_it():
    quick = [(1 + n / 1000, 0.999 + n / 1000) for n in range(50)]
    found = Timeline(0, [*quick, (2.5, 1.5), (9, 3)])
    assert found.p99_ms_of_first(50) == pytest.approx(1)
    assert found.p99_ms_before(2) == 1000
    assert found.p99_ms_before(0.5) is None


def test_an_instant_restarts_growth_includes_the_catch_up_and_is_set_beside_stocks_memory():
    timed = [
        replace(run_of("small", 0, 1), caught_up_seconds=2),
        replace(run_of("large", 0, 5), caught_up_seconds=24),
    ]
    watched = [
        replace(run_of(side, 0, 99), memory=Memory(mb << 10, 0, 0))
        for side, mb in (("small", 150), ("large", 200), ("stock", 50))
    ]
    result = results.judge_growth(CASE["tenfold-images"], timed + watched)
    assert (result.met, result.stock_mb, result.memory_met) == (True, 50, False)
    assert verdicts(result)[-1] == ("caught_up_seconds", "small", 12, False)


def test_the_serial_side_stays_serial_whatever_walspeed_is_given():
    given = {"walspeed.restart": "parallel", "x": "y"}
    options = rounds.Options(Options(Path("a"), Path("b"), Path("."), 1, 1, given))
    settings = {side.name: side.settings for side in rounds.sides(CASE["bulk"], options)}
    assert settings["walspeed"] == given
    assert settings["serial"] == {"walspeed.restart": "serial", "x": "y"}


def test_direct_io_is_for_walspeed_alone_and_tuning_for_stock_alone():
    options = rounds.Options(Options(Path("a"), Path("b"), Path("."), 1, 1, {"x": "y"}))
    assert [(s.bindir.name, s.settings) for s in rounds.sides(CASE["cold-direct"], options)] == [
        ("a", TUNED_SETTINGS),
        ("b", {"walspeed.restart": "serial", "debug_io_direct": "data", "x": "y"}),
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


def test_the_log_tells_of_the_catch_up():
    logs = LOG, LOG + OPEN, LOG + OPEN + CAUGHT_UP
    assert [counters.is_catching_up(log) for log in logs] == [False, True, False]
    end = datetime(2026, 1, 2, 0, 0, 2, 500_000, UTC)
    assert [counters.caught_up_at(log) for log in logs] == [None, None, end]


def test_the_serial_share_is_what_workers_did_not_rebuild_in_any_round():
    assert counters.serial_share(2 * REBUILT + LOG) == pytest.approx(0.25)
    assert counters.serial_share(LOG) is None
    assert counters.serial_share(REBUILT + LOG + OPEN + CAUGHT_UP) is None


def test_a_restart_of_another_kind_than_was_asked_for_is_an_error():
    side = Side("walspeed", Path("b"), {"walspeed.restart": "parallel"}, "auto")
    counters.check_restart({"restart": "parallel"}, side)
    with pytest.raises(BenchError, match="was not parallel"):
        counters.check_restart({"restart": "serial"}, side)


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
