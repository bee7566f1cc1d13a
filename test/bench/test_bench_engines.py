"""The cases of the mapped and ring engines. Real runs are very short, with the check build."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from walspeed_bench.commit import cases, results
from walspeed_bench.commit import command as commit
from walspeed_bench.commit.runs import Run
from walspeed_bench.commit.scaling import Sample
from walspeed_bench.common import counters, machine, media
from walspeed_bench.common.errors import BenchError
from walspeed_bench.common.media import Medium
from walspeed_bench.common.options import Options
from walspeed_bench.common.stats import Spread


def case(name):
    [found] = cases.select([name])
    return found


def runs(values):
    return [
        Run(side, number, value, 10, value, 1.0, 1000, 1, 1, None)
        for side, figures in values.items()
        for number, value in enumerate(figures)
    ]


def side_settings(name):
    options = Options(Path("stock"), Path("walspeed"), Path("."), 1, 1)
    return [(side.bindir.name, side.settings) for side in commit.sides(case(name), options)]


@pytest.fixture
def bench(commit_bench):
    return lambda *more: commit_bench("--rounds=1", *more)


@pytest.mark.parametrize("engine", ["mapped", "ring"])
def test_an_engines_name_selects_its_cases(engine):
    own = [each for each in cases.CASES if not each.name.startswith("early/")]
    assert cases.select([engine]) == [each for each in own if each.engine == engine]


def test_every_case_on_emulated_memory_says_so_in_its_name():
    for each in cases.CASES:
        assert ("emulated" in each.name) == (
            "walspeed.pmem_emulation" in side_settings(each.name)[1][1]
        )


def test_a_third_side_differs_from_stock_or_from_walspeed_in_one_setting():
    mapped = {"walspeed.engine": "mapped", "walspeed.pmem_emulation": "on"}
    assert side_settings("mapped/rows24")[1:] == [
        ("walspeed", mapped),
        ("stock", {"synchronous_commit": "off"}),
    ]
    assert side_settings("mapped/preallocate")[1:] == [
        ("walspeed", mapped),
        ("walspeed", mapped | {"walspeed.preallocate": "0"}),
    ]


def test_tpcb_is_judged_against_stock_and_asynchronous_commit():
    figures = {"stock": [50], "walspeed": [94], "synchronous_commit=off": [100]}
    result = results.judge_load(case("ring/tpcb"), runs(figures))
    [other] = result.others
    assert (other.against, other.ratio.median, other.met) == ("synchronous_commit=off", 0.94, False)
    assert (result.default.goal.bound, result.default.met) == (1, True)
    assert result.best_commit_delay is None


def test_the_limit_follows_the_latency_measured_in_each_round():
    figures = {"stock": [1, 1], "walspeed": [3600, 1800]}
    [limit] = results.judge_load(case("ring/inserts/sim1ms/4"), runs(figures), [1000, 2000]).others
    assert (limit.against, limit.ratio, limit.met) == ("limit", Spread(0.9, 0.9, 0.9), True)


@pytest.mark.parametrize(("large_s", "met"), [(1.5, True), (1.75, False)])
def test_startup_is_judged_by_the_difference(large_s, met):
    samples = [Sample(10240, 0, large_s, {}), Sample(16, 0, 0.5, {})]
    assert results.judge_scaling(case("ring/startup/emulated"), samples).met is met


@pytest.mark.parametrize(
    ("shown", "meant"), [("block", Medium.EMULATED), ("emulated", Medium.MACHINE)]
)
def test_a_run_on_the_wrong_medium_is_an_error(shown, meant):
    with pytest.raises(BenchError, match="was meant for"):
        counters.check_medium({"medium": shown}, meant)


def test_the_probe_sees_the_disks_latency(make_simdisk):
    disk = make_simdisk(cache="none", latency_us=1000)
    assert media.write_latency_us(disk.path) >= 1000  # a floor, which no load can break


def test_a_case_with_no_room_is_skipped(bench, monkeypatch):
    monkeypatch.setattr(machine, "available_memory_mb", lambda: 1)
    [skipped] = json.loads(bench("--json", "--case=ring/startup/emulated"))["cases"]
    assert skipped["kind"] == "skipped"
    assert "room for 1 MB" in skipped["reason"]


def test_mapped_on_emulated_memory(bench):
    [load] = json.loads(bench("--json", "--case=mapped/rows24"))["cases"]
    stock, walspeed, asynchronous = load["runs"]
    assert load["emulated"]
    assert (walspeed["counters"]["engine"], walspeed["counters"]["medium"]) == (
        "mapped",
        "emulated",
    )
    assert stock["counters"] is asynchronous["counters"] is None
    assert load["others"][0]["stock"] == asynchronous["tps"]


def test_both_servers_use_their_rings_round_after_round(bench, monkeypatch):
    monkeypatch.setattr(cases, "CASES", [replace(case("ring/standby-sync"), medium=Medium.MACHINE)])
    out = bench("--rounds=2", "--set=walspeed.ring_size=16MB")
    assert out.count("engine=ring medium=emulated") == 2
    assert "standing in for persistent memory" in out


def test_startup_and_private_memory_with_small_rings(bench, monkeypatch):
    chosen = cases.select(["ring/startup-crash/emulated", "ring/private-memory/emulated"])
    monkeypatch.setattr(cases, "CASES", [replace(each, sizes_mb=(16, 32)) for each in chosen])
    startup, private = json.loads(bench("--json"))["cases"]
    for result in (startup, private):
        small, large = result["runs"]
        assert (result["kind"], result["emulated"]) == ("scaling", True)
        assert result["difference"]["median"] == large["value"] - small["value"]
        assert large["counters"]["ring_bytes"] - small["counters"]["ring_bytes"] == 16 << 20
    assert (startup["unit"], private["unit"]) == ("s", "kB")
