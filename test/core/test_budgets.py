"""walspeed fits in what was reserved for stock, and within a container's quota."""

import os
import re
import signal
from contextlib import ExitStack
from pathlib import Path

import pytest

from rigs import cgroup
from support.engines import ENGINES, engine_settings
from support.processes import pid_of
from support.servers import INSERT, KB, MB, wait_until
from walspeed_harness import builds

SIZES = {
    "default": {},
    "tiny": {"shared_buffers": "128kB", "max_connections": 5, "max_wal_senders": 0},
    "large pool": {"shared_buffers": "1TB", "wal_buffers": "1GB"},
    "many clients": {"shared_buffers": "64GB", "max_connections": 100_000},
    # The helpers' slots take the backends past 2048, where hash tables would double.
    "a power of two": {"max_connections": 2011},
    "many locks": {"max_locks_per_transaction": 20_000, "max_pred_locks_per_transaction": 20_000},
    "io_uring": {"io_method": "io_uring", "shared_buffers": "8GB"},
}


def shown(cluster, build, name, settings):
    cluster.bindir = builds.bindir(build)
    options = [f"--{setting}={value}" for setting, value in settings.items()]
    return int(cluster.tool("postgres", "-C", name, *options))


@pytest.mark.parametrize("size", SIZES)
def test_at_most_one_more_huge_page_than_stock(cluster, memory, size):
    name = "shared_memory_size_in_huge_pages"
    settings = SIZES[size] | {"huge_page_size": "2MB"}
    off = {"walspeed.engine": "stock", "walspeed.replay": False}
    engines = [{}, off, *(engine_settings(engine, memory) for engine in ["disk-block", *ENGINES])]
    stock = shown(cluster, "stock", name, settings)
    assert max(shown(cluster, "check", name, settings | each) for each in engines) - stock <= 1


def anonymous_shared_sizes(pid):
    maps = Path(f"/proc/{pid}/maps").read_text()
    spans = re.findall(r"^(\w+)-(\w+) rw-s .* /(?:dev/zero|anon_hugepage)", maps, re.M)
    return sorted(int(end, 16) - int(start, 16) for start, end in spans)


def test_memory_outside_the_main_segment_is_small_and_goes_with_it(make_server):
    server = make_server({"logging_collector": True})
    *own, _ = before = anonymous_shared_sizes(server.pid)
    assert 256 * KB < sum(own) < 5 * MB

    with server.connect() as victim:
        os.kill(victim.info.backend_pid, signal.SIGKILL)
    [log] = (server.data / "log").iterdir()
    wait_until(lambda: log.read_text().count("ready to accept") == 2, "it has restarted")
    assert anonymous_shared_sizes(server.pid) == before
    assert anonymous_shared_sizes(pid_of(server, "logger")) == []


@pytest.mark.long
def test_a_quota_of_one_processor_leaves_none_for_a_decoder(make_server):
    server = make_server()
    server.sql(INSERT)
    server.stop("immediate")
    with ExitStack() as stack:
        try:
            stack.enter_context(cgroup.limited_to(1))
        except OSError as error:
            pytest.skip(f"cannot make a control group: {error}")
        stack.callback(server.stop)
        server.start()
    assert "a cleaner, and no processor for a decoder" in server.log_text()
