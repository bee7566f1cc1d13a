"""A replication client that says only what the test tells it to."""

from contextlib import contextmanager

import psycopg
from psycopg.pq import ExecStatus

from support.processes import latch_timeout_ms
from support.servers import wait_until
from walspeed_harness.cluster import SUPERUSER


def wait_until_asleep(cluster, view):
    """Of the only WAL sender or receiver, which that view shows."""
    pid = cluster.scalar(f"SELECT pid FROM {view}")
    wait_until(lambda: latch_timeout_ms(pid) is not None, f"the process of {view} sleeps")


@contextmanager
def streaming(cluster, command, *, logical=False, name="silent"):
    """Runs START_REPLICATION with these words, and gives libpq's connection."""
    with psycopg.connect(
        host=cluster.host,
        port=cluster.port,
        user=SUPERUSER,
        dbname="postgres",
        replication="database" if logical else "true",
        application_name=name,
        autocommit=True,
    ) as connection:
        result = connection.pgconn.exec_(f"START_REPLICATION {command}".encode())
        assert result.status == ExecStatus.COPY_BOTH, result.error_message
        try:
            yield connection.pgconn
        finally:
            connection.close()
