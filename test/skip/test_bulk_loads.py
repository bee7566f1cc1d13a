"""Relations that skipped WAL are logged or synced as the settings and the measurements say."""

import re
import shutil
import subprocess

import psycopg
import pytest

from rigs import bulk
from support.processes import SUDO
from support.servers import (
    KB,
    MB,
    QUIET,
    alter_system,
    commit,
    committing,
    counting,
    engine,
    fill_volume,
    restart,
    row_count,
    wait_for_exit,
    wait_until,
)
from support.wal import end_position

PAGE = 8 * KB
TRIAL = 4 * MB
EARLIER = bulk.OPERATIONS["copy"]


def create(name, size):
    """A table of exactly that size: each row fills a page."""
    return (
        f"DROP TABLE IF EXISTS {name}; CREATE TABLE {name} (filler char(5000) STORAGE PLAIN); "
        f"INSERT INTO {name} SELECT 'x' FROM generate_series(1, {size // PAGE})"
    )


def load(server, sql):
    """How far the counters moved, and under "wal" the bytes of WAL."""
    start = end_position(server)
    with counting(server) as moved:
        server.sql(sql)
    return moved | {"wal": end_position(server) - start}


def break_even(server):
    return engine(server)["skip_break_even_bytes"]


@pytest.mark.parametrize("threshold_kb", [0, 256, 2048, 1024 * 1024])
def test_a_threshold_that_is_set_wins(make_server, threshold_kb):
    server = make_server(QUIET | {"wal_skip_threshold": threshold_kb})
    assert f"synced from {threshold_kb} kB (set by wal_skip_threshold)" in server.log_text()
    assert break_even(server) == threshold_kb * KB
    for size in [PAGE, MB, 3 * MB]:
        moved = load(server, create("loaded", size))
        logged = size < threshold_kb * KB
        assert (moved["skip_logged_relations"], moved["skip_synced_relations"]) == (
            (1, 0) if logged else (0, 1)
        )
        assert moved["skip_logged_bytes" if logged else "skip_synced_bytes"] >= size
        assert moved["wal"] > size if logged else moved["wal"] < 512 * KB
    assert engine(server)["skip_trials"] == 0


def test_resetting_the_threshold_goes_back_to_measuring(make_server):
    server = make_server(QUIET)
    assert "new relations are logged or synced by measured cost" in server.log_text()
    alter_system(server, "wal_skip_threshold", "8kB")
    assert break_even(server) == PAGE
    assert load(server, create("loaded", MB))["skip_trials"] == 0
    alter_system(server, "wal_skip_threshold", None)
    assert load(server, create("loaded", MB))["skip_trials"] == 1


@pytest.mark.quick
def test_a_large_load_is_synced_and_its_trial_is_bounded(make_server):
    server = make_server(QUIET)
    moved = load(server, create("loaded", 24 * MB))
    assert moved["skip_trials"] == moved["skip_synced_relations"] == 1
    sample = moved["skip_logged_bytes"]
    assert TRIAL <= sample <= moved["skip_synced_bytes"] / 4
    assert sample < moved["wal"] < sample + MB


def test_a_trial_of_many_small_relations_syncs_only_some(make_server):
    server = make_server(QUIET)
    moved = load(server, "; ".join(create(f"loaded{number}", PAGE) for number in range(40)))
    assert (moved["skip_synced_relations"], moved["skip_logged_relations"]) == (16, 24)


def test_a_truncated_relation_is_always_synced(make_server):
    server = make_server(QUIET)
    for setting in ["RESET wal_skip_threshold", "SET wal_skip_threshold = '1GB'"]:
        moved = load(server, f"{setting}; {create('loaded', PAGE)}; TRUNCATE loaded")
        assert (moved["skip_synced_relations"], moved["skip_logged_bytes"]) == (1, 0)


def test_a_slow_data_disk_gets_logged_what_stock_would_sync(make_server, make_simdisk, memory):
    server = make_server(QUIET | {"shared_buffers": "64MB"}, wal_dir=memory / "wal")
    bulk.create_tablespace(server, make_simdisk(size="128M", flush_us=150_000).path)

    def logs():  # each load moves the break-even point, and one that stalls moves it far
        moved = load(server, create("loaded", 3 * MB))
        return moved["skip_logged_relations"] and break_even(server) > 3 * MB

    wait_until(logs, "it logs, and the view says that it will")


def test_a_slow_wal_disk_gets_synced_what_stock_would_log(make_server, make_simdisk, memory):
    disk = make_simdisk(size="128M", cache="none", write_us=10_000)
    server = make_server(QUIET | {"wal_buffers": "64kB"}, disk=disk, segment_mb=16)
    bulk.create_tablespace(server, memory)

    def syncs():
        moved = load(server, create("loaded", 128 * KB))
        return not moved["skip_logged_bytes"] and break_even(server) < MB

    wait_until(syncs, "it syncs, and the view says that it will")


def test_loads_beside_other_commits_keep_their_rows(make_server):
    server = make_server(QUIET)
    name = "loaded:client_id"
    check = f"SELECT 1 / (count(*) = 32)::int FROM {name}"
    with committing(server, clients=2), counting(server) as moved:
        wait_until(lambda: row_count(server), "the others have read their script")
        loads = commit(server, f"BEGIN; {create(name, 32 * PAGE)}; END; {check}", clients=3, each=8)
    assert moved["skip_logged_relations"] + moved["skip_synced_relations"] == loads


@pytest.mark.parametrize("settings", [{}, QUIET | {"walspeed.engine": "stock"}], ids=str)
def test_nothing_is_decided_above_minimal_or_under_stock(make_server, settings):
    server = make_server(settings)
    assert load(server, create("loaded", MB))["wal"] > MB / 2
    row = engine(server)
    assert row["skip_break_even_bytes"] is None
    assert row["skip_logged_bytes"] == row["skip_synced_bytes"] == 0
    assert "new relations are" not in server.log_text()


def test_a_checkpoint_may_remove_the_file_of_an_aborted_subtransaction(make_server):
    server = make_server(QUIET | {"wal_skip_threshold": 0})
    aborted = f"SAVEPOINT s; {create('loaded', MB)}; ROLLBACK TO s; CHECKPOINT"
    moved = load(server, f"BEGIN; {aborted}; {create('loaded', PAGE)}; COMMIT")
    assert moved["skip_synced_bytes"] == PAGE


def test_every_file_is_under_write_back_before_any_is_synced(make_server):
    if not shutil.which("strace"):
        pytest.skip("strace is not installed")
    server = make_server(QUIET | {"wal_skip_threshold": 0})
    output = server.work / "trace"
    with server.connect() as connection:
        tables = "; ".join(create(f"loaded{number}", 4 * PAGE) for number in range(5))
        connection.execute(f"BEGIN; {tables}; CREATE INDEX ON loaded0 (length(filler))")
        command = [*SUDO, "strace", "-yo", output, "-p", str(connection.info.backend_pid)]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as strace:
            try:
                assert "attached" in strace.stderr.readline()
                connection.execute("COMMIT")
            finally:
                connection.close()

    pattern = r"^(pwrite|sync_file_range|fsync)\w*\(\d+<.*?/base/(.*?)>"
    calls = re.findall(pattern, output.read_text(), re.MULTILINE)
    names = [name for name, _ in calls]
    sent, synced = calls[: names.index("fsync")], calls[names.index("fsync") :]
    last_call = {file: name for name, file in sent}
    assert set(last_call.values()) == {"sync_file_range"}
    assert sorted(synced) == sorted(("fsync", file) for file in last_call)
    assert len(synced) == 11  # the index, and each table with its free space map


def test_a_full_data_disk_fails_the_commit_and_spares_earlier_data(make_server, small_tmpfs):
    server = make_server(QUIET | {"wal_skip_threshold": 0})
    server.sql("CREATE EXTENSION amcheck")
    bulk.create_tablespace(server, small_tmpfs)
    bulk.perform(server, EARLIER, None)
    with server.connect() as connection:
        connection.execute("BEGIN; TRUNCATE bulk; INSERT INTO bulk SELECT generate_series(1, 9999)")
        # As on a copy-on-write file system, writing these blocks will need new space.
        [(file,)] = connection.execute("SELECT pg_relation_filepath('bulk')")
        subprocess.run(["fallocate", "--dig-holes", server.data / file], check=True)
        ballast = fill_volume(small_tmpfs)
        with pytest.raises(psycopg.errors.DiskFull, match="could not write"):
            connection.execute("COMMIT")
    bulk.audit(server, EARLIER)

    ballast.unlink()
    server.sql("CHECKPOINT")
    restart(server, mode="immediate")
    bulk.audit(server, EARLIER)


def test_a_full_wal_disk_fails_the_commit_and_spares_earlier_data(make_server, small_tmpfs):
    settings = {"wal_skip_threshold": "1GB", "restart_after_crash": False, "wal_recycle": False}
    server = make_server(QUIET | settings, wal_dir=small_tmpfs / "wal")
    server.sql("CREATE EXTENSION amcheck")
    bulk.perform(server, EARLIER, None)
    with server.connect() as connection:
        connection.execute(f"BEGIN; TRUNCATE bulk; {create('loaded', 32 * MB)}")
        ballast = fill_volume(small_tmpfs)
        with pytest.raises(psycopg.Error):
            connection.execute("COMMIT")
    wait_for_exit(server)
    assert "No space left on device" in server.log_text()

    ballast.unlink()
    server.start()
    bulk.audit(server, EARLIER)
    assert server.scalar("SELECT to_regclass('loaded')") is None
