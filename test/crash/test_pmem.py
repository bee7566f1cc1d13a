"""The cut of simulated persistent memory mixes whole lines, and only those that may be lost."""

import pytest

from rigs.pmem import LINE, SimMemory

SIZE = 3 * 1024 * 1024
CHANGED = [0, LINE, 4096 - LINE, *range(SIZE - 200 * LINE, SIZE, LINE)]


@pytest.fixture
def device(memory):
    """One tracked file of zeros, in which the CHANGED lines are ones but not yet durable."""
    device = SimMemory(memory / "device")
    device.directory.mkdir()
    live = bytearray(SIZE)
    for at in CHANGED:
        live[at : at + LINE] = b"\1" * LINE
    for name in ("tracked", "untracked"):
        (device.directory / name).write_bytes(live)
    (device.shadows / str((device.directory / "tracked").stat().st_ino)).write_bytes(bytes(SIZE))
    return device


def surviving_lines(file):
    data = file.read_bytes()
    lines = [at for at in CHANGED if data[at : at + LINE] == b"\1" * LINE]
    assert data.count(1) == len(lines) * LINE, "a line is torn"
    return len(lines)


@pytest.mark.parametrize(
    ("survival", "expected"), [(0, [0]), (0.5, range(60, 140)), (1, [len(CHANGED)])]
)
def test_lines_survive_by_chance(device, survival, expected):
    lost = device.cut(1, survival)
    assert surviving_lines(device.directory / "tracked") == len(CHANGED) - lost
    assert len(CHANGED) - lost in expected
    assert surviving_lines(device.directory / "untracked") == len(CHANGED)


def test_what_survives_a_cut_survives_the_next(device):
    lost = device.cut(1, 0.5)
    assert device.cut(2, 0) == 0
    assert surviving_lines(device.directory / "tracked") == len(CHANGED) - lost
