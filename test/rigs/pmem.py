"""Cuts the power of emulated persistent memory. src/os/pmem_sim.c keeps the shadows."""

import random
from collections.abc import Iterator
from pathlib import Path

from walspeed_harness.cluster import Settings, make_server_dir

LINE = 64

# Stretches are compared at each size in turn, because few lines differ.
_SIZES = (1024 * 1024, 4096, LINE)
_SURVIVALS = (0, 0.1, 0.5, 0.9, 0.99, 1)


def _differing_lines(
    live: bytes, durable: bytes, start: int, sizes: tuple[int, ...]
) -> Iterator[int]:
    size, finer = sizes[0], sizes[1:]
    for at in range(0, len(durable), size):
        ours, theirs = live[at : at + size], durable[at : at + size]
        if ours != theirs:
            yield from _differing_lines(ours, theirs, start + at, finer) if finer else [start + at]


class SimMemory:
    """The files in `directory`, on tmpfs, of one cluster whose server is given `settings`."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.shadows = make_server_dir(directory.with_name(f"{directory.name}.shadows"))
        self.settings: Settings = {"walspeed.debug_pmem_shadow": self.shadows}

    def cut(self, seed: int, survival: float | None = None) -> int:
        """Keeps each line that is not surely durable with that chance, by default a random one.

        The power lasts as long as the server, which must be dead: so whatever it acknowledged,
        it did before the cut. Returns how many lines were lost.
        """
        rng = random.Random(seed)
        if survival is None:
            survival = rng.choice(_SURVIVALS)
        lost = 0
        for path in sorted(self.directory.iterdir()):
            shadow = self.shadows / str(path.stat().st_ino)
            if not shadow.exists():
                continue
            durable = shadow.read_bytes()
            with path.open("r+b") as file:
                for at in _differing_lines(file.read(), durable, 0, _SIZES):
                    if rng.random() >= survival:
                        file.seek(at)
                        file.write(durable[at : at + LINE])
                        lost += 1
        self.sync()
        return lost

    def sync(self) -> None:
        """Makes everything durable as it stands. No server may be running."""
        for shadow in self.shadows.iterdir():
            shadow.unlink()
