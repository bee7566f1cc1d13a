"""The clients of a server that has just restarted, and when each of their commits ended."""

import itertools
import math
import time
from bisect import bisect_right
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from random import Random
from threading import Event

from psycopg.pq import ExecStatus
from psycopg.pq.abc import PGconn

from walspeed_harness.cluster import Cluster

from ..common.errors import BenchError
from ..common.interrupts import deferred
from .workloads import Transaction

CLIENTS = 4
_POLL_S = 0.02


@dataclass(frozen=True)
class Timeline:
    """Its times are in seconds since the launch."""

    connected: float  # the first client
    commits: Sequence[tuple[float, float]]  # when each ended and when it began, in that order

    def ended(self, count: int) -> float:
        """When that many commits were complete."""
        return self.commits[count - 1][0]

    def completed_by(self, seconds: float) -> int:
        return bisect_right(self.commits, (seconds, math.inf))

    def p99_ms_of_first(self, count: int) -> float:
        return _p99_ms(self.commits[:count])

    def p99_ms_before(self, seconds: float) -> float | None:
        """Of the commits that began by then, so that one which waited until then counts."""
        begun = [(end, start) for end, start in self.commits if start <= seconds]
        return _p99_ms(begun) if begun else None


def _p99_ms(commits: Sequence[tuple[float, float]]) -> float:
    latencies = sorted(end - start for end, start in commits)
    return latencies[math.ceil(len(latencies) * 0.99) - 1] * 1000


def run(
    cluster: Cluster,
    transaction: Transaction,
    percent: int,
    launched: float,
    enough: Callable[[int], bool],
) -> Timeline:
    """Commits as fast as the server allows, until `enough` accepts the number of commits."""
    commits: list[tuple[float, float]] = []
    done = Event()

    def client(index: int) -> float:
        random = Random(index)
        with cluster.connect() as connection:
            connected = time.monotonic() - launched
            if transaction.session:
                _execute(connection.pgconn, transaction.session)
            numbers = itertools.count(index + 1, CLIENTS)
            while not done.is_set():
                text = transaction.text(next(numbers), random, percent)
                start = time.monotonic()
                _execute(connection.pgconn, text)
                commits.append((time.monotonic() - launched, start - launched))
        return connected

    with ThreadPoolExecutor(CLIENTS) as pool:
        try:
            with deferred():  # or the threads would take the signals that we hold back
                running = [pool.submit(client, index) for index in range(CLIENTS)]
            while not any(each.done() for each in running) and not enough(len(commits)):
                time.sleep(_POLL_S)
        except BaseException:
            cluster.kill()  # a client may be waiting for an answer that never comes
            raise
        finally:
            done.set()
    return Timeline(min(each.result() for each in running), sorted(commits))


def _execute(connection: PGconn, text: str) -> None:
    """Straight through libpq, since a cursor's work would take processors from the server."""
    result = connection.exec_(text.encode())
    if result.status != ExecStatus.COMMAND_OK:
        raise BenchError(f"a client failed after the restart: {result.get_error_message()}")
