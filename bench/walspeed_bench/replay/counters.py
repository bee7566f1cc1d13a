"""What a server says about its replay, which proves that a run took the path that it claims."""

import re
from datetime import datetime

from walspeed_harness.cluster import Cluster

from ..common.counters import Counters
from ..common.errors import BenchError
from ..common.testbed import Side

_FALSE = ("off", "false", "no", "0")


def expected(side: Side) -> bool:
    """Whether that side replays with walspeed's code."""
    setting = str(side.settings.get("walspeed.replay", "on")).lower()
    return side.engine is not None and setting not in _FALSE


def from_log(log: str) -> Counters:
    """The totals that walspeed logs when redo ends, or none."""
    found = re.search(r"walspeed: replay done.*\n.*DETAIL: (.*)", log)
    pairs = re.findall(r"(\w+)=(\d+)", found[1]) if found else []
    return {name: int(value) for name, value in pairs}


def from_view(cluster: Cluster) -> Counters:
    return dict(cluster.scalar("SELECT to_json(s) FROM pg_stat_walspeed_replay s"))


def check(counters: Counters, *names: str) -> None:
    for name in names:
        if not counters.get(name):
            raise BenchError(
                f'walspeed counted no "{name}", so the run\'s figures mean nothing: its replay '
                f"counters are {counters}"
            )


def redo_seconds(log: str) -> float:
    """From the times of two lines, since the server's own figure is in hundredths."""

    def logged_at(message: str) -> datetime:
        if found := re.search(rf"^(\S+ \S+) .*LOG:  {message} at ", log, re.MULTILINE):
            return datetime.fromisoformat(found[1])
        raise BenchError(f'the server did not log "{message}", so nothing was measured:\n{log}')

    started = logged_at("redo starts")
    return (logged_at("redo done") - started).total_seconds()
