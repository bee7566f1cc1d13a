"""What `pg_walspeed check` finds in a cluster's files."""

import re
import subprocess

import pytest

from cli.check.checking import BLOCKED, CONNECT, check, findings, module, run, the
from support.processes import SUDO
from support.servers import restart
from walspeed_harness import builds
from walspeed_harness.cluster import ServerError, give_to_server_user, make_server_dir


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def start_walspeed(cluster):
    cluster.bindir = builds.bindir("check")
    restart(cluster)


def test_one_run_finds_every_obstacle(stock):
    stock.configure(
        {
            "shared_preload_libraries": "first, pg_stat_statements, $libdir/second",
            "session_preload_libraries": "auto_explain, third",
            "local_preload_libraries": "fourth",
            "oauth_validator_libraries": "fifth",
            "archive_mode": True,
            "archive_library": "sixth",
            "bonjour": True,
            "wal_compression": "brotli",
            "walspeed.enginee": "disk",
            "walspeed.padding": "maybe",
        }
    )
    # No build for Linux has these methods.
    append(stock.data / "pg_hba.conf", "host all all ::1/128 sspi\nlocal all all bsd\n")
    report = check(stock)
    assert report["complete"]
    assert len(findings(report, "blocker", "library")) == 6
    assert len(findings(report, "blocker", "setting")) == 4
    assert len(findings(report, "blocker", "authentication")) == 2
    assert len(findings(report, "blocker")) == 12

    lines = (stock.data / "postgresql.conf").read_text().splitlines()
    for words, setting in [('"first"', "shared_preload_libraries"), ("Bonjour", "bonjour")]:
        [where] = the(report, "blocker", words)["where"]
        [number] = re.findall(rf'^{setting}, at line (\d+) of ".*/postgresql.conf"$', where)
        assert lines[int(number) - 1].startswith(setting)
    assert the(report, "blocker", "maybe")["where"][0].startswith(f"line {len(lines)} of")
    assert 'without "$libdir/"' in the(report, "blocker", "second")["remedy"]
    assert "plugins/fourth" in the(report, "blocker", "fourth")["remedy"]
    assert "Available values" in the(report, "blocker", "brotli")["remedy"]
    assert "build of walspeed" in the(report, "blocker", "sspi")["remedy"]
    assert "pg_hba.conf" in the(report, "blocker", "sspi")["where"][0]

    done = run(stock)
    assert done.returncode == BLOCKED
    assert done.stdout.count("Blocker:") == 12
    assert "Do not switch yet: there are 12 blockers" in done.stdout


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"no_such_setting": 1}, 'unrecognized configuration parameter "no_such_setting"'),
        ({"include": "absent.conf"}, "could not open configuration file"),
        ({"wal_level": "minimal"}, "WAL streaming"),
        ({"max_connections": 2}, 'must be less than "max_connections"'),
        ({"log_min_messages": "panic", "timezone": "Mars/Olympus"}, "Mars/Olympus"),
        ({"ssl": True}, "could not load server certificate file"),
        ({"huge_pages": "on", "huge_page_size": "1GB", "shared_buffers": "4TB"}, "huge pages"),
        ({"walspeed.engine": "ring"}, '"walspeed.ring_directory" is not set'),
        ({"walspeed.ring_directory": "ring"}, "inside the data directory"),
        ({"walspeed.ring_directory": "/usr"}, "Permission denied"),
    ],
)
def test_what_it_blocks_does_not_start(stopped, settings, words):
    stopped.configure(settings)
    [blocker] = findings(check(stopped), "blocker")
    assert words in blocker["message"]
    with pytest.raises(ServerError, match="exited while starting"):
        start_walspeed(stopped)


def test_a_ring_on_tmpfs_needs_emulation(stopped, memory):
    stopped.configure({"walspeed.ring_directory": memory / "ring"})
    assert the(check(stopped), "blocker", "tmpfs")
    stopped.configure({"walspeed.pmem_emulation": True})
    assert check(stopped)["ok"]


def test_libdir_bypasses_the_path_and_the_remedy_works(stopped, work):
    module(work / "elsewhere.so")
    stopped.configure({"dynamic_library_path": f"$libdir:{work}"})
    stopped.configure({"shared_preload_libraries": "$libdir/elsewhere"})
    assert the(check(stopped), "blocker", "$libdir/elsewhere")
    stopped.configure({"shared_preload_libraries": "elsewhere"})
    assert check(stopped)["ok"]
    start_walspeed(stopped)


def test_libraries_that_exist_but_do_not_load(stopped, work):
    (work / "text.so").write_text("not a library\n" * 10)
    module(work / "unlinked.so", "extern void from_another_build(void); from_another_build()")
    module(work / "angry.so", 'elog(ERROR, "I refuse")')
    module(work / "crashing.so", "abort()")
    stopped.configure({"dynamic_library_path": work})
    stopped.configure({"shared_preload_libraries": "text, unlinked, angry, crashing"})
    report = check(stopped)
    assert "invalid ELF header" in the(report, "blocker", 'library "text"')["message"]
    assert "from_another_build" in the(report, "blocker", 'library "unlinked"')["message"]
    assert "I refuse" in the(report, "blocker", 'library "angry"')["message"]
    assert "signal 6" in the(report, "blocker", 'library "crashing"')["message"]
    assert not report["complete"]

    # A library for sessions may need a database to set itself up.
    stopped.configure({"shared_preload_libraries": "", "session_preload_libraries": "crashing"})
    assert check(stopped)["ok"]


def test_the_output_plugins_of_slots(stopped, work):
    plugin = work / "decoder.so"
    stock_libdir = subprocess.check_output([stopped.bindir / "pg_config", "--pkglibdir"], text=True)
    plugin.symlink_to(f"{stock_libdir.strip()}/pgoutput.so")
    stopped.configure({"wal_level": "logical", "dynamic_library_path": f"$libdir:{work}"})
    stopped.configure({"output_plugin_libraries": "decoder, pgoutput"})
    stopped.start()
    stopped.sql("SELECT pg_create_physical_replication_slot('standby')")
    for slot, name in [("one", "decoder"), ("two", "decoder"), ("three", "pgoutput")]:
        stopped.sql("SELECT pg_create_logical_replication_slot(%s, %s)", [slot, name])
    assert check(stopped)["ok"]

    plugin.unlink()
    stopped.configure({"output_plugin_libraries": "decoder"})
    report = check(stopped)
    slots = sorted(the(report, "blocker", '"decoder" cannot be used')["where"])
    assert slots == ['replication slot "one"', 'replication slot "two"']
    assert the(report, "blocker", '"pgoutput" may not be used')


def test_what_only_deserves_a_note(stock):
    stock.configure({"commit_delay": 0, "archive_library": "unused"})
    stock.configure({"jit": True, "jit_provider": "absent"})
    stock.sql("ALTER SYSTEM SET wal_sync_method = fdatasync")
    report = check(stock)
    assert report["ok"]
    assert len(findings(report, "note", "tuning")) == 2
    assert "postgresql.auto.conf" in the(report, "note", "wal_sync_method")["where"][0]
    assert the(report, "note", '"unused"') and the(report, "note", "without JIT")

    # A connection shows that the running server has no JIT to lose.
    stock.sql("SELECT pg_reload_conf()")
    assert "JIT" not in run(stock, *CONNECT).stdout


def test_files_as_people_write_them(stopped):
    directory = make_server_dir(stopped.data / "conf d")
    (directory / "10 café.conf").write_bytes(
        b"# caf\xe9\r\n\r\n\tShared_Preload_Libraries\t'absent'  # why not\r\nCOMMIT_DELAY=10"
    )
    stopped.configure({"include_dir": "conf d", "include_if_exists": "absent.conf"})
    (directory / "hba").write_bytes(b"hostssl all all ::1/128 trust\r\nlocal all \\\r\n all sspi")
    append(stopped.data / "pg_hba.conf", 'include_if_exists absent\ninclude "conf d/hba"\n')
    (stopped.data / "pg_ident.conf").unlink()
    (stopped.data / "postgresql.auto.conf").unlink()
    report = check(stopped)
    assert [each["where"] for each in findings(report, "blocker", "library")] == [
        [f'shared_preload_libraries, at line 3 of "{directory}/10 café.conf"']
    ]
    assert f"{directory}/hba" in the(report, "blocker", "sspi")["where"][0]
    assert len(findings(report, "blocker")) == 2
    assert the(report, "note", "commit_delay")


def test_an_error_in_pg_ident_would_cost_every_map(stopped):
    append(stopped.data / "pg_ident.conf", "map /( postgres\n")
    blocker = the(check(stopped), "blocker", "invalid regular expression")
    assert "pg_ident.conf" in blocker["where"][0]


def test_no_passphrase_is_asked_for(stopped):
    key, certificate = stopped.data / "server.key", stopped.data / "server.crt"
    command = [
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "ed25519",
        "-subj",
        "/CN=test",
        "-passout",
        "pass:secret",
    ]
    subprocess.run([*command, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    give_to_server_user(key)
    stopped.configure({"ssl": True, "ssl_passphrase_command": "echo secret"})
    stopped.configure({"ssl_passphrase_command_supports_reload": True})
    report = check(stopped)
    assert report["ok"]
    assert the(report, "note", "needs a passphrase")


@pytest.fixture
def check_with_pool(stock, work):
    """Shows the check alone a pool of huge pages, of which the running server holds some."""
    pool = work / "pools/hugepages-2048kB"
    pool.mkdir(parents=True)
    smaps = work / "smaps"
    script = (
        'mount --bind "$1" /sys/kernel/mm/hugepages && mount --bind "$2" "$3" && shift 3 && "$@"'
    )
    mounts = ["sh", "-c", script, "sh", pool.parent, smaps, f"/proc/{stock.pid}/smaps"]

    def check_with(held, **numbers):
        for name in ["free", "resv", "nr_overcommit", "surplus"]:
            (pool / f"{name}_hugepages").write_text(f"{numbers.get(name, 0)}\n")
        mappings = [(40960, 4), (held * 2048, 2048), (1048576, 1048576)]
        smaps.write_text("".join(f"Size: {a} kB\nKernelPageSize: {b} kB\n" for a, b in mappings))
        return check(stock, "-D", stock.data, wrap=lambda *c: [*SUDO, "unshare", "-m", *mounts, *c])

    return check_with


def test_huge_pages_count_those_that_the_running_server_will_free(stock, check_with_pool):
    stock.configure({"huge_pages": "on", "huge_page_size": "2MB"})
    message = the(check_with_pool(0), "blocker", "huge pages")["message"]
    [needed] = map(int, re.findall(r"needs (\d+) huge pages", message))

    assert check_with_pool(needed - 1, free=5, resv=4)["ok"]
    assert check_with_pool(needed - 1, nr_overcommit=3, surplus=2)["ok"]
    blocker = the(check_with_pool(needed - 1, free=5, resv=5), "blocker", "will not start")
    assert blocker["remedy"].startswith("Reserve 1 more")

    stock.configure({"huge_pages": "try"})
    assert the(check_with_pool(needed - 1), "note", "will use ordinary pages")
    assert findings(check_with_pool(0), "note", "huge_pages") == []

    stock.stop()
    stock.bindir = builds.bindir("check")
    assert int(stock.tool("postgres", "-C", "shared_memory_size_in_huge_pages")) == needed
