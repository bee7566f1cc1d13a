"""A sound ring is drained by a clean stop, by the next start, or by pg_walspeed."""

import os
import signal
from contextlib import suppress

import pytest

from support.engines import each_ring
from support.ring import ringfile
from support.ring.steps import (
    ERROR,
    NEEDS_DRAIN,
    ROWS,
    RUNNING,
    contents,
    crash,
    fenced_ring,
    freeze,
    insert,
    is_fenced,
    pg_walspeed,
    recovery_state,
    refusal,
    rows_after_start,
    run,
    shell,
    single_user,
    under_stock,
    undrained,
)
from support.servers import (
    FAILING_ARCHIVE,
    MB,
    restart,
    row_count,
    wait_for_log,
    wait_until,
    worker_pid,
)
from support.wal import Wal, emit, flush_position, lsn_text


@each_ring
def test_a_clean_stop_drains_the_ring_for_stock(make_ring_server, name):
    server = make_ring_server({"fsync": True}, name=name)
    ring = fenced_ring(server)
    insert(server)
    server.stop()
    assert not is_fenced(server)
    assert ring.header().state == ringfile.IDLE
    assert pg_walspeed(server, "status").startswith("state: clear\n")
    assert rows_after_start(under_stock(server)) == ROWS


@each_ring
def test_stock_refuses_a_crashed_cluster_until_it_is_drained(make_ring_server, name):
    server = make_ring_server(name=name)
    ring = crash(server)
    start, wal = ring.header().drained_lsn, ring.wal()
    span = f"{lsn_text(start)} to {lsn_text(start + len(wal))}"
    assert Wal(server).read(start, start + len(wal)) != wal
    before = recovery_state(server) | contents(ring.path)

    stock = under_stock(server)
    assert ringfile.FENCE.name in refusal(stock)
    alone = single_user(stock, "SELECT 1")
    assert alone.returncode != 0
    assert ringfile.FENCE.name in alone.stderr
    assert "pg_walspeed drain" in (server.data / ringfile.FENCE / "README").read_text()
    status = pg_walspeed(server, "status", expect=NEEDS_DRAIN)
    assert status.startswith("state: needs drain\n")
    assert f"{ring.path.name}\nWAL: {span} on timeline 1\n" in status
    assert "nothing was discarded" in pg_walspeed(server, "discard", "-f", expect=NEEDS_DRAIN)
    assert recovery_state(server) | contents(ring.path) == before

    assert f"from {span}" in pg_walspeed(server, "drain")
    assert Wal(server).read(start, start + len(wal)) == wal
    assert ring.header().state == ringfile.IDLE
    assert pg_walspeed(server, "status").startswith("state: clear\n")
    assert "No ring needs to be drained" in pg_walspeed(server, "drain")
    assert rows_after_start(stock) == ROWS


def test_the_header_and_the_fence_are_as_specified(server):
    identifier = server.scalar("SELECT system_identifier FROM pg_control_system()")
    ring = crash(server)
    header, fence = ring.header(), ringfile.read_fence(server.data)
    assert (header.size, header.segment_size, header.timeline) == (16 * MB, MB, 1)
    assert (header.state, header.flags) == (ringfile.ARMED, 0)
    assert header.system_identifier == identifier % 2**64
    assert header.owner_inode == server.data.stat().st_ino
    assert header.owner_path.rstrip(b"\0") == bytes(server.data)
    assert (fence.token, fence.directory) == (header.token, b"../rings")
    anchor = Wal(server).read(header.anchor_lsn - 256, header.anchor_lsn)
    assert header.anchor_crc == ringfile.crc32c(anchor[-((header.anchor_lsn - 1) % MB + 1) :])


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"walspeed.engine": "disk"},
        {"walspeed.engine": "stock"},
        {"walspeed.engine": "auto", "walspeed.ring_directory": ""},
        {"walspeed.ring_directory": "../other"},
        {"walspeed.ring_size": "24MB"},
    ],
    ids=["same", "disk", "stock", "no directory", "other directory", "other size"],
)
def test_a_start_replays_the_ring_whatever_the_settings_say(server, settings):
    ring = crash(server)
    assert rows_after_start(server, settings) == ROWS
    assert "walspeed: drained ring" in server.log_text()
    assert ring.header().state == ringfile.IDLE
    assert not is_fenced(server)


def test_single_user_mode_replays_the_ring(server):
    crash(server)
    done = single_user(server, "SELECT count(*) FROM t")
    assert "walspeed: drained ring" in done.stderr
    assert f'count = "{ROWS}"' in done.stdout
    assert not is_fenced(server)


@each_ring
def test_the_restart_after_a_backend_is_killed_replays_the_ring(make_ring_server, name):
    server = make_ring_server(name=name)
    token = fenced_ring(server).header().token
    with server.connect() as victim, undrained(server):
        worker = worker_pid(server)
        insert(server)
        os.kill(victim.info.backend_pid, signal.SIGKILL)
        wait_for_log(server, "terminating any other active server processes")
        with suppress(ProcessLookupError):  # the postmaster does it too, after five seconds
            os.kill(worker, signal.SIGKILL)
    wait_until(lambda: server.log_text().count("is ready to accept") == 2, "it has restarted")
    assert row_count(server) == ROWS
    assert crash(server).header().token != token
    assert rows_after_start(server) == 2 * ROWS


def test_the_logger_does_not_keep_the_ring_from_a_restart(make_ring_server):
    server = make_ring_server({"logging_collector": True, "log_filename": "collected"})
    log = server.data / "log/collected"
    insert(server)
    with server.connect() as victim:
        os.kill(victim.info.backend_pid, signal.SIGKILL)
    wait_until(
        lambda: not server.running or log.read_text().count("is ready to accept") == 2,
        "it has restarted or given up",
    )
    assert row_count(server) == ROWS


def test_a_ring_that_was_copied_with_holes_gets_its_space_back(server):
    ring = fenced_ring(server).path
    server.stop()
    shell(server, "fallocate", "--dig-holes", ring)
    assert ring.stat().st_blocks * 512 < ring.stat().st_size
    server.start()
    assert ring.stat().st_blocks * 512 >= ring.stat().st_size


def test_a_drain_that_could_not_finish_can_be_run_again(server):
    with undrained(server):
        start = flush_position(server)
        end = emit(server, 3 * MB)
        insert(server)
        server.kill()
    ring = fenced_ring(server)
    obstacle = Wal(server).file(end)
    obstacle.unlink(missing_ok=True)
    obstacle.mkdir()
    before = contents(ring.path)
    assert "could not copy WAL" in pg_walspeed(server, "drain", expect=ERROR)
    assert not Wal(server).is_zero(start + MB, start + 2 * MB)
    assert is_fenced(server)
    assert contents(ring.path) == before
    obstacle.rmdir()
    pg_walspeed(server, "drain")
    assert rows_after_start(under_stock(server)) == ROWS


def test_a_drain_offers_finished_segments_to_the_archiver(make_ring_server):
    server = make_ring_server(FAILING_ARCHIVE | {"wal_level": "replica"})
    with undrained(server):
        end = emit(server, 2 * MB)
        server.kill()
    status = server.data / "pg_wal/archive_status"
    finished, current = (status / f"{Wal(server).file(at).name}.ready" for at in [end - MB, end])
    assert not finished.exists()
    pg_walspeed(server, "drain")
    assert finished.exists()
    assert not current.exists()


def test_the_ring_follows_its_size_setting(server):
    for size_mb in [24, 16]:
        restart(server, {"walspeed.ring_size": size_mb})
        ring = crash(server)
        assert ring.path.stat().st_size == ring.header().size == size_mb * MB
    assert rows_after_start(server) == 2 * ROWS
    assert server.log_text().count("creating ring") == 3


def test_tools_beside_a_running_server_touch_nothing(server):
    freeze(server)
    before = recovery_state(server) | contents(server.work / "rings")
    elsewhere = ["-c", "walspeed.ring_directory=../other"]
    for options, shown in [([], "../rings"), (elsewhere, "../other")]:
        show = [server.bindir / "postgres", *options, "-C"]
        assert run(server, *show, "walspeed.ring_directory").stdout == f"{shown}\n"
        # Computed settings take a longer path, which stops at the server's lock file.
        assert "lock file" in run(server, *show, "shared_memory_size").stderr
    assert pg_walspeed(server, "status", expect=RUNNING).startswith("state: running\n")
    assert "Stop it first" in pg_walspeed(server, "drain", expect=RUNNING)
    assert "Stop it first" in pg_walspeed(server, "discard", "--force", expect=RUNNING)
    assert recovery_state(server) | contents(server.work / "rings") == before

    server.kill()
    assert int(run(server, *show, "shared_memory_size").stdout) > 0
    assert recovery_state(server) | contents(server.work / "rings") == before
    assert not (server.work / "other").exists()


def test_a_reused_process_id_does_not_prevent_a_drain(server):
    crash(server)
    (server.data / "postmaster.pid").write_text("1\n")
    assert "Drained ring" in pg_walspeed(server, "drain")
