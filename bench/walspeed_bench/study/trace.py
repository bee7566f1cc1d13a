"""Sampling during a run of any length, in bounded memory."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

from ..common.interrupts import deferred
from ..common.stats import Spread
from .charts import Line
from .results import Figures, Run

MAX_SAMPLES = 240
_MIN_INTERVAL_S = 0.5


class Trace:
    """Reduces readings to the mean, lowest and highest of each interval of the run."""

    def __init__(self, duration_s: int) -> None:
        self._duration_s = duration_s
        self._interval_s = max(_MIN_INTERVAL_S, duration_s / MAX_SAMPLES)
        self._samples: dict[int, Figures] = {}

    def add(self, seconds: float, **readings: float) -> None:
        if seconds >= self._duration_s:
            return
        index = int(seconds / self._interval_s)
        middle = (index + 0.5) * self._interval_s
        sample = self._samples.setdefault(index, {"seconds": middle, "readings": 0})
        sample["readings"] += 1
        for name, value in readings.items():
            mean = sample.get(name, 0)
            sample[name] = mean + (value - mean) / sample["readings"]
            sample[f"{name}_min"] = min(value, sample.get(f"{name}_min", value))
            sample[f"{name}_max"] = max(value, sample.get(f"{name}_max", value))

    @property
    def samples(self) -> list[Figures]:
        return list(self._samples.values())


@contextmanager
def beside(task: Callable[[Event], None]) -> Iterator[Future[None]]:
    """Runs the task in a thread, until the event that it is given is set on leaving."""
    done = Event()
    with ThreadPoolExecutor(1) as pool:
        try:
            with deferred():  # or the thread would take the signals that we hold back
                running = pool.submit(task, done)
            yield running
        finally:
            done.set()
    running.result()


def time_unit(runs: Sequence[Run]) -> tuple[str, int]:
    """A name and a length in seconds, for the time axis of those runs."""
    longest = max(run.case["duration_s"] for run in runs)
    if longest > 3 * 3600:
        return "hours", 3600
    return ("minutes", 60) if longest > 300 else ("seconds", 1)


def line(run: Run, reading: str, unit_s: int) -> Line:
    xs = [sample["seconds"] / unit_s for sample in run.samples]
    ys = [Spread(s[reading], s[f"{reading}_min"], s[f"{reading}_max"]) for s in run.samples]
    return Line(run.side, xs, ys)
