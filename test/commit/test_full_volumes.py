"""An engine that finds no room for what it needs leaves WAL to PostgreSQL, and the server opens."""

import os
import shutil
import subprocess

from support.engines import engine_settings
from support.ring.steps import insert, is_fenced
from support.servers import KB, MB, engine, fill_volume, restart, row_count, wait_for_replay
from support.wal import Wal, end_position, round_up
from walspeed_harness.cluster import give_to_server_user

NO_FENCE = "is not in use: could not create directory"


def test_a_ring_without_its_fence_is_not_used(make_engine_server):
    server = make_engine_server("ring-block")
    server.stop()
    slots = server.data / "pg_replslot"
    slots.chmod(0o500)
    server.start()
    assert NO_FENCE in server.log_text()
    assert engine(server)["engine"] == "stock"
    insert(server, 3)

    slots.chmod(0o700)
    assert list(slots.iterdir()) == []
    restart(server, mode="immediate")
    assert is_fenced(server)
    assert row_count(server) == 3


def test_an_engine_that_is_not_used_does_not_show_its_method(make_engine_server, work, monkeypatch):
    """A slow fdatasync makes the engine prefer another method than PostgreSQL's."""
    source = "#include <unistd.h>\nint fdatasync(int fd) { usleep(3000); return fsync(fd); }"
    slow = work / "slow.so"
    subprocess.run(["cc", "-xc", "-shared", "-o", slow, "-"], input=source, text=True, check=True)
    give_to_server_user(slow)
    server = make_engine_server("ring-block")
    server.stop()
    environment = server.environment() | {"LD_PRELOAD": str(slow)}
    monkeypatch.setattr(server, "environment", lambda: environment)
    (server.data / "pg_replslot").chmod(0o500)
    server.start()
    assert server.scalar("SHOW wal_sync_method") == "fdatasync"


def test_a_standby_streams_without_its_fence(make_server, make_standby, memory):
    primary = make_server()
    standby = make_standby(primary)
    standby.stop()
    (standby.data / "pg_replslot").chmod(0o500)
    standby.start(engine_settings("ring-block", memory))
    for _ in range(3):
        insert(primary, 1)
        wait_for_replay(primary, standby)
    assert standby.log_text().count(NO_FENCE) == 1
    assert row_count(standby) == 3


def test_mapped_takes_no_space_for_a_sparse_segment_that_does_not_fit(make_server, small_tmpfs):
    server = make_server({"walspeed.engine": "stock"}, wal_dir=small_tmpfs / "wal")
    server.sql("SELECT pg_switch_wal()")
    insert(server, 1)
    end = round_up(end_position(server) + 16 * KB, 8 * KB)
    server.stop()
    segment = Wal(server).file(end)
    os.truncate(segment, end % MB)
    os.truncate(segment, MB)
    ballast = fill_volume(small_tmpfs)
    os.truncate(ballast, ballast.stat().st_size - 64 * KB)

    server.start({"walspeed.engine": "mapped", "walspeed.pmem_emulation": True})
    assert "engine mapped is not in use" in server.log_text()
    assert shutil.disk_usage(small_tmpfs).free == 64 * KB
    insert(server, 1)
    assert row_count(server) == 2
