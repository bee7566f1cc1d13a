"""Progress on standard error: a bar on a terminal, plain lines anywhere else."""

from typing import Self

from rich import progress
from rich.console import Console

from .interrupts import deferred


class Progress:
    def __init__(self, steps: int) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self._steps = steps
        self._done = 0
        self._bar = progress.Progress(
            progress.BarColumn(bar_width=20),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.description}", markup=False),
            console=self._console,
            transient=True,
            refresh_per_second=1,  # drawing competes with the server for the processors
            redirect_stdout=False,
        )
        self._task = self._bar.add_task("", total=steps)

    def __enter__(self) -> Self:
        if self._console.is_interactive:
            with deferred():  # or its thread would take the signals that we hold back
                self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._console.is_interactive:
            self._bar.stop()

    def begin(self, activity: str) -> None:
        self._bar.update(self._task, description=activity, refresh=True)

    def add_steps(self, steps: int) -> None:
        self._steps += steps
        self._bar.update(self._task, total=self._steps)

    def step_done(self, outcome: str) -> None:
        self._done += 1
        self._bar.advance(self._task)
        if not self._console.is_interactive:
            self.say(f"[{self._done}/{self._steps}] {outcome}")

    def say(self, line: str) -> None:
        self._console.print(line, soft_wrap=True)
