"""Fixtures for the tests of walspeed among other servers and operators' tools."""

from contextlib import ExitStack

import pytest

from rigs import tools
from support.deadline import fail_instead_of_hanging  # noqa: F401


@pytest.fixture
def held(work, memory):
    """An ExitStack that is closed before the scratch directories go."""
    with ExitStack() as stack:
        yield stack


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except tools.Unavailable as reason:
        pytest.skip(str(reason))
