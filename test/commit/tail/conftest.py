"""Standbys that have crashed, and are about to be given a tail."""

import pytest

from support.engines import engine_settings
from support.injection import InjectionPoints
from support.ring.tails import Scene
from support.servers import KEEP_WAL, wait_for_replay

# No page is written unasked, so the primary can be made to lose WAL. No power is cut either.
STILL = KEEP_WAL | {
    "bgwriter_lru_maxpages": 0,
    "checkpoint_timeout": "1d",
    "fsync": False,
    "wal_retrieve_retry_interval": "100ms",
    "walspeed.engine": "stock",
    "walspeed.preallocate": 0,
}


@pytest.fixture
def make_scene(make_server, make_standby, memory, work):
    """make_scene(settings, ...): a Scene whose standby still runs. Options go to make_standby."""

    def make(settings=None, **options):
        points = InjectionPoints(work, "fork-points-wanted")
        primary = make_server(STILL | points.settings | (settings or {}))
        scene = Scene(
            primary, make_standby(primary, engine_settings("ring-block", memory), **options)
        )
        scene.arm()
        return scene

    return make


@pytest.fixture
def scene(make_scene):
    """The standby has crashed."""
    made = make_scene()
    made.crash()
    return made


@pytest.fixture
def tailed(scene):
    """Its ring also has a tail, with the row "tail"."""
    scene.commit("tail")
    scene.give_tail()
    return scene


@pytest.fixture
def followed(make_scene, make_standby):
    """A crashed scene, and a stopped stock standby that has as much WAL as its standby."""
    scene = make_scene()
    follower = make_standby(scene.primary, build="stock")
    scene.arm()
    wait_for_replay(scene.primary, follower)
    follower.stop()
    scene.crash()
    return scene, follower
