#!/usr/bin/env python3
"""usage: check_layers.py MESON_DIR

Checks that the dependencies of src/ point one way, and that no modules form a cycle. A module is
a .c file with its header. It depends on those whose headers it includes, and on those whose
symbols it uses, since seams.h would let any file reach any other. MESON_DIR is a finished build
of walspeed, such as build/walspeed/check.
"""

import json
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

# For each pair of a user and what it uses, the headers and symbols that make it so.
Uses = Mapping[tuple[str, str], set[str]]

# Each table lists some rooms, a room being a folder or a module, and which of the others in that
# table it may use. A room always may use itself.
EVERYTHING = {"os", "core", "pool", "commit", "replay", "skip"}
ROOMS = {
    "os": set(),
    "core": {"os"},
    "pool": {"os", "core"},
    "commit": {"os", "core", "pool"},
    "replay": {"os", "core", "pool"},
    "skip": {"os", "core", "pool"},
    "preflight": EVERYTHING,
    "walspeed": EVERYTHING | {"preflight"},
    "extension": EVERYTHING,
    "cli": EVERYTHING | {"preflight"},
}
ENGINES: dict[str, set[str]] = {"commit/disk": set(), "commit/mapped": set(), "commit/ring": set()}
UNDER_REPLAY = {"replay/stats", "replay/state"}
REPLAY = {
    "replay/state": set(),
    "replay/stats": {"replay/state"},
    "replay/archive": UNDER_REPLAY,
    "replay/writes": UNDER_REPLAY,
    "replay/reads": UNDER_REPLAY | {"replay/writes"},
    "replay/records": UNDER_REPLAY | {"replay/writes", "replay/reads"},
    "replay/restart": UNDER_REPLAY | {"replay/writes"},
    "replay/redo": UNDER_REPLAY | {"replay/writes", "replay/reads"},
}
# The rest of replay/ is on top of those.
REPLAY["replay"] = set(REPLAY)

# Any module may include these headers.
COMMON = {"seams", "version"}

# The simulator stands in for the hardware underneath the module that it is a part of.
ALLOWED_CYCLE = ("os/pmem_sim", "os/pmem")

_INCLUDE = re.compile(r'^\s*#\s*include "walspeed/(.*)"', re.M)
_NO_USE = re.compile(r'/\*.*?\*/|"(?:\\.|[^"\\\n])*"|^(?:\w+ )*extern [^;]*;', re.S | re.M)


def module_of(file: Path, src: Path) -> str:
    return str(file.relative_to(src).with_suffix(""))


def global_symbols(objects: list[Path], option: str) -> dict[Path, set[str]]:
    command = ["nm", "--portability", "--print-file-name", "--extern-only", option, *objects]
    symbols: dict[Path, set[str]] = {file: set() for file in objects}
    for line in subprocess.check_output([str(word) for word in command], text=True).splitlines():
        file, _, rest = line.rpartition(": ")
        symbols[Path(file)].add(rest.split()[0])
    return symbols


def names_used(file: Path) -> set[str]:
    return set(re.findall(r"\w+", _NO_USE.sub(" ", file.read_text("utf-8"))))


def compiled(meson_dir: Path, src: Path) -> tuple[dict[Path, Path], dict[Path, list[Path]]]:
    """Our objects with their sources, and PostgreSQL's with the *_access.c files inside them."""
    ours, hosts = {}, {}
    for entry in json.loads((meson_dir / "compile_commands.json").read_text("utf-8")):
        source, output = (meson_dir / entry["file"]).resolve(), meson_dir / entry["output"]
        if source.is_relative_to(src):
            ours[output] = source
        elif source.exists():
            included = _INCLUDE.findall(source.read_text("utf-8", "replace"))
            if guests := [src / name for name in included if name.endswith(".c")]:
                hosts[output] = guests
    return ours, hosts


def find_uses(meson_dir: Path, src: Path) -> Uses:
    ours, hosts = compiled(meson_dir, src)
    if not ours:
        sys.exit(f"walspeed: {meson_dir} compiles nothing of {src}; run scripts/build check")
    defined = global_symbols([*ours, *hosts], "--defined-only")
    undefined = global_symbols(list(ours), "--undefined-only")

    definers: dict[str, set[Path]] = defaultdict(set)
    used: dict[Path, set[str]] = defaultdict(set)
    for output, source in ours.items():
        used[source] |= undefined[output]
        for symbol in defined[output]:
            definers[symbol].add(source)

    # These have no object of their own, so their text must say which symbols are theirs.
    for output, guests in hosts.items():
        for guest in guests:
            used[guest] = names_used(guest)
            functions = re.findall(r"^(\w+)\(", guest.read_text("utf-8"), re.M)
            for symbol in defined[output].intersection(functions):
                definers[symbol].add(guest)
    for header in src.rglob("*.h"):
        used[header] = names_used(header)

    uses: dict[tuple[str, str], set[str]] = defaultdict(set)
    for file, symbols in used.items():
        for symbol in symbols:
            for definer in definers.get(symbol, ()):
                uses[module_of(file, src), module_of(definer, src)].add(symbol)
        for name in _INCLUDE.findall(file.read_text("utf-8")):
            uses[module_of(file, src), module_of(src / name, src)].add(name)
    return {pair: why for pair, why in uses.items() if pair[0] != pair[1] and not COMMON & {*pair}}


def room_of(module: str, table: Mapping[str, set[str]]) -> str | None:
    rooms = (room for room in table if f"{module}/".startswith(f"{room}/"))
    return max(rooms, key=len, default=None)


def wrong_directions(uses: Uses) -> Iterator[str]:
    for module in sorted({module for pair in uses for module in pair}):
        if room_of(module, ROOMS) is None:
            yield f"{module} is in no room; move it, or add its room to scripts/check_layers.py"
    for (user, used), why in sorted(uses.items()):
        for table in (ROOMS, ENGINES, REPLAY):
            here, there = room_of(user, table), room_of(used, table)
            if here and there and there != here and there not in table[here]:
                yield f"{user} must not use {used}: {', '.join(sorted(why))}"


def cycles(uses: Uses) -> Iterator[str]:
    graph: dict[str, list[str]] = defaultdict(list)
    for user, used in sorted(uses.keys() - {ALLOWED_CYCLE}):
        graph[user].append(used)
    while True:
        try:
            TopologicalSorter(graph).prepare()
            return
        except CycleError as error:
            cycle = error.args[1][::-1]
        steps = [(cycle[i], cycle[i + 1]) for i in range(len(cycle) - 1)]
        lines = (f"    {a} uses {b}: {', '.join(sorted(uses[a, b]))}" for a, b in steps)
        yield "\n".join(["these modules form a cycle:", *lines])
        # Look for others, without the step that is most likely to be the mistake.
        user, used = min(steps, key=lambda step: len(uses[step]))
        graph[user].remove(used)


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    meson_dir = Path(sys.argv[1]).resolve()
    uses = find_uses(meson_dir, (meson_dir.parent / "source/src/backend/walspeed").resolve())
    if problems := [*wrong_directions(uses), *cycles(uses)]:
        sys.exit("\n".join(problems))


if __name__ == "__main__":
    main()
