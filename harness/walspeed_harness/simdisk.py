"""A simulated disk with a real file system on it: a set latency, and a power switch."""

from __future__ import annotations

import fcntl
import functools
import os
import shutil
import struct
import subprocess
from pathlib import Path
from typing import Self

from .builds import CHECKOUT
from .cluster import as_server_user

SCRIPT = CHECKOUT / "harness" / "simdisk" / "simdisk"

_FS_IOC_FIEMAP = 0xC020660B
_FIEMAP_FLAG_SYNC = 1
_FIEMAP = struct.Struct("=QQIII4x")
_FIEMAP_EXTENT = struct.Struct("=QQQ32x")


class SimDiskError(Exception):
    """The simulated disk did not do what it was asked."""


def _as_root(*command: str | Path) -> list[str]:
    return [*(["sudo", "-n"] if os.geteuid() else []), *map(str, command)]


def _succeeds(command: list[str]) -> bool:
    try:
        return subprocess.run(command, capture_output=True, check=False).returncode == 0
    except OSError:
        return False


def _kernel_has(fs: str) -> bool:
    return fs in Path("/proc/filesystems").read_text().split() or _succeeds(
        _as_root("modprobe", fs)
    )


@functools.cache
def unavailable_reason(fs: str = "ext4") -> str | None:
    """Why this machine cannot simulate a disk with that file system, or None if it can."""
    if not SCRIPT.exists():
        return f"the simulated disk needs a checkout of walspeed: {SCRIPT} is missing"
    if not _succeeds(_as_root("true")):
        return "the simulated disk needs root, or sudo without a password (run `sudo -v` first)"
    if not _succeeds(_as_root("sh", "-c", ": <>/dev/fuse")):
        return "the simulated disk needs FUSE, and /dev/fuse cannot be opened"
    if not _succeeds(_as_root("losetup", "--find")):
        return "the simulated disk needs a free loop device, and `losetup --find` finds none"
    if not _succeeds(["pkg-config", "--exists", "fuse3"]):
        return "the simulated disk needs pkg-config and libfuse 3's headers (libfuse3-dev)"
    if not shutil.which(f"mkfs.{fs}", path=f"{os.environ.get('PATH', '')}:/usr/sbin:/sbin"):
        return f"the simulated disk needs mkfs.{fs}, which is not installed"
    if not _kernel_has(fs):
        return f"this kernel has no {fs}"
    return None


@functools.cache
def _server_owner() -> str:
    ids = (subprocess.check_output(as_server_user("id", flag), text=True) for flag in ("-u", "-g"))
    return ":".join(number.strip() for number in ids)


def _device_offset(file: Path, offset: int) -> int:
    request = bytearray(_FIEMAP.pack(offset, 1, _FIEMAP_FLAG_SYNC, 0, 1))
    request += bytes(_FIEMAP_EXTENT.size)
    with file.open("rb") as handle:
        fcntl.ioctl(handle, _FS_IOC_FIEMAP, request)
    logical, physical, length = _FIEMAP_EXTENT.unpack_from(request, _FIEMAP.size)
    if not logical <= offset < logical + length:
        raise SimDiskError(f"{file} has no block at offset {offset}")
    return int(physical + offset - logical)


class SimDisk:
    """Mounted at `path`, for the server user, inside a `with`.

    docs/internals/testing.md has the model.
    """

    def __init__(
        self,
        path: Path,
        *,
        size: str = "512M",
        fs: str = "ext4",
        sector: int = 512,
        cache: str = "volatile",
        latency_us: int = 0,
        jitter_us: int = 0,
        read_us: int | None = None,
        write_us: int | None = None,
        flush_us: int | None = None,
        iops: int | None = None,
        mbps: int | None = None,
        reflink: bool = True,
    ) -> None:
        self.path, self.fs, self.sector, self.cache = path, fs, sector, cache
        self._options = {
            "--size": size,
            "--fs": fs,
            "--sector": sector,
            "--cache": cache,
            "--latency-us": latency_us,
            "--jitter-us": jitter_us,
            "--read-us": read_us,
            "--write-us": write_us,
            "--flush-us": flush_us,
            "--iops": iops,
            "--mbps": mbps,
            "--reflink": "on" if reflink else "off",
        }

    def __enter__(self) -> Self:
        if reason := unavailable_reason(self.fs):
            raise SimDiskError(reason)
        options = [word for pair in self._options.items() if pair[1] is not None for word in pair]
        self._run("up", *options, "--owner", _server_owner())
        return self

    def __exit__(self, *_: object) -> None:
        self._run("down")

    def cut(self, seed: int = 0, *, after: int = 0) -> None:
        """Cut the power: now, or when the `after`-th write or flush from now is in flight."""
        self._run("cut", "--seed", seed, "--after", after)

    def restore(self) -> None:
        """Unmount, power on and mount again. Nothing may be using the file system."""
        self._run("restore")

    def fail_flush(self) -> None:
        """Fail the next flush with EIO."""
        self._run("fail-flush")

    def fail_reads(self, file: Path, offset: int) -> None:
        """Make the sector under that byte of `file` unreadable until it is written or healed.

        There is one bad sector at a time, and it outlasts `restore`.
        """
        if self.fs == "btrfs":
            raise SimDiskError("btrfs does not say where a file is on the disk: use ext4 or xfs")
        at = _device_offset(file, offset)
        self._run("fail-reads", at - at % self.sector, self.sector)
        with file.open("rb") as handle:
            os.posix_fadvise(handle.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def heal(self) -> None:
        """Make the bad sector readable again, with the contents it had."""
        self._run("fail-reads", 0, 0)

    def cap(self, iops: int | None = None, mbps: int | None = None) -> None:
        """Replace both caps. One that is left out is lifted."""
        self._run("cap", iops or 0, mbps or 0)

    def stall(self, us: int, writes: int = 1) -> None:
        """Make each of the next `writes` writes take that much longer. It replaces any stall."""
        self._run("stall", us, writes)

    def sync(self) -> None:
        """Make everything written so far durable."""
        subprocess.run(["sync", "--file-system", self.path], check=True)

    def stats(self, reset: bool = False) -> dict[str, int]:
        """powered, reads, writes, flushes, bytes_{read,written,unflushed} and max_in_flight."""
        lines = self._run("stats", *(["--reset"] if reset else [])).splitlines()
        return {name: int(value) for name, value in map(str.split, lines)}

    def _run(self, command: str, *arguments: object) -> str:
        done = subprocess.run(
            _as_root(SCRIPT, command, self.path, *map(str, arguments)),
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode:
            raise SimDiskError(f"simdisk {command} {self.path}: {done.stderr.strip()}")
        return done.stdout
