"""A server that opens with no checkpoint must itself sync what it removed from pg_twophase."""

import pytest

from restart.held import Held, recover_with_stock
from support.modes import assert_harm_unless_none, with_fault
from support.servers import INSERT, KEEP_WAL, cut_power
from support.wal import PAGE, Wal, parse_lsn, round_up
from walspeed_harness import builds
from walspeed_harness.cluster import make_server_dir


@pytest.mark.parametrize("fault", ["none", "no_twophase_sync"])
def test_a_removed_file_does_not_return_after_an_instant_restart(make_server, make_simdisk, fault):
    """Stock would fail to remove it, and skip the PREPARE.

    pg_twophase has a disk of its own. Otherwise the sync of any other file would commit the
    journal, and with it the removal.
    """
    disk = make_simdisk(size="256M")
    server = make_server(KEEP_WAL | {"max_prepared_transactions": 5})
    control, directory = server.data / "global/pg_control", server.data / "pg_twophase"
    directory.rmdir()
    directory.symlink_to(make_server_dir(disk.path / "twophase"))
    disk.sync()

    def crash_before_the_checkpoint_record():
        before = control.read_bytes()
        server.sql("CHECKPOINT")
        record = parse_lsn(server.scalar("SELECT checkpoint_lsn FROM pg_control_checkpoint()"))
        server.kill()
        Wal(server).write(record, bytes(round_up(record + PAGE, PAGE) - record))
        control.write_bytes(before)

    def loses_the_transaction():
        server.sql("SELECT pg_switch_wal()")  # so that what is zeroed lies in one segment
        server.sql("CHECKPOINT")
        server.sql(INSERT)
        server.sql(f"BEGIN; {INSERT}; PREPARE TRANSACTION 'kept'")
        crash_before_the_checkpoint_record()
        assert any(directory.iterdir())
        Held(server, with_fault(fault))
        assert not any(directory.iterdir())
        cut_power(server, disk)

        recover_with_stock(server)
        if not server.sql("TABLE pg_prepared_xacts"):
            return True
        server.sql("COMMIT PREPARED 'kept'")
        server.stop()
        server.bindir = builds.bindir("check")
        server.start()
        return False

    assert_harm_unless_none(fault, loses_the_transaction)
