"""A case's clients, which are pgbench or sysbench."""

from walspeed_harness.cluster import Cluster

from ..common import pgbench, sysbench
from ..common.pgbench import Summary
from .cases import LoadCase, Metric


def warm_up(cluster: Cluster, case: LoadCase) -> None:
    if count := case.workload.warm_up_transactions:
        _run(cluster, case, seed=0, each=count)


def run(cluster: Cluster, case: LoadCase, round_number: int, seconds: int) -> Summary:
    """Within a round, every side gets the same seed for its random numbers and arrival times."""
    work = case.workload.transactions
    each = work(seconds) // case.clients if work else 0
    log = case.metric is Metric.WORST_LATENCY
    return _run(cluster, case, round_number + 1, each, 0 if work else seconds, log)


def _run(
    cluster: Cluster, case: LoadCase, seed: int, each: int, seconds: int = 0, log: bool = False
) -> Summary:
    """Runs for that many seconds, or else until each client has done that many transactions."""
    options = [f"--rate={case.rate}"] if case.rate else []
    if test := case.workload.sysbench_test:
        # sysbench would take a seed of 0 from the clock.
        options += [f"--rand-seed={seed + 1}", f"--time={seconds}"]
        options.append(f"--events={each * case.clients}")
        return sysbench.run(cluster, test, case.clients, options)
    options.append(f"--random-seed={seed}")
    options.append(f"--time={seconds}" if seconds else f"--transactions={each}")
    if log:
        options.append("--log")
    return pgbench.run(cluster, case.workload.script, case.clients, options)
