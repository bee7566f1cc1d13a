"""Clusters with a ring, and copies of them."""

import itertools
from contextlib import ExitStack

import pytest

from support.ring.steps import UNDISTURBED, shell
from walspeed_harness.cluster import Cluster


@pytest.fixture
def make_ring_server(make_engine_server):
    """make_ring_server(settings, name=): running. No power is cut here, so fsync is off."""

    def make(settings=None, *, name="ring-block"):
        return make_engine_server(name, UNDISTURBED | {"fsync": False} | (settings or {}))

    return make


@pytest.fixture
def server(make_ring_server):
    """Its ring is in `../rings`, seen from the data directory."""
    return make_ring_server()


@pytest.fixture
def relocate(work, make_cluster):
    """relocate(cluster, *command): the cluster that the command makes of its data directory.

    The command is a copy by default. This depends on make_cluster so that copies stop first.
    """
    paths = (work / f"elsewhere{number}" for number in itertools.count())

    def make(cluster, *command):
        other = others.enter_context(Cluster(cluster.bindir, next(paths)))
        shell(other, *(command or ["cp", "-a"]), cluster.data, other.data)
        (other.data / "postmaster.pid").unlink(missing_ok=True)
        return other

    with ExitStack() as others:
        yield make
