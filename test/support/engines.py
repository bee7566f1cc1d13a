"""The four ways to run the engines for persistent memory."""

import pytest

ENGINES = ["mapped-emulated", "mapped-msync", "ring-emulated", "ring-block"]
each_engine = pytest.mark.parametrize("name", ENGINES)
each_mapped = pytest.mark.parametrize("name", ENGINES[:2])
each_ring = pytest.mark.parametrize("name", ENGINES[2:])

EMULATION = {"walspeed.pmem_emulation": True}


def engine_settings(name, memory):
    """The settings of one of ENGINES. An emulated mapped engine also needs pg_wal in `memory`."""
    engine, medium = name.split("-")
    settings = {"walspeed.engine": engine} | (EMULATION if medium == "emulated" else {})
    if engine == "ring":
        directory = memory / "rings" if medium == "emulated" else "../rings"
        settings |= {"walspeed.ring_directory": directory, "walspeed.ring_size": "16MB"}
    return settings


def engines(*usual, long=()):
    """Parametrizes `name` over these, and for the long run over more."""
    more = [pytest.param(name, marks=pytest.mark.long) for name in long]
    return pytest.mark.parametrize("name", [*usual, *more])


# For slow tests of what does not depend on the medium.
one_mapped = engines("mapped-emulated", long=["mapped-msync"])
one_ring = engines("ring-emulated", long=["ring-block"])
one_of_each = engines("mapped-emulated", "ring-block", long=["mapped-msync", "ring-emulated"])
each_emulated = engines("mapped-emulated", "ring-emulated")
