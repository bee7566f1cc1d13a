"""Running pgbench and reading what it reports."""

import math
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from walspeed_harness.cluster import Cluster

from .errors import BenchError


@dataclass(frozen=True)
class Summary:
    transactions: int
    tps: float
    mean_latency_ms: float


def run(cluster: Cluster, script: str | None, clients: int, options: Sequence[str]) -> Summary:
    """Runs an SQL script, or with None the built-in TPC-B."""
    threads = min(clients, len(os.sched_getaffinity(0)))
    arguments = ["--no-vacuum", "--protocol=prepared", f"--client={clients}", f"--jobs={threads}"]
    if script is not None:
        file = cluster.work / "script.sql"
        file.write_text(script)
        file.chmod(0o644)
        arguments.append(f"--file={file.name}")
    return parse_summary(cluster.tool("pgbench", *arguments, *options))


def parse_summary(output: str) -> Summary:
    def figure(label: str) -> str:
        if found := re.search(rf"^{label} ([\d.]+)", output, re.MULTILINE):
            return found[1]
        raise BenchError(f'pgbench printed no "{label}":\n{output}')

    transactions = int(figure("number of transactions actually processed:"))
    if transactions == 0:
        raise BenchError("pgbench completed no transaction: try a larger --seconds")
    return Summary(transactions, float(figure("tps =")), float(figure("latency average =")))


def worst_latency_ms(log_lines: Iterable[str]) -> float:
    """The longest transaction in a --log, but for each client's first, which loads its caches."""
    seen: set[str] = set()
    latencies_us = []
    for line in log_lines:
        client, _, latency_us = line.split()[:3]
        if client in seen:
            latencies_us.append(int(latency_us))
        seen.add(client)
    return max(latencies_us) / 1000


def p99_latency_ms(log_lines: Iterable[str]) -> float:
    """What 99% of the transactions in a --log took at most."""
    latencies_us = sorted(int(line.split()[2]) for line in log_lines)
    return latencies_us[math.ceil(len(latencies_us) * 0.99) - 1] / 1000


def take_log(cluster: Cluster) -> list[str]:
    """Reads and deletes the files that --log wrote, one a thread."""
    lines = []
    for file in cluster.work.glob("pgbench_log.*"):
        lines += file.read_text().splitlines()
        file.unlink()
    return lines
