"""Guests with real DAX. The tests of a module share one, as booting is slow."""

import itertools
from contextlib import ExitStack

import pytest

from rigs.daxvm.guest import Guest, unavailable_reason
from rigs.daxvm.server import Server, make_template
from walspeed_harness import builds
from walspeed_harness.cluster import scratch_dir

NUMBERS = itertools.count()


@pytest.fixture(scope="module")
def guest(request):
    """A running guest, with the kind of persistent memory that the module names in MEMORY."""
    if reason := unavailable_reason():
        pytest.skip(reason)
    with scratch_dir() as work, Guest(work, make_template(builds.bindir("release"), work)) as guest:
        guest.boot(request.module.MEMORY)
        yield guest


@pytest.fixture
def make_server(guest):
    """make_server(engine): a running server. With None, only a name for a data directory."""

    def finish(server):
        print(server.log_text())  # shown if the test failed
        server.stop("immediate")
        guest.run(f"rm -rf {server.data} {server.pmem}")

    def make(engine):
        server = Server(guest, f"server{next(NUMBERS)}")
        servers.callback(finish, server)
        if engine:
            server.create(engine)
            assert server.starts()
        return server

    with ExitStack() as servers:
        yield make
