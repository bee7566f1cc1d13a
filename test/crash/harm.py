"""Running one scenario with a protection left out, and with none.

The run with none is the guard, so it must get every chance to show the harm that the other gets.
"""

from contextlib import nullcontext

import pytest

from rigs.ledger import Violation
from rigs.write_paths import UNDRAINED
from support.modes import SERIAL
from walspeed_harness.cluster import ServerError

LOST = "acknowledged commits were lost"

# With no eviction and no checkpoint, no page is written ahead of lost WAL. Such a page would stop
# recovery before the audit could report the loss. An instant restart would leave a checkpoint
# running after each recovery.
STILL = {"shared_buffers": "16MB", "max_wal_size": "256MB", **UNDRAINED, **SERIAL}

# A disk whose requests complete far out of order, and where no flush makes them queue.
UNRULY = {"cache": "none", "latency_us": 500, "jitter_us": 8000}


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


def with_fault(fault):
    return {**STILL, "walspeed.debug_fault": fault}


def harm_unless_none(fault, harm):
    """With a fault, the block must end in a failed audit or a refused start that says `harm`."""
    return nullcontext() if fault == "none" else pytest.raises((Violation, ServerError), match=harm)


def commit_some(trial):
    with trial.workload.cluster.connect() as connection:
        client = trial.workload.client(connection)
        for _ in range(20):
            client.tiny()
