"""Every complete segment reaches the archive, whatever became of its .ready file, and no other."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from support.engines import ENGINES, engine_settings
from support.processes import pid_of
from support.servers import (
    ARCHIVING,
    FAILING_ARCHIVE,
    INSERT,
    KEEP_WAL,
    MB,
    alter_system,
    archive_everything,
    archived,
    promote,
    restart,
    wait_for_replay,
    wait_until,
)
from support.strace import HOLD, traced
from support.wal import PAGE, Wal, emit, flush_position, parse_lsn, round_up
from walspeed_harness.cluster import as_server_user

SPARES = {"walspeed.preallocate": "3MB"}
ALWAYS = {"archive_mode": "always"}
SWITCH = "SELECT pg_switch_wal()"
with_and_without_repair = pytest.mark.parametrize("fault", ["none", "no_archive_repair"])


@pytest.fixture
def make_primary(make_server, make_engine_server):
    """A server that archives nothing until it is started with ARCHIVING."""

    def make(name="disk", settings=None):
        settings = KEEP_WAL | SPARES | FAILING_ARCHIVE | (settings or {})
        if name in ENGINES:
            return make_engine_server(name, settings)
        return make_server(settings | {"walspeed.engine": name})

    return make


def status(server, name):
    return [path.suffix for path in (server.data / "pg_wal/archive_status").glob(f"{name}.*")]


def lose_statuses(server, pattern="*"):
    """As a power cut may, since they are never synced."""
    lost = list((server.data / "pg_wal/archive_status").glob(pattern))
    assert lost
    for path in lost:
        path.unlink()


def holes(server, source=None):
    """Archives all, and returns what is missing. The rest is there once, as `source` has it."""
    last = archive_everything(server)
    finished = [path for path in Wal(source or server).files() if path.name <= last]
    names = archived(server)
    assert names == [path.name for path in finished if path.name in names]
    assert_same_bytes(server, [path for path in finished if path.name in names])
    return [path.name for path in finished if path.name not in names]


def assert_same_bytes(server, segments):
    archive = server.work / "archive"
    assert [s.name for s in segments if s.read_bytes() != (archive / s.name).read_bytes()] == []


@contextmanager
def notifying(server, pids, name, inject):
    """Does that to whichever of these processes marks the segment as ready."""
    path = f"pg_wal/archive_status/{name}.ready"
    with traced(server, pids, "openat", path=path, inject=inject) as calls:
        yield lambda: wait_until(calls, f"{name} is being marked")


@with_and_without_repair
@pytest.mark.parametrize("name", ["stock", "disk", "mapped-emulated"])
def test_crash_between_the_last_write_and_the_mark(make_primary, name, fault):
    server = make_primary(name, {"walspeed.debug_fault": fault})
    segment = Wal(server).file(emit(server, 0)).name
    with server.connect() as session, ThreadPoolExecutor(1) as pool:
        pids = [session.info.backend_pid, pid_of(server, "walwriter")]
        with notifying(server, pids, segment, "error=EIO:signal=STOP") as reached:
            pool.submit(session.execute, SWITCH)
            reached()
            server.kill()
    assert status(server, segment) == []
    server.start(ARCHIVING)
    assert holes(server) == ([] if fault == "none" else [segment])


@pytest.mark.parametrize("name", ["stock", "disk", *ENGINES])
def test_lost_marks_on_both_sides_of_a_checkpoint(make_primary, name):
    server = make_primary(name)
    emit(server, 2 * MB)
    server.sql("CHECKPOINT")
    end = emit(server, 2 * MB)
    wait_until(lambda: status(server, Wal(server).file(end - MB).name), "the last is marked")
    server.kill()
    lose_statuses(server)
    server.start(ARCHIVING)
    assert "4 WAL files with no archive status" in server.log_text()
    assert holes(server) == []


@pytest.mark.parametrize("name", ["disk", "mapped-emulated"])
def test_segment_that_ends_in_a_broken_record_is_archived_as_it_stays(make_primary, name):
    server = make_primary(name)
    end = emit(server, MB + MB // 2)
    server.kill()
    lose_statuses(server)
    Wal(server).lose_sector(end // MB * MB - PAGE // 2)
    server.start(ARCHIVING)
    assert flush_position(server) // MB == end // MB
    wait_until(lambda: Wal(server).file(end - MB).name in archived(server), "it is archived")
    restart(server, ARCHIVING, mode="immediate")
    last = archive_everything(server)
    assert_same_bytes(server, [path for path in Wal(server).files() if path.name <= last])


@pytest.mark.parametrize("way", ["single-user", "drained", "clean"])
def test_other_ways_to_start(make_primary, way):
    server = make_primary("ring-block")
    end = emit(server, 3 * MB)
    finished = [path.name for path in Wal(server).files() if path < Wal(server).file(end)]
    wait_until(lambda: status(server, Wal(server).file(end - MB).name), "the last is marked")
    if way == "clean":
        alter_system(server, "archive_command", "")  # or the stop would wait for its retries
    server.stop("fast" if way == "clean" else "immediate")
    lose_statuses(server)
    if way == "single-user":
        server.tool("postgres", "--single", "postgres")
        assert [status(server, name) for name in finished] == [[".ready"]] * len(finished)
    elif way == "drained":
        server.tool("pg_walspeed", "drain")
    server.start(ARCHIVING)
    assert holes(server) == []


def test_nothing_else_is_marked(make_primary):
    server = make_primary("disk", ARCHIVING)
    emit(server, 6 * MB)
    server.sql("CHECKPOINT")
    archive_everything(server)
    wait_until(lambda: status(server, archived(server)[-1]) == [".done"], "the archiver is idle")
    end = emit(server, 0)
    wait_until(lambda: len(Wal(server).files_after(end)) >= 3, "there are spares")
    server.stop("immediate")

    blank, recycled, short, foreign, sound, *_ = Wal(server).files()
    recycled.write_bytes(blank.read_bytes())
    blank.write_bytes(Wal(server).files()[-1].read_bytes())
    short.write_bytes(short.read_bytes()[:-PAGE])
    elsewhere = foreign.rename(foreign.with_name("00000007" + foreign.name[8:]))
    for segment in [blank, recycled, short, foreign, sound]:
        lose_statuses(server, f"{segment.name}.*")
    before = archived(server)
    server.start()
    last = archive_everything(server)
    assert archived(server) == [*before, sound.name, last]
    assert status(server, elsewhere.name) == []


@with_and_without_repair
def test_history_file_of_a_promotion(make_server, make_standby, fault):
    standby = make_standby(make_server(), FAILING_ARCHIVE | {"walspeed.debug_fault": fault})
    promote(standby)
    standby.stop("immediate")
    lose_statuses(standby, "*.history.ready")
    standby.start(ARCHIVING)
    archive_everything(standby)
    assert ("00000002.history" in archived(standby)) == (fault == "none")


@pytest.fixture
def make_pair(make_server, make_standby, memory):
    """A primary, a standby, and the name of the segment that is being streamed."""

    def make(settings, name="disk"):
        primary = make_server(KEEP_WAL)
        chosen = engine_settings(name, memory) if name in ENGINES else {}
        standby = make_standby(primary, chosen | {"wal_retrieve_retry_interval": "50ms"} | settings)
        end = emit(primary, 0)
        wait_for_replay(primary, standby)
        return primary, standby, Wal(primary).file(end).name

    return make


def archive_next(primary, standby):
    primary.sql(INSERT)
    last = primary.scalar("SELECT pg_walfile_name(pg_switch_wal() - 1)")
    wait_until(lambda: last in archived(standby), f"{last} is archived")


@with_and_without_repair
@pytest.mark.parametrize("name", ["disk", "ring-block"])
def test_standby_crashes_between_the_flush_and_the_mark(make_pair, name, fault):
    settings = ARCHIVING | ALWAYS | {"walspeed.debug_fault": fault}
    primary, standby, segment = make_pair(settings, name)
    pids = [pid_of(standby, "walreceiver")]
    with notifying(standby, pids, segment, "error=EIO:signal=STOP") as reached:
        emit(primary, MB)
        reached()
        standby.kill()
    standby.start()
    wait_for_replay(primary, standby)  # of the record that proves the segment complete
    archive_next(primary, standby)
    assert (segment in archived(standby)) == (fault == "none")
    assert archived(standby) == sorted(archived(standby))


@pytest.mark.quick
def test_receiver_exits_before_the_mark_and_no_wal_follows(make_pair):
    primary, standby, segment = make_pair(ARCHIVING | ALWAYS)
    receiver = pid_of(standby, "walreceiver")
    with notifying(standby, [receiver], segment, "error=EIO") as reached:
        primary.sql(SWITCH)
        wait_for_replay(primary, standby)
        reached()
    primary.kill()
    wait_until(lambda: segment in archived(standby), "it is archived")
    assert_same_bytes(standby, [primary.data / "pg_wal" / segment])


def test_segment_that_the_receiver_is_about_to_mark_is_archived_once(make_pair):
    primary, standby, segment = make_pair(ARCHIVING | ALWAYS)
    with notifying(standby, [pid_of(standby, "walreceiver")], segment, HOLD) as reached:
        end = parse_lsn(primary.scalar(SWITCH))
        reached()
        replayed = "SELECT pg_last_wal_replay_lsn()"
        wait_until(lambda: parse_lsn(standby.scalar(replayed)) >= end, "the switch is replayed")
        assert status(standby, segment) == []
    archive_next(primary, standby)
    assert archived(standby).count(segment) == 1


@pytest.mark.parametrize("mode", ["on", "always"])
def test_zeros_after_a_switch_that_never_arrived(make_pair, mode):
    primary, standby, segment = make_pair(FAILING_ARCHIVE | {"archive_mode": mode})
    end = parse_lsn(primary.scalar(SWITCH))
    wait_until(lambda: status(standby, segment), "the segment has arrived")
    standby.stop("immediate")
    lose_statuses(standby, f"{segment}.*")
    with Wal(standby).file(end - 1).open("r+b") as file:
        file.seek(end % MB)
        file.write(b"\xff" * (round_up(end, MB) - end))

    standby.start(ARCHIVING | {"archive_mode": mode})
    primary.sql(INSERT)
    wait_for_replay(primary, standby)
    if mode == "on":
        assert status(standby, segment) == []
        promote(standby)
    wait_until(lambda: segment in archived(standby), "it is archived")
    assert_same_bytes(standby, [primary.data / "pg_wal" / segment])


def test_promotion_marks_the_old_timeline_only_up_to_the_fork(make_pair):
    primary, standby, first = make_pair(FAILING_ARCHIVE | ALWAYS | SPARES)
    emit(primary, 2 * MB)
    fork = parse_lsn(primary.scalar("SELECT pg_create_restore_point('fork')"))
    emit(primary, 2 * MB)
    wait_until(lambda: status(standby, Wal(standby).file(fork + MB).name), "more has arrived")
    standby.stop("immediate")
    lose_statuses(standby)
    (standby.data / "standby.signal").unlink()
    subprocess.run(as_server_user("touch", standby.data / "recovery.signal"), check=True, cwd="/")

    target = {"recovery_target_name": "fork", "recovery_target_action": "promote"}
    standby.start(ARCHIVING | ALWAYS | target | {"restore_command": "false"})
    wait_until(lambda: not standby.scalar("SELECT pg_is_in_recovery()"), "recovery has ended")
    archive_everything(standby)
    old = [path for path in Wal(primary).files() if first <= path.name]
    old = [path for path in old if path < Wal(primary).file(fork)]
    expected = [*(path.name for path in old), f"{Wal(primary).file(fork).name}.partial"]
    assert [name for name in archived(standby) if first <= name < "00000002"] == expected
    assert_same_bytes(standby, old)
