"""The engine's counters, which prove that a run took the path that it claims to measure."""

from collections.abc import Mapping
from typing import Any

from walspeed_harness.cluster import Cluster

from .errors import BenchError
from .media import Medium

Counters = dict[str, Any]

# Numbers that describe the present, and so are not subtracted.
_GAUGES = frozenset(
    {"block_size", "max_in_flight", "write_latency_us", "ring_bytes", "ring_used_bytes"}
    | {"skip_break_even_bytes", "device_latency_us"}
)


def read(cluster: Cluster) -> Counters:
    return dict(cluster.scalar("SELECT to_json(s) FROM pg_stat_walspeed s"))


def wal_position(cluster: Cluster) -> int:
    return int(cluster.scalar("SELECT pg_current_wal_insert_lsn() - '0/0'"))


def since(before: Mapping[str, Any], after: Mapping[str, Any]) -> Counters:
    def moved(name: str, value: Any) -> Any:
        if isinstance(value, list) and before[name]:  # a histogram
            return [now - then for now, then in zip(value, before[name], strict=True)]
        return value - before[name] if type(value) in (int, float) else value

    return {name: value if name in _GAUGES else moved(name, value) for name, value in after.items()}


def check(counters: Mapping[str, Any], engine: str, *, standby: bool = False) -> None:
    """Fails unless the counters of a run show this setting of walspeed.engine at work."""
    if engine == "stock":
        ran = counters["engine"] == "stock" and not counters["writes"]
    else:
        selected = counters["engine"] != "stock" and engine in ("auto", counters["engine"])
        ran = selected and (standby or counters["commits"] > 0) and counters["writes"] > 0
    if not ran:
        raise BenchError(
            f'the run did not go through walspeed.engine = "{engine}", so its figures mean '
            f"nothing: pg_stat_walspeed shows {dict(counters)}"
        )


def check_medium(counters: Mapping[str, Any], medium: Medium) -> None:
    """Fails unless commits went to emulated persistent memory just when they should have."""
    if (counters["medium"] == "emulated") != (medium is Medium.EMULATED):
        raise BenchError(
            f'the run was meant for "{medium.value}", so its figures mean nothing: '
            f"pg_stat_walspeed shows {dict(counters)}"
        )
