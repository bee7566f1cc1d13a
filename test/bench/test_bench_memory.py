"""What `walspeed-bench replay` counts as a server's memory."""

import mmap
import os
from contextlib import ExitStack

import pytest

from walspeed_bench.common.media import TMPFS
from walspeed_bench.replay import memory
from walspeed_harness.cluster import scratch_dir

SIZE_KB = 8192
SIZE = SIZE_KB << 10


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def shared_kb():
    return memory.sample([os.getpid()]).shared_kb


def memory_file(stack):
    """Sparse and far larger than what is used, as the restart's index is."""
    descriptor = os.memfd_create("index")
    stack.callback(os.close, descriptor)
    os.ftruncate(descriptor, 100 * SIZE)
    return descriptor


def test_a_memory_file_counts_once_for_what_was_touched(stack):
    before, descriptor = shared_kb(), memory_file(stack)
    for _ in range(2):
        stack.enter_context(mmap.mmap(descriptor, 0)).write(bytes(SIZE))
    assert shared_kb() - before == SIZE_KB


def test_a_memory_file_counts_for_what_was_only_allocated(stack):
    if os.geteuid() != 0:
        pytest.skip("only root may ask about the file behind a mapping")
    before, descriptor = shared_kb(), memory_file(stack)
    stack.enter_context(mmap.mmap(descriptor, 0))
    os.posix_fallocate(descriptor, 0, SIZE)
    assert shared_kb() - before == SIZE_KB


@pytest.mark.parametrize("parent", [None, TMPFS], ids=["disk", "tmpfs"])
def test_mapped_wal_does_not_count(parent, stack):
    segment = stack.enter_context(scratch_dir(parent)) / "000000010000000000000001"
    segment.write_bytes(bytes(SIZE))
    before, file = shared_kb(), stack.enter_context(segment.open("rb"))
    mapping = stack.enter_context(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ))
    assert mapping.find(b"x") == -1  # which reads every page
    assert shared_kb() == before
