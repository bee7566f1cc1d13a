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
