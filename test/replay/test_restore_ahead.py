"""walspeed.restore_ahead: a guess may save time, but never changes what recovery does."""

import os
import re
import shlex
import shutil
import signal
import subprocess
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import pytest

from support.deadline import fail_instead_of_hanging  # noqa: F401
from support.engines import engine_settings
from support.processes import SUDO
from support.servers import MB, promote, reload, row_count, wait_for_exit, wait_for_log, wait_until
from walspeed_harness import builds, snapshot
from walspeed_harness.cluster import Cluster, give_to_server_user, make_server_dir, scratch_dir

ROWS_A_SEGMENT = 250
ROWS = 16 * ROWS_A_SEGMENT
AHEAD = 4

# A test's lines run before the copy. They may use $who, $f, $p and $n, the segment's place in
# the archive, and these functions.
SCRIPT = """\
f=$1 p=$2 here=${{0%/*}} archive={archive}
case $p in pg_wal/*) who=own ;; *) who=ahead ;; esac
case $f in *.history) n=-1 ;; *) n=$((0x${{f#????????????????}} - {first})) ;; esac
echo "$who $n $f $3" >>"$here/calls"
ahead() {{ [ $who = ahead ] && [ $n "$@" ]; }}
copy() {{ cp "$archive/$f" "$p"; }}
zero() {{ dd if=/dev/zero of="$p" bs=512 seek=$1 count=$2 conv=notrunc status=none; }}
hang() {{ trap '' TERM; sleep 1000 & echo $$ $! >>"$here/hung"; wait; }}
await() {{ until grep -qs "$1" "$here/$2"; do sleep 0.02; done; }}
# The archive turns the next so many calls away. refusing is true of each of them.
refuse() {{ seq $1 >"$here/refusals"; }}
refusing() {{ [ -s "$here/refusals" ] && sed -i 1d "$here/refusals"; }}
once() {{ mkdir "$here/once" 2>/dev/null; }}
{lines}
copy
"""


class Archive(NamedTuple):
    backup: Path
    directory: Path
    segments: list


class Call(NamedTuple):
    who: str
    place: int
    name: str
    restart: str


def insert(cluster, segments):
    rows = segments * ROWS_A_SEGMENT
    cluster.sql("INSERT INTO t SELECT n, repeat('x', 4000) FROM generate_series(1, %s) n", [rows])


@pytest.fixture(scope="module")
def archive():
    """A backup, and WAL that has its first commit in its seventh segment, and then a switch."""
    with scratch_dir() as work, Cluster(builds.bindir("check"), work) as server:
        server.init("--no-sync", "--wal-segsize=1")
        server.configure({"fsync": False, "autovacuum": False, "wal_keep_size": "1GB"})
        server.start()
        server.sql("CREATE EXTENSION walspeed; CREATE TABLE t (id int, filler text STORAGE PLAIN)")
        server.tool("pg_basebackup", "-D", work / "backup", "-cfast", "--no-sync", "-Xnone")
        [first] = re.findall(r"START WAL.*file (\w+)", (work / "backup/backup_label").read_text())
        insert(server, 6)
        server.sql("SELECT pg_create_restore_point('early')")
        # More records than replay must look ahead, so that here it needs no later segment.
        server.sql("SELECT pg_logical_emit_message(false, '', '') FROM generate_series(1, 100)")
        insert(server, 6)
        server.sql("SELECT pg_switch_wal()")
        insert(server, 4)
        server.sql("CHECKPOINT")
        server.sql("SELECT pg_create_restore_point('late')")
        last = server.scalar("SELECT pg_walfile_name(pg_switch_wal() - 1)")
        names = [
            name for name in snapshot.segments(server.data / "pg_wal") if first <= name <= last
        ]
        server.stop()
        directory = make_server_dir(work / "archive")
        for name in names:
            (server.data / "pg_wal" / name).rename(directory / name)
        yield Archive(work / "backup", directory, names)


class Restoring(Cluster):
    """The backup, with a restore_command that records its calls."""

    def __init__(self, work, archive, build):
        super().__init__(builds.bindir(build), work)
        self.archive = archive
        snapshot.mirror(archive.backup, self.data)

    def use_command(self, lines="", folder='l\'été "%p" $x'):
        self.here = make_server_dir(self.work / folder)
        script = self.here / "restore"
        first = int(self.archive.segments[0][16:], 16)
        directory = shlex.quote(str(self.archive.directory))
        script.write_text(SCRIPT.format(archive=directory, first=first, lines=lines))
        give_to_server_user(script)
        quoted = shlex.quote(str(script)).replace("%", "%%")
        self.configure({"restore_command": f"exec sh {quoted} %f %p %r"})

    def calls(self, who=None):
        """Those for segments, in order."""
        lines = map(str.split, (self.here / "calls").read_text().splitlines())
        calls = [Call(by, int(place), *rest) for by, place, *rest in lines]
        return [call for call in calls if call.place >= 0 and who in (None, call.who)]

    def places(self, who=None):
        return [call.place for call in self.calls(who)]

    def hung(self):
        file = self.here / "hung"
        return [int(pid) for pid in file.read_text().split()] if file.exists() else []

    def staged(self, pattern="*"):
        return list((self.data / "base" / "pgsql_tmp").glob(pattern))

    def fetched_ahead(self):
        return self.scalar("SELECT segments_fetched_ahead FROM pg_stat_walspeed_replay")

    def restored(self):
        return re.findall(r'restored log file "(\w{24})"', self.log_text())

    def wait_for_rows(self, rows=ROWS):
        wait_until(lambda: row_count(self) == rows, "the standby has every row")

    def assert_recovered(self, rows=ROWS):
        wait_until(lambda: not self.scalar("SELECT pg_is_in_recovery()"), "recovery has ended")
        assert row_count(self) == rows
        assert self.staged() == []
        assert not any(map(is_alive, self.hung()))


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] not in "ZX"
    except OSError:
        return False


def startup_pid(server):
    return server.scalar("SELECT pid FROM pg_stat_activity WHERE backend_type = 'startup'")


@pytest.fixture
def make_restoring(work, memory, archive):
    """make_restoring(lines, settings, standby=, build=, source=): not yet started."""

    def make(lines="", settings=None, *, standby=False, build="check", source=archive):
        place = work / f"restoring{len(list(work.glob('restoring*')))}"
        server = servers.enter_context(Restoring(place, source, build))
        signal_file = server.data / ("standby.signal" if standby else "recovery.signal")
        signal_file.touch()
        give_to_server_user(signal_file)
        server.use_command(lines)
        own = {"walspeed.restore_ahead": AHEAD, "wal_retrieve_retry_interval": "20ms"}
        server.configure(own | (settings or {}))
        return server

    with ExitStack() as servers:
        yield make


@pytest.fixture
def recover(make_restoring):
    """Like make_restoring, but runs recovery to its end and checks the outcome."""

    def run(*arguments, rows=ROWS, **options):
        server = make_restoring(*arguments, **options)
        server.start()
        server.assert_recovered(rows)
        return server

    return run


@pytest.fixture
def hold(make_restoring):
    """hold(lines): a standby that stays at the first commit, with four fetches begun."""

    def run(lines="", settings=None, fetches=(7, 8, 9, 10)):
        # One slow read would make the prefetching look segments ahead.
        held = {"recovery_min_apply_delay": "1d", "recovery_prefetch": False}
        server = make_restoring(lines, held | (settings or {}), standby=True)
        server.start()
        delayed = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'RecoveryApplyDelay'"
        wait_until(lambda: server.sql(delayed), "replay is held")
        wait_until(lambda: {*fetches} <= set(server.places("ahead")), "the fetches have begun")
        return server

    return run


def wait_for_staged_files(server, count=AHEAD):
    def whole():
        return [file for file in server.staged("*/*") if file.stat().st_size == MB]

    wait_until(lambda: len(whole()) == count, "the files are staged")


@pytest.mark.quick
def test_segments_are_fetched_at_once_and_restored_as_by_stock(recover, archive):
    server = recover('ahead -eq 6 && await "ahead 9" calls')
    stock = recover(build="stock")
    assert server.restored() == stock.restored()
    assert "could not fetch" not in server.log_text()

    # But for the first few, and the last, which is asked for again at the end.
    last = len(archive.segments) - 1
    assert sorted(place for place in server.places() if 3 <= place < last) == [*range(3, last)]
    assert server.fetched_ahead() == last - 2
    assert sorted(place for place in server.places("ahead") if place > last + AHEAD) == []


@pytest.mark.parametrize("settings", [{"walspeed.restore_ahead": 0}, {"walspeed.replay": False}])
def test_when_off_the_calls_are_those_of_stock(recover, settings):
    # Stock's prefetcher asks twice for the segment that is missing.
    ours, theirs = recover("", settings).calls(), recover(build="stock").calls()
    assert [call for call, _ in groupby(ours)] == [call for call, _ in groupby(theirs)]


def test_it_is_off_by_default(cluster):
    cluster.start()
    assert cluster.scalar("SHOW walspeed.restore_ahead") == "0"


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.long)


NOT_WHOLE = "the command did not deliver the whole segment"


@pytest.mark.parametrize(
    ("harm", "reason"),
    [
        ("copy; exit 1", "the command failed"),
        slow("exit 127", "the command failed"),
        ("kill -TERM $$", "the command failed"),
        slow("kill -QUIT 0", "the command failed"),
        ('copy; sleep 1000 & echo $! >"$here/hung"; kill -KILL $PPID', "its process was killed"),
        slow("true", NOT_WHOLE),
        slow('copy; truncate -s -1 "$p"', NOT_WHOLE),
        ('copy; truncate -s +1 "$p"', NOT_WHOLE),
        ("copy; zero 1024 1024", NOT_WHOLE),
        ("copy; zero 2047 1", NOT_WHOLE),
        slow("copy; zero 1001 1", NOT_WHOLE),
        ('cp "$archive/$(ls "$archive" | sed -n 3p)" "$p"', NOT_WHOLE),
        slow('ln -s "$archive/$f" "$p"', NOT_WHOLE),
        slow('mkfifo "$p"', NOT_WHOLE),
        ("hang", "the command took too long"),
    ],
)
def test_a_bad_fetch_leaves_the_decision_to_the_usual_call(recover, archive, harm, reason):
    server = recover(f"if ahead -eq 5; then {harm}; exit; fi")
    assert 5 in server.places("own")
    assert f'could not fetch "{archive.segments[5]}" ahead: {reason}' in server.log_text()
    assert max(server.places("ahead")) > 12  # fetching ahead resumed


def test_fetches_that_always_fail_at_most_double_the_calls(recover, archive):
    server = recover("ahead -ge 0 && exit 1")
    assert server.fetched_ahead() == 0
    assert 0 < len(server.calls("ahead")) <= len(archive.segments)


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        ('copy; truncate -s 1000 "$p"', "has wrong size: 1000 instead of 1048576"),
        slow("exit 127", "from archive: command not found"),
    ],
)
def test_a_lasting_fault_stops_recovery_with_the_message_of_stock(make_restoring, harm, message):
    server = make_restoring(f"if [ $n = 5 ]; then {harm}; exit; fi")
    server.start(wait=False)
    wait_for_exit(server)
    assert re.search(f"FATAL: .*{message}", server.log_text())
    assert [who for who, _ in groupby(c.who for c in server.calls() if c.place == 5)] == [
        "ahead",
        "own",
    ]
    assert server.staged() == []


IN_ANOTHER_GROUP = """timeout 1000 sh -c 'echo $$ >>"$0"; exec sleep 1000' "$here/hung" """


@pytest.mark.parametrize("hang", ["hang", IN_ANOTHER_GROUP], ids=["deaf", "under-timeout"])
def test_the_usual_call_never_runs_beside_a_fetch(recover, hang):
    server = recover(
        f"""
        exec 9>"$here/lock"
        if ahead -eq 6 && [ ! -e "$here/hung" ]; then flock 9; {hang}; fi
        if ahead -eq 5; then await . hung; exit 1; fi
        [ $who = ahead ] || flock --nonblock 9 || exit 1
        """
    )
    assert server.hung()


def test_what_a_command_leaves_running_is_ended(recover):
    server = recover('if ahead -ge 0; then sleep 1000 & echo $! >>"$here/hung"; fi')
    assert len(server.hung()) > server.fetched_ahead() > 0


def test_a_recovery_target_ends_the_fetches_beyond_it(recover):
    target = {"recovery_target_name": "early", "recovery_target_action": "promote"}
    lines = "ahead -eq 9 && hang; ahead -eq 6 && await . hung"
    assert recover(lines, target, rows=6 * ROWS_A_SEGMENT).hung()


def test_promotion_ends_the_fetches(hold, archive):
    end = len(archive.segments)
    server = hold(f"ahead -gt {end} && hang; ahead -eq {end} && await . hung")
    promote(server)
    server.assert_recovered()
    assert server.hung()


@pytest.mark.parametrize("how", ["fast", "immediate", "kill"])
def test_no_command_outlives_the_startup_process_and_stock_carries_on(hold, how):
    server = hold("ahead -ge 9 && hang")
    wait_until(lambda: len(server.hung()) == 4, "two commands hang")
    wait_for_staged_files(server, 2)
    if how == "kill":
        os.kill(startup_pid(server), signal.SIGKILL)
        wait_for_exit(server)
    else:
        server.stop(how)
    wait_until(lambda: not any(map(is_alive, server.hung())), "the commands have gone")
    assert bool(server.staged()) == (how != "fast")

    server.bindir = builds.bindir("stock")
    server.start({"recovery_min_apply_delay": 0})
    server.wait_for_rows()
    assert server.staged() == []
    assert "unexpected file" not in server.log_text()


def test_a_shutdown_does_not_wait_for_the_fetch_that_replay_needs(make_restoring):
    server = make_restoring("ahead -eq 5 && hang")
    server.start()
    wait_until(
        lambda: server.hung() and server.archive.segments[4] in server.restored(), "it hangs"
    )
    server.stop()
    assert not any(map(is_alive, server.hung()))
    assert server.staged() == []


def test_a_reloaded_command_discards_what_the_old_one_fetched(hold):
    server = hold()
    wait_for_staged_files(server)
    server.use_command(folder="new")
    server.configure({"recovery_min_apply_delay": 0})
    reload(server)
    server.wait_for_rows()
    assert {7, 8, 9, 10} <= set(server.places())


def test_a_reload_turns_it_off(hold):
    server = hold()
    server.configure({"walspeed.restore_ahead": 0, "recovery_min_apply_delay": 0})
    reload(server)
    server.wait_for_rows()
    assert max(server.places("ahead")) == 10
    assert {7, 8, 9, 10} <= set(server.places("own"))
    assert server.staged() == []


def test_a_standby_that_has_caught_up_makes_no_extra_calls(make_restoring):
    server = make_restoring('[ $n -le "$(cat "$here/last")" ] || exit 1', standby=True)
    last = server.here / "last"

    def release(place):
        last.with_suffix(".new").write_text(str(place))
        last.with_suffix(".new").rename(last)

    def await_polls(place):
        wait_until(lambda: server.places("own").count(place) >= 3, "the standby is polling")

    release(7)
    server.start()
    await_polls(8)
    fetches = server.calls("ahead")
    for place in (8, 9, 10):
        release(place)
        await_polls(place + 1)
    assert server.calls("ahead") == fetches != []
    assert server.staged() == []


def test_a_fetch_is_told_of_no_later_restartpoint_than_the_usual_call(recover, archive):
    assert {call.restart for call in recover().calls("ahead")} == {archive.segments[0]}


@pytest.fixture
def forked(recover, work, archive):
    """The archive with a second timeline, which has 13 segments' rows; and its last segment."""
    target = {"recovery_target_name": "early", "recovery_target_action": "promote"}
    branch = recover("", target, rows=6 * ROWS_A_SEGMENT)
    insert(branch, 7)
    last = branch.scalar("SELECT pg_walfile_name(pg_switch_wal() - 1)")
    both = archive._replace(directory=work / "both")
    snapshot.mirror(archive.directory, both.directory)
    for file in (branch.data / "pg_wal").glob("00000002*"):
        if file.name <= last:
            give_to_server_user(Path(shutil.copy(file, both.directory)))
    return both, last


def test_recovery_leaves_a_timeline_that_the_archive_has_more_of(recover, archive, forked):
    both, last = forked
    # The fetches beyond the fork are cancelled there, whether or not their commands have begun.
    server = recover('ahead -eq 5 && await "ahead 8 " calls', rows=13 * ROWS_A_SEGMENT, source=both)
    fetched = {call.name for call in server.calls("ahead")}
    assert archive.segments[8] in fetched - set(server.restored())
    assert last in fetched
    assert (
        server.restored()
        == recover(rows=13 * ROWS_A_SEGMENT, source=both, build="stock").restored()
    )


def test_pg_wal_may_be_on_another_file_system(make_restoring, memory):
    server = make_restoring()
    snapshot.mirror(server.data / "pg_wal", memory / "wal")
    shutil.rmtree(server.data / "pg_wal")
    (server.data / "pg_wal").symlink_to(memory / "wal")
    if memory.stat().st_dev == server.data.stat().st_dev:
        pytest.skip("the scratch directory is in /dev/shm")
    server.start()
    server.assert_recovered()
    assert server.fetched_ahead() > 10


def test_recovery_goes_on_with_nowhere_to_stage(make_restoring):
    server = make_restoring()
    (server.data / "base" / "pgsql_tmp").touch()
    server.start()
    server.assert_recovered()
    assert "to fetch WAL ahead: Not a directory" in server.log_text()


def test_staged_files_are_not_in_pg_wal_nor_in_a_backup_nor_in_a_rewind(hold, recover, work):
    server = hold()
    wait_for_staged_files(server)
    assert set(os.listdir(server.data / "pg_wal")) == {
        *server.archive.segments[:7],
        "archive_status",
        "summaries",
    }

    server.tool("pg_basebackup", "-D", work / "copy", "-cfast", "--no-sync", "-Xnone")
    assert list((work / "copy").rglob("RECOVERYXLOG")) == []

    early = {"recovery_target": "immediate", "recovery_target_action": "promote"}
    diverged = recover("", early, rows=0)
    diverged.stop()
    server.tool(
        "pg_rewind", "-D", diverged.data, "--no-sync", f"--source-server=host={server.host}"
    )
    assert (diverged.data / "backup_label").exists()
    assert list(diverged.data.rglob("RECOVERYXLOG")) == []


WAITING = "waiting for the archive"

# Four calls at once. A killed call's slot is freed later, by a process that we cannot end.
FOUR_SLOTS = r"""
for slot in 1 2 3 4 none; do
    [ $slot = none ] && sleep 0.3 && exit 2
    mkdir "$here/slot$slot" 2>/dev/null && break
done
mkfifo "$here/done$$"
setsid sh -c 'read -r word <"$0" || sleep 1.5; rmdir "$1"; rm "$0"' \
    "$here/done$$" "$here/slot$slot" &
exec 8>"$here/done$$"
ahead -ge 12 && sleep 0.5
sleep 0.1; copy; status=$?
echo >&8; wait; exit $status
"""


def test_an_archive_that_serves_four_calls_at_once(recover):
    recover(FOUR_SLOTS, {"walspeed.restore_ahead": 8})


def refusal(how="exit 2", calls=6):
    """The fetch of the sixth segment is refused, and so are the next calls of PostgreSQL's."""
    return f"""
        if ahead -eq 5 && once; then refuse {calls}; exit 2; fi
        if [ $who = own ] && refusing; then {how}; fi
        """


@pytest.mark.parametrize(
    "how",
    [
        "exit 2",
        "exit 255",
        ': >"$p"; exit 0',
        slow("exit 0"),
        slow("kill -KILL $$"),
        slow("kill -TERM $$"),
    ],
)
def test_refusals_after_fetches_do_not_end_recovery(recover, how):
    server = recover(refusal(how))
    assert server.log_text().count(WAITING) == 1


def test_the_depth_backs_off(hold):
    server = hold("ahead -eq 4 && exit 2", fetches=[7])
    assert len(server.staged()) <= AHEAD // 2


def test_recovery_waits_for_an_archive_that_keeps_refusing_and_can_be_stopped(make_restoring):
    server = make_restoring(refusal(calls=1000))
    server.start(wait=False)
    wait_for_log(server, WAITING)
    server.stop()
    assert "redo done" not in server.log_text()


@pytest.mark.long
def test_promotion_ends_the_wait_for_an_archive_that_is_down(make_restoring):
    server = make_restoring(refusal(calls=1000))
    server.start()
    wait_for_log(server, WAITING)
    promote(server)
    server.assert_recovered(rows=0)


def test_the_true_end_costs_no_more_than_two_segments(recover, archive):
    server, stock = recover(), recover(build="stock")
    last = len(archive.segments) - 1
    assert server.places("own").count(last) <= stock.places().count(last) + 1
    assert WAITING not in server.log_text()
    assert list(server.data.glob("global/pgsql_tmp*")) == []


def test_a_standby_polls_an_archive_that_refuses_without_waiting_for_it(make_restoring):
    lines = f"ahead -gt 5 && exit 2; case $f in *.history) exit 1 ;; esac; {refusal(calls=1)}"
    server = make_restoring(lines, {"recovery_target_timeline": "current"}, standby=True)
    server.start()
    server.wait_for_rows()
    assert server.places("own").count(5) == 2
    assert 4 not in server.places("own")  # nothing was asked for to test the archive


def test_a_standby_that_is_refused_as_it_promotes_has_every_row(make_restoring):
    promoted = f"[ $who$n = own5 ] && await . promoted; {refusal()}"
    server = make_restoring(promoted, standby=True)
    server.start()
    wait_until(lambda: 5 in server.places("own"), "the call has begun")
    server.sql("SELECT pg_promote(wait => false)")
    status = Path(f"/proc/{server.pid}/status")
    wait_until(lambda: re.search(r"sleeping(?s:.*)ShdPnd:\s0+\n", status.read_text()), "it is told")
    (server.here / "promoted").write_text("yes")
    server.assert_recovered()


def test_a_standby_asks_again_if_told_to_promote_just_after_a_refusal(make_restoring):
    """The pause comes between the failure and the look at the request to promote."""
    lines = f"ahead -gt 5 && exit 2; [ $who$n = own5 ] && await . paused; {refusal(calls=1)}"
    server = make_restoring(lines, standby=True)
    server.start()
    wait_until(lambda: 5 in server.places("own"), "the call has begun")
    server.sql("SELECT pg_wal_replay_pause()")
    (server.here / "paused").write_text("yes")
    state = "SELECT pg_get_wal_replay_pause_state()"
    wait_until(lambda: server.scalar(state) == "paused", "recovery has paused")
    promote(server)
    server.assert_recovered()


@pytest.mark.parametrize("standby", [slow(False), True])
def test_a_refusal_does_not_keep_recovery_on_the_old_timeline(make_restoring, forked, standby):
    lines = "case $f in 00000002????????????????) once && exit 2 ;; esac"
    server = make_restoring(lines, standby=standby, source=forked[0])
    server.start()
    server.wait_for_rows(13 * ROWS_A_SEGMENT)
    assert server.archive.segments[6] not in server.restored()


def test_a_refused_history_file_does_not_make_a_timeline_twice(recover, forked):
    target = {
        "recovery_target_timeline": "current",
        "recovery_target_name": "early",
        "recovery_target_action": "promote",
    }
    lines = "[ $f = 00000002.history ] && once && exit 2"
    server = recover(lines, target, rows=6 * ROWS_A_SEGMENT, source=forked[0])
    assert "selected new timeline ID: 3" in server.log_text()


def test_refusals_after_a_restart_do_not_end_recovery(hold):
    server = hold("ahead -ge 9 && hang; [ $who = own ] && [ $n -ge 7 ] && refusing && exit 2")
    server.stop("immediate")
    (server.here / "refusals").write_text("1\n2\n")
    (server.data / "standby.signal").rename(server.data / "recovery.signal")
    # However slow this machine, the fetches have only just ended.
    for mark in server.data.glob("global/pgsql_tmp*"):
        os.utime(mark, (2**32, 2**32))
    server.start({"walspeed.restore_ahead": 0, "recovery_min_apply_delay": 0})
    server.assert_recovered()


def test_fetches_leave_a_nearly_full_volume_to_redo(make_restoring, make_simdisk):
    disk = make_simdisk(size="128M")
    server = make_restoring(settings={"fsync": False})
    snapshot.mirror(server.data / "base", disk.path / "base")
    shutil.rmtree(server.data / "base")
    (server.data / "base").symlink_to(disk.path / "base")
    with (disk.path / "ballast").open("wb") as ballast:
        os.posix_fallocate(ballast.fileno(), 0, shutil.disk_usage(disk.path).free - 20 * MB)
    try:
        server.start()
        server.assert_recovered()
    finally:
        server.stop("immediate")
    assert server.calls("ahead") == []


# Becomes its owner for good, as sudo does, says so, and copies its input.
AS_OWNER = r"""
#define _GNU_SOURCE
#include <stdio.h>
#include <unistd.h>
int main(void) {
    if (setresuid(geteuid(), geteuid(), geteuid()) != 0) return 1;
    dprintf(3, "%d\n", getpid());
    for (int c; (c = getchar()) != EOF;) putchar(c);
}
"""


class Stall(NamedTuple):
    lines: str
    gate: object

    def write_and_exit(self):
        self.gate.write(b"late")
        self.gate.close()


@pytest.fixture
def stall(work):
    """Lines for a command that runs as another user, and stalls until the test is done with it."""
    program, fifo = work / "as_owner", work / "gate"
    subprocess.run(["cc", "-xc", "-o", program, "-"], input=AS_OWNER, text=True, check=True)
    give_to_server_user(program)
    for command in (["chown", "daemon"], ["chmod", "4750"]):
        if os.statvfs(work).f_flag & os.ST_NOSUID or subprocess.call([*SUDO, *command, program]):
            pytest.skip("cannot make a program that runs as another user")
    os.mkfifo(fifo, 0o644)
    with open(os.open(fifo, os.O_RDWR), "wb", buffering=0) as gate:
        yield Stall(f'"{program}" <"{fifo}" >"$p" 3>>"$here/other"', gate)


def stalled_pid(server):
    file = server.here / "other"
    return int(wait_until(lambda: file.exists() and file.read_text(), "the command has stalled"))


@pytest.mark.parametrize("how", ["fast", "immediate"])
def test_another_users_command_holds_up_no_stop_and_harms_no_start(hold, stall, memory, how):
    ring = engine_settings("ring-emulated", memory)
    server = hold(f"ahead -eq 9 && once && {stall.lines}", ring)
    pid = stalled_pid(server)
    server.stop(how)
    assert is_alive(pid)

    server.start()
    wait_for_staged_files(server)
    stall.write_and_exit()
    wait_until(lambda: not is_alive(pid), "the command has gone")
    server.configure({"recovery_min_apply_delay": 0})
    reload(server)
    server.wait_for_rows()
    assert "could not fetch" not in server.log_text()


@pytest.mark.parametrize("place", [9, slow(17)])
def test_another_users_command_holds_up_no_promotion(hold, stall, place):
    server = hold(f"ahead -eq {place} && {stall.lines}; ahead -eq {place - 1} && await . other")
    promote(server)
    server.assert_recovered()
    assert is_alive(stalled_pid(server))


STILL_RUNS = "waiting for a fetch ahead that could not be ended"


@pytest.mark.parametrize(
    ("calls", "then"), [(2, "finish"), slow(7, "finish"), slow(2, "stop"), slow(2, "promote")]
)
def test_a_file_that_an_abandoned_fetch_has_locked_is_not_the_end(
    make_restoring, stall, calls, then
):
    lock = 'exec 9>"$here/lock$f"; flock --nonblock 9 || exit 1'
    server = make_restoring(f"{lock}; ahead -eq 5 && once && {stall.lines}")
    server.start()
    wait_until(
        lambda: server.places("own").count(5) >= calls or "redo done" in server.log_text(),
        "the file has been refused",
    )
    assert "redo done" not in server.log_text()
    assert server.log_text().count(STILL_RUNS) == 1
    if then == "finish":
        stall.write_and_exit()
        server.assert_recovered()
        return
    if then == "stop":
        server.stop()
    else:
        promote(server)
        server.assert_recovered(rows=0)
    assert is_alive(stalled_pid(server))


@pytest.mark.parametrize(
    ("standby", "remover"), [(True, "cleanup"), slow(False, "cleanup"), slow(True, "retention")]
)
def test_recovery_ends_though_the_archive_has_dropped_what_it_served(
    make_restoring, archive, work, standby, remover
):
    """The archive has the first segments, and the rest are in pg_wal, as if streamed."""
    early = archive._replace(directory=work / "early")
    snapshot.mirror(archive.directory, early.directory)
    cleanup = f"{builds.bindir('check')}/pg_archivecleanup {early.directory} %r"
    settings = {"recovery_target_name": "late", "archive_cleanup_command": cleanup}
    server = make_restoring("", settings, standby=standby, source=early)
    for name in archive.segments[8:]:
        (early.directory / name).rename(server.data / "pg_wal" / name)
    server.start()
    wait_for_log(server, "pausing at the end of recovery")
    if remover == "cleanup":
        server.sql("CHECKPOINT")
        wait_until(lambda: not os.listdir(early.directory), "the archive is empty")
    else:
        shutil.rmtree(early.directory)
    server.sql("SELECT pg_wal_replay_resume()")
    if remover == "cleanup":
        wait_until(lambda: re.search(f"new timeline|{WAITING}", server.log_text()), "it has asked")
        assert WAITING not in server.log_text()
    server.assert_recovered()
