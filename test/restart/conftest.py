"""Servers that keep their pages pending after a crash, and what they must end up with."""

import pytest

from restart.comparison import REFERENCE, files
from restart.held import Held


@pytest.fixture
def make_held(make_replayer):
    """make_held(settings, name=, start=, points=): a Held server that recovered that history."""

    def make(settings=None, *, name="tables", start="crash", points=()):
        replayer = make_replayer(name, start)
        return Held(replayer.cluster, settings, replayer.history.notes, points)

    return make


@pytest.fixture
def expected(once, make_replayer):
    """expected(name, start, build): the files after an ordinary recovery of that history."""

    def get(name, start="crash", build="check"):
        def reference(_):
            replayer = make_replayer(name, start, build=REFERENCE[build][0])
            replayer.to_end(REFERENCE[build][1])
            return files(replayer)

        return once(f"{name}-{start}-{build}-by-page", reference)

    return get
