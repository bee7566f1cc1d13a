"""A signal ends a benchmark wherever it lands."""

import signal
import time

import pytest

from walspeed_bench.common import interrupts
from walspeed_harness.cluster import TIMEOUT_S


def test_a_signal_that_lands_in_a_finalizer_is_not_lost():
    class Signalled:
        def __del__(self):
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(interrupts.Interrupted), interrupts.raising():
        Signalled()
        time.sleep(TIMEOUT_S)
