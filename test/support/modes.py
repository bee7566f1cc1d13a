"""The ways in which replay can be set up, and the counters that show each to have been used."""

import os
import random
from collections import Counter
from typing import NamedTuple

import pytest

from rigs.cgroup import usable_processors

HINT = {"walspeed.replay_reads": "hint"}
# Left to itself, a small pool allows only a read or two in flight.
ASYNC = {"walspeed.replay_reads": "async", "io_max_concurrency": 16}
DIRECT = {"debug_io_direct": "data"}
URING = {"io_method": "io_uring"}
SYNC = {"io_method": "sync"}
NO_HELPERS = {"walspeed.debug_helpers": False}
NO_IMAGES = {"full_page_writes": False}
OFF = {"walspeed.replay": False}
# Record by record, and with a checkpoint before the server opens.
SERIAL = {"walspeed.restart": "serial"}

HAS_DECODER = usable_processors() > 1
DECODED = "decoded_ahead" if HAS_DECODER else ""
HELPED = f"{DECODED} buffers_freed written_by_cleaner"

# The limit is only for a test that has gone blind.
MOST_ATTEMPTS = 60

# A power cut may spare what a fault has left unflushed, but the first cut nearly always loses it.
# A run without the fault gets several, so that a broken protection cannot pass by such luck.
CUTS_WITHOUT_FAULT = 3


class Mode(NamedTuple):
    settings: dict
    moved: str
    still: str = ""

    def assert_used(self, totals):
        assert self._unmoved(totals) == [], totals
        assert [name for name in self.still.split() if totals[name]] == [], totals

    def repeat_until_used(self, replay, totals=()):
        """Redo waits for no helper, so one replay may miss it. replay() returns its counters."""
        totals = Counter(totals)
        for _ in range(MOST_ATTEMPTS):
            if not self._unmoved(totals):
                break
            totals.update(replay())
        self.assert_used(totals)

    def _unmoved(self, totals):
        return [name for name in ["records", *self.moved.split()] if not totals[name]]


MODES = {
    "auto": Mode({}, HELPED, "async_reads"),
    "roomy": Mode({"shared_buffers": "128MB"}, DECODED),
    "hint": Mode(HINT, f"hints {HELPED}", "async_reads"),
    "hints-lost": Mode(HINT | {"walspeed.debug_fault": "hints_lost"}, "hints_repeated"),
    "worker": Mode(ASYNC, f"async_reads {HELPED}", "hints"),
    "io_uring": Mode(ASYNC | URING, f"async_reads {HELPED}", "hints"),
    "sync": Mode(ASYNC | SYNC, "hints", "async_reads"),
    "direct-worker": Mode(DIRECT | ASYNC, f"async_reads {HELPED}", "hints"),
    "direct-io_uring": Mode(DIRECT | ASYNC | URING, f"async_reads {HELPED}", "hints"),
    "direct-sync": Mode(DIRECT | ASYNC | SYNC, HELPED, "hints async_reads"),
    "tiny": Mode(ASYNC | {"shared_buffers": "128kB"}, DECODED),
    "no-helpers": Mode(ASYNC | NO_HELPERS, "async_reads written_by_startup", HELPED),
    "few-files": Mode(ASYNC | {"max_files_per_process": 64}, f"async_reads {HELPED}"),
    "no-prefetch": Mode(ASYNC | {"recovery_prefetch": False}, HELPED, "hints async_reads"),
    "no-depth": Mode(HINT | {"maintenance_io_concurrency": 0}, HELPED, "hints async_reads"),
}


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


def cases(short, everything):
    """All of them, with those that are not in `short` left to the long run."""
    return [*short, *(long(*case) for case in everything if case not in short)]


def chance(name):
    """Random choices that only WALSPEED_SEED changes."""
    return random.Random(f"{name} {os.environ.get('WALSPEED_SEED', '')}")


def with_fault(fault):
    return {"walspeed.debug_fault": fault}


def cuts(fault):
    """The attempts of a test whose harm depends on what a power cut happens to lose."""
    return range(CUTS_WITHOUT_FAULT if fault == "none" else MOST_ATTEMPTS)


def assert_harm_unless_none(fault, attempt):
    """attempt() cuts the power, and returns the harm done, if any."""
    if fault == "none":
        for _ in cuts(fault):
            assert not attempt()
    else:
        assert any(attempt() for _ in cuts(fault)), f"{fault} went unnoticed"
