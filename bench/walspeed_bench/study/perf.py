"""Sampling a server's call stacks with Linux perf."""

import re
import shutil
import subprocess
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from walspeed_harness.cluster import scratch_dir

from ..common.interrupts import enter_whole
from .lab import Unavailable

# The clock needs no hardware counters.
# The builds have no frame pointers, so each sample carries the top of its stack.
_RECORD = (
    *("perf", "record", "--event=cpu-clock", "--call-graph=dwarf,8192"),
    *("--no-buildid", "--no-buildid-cache", "--no-bpf-event"),
)
_PERMISSION = "root, or kernel.perf_event_paranoid at 1 or less"


def _run(*command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, errors="replace", check=False)


def unavailable_reason() -> str | None:
    if not shutil.which("perf"):
        return "perf is not installed: Debian's package is linux-perf"
    # Signals are not held back meanwhile: a perf that fails uses one to end its own child.
    with ExitStack() as stack:
        file = enter_whole(stack, scratch_dir()) / "perf.data"
        done = _run(*_RECORD, f"--output={file}", "--", "true")
        if done.returncode == 0:
            done = _run("perf", "evlist", "--verbose", f"--input={file}")
    if done.returncode != 0:
        said = textwrap.shorten(done.stderr, 160)
        return f"perf cannot record, which needs {_PERMISSION}. It said: {said}"
    # Without permission, perf quietly leaves the kernel out, and with it most of a flush.
    if "exclude_kernel: 1" in done.stdout.partition("\n")[0]:
        return f"perf may not sample the kernel, which needs {_PERMISSION}"
    return None


@contextmanager
def recording(pids: Iterable[int], period_ns: int, file: Path) -> Iterator[None]:
    """Samples those processes, and their new children, once in each period of their CPU time."""
    target = [f"--count={period_ns}", f"--pid={','.join(map(str, pids))}", f"--output={file}"]
    # perf records for as long as cat runs, and an echo from cat shows that it has begun.
    pipe = subprocess.PIPE
    with subprocess.Popen(
        [*_RECORD, *target, "--", "cat"], stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0
    ) as perf:
        assert perf.stdin and perf.stdout
        try:
            perf.stdin.write(b"\n")
            began = perf.stdout.readline() == b"\n"
        except BrokenPipeError:
            began = False
        if began:
            yield
        _, said = perf.communicate()
    if not began or perf.returncode != 0:
        raise Unavailable(f"perf could not record: {said.decode(errors='replace').strip()[:400]}")


def stacks(file: Path) -> list[list[str]]:
    """The functions of each sample, innermost first."""
    done = _run("perf", "script", "--no-inline", "--fields=ip,sym", f"--input={file}")
    if done.returncode != 0:
        raise Unavailable(f"perf could not read its samples: {done.stderr.strip()[:400]}")
    return parse_stacks(done.stdout)


def parse_stacks(script: str) -> list[list[str]]:
    # A compiler's copy of a function has a suffix, as in XLogFlush.part.0.
    frames = re.compile(r"^\s*[0-9a-f]+ ([^.\s]+)", re.MULTILINE)
    return [found for sample in script.split("\n\n") if (found := frames.findall(sample))]
