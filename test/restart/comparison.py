"""Which files a recovery by page must leave as stock does."""

import re

from support.modes import OFF

# What each build is held to. test/replay/test_comparison.py says why "check" has a stand-in.
REFERENCE = {"check": ("check", OFF), "release": ("stock", {})}

# An online checkpoint follows an early opening, and not the one that ends stock's recovery.
OF_THE_CHECKPOINT = re.compile(r"pg_control: .*(location|REDO WAL file|oldestActiveXID)")


def files(replayer):
    """The free space map is a hint, and is not logged."""
    return {
        name: content
        for name, content in replayer.snapshot().items()
        if not name.endswith("_fsm") and not OF_THE_CHECKPOINT.match(name)
    }
