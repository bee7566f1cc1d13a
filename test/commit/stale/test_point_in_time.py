"""Recovery to an earlier point leaves valid WAL past the end, on a timeline that must stay."""

import filecmp
import subprocess

import pytest

from support.servers import (
    FAILING_ARCHIVE,
    KEEP_WAL,
    MB,
    WIDE_INSERT,
    commit,
    restart,
    row_count,
    wait_until,
)
from support.stale import salvage_directories
from support.wal import Wal, parse_lsn, round_up
from walspeed_harness import builds
from walspeed_harness.cluster import Cluster, as_server_user


@pytest.fixture
def rewind(work, make_server):
    """rewind(settings): a server, its backup recovered to a point, and that point."""

    def run(settings):
        server = make_server(KEEP_WAL | settings | {"walspeed.preallocate": 0})
        server.tool("pg_basebackup", "-D", copy.data, "-cfast", "--no-sync")
        rows = commit(server)
        point = parse_lsn(server.scalar("SELECT pg_create_restore_point('point')"))
        commit(server, WIDE_INSERT, each=70)
        server.stop("immediate")
        for command in [
            ["cp", "-a", server.data / "pg_wal", copy.data],
            ["touch", copy.data / "recovery.signal"],
        ]:
            subprocess.run(as_server_user(*command), check=True, cwd="/")

        target = {"recovery_target_name": "point", "recovery_target_action": "promote"}
        copy.start(target | {"restore_command": "false"})
        wait_until(lambda: not copy.scalar("SELECT pg_is_in_recovery()"), "recovery has ended")
        assert row_count(copy) == rows
        return server, copy, point

    with Cluster(builds.bindir("check"), work / "copy") as copy:
        yield run


def test_old_timeline_that_awaits_the_archiver_stays_byte_for_byte(rewind):
    server, copy, point = rewind(FAILING_ARCHIVE)
    originals = [Wal(server).file(point), *Wal(server).files_after(point)][:3]  # finished ones
    assert len(originals) == 3
    for original in originals:
        assert filecmp.cmp(original, Wal(copy).directory / original.name, shallow=False)
    assert salvage_directories(copy) == []


def test_old_timeline_recycled_into_the_new_one_is_not_taken_for_stale_records(rewind):
    _, copy, point = rewind({})
    assert not Wal(copy, timeline=2).is_zero(round_up(point, MB), point + 3 * MB)
    restart(copy, mode="immediate")
    assert salvage_directories(copy) == []
