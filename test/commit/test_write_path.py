"""What reaches the disk for a commit, and for WAL that no commit is waiting for."""

import struct

import psycopg
import pytest

from support.servers import (
    DIRECT,
    INSERT,
    KB,
    KEEP_WAL,
    MB,
    QUIET,
    both_write_paths,
    commit,
    counting,
    cut_power,
    direct_write_unit,
    engine,
    restart,
    row_count,
    wait_until,
)
from support.wal import PAGE, Wal, emit, end_position, flush_position

SMALL_COMMIT = "SELECT pg_logical_emit_message(true, '', '')"  # 96 bytes with its commit record


@pytest.mark.parametrize("sector", [512, 4096])
def test_small_commit_writes_one_device_block(make_server, make_simdisk, sector):
    disk = make_simdisk(size="64M", sector=sector)
    server = make_server(DIRECT | QUIET | {"walspeed.preallocate": 0}, disk=disk)
    server.sql(SMALL_COMMIT)
    block = direct_write_unit("ext4", sector)
    assert engine(server)["block_size"] == block
    Wal(server).fill_to_next(PAGE, 4096)
    disk.sync()

    device_bytes = []
    for _ in range(5):
        disk.stats(reset=True)
        with counting(server) as moved:
            server.sql(SMALL_COMMIT)
        assert (moved["commits"], moved["writes"], moved["write_bytes"]) == (1, 1, block)
        device_bytes.append(disk.stats()["bytes_written"])
    assert min(device_bytes) == block  # now and then the file system writes its journal too


@both_write_paths
@pytest.mark.parametrize("fault", ["none", "no_page_zeroing"])
def test_zeros_follow_the_last_record_in_a_recycled_segment(make_server, make_simdisk, path, fault):
    settings = path | QUIET | {"walspeed.preallocate": 0, "walspeed.debug_fault": fault}
    server = make_server(settings, disk=make_simdisk(size="64M"))
    wal = Wal(server)
    emit(server, 3 * MB)
    server.sql("CHECKPOINT")
    page = wal.fill_to_next(MB, 64 * PAGE)
    assert not wal.is_zero(page + PAGE // 2, page + PAGE), "the segment was not recycled"

    end = emit(server, 10)
    assert wal.is_zero(end, page + PAGE) == (fault == "none")


@pytest.mark.quick
def test_full_pages_of_an_open_transaction_are_written_in_the_background(make_server):
    server = make_server(QUIET | {"wal_buffers": "16MB"})
    with server.connect() as connection, connection.transaction(), counting(server) as moved:
        connection.execute("INSERT INTO t SELECT generate_series(1, 500), repeat('x', 4000)")
        full_pages_end = end_position(server) // PAGE * PAGE
        wait_until(lambda: flush_position(server) >= full_pages_end, "the pages are flushed")
        wait_until(lambda: engine(server)["background_writes"], "that is counted")
    assert moved["commits"] == 0
    assert moved["write_bytes"] >= 500 * 4000 - PAGE


@both_write_paths
@pytest.mark.parametrize("wal_buffers", ["64kB", "32MB"])
def test_records_larger_than_buffers_segment_and_write_window_are_recovered(
    make_server, path, wal_buffers
):
    server = make_server(path | QUIET | KEEP_WAL | {"wal_buffers": wal_buffers})
    sizes = [200 * KB, 3 * MB, 18 * MB]
    start = end_position(server)
    for size in sizes:
        end = emit(server, size)
        server.sql(INSERT)
    restart(server, mode="immediate")

    assert row_count(server) == len(sizes)
    records = Wal(server).records(start, end)
    assert [r.length // KB * KB for r in records if r.kind == "LogicalMessage/MESSAGE"] == sizes


@both_write_paths
def test_concurrent_clients_get_through_the_smallest_wal_buffers(make_server, make_simdisk, path):
    disk = make_simdisk(size="128M", write_us=300, jitter_us=300)
    server = make_server(path | {"wal_buffers": "32kB"}, disk=disk)
    script = (
        "\\set size random_exponential(1, 150000, 10)\n"
        "INSERT INTO t SELECT 0 FROM pg_logical_emit_message(true, '', repeat('x', :size))"
    )
    commits = commit(server, script, clients=16, each=40)
    wait_until(lambda: server.scalar("SELECT wal_buffers_full FROM pg_stat_wal"), "it is counted")
    restart(server, mode="immediate")
    assert row_count(server) == commits


@pytest.mark.parametrize("build", ["check", "stock"])
def test_flush_request_past_the_end_of_wal_is_an_error_and_no_more(make_server, build):
    server = make_server(build=build)
    server.sql(INSERT)
    table = server.data / server.scalar("SELECT pg_relation_filepath('t')")
    server.stop()
    server.tool("pg_checksums", "--disable", "--no-sync")
    with table.open("r+b") as file:
        file.write(struct.pack("=II", 0x77, 0))  # the page's LSN
    server.start()

    assert row_count(server) == 1  # sets a hint bit, which dirties the page and keeps its LSN
    with pytest.raises(psycopg.Error, match="checkpoint request failed"):
        server.sql("CHECKPOINT")
    assert "ERROR:  xlog flush request 77/0 is not satisfied" in server.log_text()
    server.sql("DROP TABLE t")
    server.sql("CHECKPOINT")
    assert "PANIC" not in server.log_text()


@both_write_paths
def test_asynchronous_commits_do_not_flush_and_become_durable(make_server, make_simdisk, path):
    disk = make_simdisk(size="64M")
    server = make_server(path | QUIET, disk=disk)
    disk.sync()
    with counting(server) as moved:
        commits = commit(server, f"SET synchronous_commit = off; {INSERT}")
        end = end_position(server)
        wait_until(lambda: flush_position(server) >= end, "the WAL writer has flushed them")
    assert moved["commits"] == 0
    cut_power(server, disk)
    server.start()
    assert row_count(server) == commits
