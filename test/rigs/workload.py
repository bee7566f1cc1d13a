"""Clients that commit until their server dies, and the invariants of what they write."""

import itertools
import os
import random
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import psycopg

from rigs.ledger import Ledger, Violation
from walspeed_harness.cluster import TIMEOUT_S, Cluster

Connection = psycopg.Connection[tuple[Any, ...]]

ACCOUNTS = 4000  # on about 200 pages

SCHEMA = f"""
CREATE EXTENSION amcheck;
CREATE EXTENSION walspeed;
CREATE TABLE tick (id bigint PRIMARY KEY);
CREATE TABLE account (id int PRIMARY KEY, balance bigint NOT NULL) WITH (fillfactor = 10);
CREATE TABLE transfer (id bigint PRIMARY KEY, source int, target int, amount int,
                       repeats int, payload text STORAGE EXTERNAL);
INSERT INTO account SELECT generate_series(1, {ACCOUNTS}), 0;
"""

CONTENTS = """
    SELECT (SELECT md5(string_agg(r::text, ',' ORDER BY id)) FROM tick r),
           (SELECT md5(string_agg(r::text, ',' ORDER BY id)) FROM account r),
           (SELECT md5(string_agg(r::text, ',' ORDER BY id)) FROM transfer r)"""

# Each query counts the rows that are wrong.
_INVARIANTS = {
    "balances disagree with the transfers": f"""
        SELECT count(*) FROM generate_series(1, {ACCOUNTS}) id
        LEFT JOIN account USING (id)
        LEFT JOIN (SELECT source id, sum(amount) sent FROM transfer GROUP BY 1) s USING (id)
        LEFT JOIN (SELECT target id, sum(amount) got FROM transfer GROUP BY 1) t USING (id)
        WHERE balance IS DISTINCT FROM coalesce(got, 0) - coalesce(sent, 0)""",
    "payloads are damaged": """
        SELECT count(*) FROM transfer
        WHERE payload IS DISTINCT FROM repeat(md5(id::text), repeats)""",
}


class Client:
    """One session. Each public method runs one transaction of a kind."""

    def __init__(
        self, connection: Connection, ledger: Ledger, numbers: Iterator[int], seed: int
    ) -> None:
        self._connection, self._ledger, self._numbers = connection, ledger, numbers
        self._rng = random.Random(seed)

    def tiny(self) -> None:
        """Far smaller than a sector, so that consecutive commits share one."""
        self._commit(lambda number: f"INSERT INTO tick VALUES ({number})")

    def transfer(self) -> None:
        self._commit(self._transfer_sql)

    def large(self) -> None:
        """One record of up to 1.5 MB, which may be more than a segment and the WAL buffers."""
        size = self._rng.randint(1, 1500) * 1024
        message = f"SELECT pg_logical_emit_message(true, 'large', repeat('12345678', {size // 8}))"
        self._commit(lambda number: f"{message}; {self._transfer_sql(number)}")
        time.sleep(0.05)  # or its WAL would crowd out everything else

    def flood(self) -> None:
        """Makes WAL faster than a ring is drained."""
        self._run("SELECT pg_logical_emit_message(false, 'flood', repeat('12345678', 1000000))")

    def two_phase(self) -> None:
        number = self._begin()
        self._run(f"BEGIN; {self._transfer_sql(number)}; PREPARE TRANSACTION '{number}'")
        self._ledger.prepared.add(number)
        self._run(f"COMMIT PREPARED '{number}'")
        self._ledger.committed.add(number)

    def prepare(self) -> int:
        """Leaves a prepared transaction that keeps no other waiting, and returns its number."""
        number = self._begin()
        self._run(f"BEGIN; INSERT INTO tick VALUES ({number}); PREPARE TRANSACTION '{number}'")
        self._ledger.prepared.add(number)
        return number

    def asynchronous(self) -> None:
        """Promises nothing, and leaves its WAL to the WAL writer or to others' commits."""
        self._run(f"SET LOCAL synchronous_commit = off; {self._transfer_sql(self._begin())}")
        time.sleep(0.005)

    def chore(self) -> None:
        time.sleep(self._rng.uniform(0, 0.3))
        self._run(self._rng.choice(["CHECKPOINT", "SELECT pg_switch_wal()"]))

    def _begin(self) -> int:
        number = next(self._numbers)
        self._ledger.begun.add(number)
        return number

    def _commit(self, statements: Callable[[int], str]) -> None:
        number = self._begin()
        self._run(statements(number))
        self._ledger.committed.add(number)

    def _run(self, statements: str) -> None:
        self._connection.execute(statements, prepare=False)

    def _transfer_sql(self, number: int) -> str:
        # Accounts are locked in order, so that clients cannot deadlock.
        source, target = sorted(self._rng.sample(range(1, ACCOUNTS + 1), 2))
        amount = self._rng.randint(1, 1000)
        repeats = self._rng.randint(0, self._rng.choices([8, 256, 2048], [80, 16, 4])[0])
        return (
            f"UPDATE account SET balance = balance - {amount} WHERE id = {source}; "
            f"UPDATE account SET balance = balance + {amount} WHERE id = {target}; "
            f"INSERT INTO transfer VALUES ({number}, {source}, {target}, {amount}, {repeats}, "
            f"repeat(md5('{number}'), {repeats}))"
        )


# What each client of a load does, over and over.
Mix = Sequence[Callable[[Client], None]]

TINY: Mix = [Client.tiny] * 12
LONE: Mix = [Client.transfer]
FLOOD: Mix = [Client.tiny, Client.flood, Client.flood]
MIXED: Mix = [
    *[Client.tiny, Client.transfer, Client.two_phase] * 2,
    Client.large,
    Client.asynchronous,
    Client.chore,
]


class Workload:
    """Runs loads on a cluster that has SCHEMA, and keeps their ledger."""

    def __init__(self, cluster: Cluster, seed: int) -> None:
        self.cluster = cluster
        self.ledger = Ledger()
        self._numbers = itertools.count(1)
        self._rng = random.Random(seed)
        self._clients: list[Future[None]] = []
        self._backends: list[int] = []

    @contextmanager
    def running(self, mix: Mix) -> Iterator[None]:
        """Clients commit during the block. Leaving it kills the server."""
        ended = threading.Event()

        def repeat(transaction: Callable[[Client], None], client: Client) -> None:
            while not ended.is_set():
                transaction(client)

        with ExitStack() as stack:
            # Only closed: a connection's own exit would end a failed transaction, with no server.
            connections = [stack.enter_context(closing(self.cluster.connect())) for _ in mix]
            self._backends = [connection.info.backend_pid for connection in connections]
            clients = [self.client(connection) for connection in connections]
            pool = stack.enter_context(ThreadPoolExecutor(len(mix)))
            stack.callback(self.cluster.kill)
            stack.callback(ended.set)
            self._clients = [pool.submit(repeat, *pair) for pair in zip(mix, clients, strict=True)]
            yield
        for client in self._clients:
            if (error := client.exception()) and not isinstance(error, psycopg.Error):
                raise error

    def client(self, connection: Connection) -> Client:
        return Client(connection, self.ledger, self._numbers, self._rng.getrandbits(32))

    def freeze_backends(self) -> None:
        """Catches them at work. Cluster.freeze holds up the clients, which leaves them idle."""
        for pid in self._backends:
            os.kill(pid, signal.SIGSTOP)

    def wait_for_commits(self, count: int) -> None:
        """Waits until so many more are acknowledged. No client may have failed by then."""
        goal = len(self.ledger.committed) + count
        deadline = time.monotonic() + TIMEOUT_S
        while True:
            for client in self._clients:
                if client.done():
                    raise self.cluster.error(f"a client failed early: {client.exception()}")
            if len(self.ledger.committed) >= goal:
                return
            if time.monotonic() > deadline:
                raise self.cluster.error(f"commits stalled for {TIMEOUT_S} s")
            time.sleep(0.005)

    def audit(self, *, discards_for_good: bool) -> None:
        """Checks a recovered cluster, and commits the transactions that it left prepared."""
        with self.cluster.connect() as connection:

            def numbers(query: str) -> set[int]:
                return {number for (number,) in connection.execute(query)}

            committed = numbers("SELECT id FROM tick UNION ALL SELECT id FROM transfer")
            prepared = numbers("SELECT gid::bigint FROM pg_prepared_xacts")
            self.ledger.audit(committed, prepared, discards_for_good=discards_for_good)
            for number in prepared:
                connection.execute(f"COMMIT PREPARED '{number}'")
                self.ledger.committed.add(number)
            for problem, query in _INVARIANTS.items():
                if wrong := numbers(query).pop():
                    raise Violation(f"{wrong} {problem}")

    def amcheck(self) -> None:
        """Checks the structure of the workload's tables and indexes."""
        self.cluster.tool("pg_amcheck", "--schema=public", "--heapallindexed", "--parent-check")
