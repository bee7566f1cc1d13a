"""The settings are obeyed, and the log and the views say truly what replay does."""

import re

import pytest

from rigs.datadir import parse_lsn
from rigs.history import SEGMENT
from rigs.replayer import READY, children, totals
from support.injection import InjectionPoints
from support.modes import ASYNC, DIRECT, HINT, OFF, Mode, long
from support.servers import alter_system, assert_come_to_agree, wait_until
from support.views import replay_view

STATE = {"replay", "active", "read_method", "depth", "depth_limit", "helpers"}
STATE |= {"errors", "last_error", "last_error_time", "stats_reset"}
STATE |= {"restart", "restart_reason", "pages_pending", "index_bytes", "caught_up_at"}
STATE |= {"seconds_left"}
EAGER_LOG = {"log_startup_progress_interval": "1ms"}
DURING_REDO = "walspeed: replay progress: (?!all WAL applied)(.*)"


@pytest.mark.parametrize("settings", [HINT, ASYNC], ids=["hint", "async"])
def test_the_log_and_the_views_agree_with_the_wal(make_replayer, settings):
    replayer = make_replayer("accounts", "crash")
    replayer.cluster.start(settings)
    view, records = replay_view(replayer.cluster), replayer.history.records()
    prefetch = replay_view(replayer.cluster, "pg_stat_recovery_prefetch")
    logged = totals(replayer.log())

    assert (view["replay"], view["active"], view["read_method"]) == (True, False, "none")
    assert logged.keys() == view.keys() - STATE
    # The cleaner may finish one more batch after the log line.
    cleaners = {"buffers_freed", "written_by_cleaner", "written_behind"}
    assert all(view[name] == logged[name] for name in logged.keys() - cleaners)
    assert all(view[name] >= logged[name] for name in cleaners)

    redone = records[1:]  # the first is the checkpoint that redo starts after
    assert view["records"] == len(redone)
    assert view["wal_bytes"] == replayer.history.end - redone[0].position
    assert view["decoded_ahead"] <= view["records"]
    assert prefetch["prefetch"] == view["hints"] + view["async_reads"] > 0
    looked_ahead = replayer.history.dump().splitlines()[2:]  # redo begins with one in hand
    assert prefetch["skip_fpw"] == sum(line.count(" FPW") for line in looked_ahead)
    assert prefetch["skip_init"] > 0
    assert prefetch["hit"] > 0


@pytest.mark.parametrize("settings", [HINT, ASYNC], ids=["hint", "async"])
def test_pg_stat_io_counts_redos_pages_as_stock_does(make_replayer, settings):
    """Stock does not count the hits that its prefetcher finds, so that is off there."""
    relations = """
        SELECT hits, reads, extend_bytes FROM pg_stat_io
        WHERE backend_type = 'startup' AND object = 'relation' AND context = 'normal'
    """
    roomy = {"shared_buffers": "128MB"}  # no page is evicted, so both miss the same ones
    stock = make_replayer("accounts-no-images", "crash", build="stock")
    stock.cluster.start(roomy | {"recovery_prefetch": False})
    ours = make_replayer("accounts-no-images", "crash")
    ours.cluster.start(roomy | settings)

    [expected] = stock.cluster.sql(relations)
    assert min(expected) > 0
    assert ours.cluster.sql(relations) == [expected]

    # The decoder reads some of it, and may report a little later.
    wal = "SELECT sum(read_bytes) >= %s FROM pg_stat_io WHERE object = 'wal'"
    size = ours.history.end - ours.history.start
    assert_come_to_agree(lambda: (ours.cluster.scalar(wal, [size]), True))


def test_no_page_that_wal_overwrites_is_read_ahead(make_replayer):
    """With room for all, each page is met first as an image or as a new page, and then stays."""

    def replay():
        replayer = make_replayer("accounts", "crash")
        replayer.to_end(HINT | {"shared_buffers": "128MB"})
        return totals(replayer.log())

    Mode({}, "written_at_end", "hints async_reads").repeat_until_used(replay)


def test_replay_off_is_stocks(make_replayer):
    replayer = make_replayer("accounts-no-images", "archive")
    replayer.hold(replayer.history.start + 2 * SEGMENT)
    replayer.launch(OFF | ASYNC)
    replayer.wait_until_held()
    assert children(replayer.cluster, "walspeed cleaner") == []
    replayer.release()
    assert replayer.wait_for_end()

    assert re.findall(r"walspeed: replay (\w+)", replayer.log()) == ["off"]
    view = replay_view(replayer.cluster)
    assert view["replay"] is False
    assert not any(view[name] for name in view.keys() - STATE)
    assert replay_view(replayer.cluster, "pg_stat_recovery_prefetch")["prefetch"] > 0


@pytest.mark.parametrize(
    ("settings", "moved", "still"),
    [({}, "hints", "async_reads"), long(DIRECT, "async_reads", "hints")],
)
def test_auto_reads_ahead_on_a_slow_disk(make_simdisk, make_replayer, settings, moved, still):
    disk = make_simdisk(size="128M", cache="none", read_us=1000)
    replayer = make_replayer("accounts-no-images", "crash", disk=disk)
    disk.restore()  # which empties the page cache
    replayer.to_end(settings | {"shared_buffers": "128MB"})
    Mode({}, f"stalls stall_time_us {moved}", still).assert_used(totals(replayer.log()))


def test_a_reload_changes_how_replay_reads(make_replayer):
    replayer = make_replayer("accounts-no-images", "standby")
    cluster = replayer.cluster
    cluster.configure(HINT | {"hot_standby": True, "io_max_concurrency": 16})
    replayer.hold(replayer.history.start + SEGMENT)
    cluster.start()

    for name, value, method, ceiling in [
        ("maintenance_io_concurrency", "5", "hint", 5),
        ("walspeed.replay_reads", "async", "async", 5),
        ("maintenance_io_concurrency", "0", "none", 0),
        ("maintenance_io_concurrency", None, "async", 16),
        ("recovery_prefetch", "off", "none", 0),
    ]:
        alter_system(cluster, name, value)
        # Redo may need the first segment to take notice.
        for _ in range(2):
            before = replay_view(cluster)
            replayer.release(1)
            replayer.wait_until_held()
        after = replay_view(cluster)
        assert (after["active"], after["read_method"], after["depth_limit"]) == (
            True,
            method,
            ceiling,
        )
        assert after["depth"] <= ceiling
        for way, counter in [("hint", "hints"), ("async", "async_reads")]:
            assert (after[counter] > before[counter]) == (method == way), (name, value)
    wait_until(lambda: replay_view(cluster)["helpers"] > 0, "the view shows a helper")


def test_progress_in_crash_recovery(make_replayer):
    replayer = make_replayer("accounts", "crash")
    replayer.to_end(EAGER_LOG)
    line = r"walspeed: replay progress: (\d+)% at (\S+), \d+ MB/s, about \d+ s left"
    reports = re.findall(line, replayer.log())
    start, end = replayer.history.start, replayer.history.end
    assert len(reports) == len(re.findall(DURING_REDO, replayer.log())) > 1
    for percent, position in reports:
        true = 100 * (parse_lsn(position) - start) / (end - start)
        assert int(percent) == pytest.approx(true, abs=1.5)


def test_progress_goes_on_until_the_checkpoint_has_ended(work, make_replayer):
    points = InjectionPoints(work, "relations-not-synced")
    replayer = make_replayer("accounts", "crash")
    replayer.launch(EAGER_LOG | points.settings | {"fsync": True})
    line = r"replay progress: all WAL applied, writing the data files, about \d+ s left"

    def reports_after(event):
        return len(re.findall(line, replayer.log().partition(event)[2]))

    assert replayer.wait(lambda: reports_after("redo done") >= 3)
    assert READY not in replayer.log()
    points.detach("relations-not-synced")
    assert replayer.wait_for_end()
    replayer.cluster.sql("CHECKPOINT")
    assert reports_after(READY) == 0


def test_progress_has_no_percentage_where_the_end_is_unknown(make_replayer):
    replayer = make_replayer("accounts", "archive")
    replayer.to_end(EAGER_LOG)
    reports = re.findall(DURING_REDO, replayer.log())
    assert reports
    assert [each for each in reports if not re.fullmatch(r"at \S+, \d+ MB/s", each)] == []
