"""The demonstration's crash: stop a loaded server dead, recover it, and count the commits."""

import itertools
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import psycopg

from walspeed_harness import simdisk
from walspeed_harness.cluster import Cluster, scratch_dir

from ..common import counters
from ..common.interrupts import deferred, enter_whole

CLIENTS = 8
_LOAD_S = 2

Commit = tuple[int, int]  # a client, and its count


@dataclass(frozen=True)
class Outcome:
    no_power_cut_because: str | None  # then the server was only killed
    acknowledged: int
    lost: int
    recovery_s: float


def crash_and_recover(bindir: Path, directory: Path) -> Outcome:
    unavailable = simdisk.unavailable_reason()
    with ExitStack() as stack:
        work = enter_whole(stack, scratch_dir())
        if unavailable:
            disk, files = None, enter_whole(stack, scratch_dir(directory))
        else:
            files = work / "simulated"
            disk = enter_whole(stack, simdisk.SimDisk(files, size="512M", cache="volatile"))
        cluster = stack.enter_context(Cluster(bindir, work, data=files / "data"))
        with deferred():
            cluster.init()
        cluster.start()
        cluster.sql("CREATE EXTENSION walspeed; CREATE TABLE commits (client int, number int)")

        acknowledged = _crash_under_load(cluster, disk)
        if disk:
            with deferred():
                disk.restore()
        started = time.monotonic()
        cluster.start()
        recovery_s = time.monotonic() - started
        lost = acknowledged - set(cluster.sql("SELECT client, number FROM commits"))
    return Outcome(unavailable, len(acknowledged), len(lost), recovery_s)


def _crash_under_load(cluster: Cluster, disk: simdisk.SimDisk | None) -> set[Commit]:
    with ThreadPoolExecutor(CLIENTS) as pool:
        try:
            clients = [pool.submit(_commit_until_crash, cluster, n) for n in range(CLIENTS)]
            time.sleep(_LOAD_S)
            if any(client.done() for client in clients):
                raise cluster.error("a client failed before the crash")
            counters.check(counters.read(cluster), "auto")
            if disk:
                disk.cut(random.randrange(1 << 31))
        finally:
            cluster.kill()  # which also ends the clients
    return {commit for client in clients for commit in client.result()}


def _commit_until_crash(cluster: Cluster, client: int) -> list[Commit]:
    acknowledged = []
    with suppress(psycopg.Error), cluster.connect() as connection:
        for number in itertools.count():
            connection.execute("INSERT INTO commits VALUES (%s, %s)", (client, number))
            acknowledged.append((client, number))
    return acknowledged
