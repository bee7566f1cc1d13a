"""PostgreSQL's own suites pass with fsync on, and the servers' logs show what of ours ran."""

import os
import re
import shutil
from pathlib import Path

import pytest

from rigs import upstream
from support.engines import engine_settings
from support.injection import InjectionPoints
from support.modes import ASYNC, HELPED, Mode

# How a server announces each engine and medium.
ANNOUNCED = {
    "stock": r"stock \(",
    "disk": r"disk \(chosen automatically\)",
    "disk-async": r"disk \(chosen automatically\)",
    "disk-held": r"disk \(chosen automatically\)",
    "mapped-emulated": r"mapped \(.*\): emulated persistent memory",
    "ring-emulated": r"ring \(.*, on emulated persistent memory",
    "ring-block": r"ring \(.*, on a block device",
}

TAP_SUITES = {
    "recovery": "src/test/recovery",
    "subscription": "src/test/subscription",
    "pg_rewind": "src/bin/pg_rewind",
    "pg_basebackup": "src/bin/pg_basebackup",
}

# These take pg_wal to hold all the WAL of a crashed node. Under a ring they run unchanged,
# but with "pg_walspeed drain" after each crash.
NEED_A_DRAIN = {
    "020_archive_status.pl": "copies a crashed node but not its ring, which that node then reuses",
    "026_overwrite_contrecord.pl": "removes a crashed node's last segment, and copies the node",
    "039_end_of_wal.pl": "writes damage into a crashed node's pg_wal, which replay overwrites",
    "043_no_contrecord_switch.pl": "zeroes a page in a crashed node's pg_wal, and archives it",
}

# Not run under a ring. test_low_level_backup.py stands in for it.
NOT_FOR_A_RING = {
    "042_low_level_backup.pl": "expects a running node's copy to start, corrupt, with no "
    "backup_label; that copy depends on the node's ring, so it is refused",
}


def long_runs(suites, names):
    return [pytest.param(suite, name, marks=pytest.mark.long) for suite in suites for name in names]


def settings_of(name, work, memory):
    if name in ("disk", "stock"):
        return {"walspeed.engine": "stock"} if name == "stock" else {}
    if name == "disk-async":  # left to itself, replay reads nothing ahead from the page cache
        return ASYNC
    if name == "disk-held":  # or so few pages would be rebuilt before any client came
        return InjectionPoints(work, "catch-up-held").settings
    settings = engine_settings(name, memory)
    if name == "ring-block":
        settings["walspeed.ring_directory"] = work / "rings"  # one for all nodes
    return settings


def durable_writes(name, logs):
    """Each server run's count, once it is certain that none had another engine or medium."""
    announcements = upstream.announcements(logs)
    assert announcements
    assert [line for line in announcements if not re.match(ANNOUNCED[name], line)] == []
    return upstream.durable_writes(name.partition("-")[0], logs)


def replay_counts(name, logs, whole_suite):
    """What replay did, once it is certain that it was ours. Few files have WAL for every path."""
    replays, counters = upstream.replays(logs), upstream.replay_totals(logs)
    assert replays["on"] > 0 and replays["off"] == 0, replays
    paths = f"{HELPED} pages_extended_ahead written_at_end"
    paths += " async_reads" if name == "disk-async" else ""
    if whole_suite or replays["done"]:  # a standby that is never promoted logs no counters
        Mode({}, paths if whole_suite else "").assert_used(counters)
    instant = upstream.instant_restarts(logs)
    assert instant or not whole_suite
    assert any(instant) or name != "disk-held"
    return {
        "replays done": replays["done"],
        "instant restarts": len(instant),
        "of them with pages pending": sum(pages > 0 for pages in instant),
        **{counter: counters[counter] for counter in ["records", *paths.split()]},
    }


@pytest.mark.parametrize(
    ("suite", "name"),
    [
        *(("regress", name) for name in ["disk", "stock", "mapped-emulated", "ring-emulated"]),
        ("isolation", "disk"),
        *long_runs(["regress"], ["ring-block"]),
        *long_runs(["isolation"], ["mapped-emulated", "ring-emulated"]),
    ],
)
def test_schedule(make_cluster, work, memory, tally, suite, name):
    cluster = make_cluster(wal_dir=memory / "wal" if name == "mapped-emulated" else None)
    cluster.start(settings_of(name, work, memory) | {"max_prepared_transactions": 10})
    assert cluster.scalar("SHOW fsync") == "on"
    passed = upstream.run_schedule(suite, cluster, f"{suite}-{name}")
    cluster.stop()

    writes = sum(durable_writes(name, [cluster.log]))
    assert passed > 0
    assert writes == 0 if name == "stock" else writes > passed
    tally(f"upstream {suite}, engine {name}", {"tests": passed, "durable writes": writes})


def test_tap_nodes_run_the_engine_with_fsync_on(work):
    # A copy, because the server user may be unable to read the checkout.
    script = Path(shutil.copy(Path(__file__).with_name("node_settings.pl"), work))
    script.chmod(0o644)
    assert "Tests=2," in upstream.Prover(work, {}, work).prove("node-settings", work, [script])


@pytest.mark.parametrize(
    ("suite", "name"),
    [
        ("recovery", "disk"),
        *long_runs(["subscription", "pg_rewind", "pg_basebackup"], ["disk"]),
        *long_runs(TAP_SUITES, ["mapped-emulated", "ring-emulated"]),
        *long_runs(["recovery"], ["ring-block", "disk-async", "disk-held"]),
    ],
)
def test_tap(work, memory, tally, suite, name):
    directory = upstream.source_dir() / TAP_SUITES[suite]
    patterns = os.environ.get("PROVE_TESTS", "t/*.pl").split()
    files = sorted({file for pattern in patterns for file in directory.glob(pattern)})
    has_ring = name.startswith("ring")
    files = [file for file in files if not (has_ring and file.name in NOT_FOR_A_RING)]
    assert files, f"nothing in {directory} matches {patterns}: check PROVE_TESTS"

    nodes = memory if name == "mapped-emulated" else work
    prover = upstream.Prover(work, settings_of(name, work, memory), nodes)
    output = prover.prove(f"{suite}-{name}", directory, files, NEED_A_DRAIN if has_ring else ())

    logs = list(prover.logs.glob("*.log"))
    writes = durable_writes(name, logs)
    assert sum(writes) > 0
    totals = re.search(r"^Files=(\d+), Tests=(\d+),", output, re.MULTILINE)
    counts = {
        "files": int(totals[1]),
        "of them skipped": output.count(" skipped: "),
        "tests": int(totals[2]),
        "server runs with the engine": len(writes),
        "durable writes": sum(writes),
    }
    if suite == "recovery":
        counts |= replay_counts(name, logs, "PROVE_TESTS" not in os.environ)
    tally(f"upstream {suite}, engine {name}", counts)
