"""The steps of recovery/t/042_low_level_backup.pl, with the outcome that a ring gives them."""

import shutil
import subprocess

import pytest

from support.engines import each_ring, engine_settings
from support.servers import ARCHIVING, archive_everything, wait_for_log
from walspeed_harness.cluster import (
    Cluster,
    ServerError,
    as_server_user,
    give_to_server_user,
    make_server_dir,
)


@pytest.mark.long
@each_ring
def test_a_running_servers_copy_starts_only_with_its_label(cluster, work, memory, name):
    settings = engine_settings(name, memory)
    cluster.start(settings | ARCHIVING)
    with Cluster(cluster.bindir, work / "copy") as copy, cluster.connect() as session:
        session.execute("SELECT pg_backup_start('label', true)")
        # Files may vanish meanwhile, which rsync reports with status 24.
        rsync = ["rsync", "-a", "--exclude=/pg_wal", "--exclude=/postmaster.*"]
        command = as_server_user(*rsync, f"{cluster.data}/", copy.data)
        assert subprocess.call(command, cwd="/") in (0, 24)
        make_server_dir(copy.data / "pg_wal")

        cluster.sql("CREATE TABLE canary AS SELECT 1 AS id")
        archive_everything(cluster)
        cluster.sql("CHECKPOINT")
        shutil.copyfile(cluster.data / "global/pg_control", copy.data / "global/pg_control")
        [(label,)] = session.execute("SELECT labelfile FROM pg_backup_stop()")

        with pytest.raises(ServerError, match=r"(?s)is locked by another.*is not a backup"):
            copy.start(settings)

        (copy.data / "backup_label").write_text(label)
        give_to_server_user(copy.data / "backup_label")
        (copy.data / "recovery.signal").touch()
        give_to_server_user(copy.data / "recovery.signal")
        restore = {"restore_command": f"cp ../../{cluster.work.name}/archive/%f %p"}
        copy.start(settings | restore | {"hot_standby": False})
        assert "starting backup recovery with redo LSN" in copy.log_text()
        wait_for_log(copy, "ready to accept connections")
        assert copy.sql("TABLE canary") == [(1,)]
