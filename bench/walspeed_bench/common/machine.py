"""What a measurement was taken on, and whether it can be taken at all."""

import json
import os
import platform
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from walspeed_harness.cluster import as_server_user

from .errors import BenchError

MEMORY_FILE_SYSTEMS = ("tmpfs", "ramfs")


@dataclass(frozen=True)
class Hardware:
    cpu: str
    cores: int
    memory_mb: int
    kernel: str
    file_system: str
    device: str
    write_cache: str | None

    @property
    def disk_is_memory(self) -> bool:
        return self.file_system in MEMORY_FILE_SYSTEMS


def describe(directory: Path) -> Hardware:
    """This machine, and the disk that holds `directory`."""
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    findmnt = ["findmnt", "--json", "--output=FSTYPE,SOURCE", f"--target={directory}"]
    mount = json.loads(subprocess.check_output(findmnt))["filesystems"][-1]
    return Hardware(
        cpu=model[1] if model else platform.machine(),
        cores=len(os.sched_getaffinity(0)),
        memory_mb=os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") >> 20,
        kernel=platform.release(),
        file_system=mount["fstype"],
        device=mount["source"],
        write_cache=_write_cache(directory.stat().st_dev),
    )


def available_memory_mb() -> int:
    return proc_kb(Path("/proc/meminfo"), "MemAvailable") >> 10


def proc_kb(file: Path, *fields: str) -> int:
    """The sum of those fields of a file such as /proc/meminfo."""
    sizes = dict(re.findall(r"^(\w+):\s*(\d+) kB$", file.read_text(), re.MULTILINE))
    return sum(int(sizes[field]) for field in fields)


def _write_cache(device: int) -> str | None:
    node = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}").resolve()
    for disk in (node, node.parent):  # a partition has no queue of its own
        if (setting := disk / "queue" / "write_cache").exists():
            return setting.read_text().strip()
    return None


def require_access(path: Path) -> None:
    """Fails unless the server user can reach the path."""
    if subprocess.run(as_server_user("test", "-x", path), check=False).returncode != 0:
        raise BenchError(
            f'the server cannot reach {path} (when started by root it runs as "nobody"): '
            "choose another place, or open the directories above it with chmod o+x"
        )


def server_version(bindir: Path) -> str:
    """Fails unless `bindir` holds a server that can be run."""
    for program in ("postgres", "initdb", "pgbench"):
        if not (bindir / program).is_file():
            raise BenchError(
                f'there is no {program} in {bindir}: build it with "make", or name another '
                "directory with --stock-bindir or --walspeed-bindir"
            )
    require_access(bindir / "postgres")
    return subprocess.check_output([bindir / "postgres", "--version"], text=True).strip()
