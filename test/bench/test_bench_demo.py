"""What the demonstration shows a newcomer. Speeds are never asserted."""

import re

import pytest

from walspeed_bench import cli
from walspeed_bench.demo import restart
from walspeed_harness import builds, simdisk

INSIDERS_WORDS = re.compile(r"\bgoal|\bmet\b|missed|[<>]=|sim1ms|inserts/|growth/", re.IGNORECASE)


@pytest.fixture
def demo(work, capsys, monkeypatch):
    """demo(): the results and the progress of a very short run, with the check build."""
    monkeypatch.setattr(restart, "PERCENT", 1)

    def run():
        short = ["--rounds=1", "--seconds=1", f"--dir={work}"]
        assert cli.main(["demo", *short, f"--walspeed-bindir={builds.bindir('check')}"]) == 0
        return capsys.readouterr()

    return run


def rows(out):
    """The names of the cases that have two figures and a ratio."""
    figures = r"(?:commits/s|ms worst) +[\d,.]+ +[\d,.]+ +[\d.]+ \([\d.]+\)"
    return re.findall(rf"^(\S.*?) +{figures} *$", out, re.MULTILINE)


@pytest.mark.long
def test_cases_have_plain_names_and_no_verdicts(demo):
    if reason := simdisk.unavailable_reason():
        pytest.skip(reason)
    out, progress = demo()
    assert INSIDERS_WORDS.findall(out + progress) == []
    assert rows(out) == [
        "Small commits, simulated disk",
        "Small commits, your disk",
        "Slowest commit, simulated disk",
    ]
    assert "Cut the power" in out
    assert re.search(r"[1-9][\d,]* commits were acknowledged, 0 lost", out)


def test_without_the_simulated_disk_it_says_what_was_left_out(demo, monkeypatch):
    monkeypatch.setattr(simdisk, "unavailable_reason", lambda: "no FUSE")
    out, progress = demo()
    assert INSIDERS_WORDS.findall(out + progress) == []
    assert rows(out) == ["Small commits, your disk"]
    assert "Small commits, simulated disk: skipped: no FUSE" in out
    assert re.search(r"[1-9][\d,]* commits were acknowledged, 0 lost", out)
    assert re.search(r"^the first commit +[\d.]+ +[\d.]+ +[\d.]+ *$", out, re.MULTILINE)
    assert "walspeed opened first" in out
    assert re.search(r"Nothing was lost: .* all [1-9][\d,]* commits since", out)
    assert "kill -9" in out
    assert "A power cut needs the simulated disk: no FUSE" in out
    assert "Cut the power" not in out
