"""This folder tests serial replay. test/restart has the other ways to recover from a crash."""

import pytest

from support.modes import SERIAL


def serial(make, cluster_of):
    def make_serial(*arguments, **options):
        made = make(*arguments, **options)
        cluster_of(made).configure(SERIAL)
        return made

    return make_serial


@pytest.fixture
def make_cluster(make_cluster):
    return serial(make_cluster, lambda cluster: cluster)


@pytest.fixture
def make_replayer(make_replayer):
    return serial(make_replayer, lambda replayer: replayer.cluster)
