"""Where a ring may be put, and how large it may be."""

import pytest

from support.ring.steps import ROWS, crash, is_fenced, refusal, rows_after_start, shell
from support.servers import MB

RING = {"walspeed.engine": "ring", "walspeed.ring_size": "16MB"}


def in_directory(directory):
    return RING | {"walspeed.ring_directory": directory}


def test_a_directory_that_backups_would_copy_is_refused(make_cluster, work):
    cluster = make_cluster(wal_dir=work / "wal")
    shell(cluster, "ln", "-s", cluster.data / "base", "link")
    inside = [".", "rings", "pg_wal", "pg_wal/rings", "../link", "../link/rings", "../data/rings"]
    for directory in [*inside, cluster.data, cluster.wal_dir / "rings"]:
        said = refusal(cluster, in_directory(directory))
        assert "lies inside the data directory" in said
        assert "Choose a directory outside both" in said
    assert not list(work.rglob("*ring*"))
    cluster.start(in_directory("../data-rings"))
    assert is_fenced(cluster)


def test_an_unusable_directory_is_refused(cluster, memory):
    shell(cluster, "touch", "file")
    shell(cluster, "mkdir", "--mode=500", "closed")
    for directory, cause, next_step in [
        ("", '"walspeed.ring_directory" is not set', "Set it to a directory"),
        ("../no/parent", "No such file or directory", "Mount its volume"),
        ("../file", "Not a directory", "create the directory"),
        ("../file/rings", "Not a directory", "create the directory"),
        ("../closed", "Permission denied", "Check the permissions"),
        ("../closed/rings", "Permission denied", "give it to the server's user"),
        (".." + "/." * 480 + "/rings", "its path is too long", "Choose a shorter one"),
        (memory, "would not survive a reboot", "walspeed.pmem_emulation"),
    ]:
        said = refusal(cluster, in_directory(directory))
        assert cause in said
        assert next_step in said
    assert not is_fenced(cluster)


@pytest.mark.parametrize("size", ["15MB", "2TB", "-1", "large"])
def test_a_bad_size_is_refused(cluster, size):
    assert "walspeed.ring_size" in refusal(
        cluster, in_directory("../rings") | {"walspeed.ring_size": size}
    )
    assert not (cluster.work / "rings").exists()


def test_any_name_will_do(make_ring_server, work):
    directory = work / 'l\'anneau "é" %s $HOME'
    server = make_ring_server({"walspeed.ring_directory": f"{directory}/"})
    assert crash(server).path.parent == directory
    assert rows_after_start(server, {"walspeed.engine": "disk"}) == ROWS


def test_a_device_that_is_too_small_says_so_and_gets_its_space_back(cluster, make_simdisk):
    disk = make_simdisk(size="64M")
    settings = in_directory(disk.path / "rings")
    said = refusal(cluster, settings | {"walspeed.ring_size": "128MB"})
    assert "of 128 MB: No space left on device" in said
    assert 'lower "walspeed.ring_size"' in said
    [ring] = (disk.path / "rings").iterdir()
    assert ring.stat().st_blocks * 512 < MB
    cluster.start(settings)
    assert ring.stat().st_size == 16 * MB
