"""Running sysbench's OLTP tests and reading what they report."""

import re
import shutil
from collections.abc import Sequence

from walspeed_harness.cluster import SUPERUSER, Cluster

from .errors import BenchError
from .pgbench import Summary

TABLES = 4
TABLE_ROWS = 25_000

_MISSING = 'it needs sysbench, which is not installed: run "make"'


def unavailable_reason() -> str | None:
    return None if shutil.which("sysbench") else _MISSING


def program() -> str:
    if path := shutil.which("sysbench"):
        return path
    raise BenchError(_MISSING)


def prepare(cluster: Cluster) -> None:
    """Creates and fills the tables, which all the OLTP tests share."""
    _oltp(cluster, "oltp_common", "prepare", [])
    cluster.sql("VACUUM ANALYZE")


def run(cluster: Cluster, test: str, clients: int, options: Sequence[str]) -> Summary:
    # The default distribution crowds onto 1% of the rows. One deadlock there would hold its
    # clients for deadlock_timeout, which is much of a short run.
    fixed = [f"--threads={clients}", "--rand-type=uniform"]
    return parse_summary(_oltp(cluster, test, "run", [*fixed, *options]))


def _oltp(cluster: Cluster, test: str, command: str, options: Sequence[str]) -> str:
    server = {"host": cluster.host, "port": cluster.port, "user": SUPERUSER, "db": "postgres"}
    return cluster.tool(
        program(),
        "--db-driver=pgsql",
        *(f"--pgsql-{name}={value}" for name, value in server.items()),
        f"--tables={TABLES}",
        f"--table-size={TABLE_ROWS}",
        *options,
        test,
        command,
    )


def parse_summary(output: str) -> Summary:
    def figure(label: str) -> float:
        if found := re.search(rf"^\s*{label}\s+([\d.]+)", output, re.MULTILINE):
            return float(found[1])
        raise BenchError(f'sysbench printed no "{label}":\n{output}')

    transactions = int(figure("total number of events:"))
    if transactions == 0:
        raise BenchError("sysbench completed no transaction: try a larger --seconds")
    # The mean that sysbench prints has only two decimals.
    mean_latency_ms = figure("sum:") / transactions
    return Summary(transactions, transactions / figure("total time:"), mean_latency_ms)
