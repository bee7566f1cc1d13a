"""Another program that reads at random from the volume that the cluster is on."""

import re
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ..common import background, sysbench

THREADS = 4

_FILE = ["--file-num=1", "--file-total-size=64M"]
_READS = ["--file-test-mode=rndrd", "--file-block-size=8192", "--file-extra-flags=direct"]

Mark = tuple[float, int]  # a time, and the reads so far


def prepare(root: Path) -> None:
    """Writes the file that it reads, unless that exists."""
    directory = root / "neighbour"
    if not directory.exists():
        directory.mkdir()
        command = [sysbench.program(), *_FILE, "fileio", "prepare"]
        subprocess.run(command, cwd=directory, stdout=subprocess.DEVNULL, check=True)


@contextmanager
def reading(root: Path) -> Iterator[Callable[[], Mark]]:
    """Within this, it reads as fast as it can. It gives a function that marks its progress."""
    forever = [f"--threads={THREADS}", "--time=0", "--rand-type=uniform"]
    command = [sysbench.program(), *_FILE, *_READS, *forever, "fileio", "run"]
    with background.running("sysbench fileio", command, root / "neighbour") as process:

        def mark() -> Mark:
            counts = dict(re.findall(r"(\w+): (\d+)", Path(f"/proc/{process.pid}/io").read_text()))
            return time.monotonic(), int(counts["syscr"])

        yield mark


def reads_a_second(start: Mark, end: Mark) -> float:
    return (end[1] - start[1]) / (end[0] - start[0])
