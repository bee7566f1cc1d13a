"""Clusters that stock serves, for walspeed to check."""

import pytest

from walspeed_harness import builds


@pytest.fixture
def stopped(make_cluster):
    """A cluster that stock has made, and has not yet served."""
    cluster = make_cluster(builds.bindir("stock"))
    cluster.configure({"autovacuum": False, "fsync": False, "jit": False, "shared_buffers": "16MB"})
    return cluster


@pytest.fixture
def stock(stopped):
    stopped.start()
    return stopped
