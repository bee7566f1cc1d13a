"""A primary and a synchronous standby that both have a ring, and early WAL turned on."""

from typing import NamedTuple

import pytest

from support.engines import engine_settings
from support.injection import InjectionPoints
from support.servers import INSERT, KEEP_WAL, engine, make_synchronous, wait_until
from walspeed_harness.cluster import Cluster

EARLY = {"walspeed.early_wal": True, "wal_retrieve_retry_interval": "10ms"}


class Pair(NamedTuple):
    primary: Cluster
    standby: Cluster
    points: InjectionPoints  # of the primary

    def commit_until_early(self):
        """Commits until the primary has sent WAL early, and returns how many times."""
        before, commits = engine(self.primary)["early_bytes"], 0

        def moved():
            nonlocal commits
            self.primary.sql(INSERT)
            commits += 1
            return engine(self.primary)["early_bytes"] > before

        wait_until(moved, "WAL is sent early")
        return commits


@pytest.fixture
def make_pair(make_server, make_standby, memory, work):
    """make_pair(primary, standby, fault=, ring=, ...): the first two are further settings."""

    def make(primary=None, standby=None, *, fault="none", ring="ring-block", **options):
        points = InjectionPoints(work)
        common = EARLY | KEEP_WAL | {"walspeed.debug_fault": fault}
        common |= engine_settings("ring-block", memory)
        first = make_server(common | points.settings | (primary or {}), **options)
        own = common | engine_settings(ring, memory) | InjectionPoints(work).settings
        second = make_standby(first, own | (standby or {}))
        make_synchronous(first)
        return Pair(first, second, points)

    return make
