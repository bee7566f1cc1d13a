"""Rings and data directories that were copied, moved, restored or mixed up."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.ring import ringfile
from support.ring.steps import (
    NEEDS_DRAIN,
    ROWS,
    UNUSABLE,
    contents,
    crash,
    fenced_ring,
    freeze,
    insert,
    is_fenced,
    pg_walspeed,
    recovery_state,
    refusal,
    refused_by_all,
    rows_after_start,
    shell,
    under_stock,
    wait_for_drain,
)
from support.servers import KEEP_WAL, row_count, wait_until
from walspeed_harness.cluster import give_to_server_user

DISCARD = "pg_walspeed discard --force"
SAME_MOMENT = "copied at the same moment"
OWN_RING_BACK = "own ring back"
ONLY_READ = "The ring was only read"
BACKUPS = KEEP_WAL | {"wal_level": "replica", "max_wal_senders": 4}


@pytest.fixture
def sharing(work):
    """Settings that copies keep, so that all put their rings in one directory."""
    return {"walspeed.ring_directory": work / "rings"}


@pytest.mark.parametrize(
    ("since", "cause"),
    [("drain", "holds later WAL"), ("checkpoint", "was written without it")],
)
def test_older_copy_of_the_ring(server, since, cause):
    ring = fenced_ring(server)
    wait_for_drain(server)
    older = ring.path.read_bytes()
    insert(server)
    if since == "checkpoint":
        server.sql("CHECKPOINT")
    crash(server)
    current = ring.path.read_bytes()
    ring.path.write_bytes(older)
    refused_by_all(server, cause, SAME_MOMENT, ring.path)
    ring.path.write_bytes(current)
    assert rows_after_start(server) == 2 * ROWS


def test_ring_of_an_earlier_arming(server):
    ring = crash(server)
    earlier = ring.path.read_bytes()
    server.start()
    crash(server)
    ring.path.write_bytes(earlier)
    refused_by_all(server, "is stale or another cluster's", OWN_RING_BACK, ring.path)
    pg_walspeed(server, "discard", "--force")
    assert rows_after_start(server) == ROWS


def test_older_copy_of_the_data_directory(server, relocate):
    insert(server)
    wait_for_drain(server)
    older = relocate(server)
    insert(server)
    ring = crash(server)
    refused_by_all(older, "is newer than the data directory", DISCARD, ring.path)
    before = contents(ring.path)
    pg_walspeed(older, "discard", "--force")
    assert rows_after_start(older) == ROWS
    assert contents(ring.path) == before
    assert rows_after_start(server) == 3 * ROWS


def test_pg_resetwal(server):
    ring = crash(server)
    (server.data / "postmaster.pid").unlink()
    server.tool("pg_resetwal", "--force", server.data)
    refused_by_all(server, "perhaps by pg_resetwal", DISCARD, ring.path)
    before = contents(server.data / "pg_wal")
    pg_walspeed(server, "discard", "--force")
    assert contents(server.data / "pg_wal") == before
    server.start()
    assert is_fenced(server)


def test_pg_resetwal_on_a_standby(make_ring_server, make_standby):
    primary = make_ring_server(BACKUPS)
    standby = make_standby(primary)
    wait_until(lambda: insert(primary, 1) or is_fenced(standby), "the standby uses its ring")
    ring = fenced_ring(standby)
    wait_until(lambda: ring.header().state == ringfile.ARMED, "the header has followed the fence")
    standby.kill()
    assert ring.header().flags == ringfile.STANDBY
    (standby.data / "postmaster.pid").unlink()
    pg_walspeed(standby, "status", expect=NEEDS_DRAIN)
    standby.tool("pg_resetwal", "--force", standby.data)
    refused_by_all(standby, "perhaps by pg_resetwal", DISCARD, ring.path)


def test_ring_of_a_clone(server, relocate):
    server.stop()
    clone = relocate(server)
    server.start()
    clone.start()
    ring, clones = crash(server), crash(clone)
    assert ring.header().system_identifier == clones.header().system_identifier
    own = ring.path.read_bytes()
    shutil.copyfile(clones.path, ring.path)
    refused_by_all(server, f'last used by "{clone.data}"', OWN_RING_BACK, ring.path)

    before = contents(clones.path)
    for command in [["drain"], ["discard", "--force"]]:
        pg_walspeed(server, *command, "--ring", clones.path, expect=UNUSABLE)
    assert contents(clones.path) == before
    ring.path.write_bytes(own)
    assert rows_after_start(server) == ROWS


def test_ring_and_fence_of_another_cluster(server, make_cluster):
    ring = crash(server)
    other = make_cluster(segment_mb=2)
    shell(other, "cp", "-a", server.data / ringfile.FENCE, other.data / ringfile.FENCE)
    before = contents(ring.path)
    refused_by_all(other, "is another cluster's", OWN_RING_BACK)
    pg_walspeed(other, "discard", "--force")
    other.start()
    assert contents(ring.path) == before


def test_ring_locked_by_a_live_server(server, relocate):
    freeze(server)
    copy, ring = relocate(server), fenced_ring(server)
    before = recovery_state(copy) | contents(ring.path)
    commands = [["status"], ["drain"], ["discard", "--force"]]
    with ThreadPoolExecutor() as pool:  # each waits some seconds for the lock
        answers = list(pool.map(lambda words: pg_walspeed(copy, *words, expect=UNUSABLE), commands))
    for answer in [*answers, refusal(copy)]:
        assert "is locked by another process" in answer
        assert "Stop the server that uses the ring" in answer
    assert recovery_state(copy) | contents(ring.path) == before
    server.kill()
    assert rows_after_start(copy) == ROWS


@pytest.mark.parametrize("directory", ["relative", "absolute"])
def test_copies_only_read_the_ring(make_ring_server, relocate, sharing, directory):
    server = make_ring_server(sharing if directory == "absolute" else {})
    ring = crash(server)
    started, drained = relocate(server), relocate(server)
    before = contents(ring.path)
    assert rows_after_start(started) == ROWS
    assert ONLY_READ in started.log_text()
    assert ONLY_READ in pg_walspeed(drained, "drain")
    assert rows_after_start(under_stock(drained)) == ROWS
    assert contents(ring.path) == before
    assert rows_after_start(server) == ROWS
    assert ONLY_READ not in server.log_text()


def test_a_relative_directory_moves_with_the_data_directory(server, relocate):
    ring = crash(server)
    moved = relocate(server, "mv")
    rings = ring.path.parent.rename(moved.work / "rings")
    before = contents(rings / ring.path.name)
    assert rows_after_start(moved) == ROWS
    assert contents(rings / ring.path.name) == before


def test_a_directory_that_was_drained_elsewhere_and_moved_back(server, relocate):
    ring = crash(server)
    before = contents(ring.path)
    moved = relocate(server, "mv")
    moved.start()
    insert(moved)
    moved.stop()
    moved.data.rename(server.data)
    assert f"{DISCARD} -D DATADIR --ring FILE" in refusal(server)
    assert "is stale" in pg_walspeed(server, "drain", "--ring", ring.path, expect=UNUSABLE)
    assert contents(ring.path) == before
    pg_walspeed(server, "discard", "--force", "--ring", ring.path)
    assert rows_after_start(server) == 2 * ROWS


def test_a_copy_at_the_same_path_keeps_the_ring_for_the_original(server, relocate):
    ring = crash(server)
    before = ring.path.read_bytes()
    original = relocate(server, "mv")
    shell(server, "cp", "-a", original.data, server.data)
    server.start()
    assert row_count(server) == ROWS
    insert(server)
    assert rows_after_start(original) == ROWS
    [kept] = ring.path.parent.glob("*.ring.*")
    assert kept.read_bytes() == before


def test_clones_share_a_directory(make_ring_server, relocate, sharing):
    first = make_ring_server(sharing)
    first.stop()
    clusters = [first, relocate(first), relocate(first)]
    for extra, cluster in enumerate(clusters):
        cluster.start()
        insert(cluster, extra)
    assert len({crash(cluster).path for cluster in clusters}) == 3
    assert [rows_after_start(cluster) for cluster in clusters] == [ROWS, ROWS + 1, ROWS + 2]


@pytest.mark.parametrize("how", ["start", "start in its place", "drain"])
def test_a_restored_backup_with_a_fence_needs_no_ring(make_ring_server, relocate, how):
    server = make_ring_server(BACKUPS)
    insert(server)
    with server.connect() as connection:
        connection.execute("SELECT pg_backup_start('copy', true)")
        backup = relocate(server)
        [(label,)] = connection.execute("SELECT labelfile FROM pg_backup_stop(false)")
    (backup.data / "backup_label").write_text(label)
    give_to_server_user(backup.data / "backup_label")
    server.sql("CHECKPOINT")
    ring = crash(server)
    shell(backup, "cp", "-a", server.data / "pg_wal", backup.data)
    before = ring.path.read_bytes()
    assert is_fenced(backup)

    if how == "drain":
        assert "restored backup" in pg_walspeed(backup, "status", expect=NEEDS_DRAIN)
        assert "left its ring alone" in pg_walspeed(backup, "drain")
        backup = under_stock(backup)
    elif how == "start in its place":
        shutil.rmtree(server.data)
        backup.data.rename(server.data)
        backup = server
    assert rows_after_start(backup) == ROWS
    assert before in [file.read_bytes() for file in ring.path.parent.iterdir()]


def test_a_backup_label_in_the_directory_that_crashed_loses_no_commit(make_ring_server):
    server = make_ring_server(BACKUPS)
    with server.connect() as connection:
        connection.execute("SELECT pg_backup_start('copy', true)")
        [(label,)] = connection.execute("SELECT labelfile FROM pg_backup_stop(false)")
    (server.data / "backup_label").write_text(label)
    give_to_server_user(server.data / "backup_label")
    crash(server)
    assert "ring: " in pg_walspeed(server, "status", expect=NEEDS_DRAIN)
    assert rows_after_start(server) == ROWS


def test_a_crashed_copy_can_be_restored_twice(server, relocate):
    crash(server)
    copy = relocate(server)
    for _ in range(2):
        shutil.rmtree(server.data)
        shell(server, "cp", "-a", copy.data, server.data)
        server.start()
        assert row_count(server) == ROWS
        crash(server)
