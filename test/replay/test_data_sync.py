"""The sync after a crash uses the method that is set, and otherwise the cheaper one."""

import re
import subprocess
from pathlib import Path

import pytest

from support.servers import wait_until
from walspeed_harness.cluster import give_to_server_user

STATUS_FILES = 300
GB_IN_KB = 1024 * 1024


@pytest.fixture
def recover(make_cluster, work, monkeypatch):
    """recover(method, dirty_kb, wal_dir=): the paths given to fsync, and those given to syncfs."""
    spy = work / "spy.so"
    source = Path(__file__).with_name("sync_spy.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", spy, source], check=True)
    give_to_server_user(spy)

    def run(method, dirty_kb, wal_dir=None, until=None):
        kind = subprocess.check_output(["stat", "-fc%T", work], text=True).strip()
        if not method and kind not in ("ext2/ext3", "xfs"):
            pytest.skip(f"syncfs is not chosen on {kind}")
        cluster = make_cluster(wal_dir=wal_dir)
        cluster.start()
        cluster.stop("immediate")
        for number in range(STATUS_FILES):
            status = cluster.data / f"pg_wal/archive_status/{number + 1000:024X}.done"
            status.touch()
            give_to_server_user(status)

        if dirty_kb is not None:
            (work / "meminfo").write_text(f"Dirty: {dirty_kb} kB\nWriteback: 0 kB\n")
        environment = cluster.environment() | {"SPY": str(work), "LD_PRELOAD": str(spy)}
        monkeypatch.setattr(cluster, "environment", lambda: environment)
        cluster.start({"recovery_init_sync_method": method} if method else {}, wait=not until)
        if until:
            return wait_until(lambda: re.search(until, cluster.log_text()), until)[0]
        calls = [line.split(" ", 1) for line in (work / "syncs").read_text().splitlines()]
        return [[path for call, path in calls if call == name] for name in ("fsync", "syncfs")]

    return run


def status_files(paths):
    return sum(path.endswith(".done") for path in paths)


def relations(paths):
    return sum("/base/" in path for path in paths)


@pytest.mark.parametrize("apart", [False, True], ids=["together", "apart"])
def test_syncfs_is_called_once_for_each_file_system(recover, memory, apart):
    files, file_systems = recover("syncfs", GB_IN_KB, memory / "wal" if apart else None)
    assert status_files(files) == 0
    assert relations(files) < 20  # the end of recovery syncs each database's directory
    assert len(file_systems) == 1 + apart


@pytest.mark.parametrize(
    ("method", "dirty_kb"),
    [("fsync", 0), (None, 1000 * GB_IN_KB), (None, None)],
    ids=["set", "beside-unwritten-data", "unknown"],
)
def test_each_file_is_synced(recover, method, dirty_kb):
    files, file_systems = recover(method, dirty_kb)
    assert file_systems == []
    assert status_files(files) == STATUS_FILES
    assert relations(files) > 800
    assert any(path.endswith("/pg_control") for path in files)


@pytest.mark.parametrize(("dirty_kb", "most"), [(0, 0), (5000, 32)], ids=["at-once", "once-timed"])
def test_many_files_on_a_quiet_machine_get_syncfs(recover, dirty_kb, most):
    files, file_systems = recover(None, dirty_kb)
    assert len(file_systems) == 1
    assert status_files(files) <= most
    assert relations(files) < 20


@pytest.mark.parametrize("method", ["syncfs", None])
def test_after_a_failed_syncfs_each_relation_is_synced(recover, work, method):
    """A second syncfs would succeed, since the kernel reports an error only once."""
    (work / "fail_syncfs").touch()
    files, file_systems = recover(method, 0)
    assert file_systems == []
    assert relations(files) > 800


@pytest.mark.parametrize("method", ["fsync", "syncfs"])
def test_a_directory_that_cannot_be_read_fails_the_sync(recover, work, method):
    (work / "fail_opendir").touch()
    failed = "could not sync the data directory"
    outcome = f"{failed}|not properly shut down(?s:.*?)(?:{failed}|ready to accept)"
    assert recover(method, 0, until=outcome).endswith(failed)
