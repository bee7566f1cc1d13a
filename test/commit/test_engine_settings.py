"""What the mapped and ring engines make of the settings, and what they report."""

import time

import psycopg
import pytest

from support.engines import each_emulated, each_engine, engine_settings, engines, one_of_each
from support.servers import (
    INSERT,
    KEEP_WAL,
    MB,
    QUIET,
    WIDE_INSERT,
    alter_system,
    assert_come_to_agree,
    commit,
    counting,
    engine,
    restart,
    restart_with_no_statistics,
    row_count,
    wait_until,
)
from support.wal import Wal, emit, parse_lsn
from walspeed_harness.cluster import ServerError

RING_COLUMNS = {"ring_bytes", "ring_used_bytes", "drained_lsn"}
ERROR_COLUMNS = {"last_error", "last_error_time"}
TUNER_COLUMNS = {"method_reason", "method_changes", "overlapping", "padding", "gathering", "at_cap"}
METHODS = {
    "mapped-emulated": ("emulated", "cache_flush"),
    "mapped-msync": ("block", "msync"),
    "ring-emulated": ("emulated", "cache_flush"),
    "ring-block": ("block", "fdatasync"),
}
OTHER_CLIENTS = "SELECT count(*) - 1 FROM pg_stat_activity WHERE backend_type = 'client backend'"
WAL_IO = """
    SELECT sum(writes), sum(write_bytes), sum(fsyncs) FROM pg_stat_io
    WHERE object = 'wal' AND context = 'normal' AND (backend_type = 'background worker') = %s"""


@each_engine
def test_view_and_log_say_what_runs(make_engine_server, name):
    server = make_engine_server(name, QUIET | {"wal_sync_method": "fdatasync"})
    row = engine(server)
    assert name.startswith(row["engine"])
    assert (row["medium"], row["sync_method"]) == METHODS[name]
    nulls = {column for column, value in row.items() if value is None}
    expected = ERROR_COLUMNS | (RING_COLUMNS if row["engine"] == "mapped" else set())
    expected |= set() if name == "ring-block" else TUNER_COLUMNS
    assert nulls - {"device_latency_us"} == expected  # which is known only after some writes
    assert f"walspeed: engine {row['engine']} (set by walspeed.engine)" in server.log_text()
    warning = "WARNING:  walspeed: persistent memory is emulated, so commits are not durable"
    assert (warning in server.log_text()) == (row["medium"] == "emulated")

    with counting(server) as moved:
        commits = commit(server, clients=1, each=20)
        commit(server, "SELECT 1", clients=1, each=20)
    assert moved["commits"] == commits


@each_engine
def test_pg_stat_wal_and_pg_stat_io_tell_the_truth(make_engine_server, name):
    server = make_engine_server(name, QUIET | KEEP_WAL | {"wal_sync_method": "fdatasync"})
    restart_with_no_statistics(server)
    start = parse_lsn(server.scalar("SELECT checkpoint_lsn FROM pg_control_checkpoint()"))
    commit(server)
    emit(server, 3 * MB)

    def measure_wal():
        end = emit(server, 0)
        if name.startswith("ring"):
            wait_until(lambda: parse_lsn(engine(server)["drained_lsn"]) >= end, "it is drained")
        _, *records = Wal(server).records(start, end)
        wait_until(lambda: server.scalar(OTHER_CLIENTS) == 0, "sessions have reported")
        reported = server.sql("SELECT wal_records, wal_bytes FROM pg_stat_wal")
        return reported, [(len(records), sum(record.length for record in records))]

    def measure_io():
        row = engine(server)
        return server.sql(WAL_IO, [False]), [(row["writes"], row["write_bytes"], row["writes"])]

    assert_come_to_agree(measure_wal)
    assert_come_to_agree(measure_io)
    assert engine(server)["write_bytes"] > 3 * MB
    [(_, drained_bytes, drain_fsyncs)] = server.sql(WAL_IO, [True])
    assert (drained_bytes > 3 * MB) == (drain_fsyncs >= 3) == name.startswith("ring")


@each_emulated
def test_environment_cannot_weaken_libpmem(make_engine_server, monkeypatch, name):
    monkeypatch.setenv("PMEM_NO_FLUSH", "1")
    monkeypatch.setenv("PMEM_IS_PMEM_FORCE", "1")
    server = make_engine_server(name)
    assert "ignored in the environment: PMEM_NO_FLUSH, PMEM_IS_PMEM_FORCE" in server.log_text()
    server.sql("COPY t (filler) FROM PROGRAM 'env | grep -c ^PMEM_ || true'")
    assert server.scalar("SELECT filler FROM t") == "0"


@engines("mapped-msync", "ring-block")
def test_environment_cannot_pass_a_disk_off_as_memory(make_engine_server, monkeypatch, name):
    monkeypatch.setenv("PMEM_IS_PMEM_FORCE", "1")
    server = make_engine_server(name, {"walspeed.pmem_emulation": True})
    assert engine(server)["medium"] == "block"
    assert 'pmem_emulation" has no effect' in server.log_text()


@one_of_each
def test_commit_delay_is_honoured(make_engine_server, name):
    server = make_engine_server(name)
    with server.connect() as connection:
        connection.execute("SET commit_delay = 100000; SET commit_siblings = 0")
        start = time.monotonic()
        for _ in range(5):
            connection.execute(INSERT)
        # Load can only add to this. The WAL writer may flush a commit before it sleeps.
        assert time.monotonic() - start >= 0.3


def test_block_ring_follows_wal_sync_method_and_fsync_across_reloads(make_engine_server):
    server = make_engine_server("ring-block")
    commits = 0
    with server.connect() as connection:
        for method in ["fsync", "open_sync", "open_datasync", "fdatasync"]:
            alter_system(server, "wal_sync_method", method)
            assert engine(server)["sync_method"] == server.scalar("SHOW wal_sync_method") == method
            connection.execute(WIDE_INSERT)
            commits += 1 + commit(server, WIDE_INSERT, each=5)
    alter_system(server, "fsync", "off")
    assert engine(server)["sync_method"] == "none"
    restart(server, mode="immediate")
    assert row_count(server) == commits


@one_of_each
def test_without_fsync_a_crash_of_the_server_alone_loses_nothing(make_engine_server, name):
    server = make_engine_server(name, {"fsync": False})
    commits = commit(server, WIDE_INSERT)
    server.kill()
    server.start()
    assert row_count(server) == commits


@engines("mapped-emulated", "ring-emulated", long=["mapped-msync"])
def test_open_direct_is_refused_where_wal_is_not_written_to_a_file(make_engine_server, name):
    server = make_engine_server(name)
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="not writ"):
        alter_system(server, "wal_sync_method", "open_direct")
    with pytest.raises(ServerError, match=r'FATAL: .*"open_direct".*not writ.*\n.*HINT'):
        restart(server, {"wal_sync_method": "open_direct"})


@pytest.mark.parametrize("cache", ["none", "volatile"])
def test_open_direct_depends_on_the_disk_of_the_block_ring(cluster, make_simdisk, memory, cache):
    disk = make_simdisk(size="64M", cache=cache)
    cluster.configure(engine_settings("ring-block", memory))
    settings = {"walspeed.ring_directory": disk.path / "rings", "wal_sync_method": "open_direct"}
    if cache == "volatile":
        with pytest.raises(ServerError, match=r'FATAL: .*"open_direct".*rings.*volatile write'):
            cluster.start(settings)
    else:
        cluster.start(settings)
        cluster.sql("CREATE EXTENSION walspeed")
        assert engine(cluster)["sync_method"] == "open_direct"
