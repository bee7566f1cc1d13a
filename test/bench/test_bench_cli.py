"""Choosing cases, and refusing bad arguments. No server runs."""

from pathlib import Path

import pytest

from walspeed_bench import cli
from walspeed_bench.commit import cases
from walspeed_bench.commit import command as commit
from walspeed_bench.common.options import Options


def names(*patterns):
    return [case.name for case in cases.select(patterns)]


def test_no_pattern_selects_every_case_once():
    assert len(set(names())) == len(cases.CASES)


def test_patterns_are_globs_or_leading_parts():
    assert names("inserts/*/8") == ["inserts/sim1ms/8", "inserts/disk/8", "inserts/iops500/8"]
    assert names("inserts/disk/1") == ["inserts/disk/1"]
    assert names("memory", "tpcb", "tpcb/*/4") == ["tpcb/sim1ms/4", "tpcb/sim1ms/8", "memory"]


def test_settings_reach_only_walspeed_and_delays_only_stock():
    options = Options(Path("a"), Path("b"), Path("."), 1, 1, {"walspeed.padding": "off"})
    [case] = cases.select(["inserts/sim1ms/4"])
    assert [(side.bindir.name, side.settings) for side in commit.sides(case, options)] == [
        ("a", {}),
        ("b", {"walspeed.padding": "off"}),
        *(("a", {"commit_delay": us, "commit_siblings": 0}) for us in (100, 300, 600)),
    ]


def test_list_shows_the_selected_cases(capsys):
    assert cli.main(["commit", "--list", "--case", "tpcb"]) == 0
    out = capsys.readouterr().out
    assert "tpcb/sim1ms/8" in out
    assert "simulated" in out
    assert "inserts/" not in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "COMMAND"),
        (["commit", "--rounds", "0"], '"0" is not a whole number'),
        (["commit", "--seconds", "1.5"], '"1.5" is not a whole number'),
        (["commit", "--precision", "4%"], '"4%" is not a whole number'),
        (["commit", "--set", "padding"], '"padding" is not NAME=VALUE'),
        (["commit", "--set", "Listen_Addresses=*"], '"listen_addresses" is set by the benchmark'),
        (["demo", "--dir", "/no/such/place"], '"/no/such/place" is not a directory'),
    ],
)
def test_bad_arguments_are_named(arguments, message, capsys):
    with pytest.raises(SystemExit) as stopped:
        cli.main(arguments)
    assert stopped.value.code == 2
    assert message in capsys.readouterr().err


def test_a_pattern_that_matches_nothing_is_an_error_even_beside_one_that_does(capsys):
    assert cli.main(["commit", "--list", "--case", "tpcb", "--case", "tcpb"]) == 1
    assert 'no case matches "tcpb"' in capsys.readouterr().err


def test_contrary_rounds_are_refused(capsys):
    assert cli.main(["commit", "--rounds=6", "--max-rounds=5"]) == 1
    assert "--max-rounds is less than --rounds" in capsys.readouterr().err


def test_a_missing_build_is_named(tmp_path, capsys):
    assert cli.main(["commit", "--json", "--stock-bindir", str(tmp_path)]) == 1
    out, err = capsys.readouterr()
    assert out == ""
    assert f"there is no postgres in {tmp_path}" in err
