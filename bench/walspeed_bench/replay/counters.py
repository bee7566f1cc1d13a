"""What a server says about its replay, which proves that a run took the path that it claims."""

import re
from datetime import UTC, datetime

from walspeed_harness.cluster import Cluster

from ..common.counters import Counters
from ..common.errors import BenchError
from ..common.testbed import Side

# The times of log lines are compared with the time of the launch.
LOG_SETTINGS = {"log_timezone": "UTC"}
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


def check_restart(counters: Counters, side: Side) -> None:
    """Fails if the side was told to stay closed in one way, and restarted in another."""
    wanted = str(side.settings.get("walspeed.restart", "")).lower()
    if wanted in ("serial", "parallel") and counters.get("restart") != wanted:
        raise BenchError(
            f"{side.name}'s restart was not {wanted}, so the run's figures mean nothing: its "
            f"replay counters are {counters}"
        )


def logged_at(log: str, message: str) -> datetime | None:
    found = re.search(rf"^(\S+ \S+) .*LOG:  {message} ", log, re.MULTILINE)
    return datetime.fromisoformat(found[1]).replace(tzinfo=UTC) if found else None


def redo_seconds(log: str) -> float:
    """From the times of two lines, since the server's own figure is in hundredths."""

    def redo(message: str) -> datetime:
        if found := logged_at(log, f"{message} at"):
            return found
        raise BenchError(f'the server did not log "{message}", so nothing was measured:\n{log}')

    started = redo("redo starts")
    return (redo("redo done") - started).total_seconds()


def caught_up_at(log: str) -> datetime | None:
    return logged_at(log, "walspeed: restart caught up")


def is_catching_up(log: str) -> bool:
    """Whether the server has opened with pages to rebuild, and still has some."""
    return "walspeed: restart open after" in log and "walspeed: restart caught up" not in log


def serial_share(log: str) -> float | None:
    """The part of replay that workers could not share, if the server waited for them."""
    shared = re.findall(r"walspeed: restart rebuilt \d+ pages? in ([\d.]+) s", log)
    whole = re.search(r"walspeed: replay done: .* in ([\d.]+) s", log)
    if not shared or not whole or not float(whole[1]) or caught_up_at(log):
        return None
    return max(0.0, 1 - sum(map(float, shared)) / float(whole[1]))
