"""A program that runs beside a load."""

import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from .errors import BenchError


@contextmanager
def running(
    name: str, command: Sequence[str], cwd: Path, env: Mapping[str, str] | None = None
) -> Iterator["subprocess.Popen[bytes]"]:
    """Kills the program at the end, and fails if it did not last until then."""
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=cwd,
            env=env,
            start_new_session=True,  # or Ctrl-C would look like its failure
        )
        try:
            yield process
        finally:
            status = process.poll()
            process.kill()
            process.wait()
            if status is not None:
                output.seek(0)
                said = output.read()[-4000:].decode(errors="replace").strip()
                raise BenchError(f"{name} exited during the run, with status {status}:\n{said}")
