"""The contenders. Each differs from stock only in the settings here."""

from walspeed_harness.cluster import Settings

from ..common.header import STOCK
from ..common.options import Options
from ..common.testbed import Side
from .places import Place

DISK = "disk"
DISK_BARE = "disk, no preallocation"
MAPPED = "mapped"
MAPPED_BARE = "mapped, no preallocation"
RING = "ring"
ASYNCHRONOUS = "ceiling: asynchronous commit"
UNLOGGED = "ceiling: unlogged tables"

_NO_PREALLOCATION = {"walspeed.preallocate": 0}
_SIDES: dict[str, tuple[str | None, Settings]] = {
    STOCK: (None, {}),
    DISK: ("disk", {}),
    DISK_BARE: ("disk", _NO_PREALLOCATION),
    MAPPED: ("mapped", {}),
    MAPPED_BARE: ("mapped", _NO_PREALLOCATION),
    RING: ("ring", {}),
    ASYNCHRONOUS: (None, {"synchronous_commit": "off"}),
    UNLOGGED: (None, {}),
}


def side(name: str, options: Options) -> Side:
    engine, settings = _SIDES[name]
    if engine is None:
        return Side(name, options.stock_bindir, settings)
    return Side(name, options.walspeed_bindir, {"walspeed.engine": engine, **settings}, engine)


def native(place: Place) -> str:
    """The engine that walspeed would choose there."""
    return MAPPED if place.is_persistent_memory else DISK


def bare(place: Place) -> str:
    """That engine with no preallocation."""
    return MAPPED_BARE if place.is_persistent_memory else DISK_BARE
