"""What pg_walspeed probe reports, and that it leaves a directory as it was."""

import itertools
import json
import mmap
import os
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from support.processes import SUDO
from support.servers import commit, engine, fill_volume, restart, row_count, wait_until
from walspeed_harness import builds
from walspeed_harness.cluster import TIMEOUT_S, ServerError, as_server_user, make_server_dir

long = pytest.mark.long

FLUSHING = {
    (name, direct)
    for name in ["fsync", "fdatasync", "open_sync", "open_datasync"]
    for direct in [False, True]
} | {("msync", False)}
OPEN_DIRECT = ("open_direct", True)
CACHE_FLUSH = ("cache_flush", False)


def command(*words):
    return as_server_user(builds.bindir("check") / "pg_walspeed", "probe", *words)


def run(*words, expect=0):
    """Decodes strictly, so that a byte which is not UTF-8 fails the test."""
    done = subprocess.run(command(*words), capture_output=True, encoding="utf-8", timeout=TIMEOUT_S)
    assert done.returncode == expect, done.stdout + done.stderr
    assert not (done.stdout if expect else done.stderr)
    return done.stderr if expect else done.stdout


def probe(path):
    """A complete report. On a busy machine, one run may not be."""

    def attempt():
        before = sorted(os.listdir(path))
        report = json.loads(run("--json", path))
        wait_until(lambda: sorted(os.listdir(path)) == before, "the directory is as it was")
        return report["complete"] and report

    return wait_until(attempt, "the probe has had time for everything")


def methods(report):
    return {(row["sync_method"], row["direct_io"]): row for row in report["methods"]}


def safe(report, answer=True):
    return {method for method, row in methods(report).items() if row["safe"] is answer}


def last_paragraph(text):
    return text.rpartition("\n\n")[2]


def as_root(*words):
    subprocess.run([*SUDO, *words], check=True)


@contextmanager
def mounted(path, kind, options):
    if subprocess.run([*SUDO, "mount", "-t", kind, "-o", options, kind, path]).returncode:
        pytest.skip(f"mounting {kind} needs root or sudo")
    try:
        yield path
    finally:
        as_root("umount", "--lazy", path)


@pytest.mark.parametrize(
    ("fs", "sector", "cache", "reflink", "refusal"),
    [
        ("ext4", 512, "volatile", True, "volatile write cache"),
        ("ext4", 4096, "none", True, None),
        pytest.param("ext4", 512, "none", True, None, marks=long),
        pytest.param("xfs", 4096, "volatile", False, "volatile write cache", marks=long),
        pytest.param("xfs", 512, "none", True, "reflinks", marks=long),
        pytest.param("xfs", 512, "none", False, None, marks=long),
    ],
)
def test_report_agrees_with_the_disk_and_with_a_server(
    make_simdisk, make_server, fs, sector, cache, reflink, refusal
):
    disk = make_simdisk(fs=fs, sector=sector, cache=cache, reflink=reflink, write_us=500)
    report = probe(disk.path)
    assert report["schema_version"] == 1
    assert (report["file_system"], report["dax"], report["eadr"]) == (fs, False, None)
    assert report["volatile_write_cache"] is (cache == "volatile")
    assert report["fua"] is (Path(f"/sys/block/{report['device']}/queue/fua").read_text() == "1\n")
    assert report["block_sizes"]["logical"] == sector
    assert safe(report) == FLUSHING | (set() if refusal else {OPEN_DIRECT})
    assert {method for method, row in methods(report).items() if not row["latency_ns"]} == {
        CACHE_FLUSH
    }
    depths = report["overlap"]["depths"]
    assert [depth["in_flight"] for depth in depths if depth["writes_per_second"]] == [1, 2, 4, 8]
    advice = report["advice"]
    assert (advice["sync_method"], advice["direct_io"]) in FLUSHING

    server = make_server(advice["settings"] | {"debug_io_direct": "wal"}, disk=disk)
    assert engine(server)["engine"] == advice["engine"] == "disk"
    assert engine(server)["block_size"] == report["block_sizes"]["direct_write"]
    if refusal:
        reason = methods(report)[OPEN_DIRECT]["reason"]
        assert refusal in reason
        with pytest.raises(ServerError, match=reason):
            restart(server, {"wal_sync_method": "open_direct"})
    else:
        restart(server, {"wal_sync_method": "open_direct"})
        assert engine(server)["sync_method"] == "open_direct"


@pytest.mark.parametrize("fs", ["ext4", pytest.param("xfs", marks=long)])
def test_an_old_kernel_gets_whole_blocks_of_the_file_system(make_simdisk, fs):
    directory = make_simdisk(size="320M", fs=fs, sector=512, cache="none", write_us=2000).path
    report = subprocess.check_output(["setarch", "--uname-2.6", *command("--json", directory)])
    sizes = json.loads(report)["block_sizes"]
    assert (sizes["physical"], sizes["direct_write"]) == (512, 4096)


@pytest.mark.parametrize("fs", ["btrfs", "ext4", pytest.param("xfs", marks=long)])
def test_each_method_that_claims_to_flush_waits_for_the_disk(make_simdisk, fs):
    # A floor that the disk enforces, so no load can break it. It holds for a nameless file too.
    report = probe(make_simdisk(fs=fs, flush_us=3000).path)
    assert min(methods(report)[method]["latency_ns"] for method in FLUSHING) >= 3_000_000
    assert safe(report) == FLUSHING
    if fs == "btrfs":
        assert [report[fact] for fact in ["device", "volatile_write_cache", "fua"]] == [None] * 3
        assert report["advice"]["verdict"] == "little_faster"


@long
def test_writes_overlap_on_a_slow_disk_with_no_cache(make_simdisk):
    disk = make_simdisk(cache="none", write_us=5000)

    def overlapping():  # a busy machine can hide it
        report = probe(disk.path)
        return report["advice"]["verdict"] == "faster" and report["overlap"]

    assert wait_until(overlapping, "the verdict is that walspeed is faster")["direct_io"]
    assert disk.stats()["max_in_flight"] >= 8


def test_heavy_jitter_gives_wide_ranges_and_never_the_opposite_verdict(make_simdisk):
    report = probe(make_simdisk(cache="none", write_us=2000, jitter_us=10_000).path)
    for row in [methods(report)["fdatasync", True], *report["overlap"]["depths"]]:
        assert 2_000_000 <= row["latency_low_ns"] < row["latency_ns"] < row["latency_high_ns"]
    advice = report["advice"]
    assert advice["verdict"] in ["faster", "unknown"]
    assert bool(advice["doubt"]) == bool(advice["next_step"]) == (advice["verdict"] == "unknown")


def test_no_gain_is_promised_on_a_volume_at_its_cap(make_simdisk):
    disk = make_simdisk(size="64M", cache="none", write_us=2000, iops=300)

    def limit():  # a busy machine can hide it
        report = probe(disk.path)
        assert report["advice"]["verdict"] != "faster"
        return report["overlap"]["limit_writes_per_second"] and report["advice"]

    advice = wait_until(limit, "the probe has found the limit")
    assert not [note for note in advice["notes"] if "padding" in note]


@contextmanager
def repeating(*actions):
    """Repeats each action in a thread of its own, during the block."""
    done = threading.Event()

    def repeat(action):
        while not done.is_set():
            action()

    with ThreadPoolExecutor(len(actions)) as pool:
        futures = [pool.submit(repeat, action) for action in actions]
        try:
            yield
        finally:
            done.set()
    for future in futures:
        future.result()


@long
def test_no_gain_is_promised_where_other_programs_use_up_the_cap(make_simdisk):
    disk = make_simdisk(size="64M", cache="none", latency_us=1000)
    (disk.path / "other").write_bytes(bytes(4096))
    disk.sync()
    disk.cap(iops=1500)
    with (
        open(os.open(disk.path / "other", os.O_RDONLY | os.O_DIRECT), "rb", buffering=0) as other,
        mmap.mmap(-1, 4096) as aligned,
        repeating(*[lambda: os.preadv(other.fileno(), [aligned], 0)] * 16),
    ):
        report = probe(disk.path)
    assert report["overlap"]["other_requests"] > 0
    assert report["advice"]["verdict"] != "faster"


@long
def test_a_disk_that_keeps_changing_gets_no_verdict_and_a_next_step(make_simdisk):
    disk = make_simdisk(size="64M", cache="none", write_us=2000)
    caps = itertools.cycle([400, None])

    def change():
        disk.cap(iops=next(caps))
        time.sleep(0.7)

    def doubtful():
        text = " ".join(run(disk.path).split())
        return "cannot tell" in text and text

    with repeating(change):
        assert "Probe again when" in wait_until(doubtful, "the probe says that it cannot tell")


@pytest.mark.quick
def test_probing_a_live_pg_wal_gives_lines_that_a_server_takes(make_server):
    server = make_server()
    commits = commit(server)
    text = run(server.data / "pg_wal")
    for label in ["File system:", "(DAX):", "write cache:", "FUA:", "open_direct", "in flight"]:
        assert label in text
    with (server.data / "postgresql.conf").open("a") as settings:
        settings.write(last_paragraph(text))
    restart(server, mode="immediate")
    assert row_count(server) == commits
    source = server.scalar("SELECT source FROM pg_settings WHERE name = 'walspeed.engine'")
    assert source == "configuration file"


def test_nothing_on_tmpfs_is_durable(memory):
    report = probe(memory)
    assert report["file_system"] == "tmpfs"
    assert safe(report, False) == set(methods(report))
    assert report["advice"]["verdict"] == "not_durable"
    assert (report["advice"]["engine"], report["advice"]["settings"]) == (None, {})
    text = run(memory)
    assert "Nothing here is durable" in text
    assert "=" not in last_paragraph(text)


@long
def test_a_file_system_that_refuses_direct_writes(work):
    with mounted(make_server_dir(work / "ramfs"), "ramfs", "mode=777") as path:
        report = probe(path)
    assert report["block_sizes"]["direct_write"] is None
    assert not [row for row in report["methods"] if row["direct_io"] and row["latency_ns"]]
    assert report["advice"]["verdict"] == "not_durable"


def test_a_mount_without_barriers_is_not_durable(make_simdisk):
    disk = make_simdisk(size="64M")
    as_root("mount", "-o", "remount,nobarrier", disk.path)
    report = probe(disk.path)
    assert safe(report) == set()
    assert report["advice"]["verdict"] == "not_durable"


@long
def test_what_an_overlay_hides_is_unknown(make_simdisk):
    disk = make_simdisk(size="64M")
    parts = {name: make_server_dir(disk.path / name) for name in ["lower", "upper", "work"]}
    options = ",".join(f"{name}dir={path}" for name, path in parts.items())
    with mounted(make_server_dir(disk.path / "merged"), "overlay", options) as path:
        report = probe(path)
    assert (report["file_system"], report["volatile_write_cache"]) == ("overlay", None)
    assert safe(report, None) == FLUSHING


@pytest.mark.parametrize(
    "name",
    ["données  à 'l' \"été\" \\ %s 雪".encode(), b"a\nfsync = off\n\n\x1b\t\x7f\xff\xc0z\xe9"],
    ids=["accents", "bytes"],
)
def test_any_name_is_only_text(memory, name):
    path = make_server_dir(memory / os.fsdecode(name))
    shown = f"{memory}/{name.decode(errors='replace')}"
    assert probe(path)["directory"] == shown
    assert json.loads(run(path).splitlines()[0].removeprefix("Directory:")) == shown
    assert len(run(path / "missing", expect=1).splitlines()) == 2


def assert_refused(path, cause, hint):
    error, advice = run("--json", path, expect=1).splitlines()
    assert error.startswith("pg_walspeed: error: ")
    assert error.endswith(f'"{path}": {cause}')
    assert advice.startswith(f"pg_walspeed: hint: {hint}")


def test_what_is_no_usable_directory_gets_its_cause_and_a_hint(work):
    file, closed = work / "file", make_server_dir(work / "closed")
    file.write_text("kept")
    assert_refused(work / "missing", "No such file or directory", "Name an existing directory")
    assert_refused(file, "Not a directory", "Name an existing directory")
    assert file.read_text() == "kept"
    for mode in [0o000, 0o500]:
        closed.chmod(mode)
        assert_refused(closed, "Permission denied", "Run the probe as a user who may write")


def test_a_full_or_read_only_volume_gets_its_cause_and_a_hint(small_tmpfs):
    ballast = fill_volume(small_tmpfs)
    assert_refused(small_tmpfs, "No space left on device", "Free some space")
    assert list(small_tmpfs.iterdir()) == [ballast]
    as_root("mount", "-o", "remount,ro", small_tmpfs)
    assert_refused(small_tmpfs, "Read-only file system", "Mount the file system for writing")


def test_a_disk_that_fails_gets_no_report(make_simdisk):
    disk = make_simdisk(size="64M")
    disk.cut()
    assert "pg_walspeed: hint: " in run(disk.path, expect=1)


def test_a_report_that_cannot_be_written_is_an_error(memory):
    with open("/dev/full", "w") as full:
        done = subprocess.run(command(memory), stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1
    assert "could not write the report" in done.stderr


def writing_child(process, directory):
    """The probe's child, if it has written to a file in the directory."""
    listing = subprocess.run(["pgrep", "-P", str(process.pid)], capture_output=True, text=True)
    with suppress(OSError):
        for child in listing.stdout.split():
            for fd in Path(f"/proc/{child}/fd").iterdir():
                if fd.readlink().parent == directory and fd.stat().st_size > 0:
                    return int(child)
    return None


def interrupt(directory, victim, signal_number):
    """Returns the exit status, or 0 if the probe ended before it could be caught writing."""
    with subprocess.Popen(
        ["env", "--default-signal", *command(directory)],
        stdout=subprocess.DEVNULL,
        start_new_session=True,
    ) as process:
        child = wait_until(
            lambda: process.poll() is not None or writing_child(process, directory), "it writes"
        )
        if process.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(child if victim == "child" else -process.pid, signal_number)
    return process.returncode


@pytest.mark.parametrize("fs", ["btrfs", pytest.param("ext4", marks=long)])
def test_no_file_outlives_a_signal(make_simdisk, fs):
    directory = make_simdisk(fs=fs, latency_us=2000).path / "probed"
    kept = make_server_dir(directory) / "pg_walspeed_probe.XXXXXX"
    kept.write_text("kept")
    for victim, signal_number, status in [
        ("group", signal.SIGINT, -signal.SIGINT),
        ("group", signal.SIGTERM, -signal.SIGTERM),
        ("group", signal.SIGKILL, -signal.SIGKILL),
        ("child", signal.SIGKILL, 1),
    ]:
        how = (directory, victim, signal_number)
        assert wait_until(lambda how=how: interrupt(*how), "the probe is interrupted") == status
        wait_until(lambda: list(directory.iterdir()) == [kept], "the probe's file is gone")
    assert kept.read_text() == "kept"
    probe(directory)  # so that no killed probe still holds the disk


@long
def test_a_very_slow_disk_gets_a_partial_report(make_simdisk):
    report = json.loads(run("--json", make_simdisk(size="64M", flush_us=700_000).path))
    assert not report["complete"]
    assert report["volatile_write_cache"]
    assert (report["advice"]["verdict"], report["advice"]["doubt"]) == ("unknown", "too_slow")
    assert (report["advice"]["sync_method"], report["advice"]["direct_io"]) == ("fdatasync", True)


@long
def test_storage_that_never_answers_does_not_hold_the_probe(make_simdisk):
    disk = make_simdisk(size="64M")
    as_root("fsfreeze", "--freeze", disk.path)
    try:
        assert "did not answer" in run(disk.path, expect=1)
    finally:
        as_root("fsfreeze", "--unfreeze", disk.path)
    probe(disk.path)
    assert os.listdir(disk.path) == ["lost+found"]
