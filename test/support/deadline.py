"""A limit on the time of each test, in a folder or a module that imports this fixture.

It is not for every test, because a series of power cuts or one of PostgreSQL's suites takes longer.
"""

import signal

import pytest

from walspeed_harness.cluster import TIMEOUT_S


@pytest.fixture(autouse=True)
def fail_instead_of_hanging():
    def expire(*_):
        pytest.fail(f"the test made no end in {2 * TIMEOUT_S} s: is the server deadlocked?")

    previous = signal.signal(signal.SIGALRM, expire)
    signal.alarm(2 * TIMEOUT_S)
    yield
    signal.alarm(0)
    signal.signal(signal.SIGALRM, previous)
