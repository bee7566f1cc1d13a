"""Stale records are saved before they are erased."""

import pytest
from replay.modes import assert_harm_unless_none
from server.stale import COMMITS, SETTINGS, crash_with_tail, salvage_directories
from server.support import KB, MB, cut_power, restart
from server.wal import Wal
from walspeed_bench import builds
from walspeed_bench.cluster import ServerError, make_server_dir


def test_copy_is_outside_pg_wal_logged_and_readable_by_stock(make_server):
    server = make_server(SETTINGS)
    tail = crash_with_tail(server, 2 * MB)
    tail.wal.lose_sector(tail.hole)
    server.start({"walspeed.preallocate": 0})

    copy = tail.salvaged()
    [line] = (line for line in server.log_text().splitlines() if "saved stale WAL" in line)
    assert f'"{copy.directory.relative_to(server.data)}"' in line
    others = {path.name for path in set(tail.wal.directory.iterdir()) - set(tail.wal.files())}
    assert others == {"archive_status", "summaries"}
    server.bindir = builds.bindir("stock")
    assert copy.count("Transaction/COMMIT", tail.start, tail.end) == COMMITS


def test_each_crash_gets_its_own_copy_and_a_plain_restart_none(make_server):
    server = make_server(SETTINGS)
    tails = []
    for _ in range(2):
        tails.append(crash_with_tail(server, 64 * KB))
        tails[-1].wal.lose_sector(tails[-1].hole)
        server.start()
    restart(server, mode="immediate")
    for tail, directory in zip(tails, salvage_directories(server), strict=True):
        assert tail.is_intact_in(Wal(server, directory))


@pytest.mark.parametrize("fault", ["none", "no_salvage_flush"])
def test_copy_survives_a_power_cut(make_server, make_simdisk, fault):
    disk = make_simdisk(size="128M")
    # A sync of the file system beside redo could come late enough to save the copy.
    settings = SETTINGS | {"recovery_init_sync_method": "syncfs", "walspeed.replay": False}
    server = make_server(settings, data=disk.path / "data")

    def is_saved(tail):
        return any(tail.is_intact_in(Wal(server, each)) for each in salvage_directories(server))

    def copy_is_lost():  # unless the kernel has happened to write it
        restart(server)
        tail = crash_with_tail(server, 2 * MB)
        tail.wal.lose_sector(tail.hole)
        server.start({"walspeed.debug_fault": fault})
        assert is_saved(tail)
        cut_power(server, disk)
        (server.data / "postmaster.pid").unlink(missing_ok=True)  # it may be torn
        return not is_saved(tail)

    assert_harm_unless_none(fault, copy_is_lost)


def test_unwritable_directory_stops_startup_with_nothing_erased(make_server):
    server = make_server(SETTINGS)
    tail = crash_with_tail(server, 2 * MB)
    tail.wal.lose_sector(tail.hole)
    before = tail.wal.read(tail.hole, tail.end)
    directory = make_server_dir(server.data / "walspeed_salvage")
    directory.chmod(0o500)
    with pytest.raises(ServerError, match=r"FATAL: .*walspeed_salvage.*Permission denied"):
        server.start()
    unchanged = tail.wal.read(tail.hole, tail.end) == before
    assert unchanged

    directory.chmod(0o700)
    server.start()
    assert tail.is_intact_in(tail.salvaged())
