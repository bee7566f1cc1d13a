"""A running server changes how it writes, and says why. test/unit has the policy itself."""

import re

import pytest

from support.processes import wal_writer_stopped
from support.servers import (
    ARCHIVING,
    INSERT,
    MB,
    commit,
    commit_until,
    committing,
    counting,
    engine,
    wait_for_log,
    wait_until,
)
from support.strace import traced
from support.wal import emit

SLOT = "SELECT pg_create_logical_replication_slot('slot', 'test_decoding')"
DECODE = "SELECT count(*) FROM pg_logical_slot_get_changes('slot', NULL, NULL)"


@pytest.fixture
def slow_disk(make_simdisk):
    return make_simdisk(size="256M", cache="none", write_us=2000)


@pytest.mark.quick
def test_with_an_archiver_a_lone_client_writes_through_the_cache(make_server):
    server = make_server(ARCHIVING)
    commit(server, clients=1, each=300)
    assert not engine(server)["direct_io"]
    assert "the archiver reads WAL back" in engine(server)["method_reason"]


def test_decoding_that_keeps_up_reads_no_file_and_leaves_overlap_open(make_server, slow_disk):
    server = make_server({"wal_level": "logical", "wal_buffers": "16MB"}, disk=slow_disk)
    emit(server, 32 * 1024)  # past the page that recovery left in the buffers
    server.sql(SLOT)
    with counting(server) as moved:
        commits = commit_until(server, "padding_records")
        assert server.scalar(DECODE) == 3 * commits
    assert moved["read_back_bytes"] <= 2 * 8192  # a reader checks its segment's first page


def test_decoding_that_falls_behind_makes_writes_buffered(make_server):
    server = make_server({"wal_level": "logical", "wal_buffers": "256kB"})
    assert engine(server)["direct_io"]
    server.sql(SLOT)
    emit(server, 4 * MB)
    commit(server, clients=1, each=20)
    server.sql(DECODE)
    assert engine(server)["read_back_bytes"] > 3 * MB
    with committing(server, clients=1):
        wait_for_log(server, "now writing WAL with buffered fdatasync (a WAL sender, logical")
    assert not engine(server)["direct_io"]


def test_a_volume_at_its_cap_gets_one_write_at_a_time(make_server, make_simdisk):
    disk = make_simdisk(size="256M", cache="none")
    server = make_server(disk=disk)
    disk.cap(iops=200)
    script = "INSERT INTO t VALUES (0, repeat('x', 1500)); SELECT pg_sleep(random() / 50)"
    with committing(server, script, clients=12):
        row = wait_until(lambda: (row := engine(server))["at_cap"] and row, "the cap is noticed")
        advised = "SELECT topic FROM pg_walspeed_advice WHERE topic = 'cap'"
        wait_until(lambda: server.sql(advised), "the advice names the cap")
    assert not row["overlapping"]
    assert "the volume is at a cap" in row["method_reason"]


@pytest.mark.parametrize(
    ("setting", "value", "reason"),
    [
        ("wal_sync_method", "fdatasync", "buffered fdatasync (set by wal_sync_method)"),
        ("walspeed.padding", False, "take turns to write (walspeed.padding is off)"),
    ],
)
def test_settings_overrule_any_plan(make_server, slow_disk, setting, value, reason):
    settings = {"walspeed.debug_restless": True, "commit_delay": 0, setting: value}
    server = make_server(settings, disk=slow_disk)
    with counting(server) as moved:
        commit(server)
    assert (moved["padding_records"], moved["group_waits"]) == (0, 0)
    assert reason in engine(server)["method_reason"]
    assert "commit_delay sets how long" in engine(server)["method_reason"]


def test_the_restless_server_of_the_crash_tests_uses_every_method(make_server):
    server = make_server({"walspeed.debug_restless": True})
    with server.connect() as connection, wal_writer_stopped(server):
        with traced(server, [connection.info.backend_pid], "openat") as calls:
            for _ in range(200):
                connection.execute(INSERT)
        opened = [call for call in calls() if "pg_wal/0" in call]
    flags = {tuple(re.findall(r"O_DSYNC|O_DIRECT", call)) for call in opened}
    assert flags == {(), ("O_DIRECT",), ("O_DSYNC", "O_DIRECT")}
