"""Servers that have opened after a crash, and keep their pages pending."""

import pytest

from restart.held import Held


@pytest.fixture
def make_held(make_replayer):
    """make_held(settings, name=, start=): a Held server that has recovered that history."""

    def make(settings=None, *, name="tables", start="crash"):
        replayer = make_replayer(name, start)
        return Held(replayer.cluster, settings, replayer.history.notes)

    return make
