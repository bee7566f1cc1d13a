"""pg_walspeed_advice is given the true facts. test/unit checks what it concludes from them."""

import re

import pytest

from rigs import manual
from support.injection import InjectionPoints
from support.servers import (
    QUIET,
    commit,
    committing,
    make_synchronous,
    wait_for_replay,
    wait_until,
)
from walspeed_harness.builds import CHECKOUT


def advice(server):
    """The text of each topic's rows."""
    query = "SELECT topic, string_agg(concat(finding, ' ', advice), ' ') FROM pg_walspeed_advice"
    return dict(server.sql(f"{query} GROUP BY topic"))


def start_over(server):
    server.sql("SELECT pg_stat_reset_walspeed()")


def timed_commits(server):
    [count] = re.findall(r"(\d+) (?:timed )?commit", advice(server)["commit wait"])
    return int(count)


def test_the_manual_has_every_topic():
    source = (CHECKOUT / "src/extension/diagnosis_policy.c").read_text("utf-8")
    topics = set(re.findall(r'remark\(&?diagnosis, "([^"]+)"', source))
    section = manual.page("monitoring").split("\n## Is it helping?\n")[1].split("\n## ")[0]
    assert "engine" in topics
    assert set(re.findall(r"^\| `([a-z ]+)` \|", section, re.MULTILINE)) == topics


def test_from_too_little_to_a_lone_client_to_a_setting(make_server, make_simdisk):
    delay = {"commit_delay": 30_000, "commit_siblings": 1}  # which a lone client is spared
    server = make_server(QUIET | delay, disk=make_simdisk(size="64M", write_us=3000))
    start_over(server)
    rows = advice(server)
    assert set(rows) == {"engine", "commit wait"}
    assert "The disk engine (chosen automatically)" in rows["engine"]
    assert "too little to judge" in rows["commit wait"]

    commit(server, clients=1, each=110)
    rows = advice(server)
    assert "100% of the commits waited alone" in rows["lone client"]
    assert "setting" not in rows
    # The disk is never faster than 3 ms.
    assert re.search(r"waited [\d.]+ m?s .* takes the device [\d.]+ m?s", rows["commit wait"])

    def held_back():
        start_over(server)
        commit(server, clients=8, each=20)
        return "commit_delay is set" in advice(server).get("setting", "")

    wait_until(held_back, "the delay outweighs the disk")
    assert "lone client" not in advice(server)


@pytest.mark.parametrize(
    ("name", "settings", "topic", "words"),
    [
        ("stock-block", {}, "engine", "PostgreSQL's own code writes WAL (set by walspeed.engine)"),
        ("mapped-emulated", {}, "durability", "walspeed.pmem_emulation"),
        ("ring-block", {"fsync": False}, "durability", "fsync is off"),
    ],
)
def test_what_is_in_force(make_engine_server, name, settings, topic, words):
    assert words in advice(make_engine_server(name, settings))[topic]


def test_old_commits_are_forgotten_but_never_all(make_server, work):
    points = InjectionPoints(work)
    server = make_server(QUIET | points.settings | {"fsync": False})
    start_over(server)
    commit(server, clients=1, each=2500)
    assert timed_commits(server) > 2400
    points.attach("minutes-pass")
    commit(server, clients=1, each=1200)
    assert 1000 <= timed_commits(server) <= 1200


def test_a_standby_that_is_slow_and_then_lost(make_server, make_standby):
    primary = make_server({"synchronous_commit": "remote_apply"})
    standby = make_standby(primary, {"recovery_min_apply_delay": "100ms"})
    make_synchronous(primary)

    def blamed():
        start_over(primary)
        commit(primary, clients=20, each=6)
        return "on average for a synchronous standby" in advice(primary).get("standby", "")

    wait_until(blamed, "the standby's delay outweighs the primary's disk")
    wait_for_replay(primary, standby)
    rows = advice(standby)
    assert "in recovery" in rows["engine"] and "redo has applied" in rows["replay"]

    standby.stop()
    with committing(primary, clients=2):
        wait_until(lambda: "blocked in 2 sessions" in advice(primary)["standby"], "it is missed")
