"""A QEMU guest with ext4 mounted for DAX on virtual persistent memory.

It runs the host's programs.

    /pmem    the persistent memory
    /disk    ext4 on an ordinary disk
    /pg      the release build
    /shared  a directory of the host, not cached

The kernel's side is real: MAP_SYNC, page faults, bad blocks. The processor's caches are not,
so a missing cache flush cannot show here.
"""

import os
import platform
import re
import select
import shutil
import subprocess
from pathlib import Path
from typing import Literal, Self

from walspeed_harness import builds
from walspeed_harness.cluster import TIMEOUT_S, make_server_dir

BLOCK = 4096

_QEMU = "qemu-system-x86_64"
_SECTOR = 512
_ANSWER = re.compile(rb"(.*)\n@status (\d+)\n", re.DOTALL)


class GuestError(RuntimeError):
    """The guest or a command in it failed."""


def _image() -> Path:
    return builds.build_dir() / "daxvm"


def unavailable_reason() -> str | None:
    if platform.machine() != "x86_64":
        return "the guest runs this machine's programs, so it needs x86-64"
    if not shutil.which(_QEMU) or not (_image() / "stamp").exists():
        return "there is no guest: on Debian, `make test-long` installs QEMU and makes one"
    return None


def _export(path: Path | str, tag: str, *options: str) -> list[str]:
    escaped = str(path).replace(",", ",,")
    fixed = f"local,path={escaped},mount_tag={tag},security_model=none,multidevs=remap"
    return ["-virtfs", ",".join([fixed, *options])]


class Guest:
    def __init__(self, work: Path, disk_content: Path) -> None:
        self.work = work
        self.shared = make_server_dir(work / "shared")
        self._qemu: subprocess.Popen[bytes] | None = None
        mkfs = shutil.which("mkfs.ext4", path=f"{os.environ['PATH']}:/usr/sbin") or "mkfs.ext4"
        command = [mkfs, "-q", "-d", str(disk_content), "disk.img", "2G"]
        subprocess.run(command, cwd=work, stdout=subprocess.DEVNULL, check=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def boot(self, memory: Literal["nvdimm", "nvdimm-eadr", "reserved"]) -> None:
        """Only an NVDIMM keeps its content for the next boot.

        Only in reserved RAM does a write clear a bad block: on an NVDIMM the kernel asks the
        firmware to, and QEMU's cannot.
        """
        kernel_options = "console=ttyS0 quiet panic=-1 mitigations=off no_timer_check"
        if memory == "reserved":
            machine = ["-m", "2G"]
            kernel_options += " memmap=512M!1G nokaslr"
        else:
            persistence = "cpu" if memory == "nvdimm-eadr" else "mem-ctrl"
            machine = [
                *("-m", "1G,slots=2,maxmem=4G"),
                *("-machine", f"pc,nvdimm=on,nvdimm-persistence={persistence}"),
                *("-object", "memory-backend-file,id=pmem,share=on,mem-path=pmem.img,size=512M"),
                *("-device", "nvdimm,memdev=pmem"),
            ]
        command = [
            *("setpriv", "--pdeathsig=KILL"),  # it must not outlive a killed test run
            *(_QEMU, "-accel", "tcg", "-cpu", "max", *machine),
            *("-nodefaults", "-nic", "none", "-display", "none", "-no-reboot"),
            *("-serial", "file:console.log", "-serial", "stdio"),
            # The host does not crash, so it need not flush.
            *("-drive", "file=disk.img,format=raw,if=virtio,cache=unsafe"),
            *_export("/usr", "usr", "readonly=on"),
            *_export(builds.bindir("release").parent, "pg", "readonly=on"),
            *_export(self.shared, "shared"),
            *("-kernel", str(_image() / "kernel"), "-initrd", str(_image() / "initrd")),
            *("-append", kernel_options),
        ]
        pipe = subprocess.PIPE
        self._qemu = subprocess.Popen(
            command, bufsize=0, stdin=pipe, stdout=pipe, cwd=self.work, start_new_session=True
        )
        self._answer()

    def kill(self) -> None:
        """Stops the guest at once. What it has only in its page cache is lost."""
        if self._qemu:
            with self._qemu:
                self._qemu.kill()
            self._qemu = None

    def _answer(self) -> tuple[int, str]:
        assert self._qemu and self._qemu.stdout
        said = b""
        while not (answer := _ANSWER.fullmatch(said)):
            ready, _, _ = select.select([self._qemu.stdout], [], [], TIMEOUT_S)
            if not ready or not (more := self._qemu.stdout.read(65536)):
                self.kill()
                console = self.work / "console.log"
                tail = console.read_text("utf-8", "replace")[-4000:] if console.exists() else ""
                raise GuestError(f"the guest hung or stopped after {said!r}; its console:\n{tail}")
            said += more
        return int(answer[2]), answer[1].decode(errors="replace").strip()

    def attempt(self, command: str) -> tuple[int, str]:
        """Runs one line in root's shell, and returns its status and all that it printed."""
        assert self._qemu and self._qemu.stdin and "\n" not in command
        self._qemu.stdin.write(f"{command}\n".encode())
        return self._answer()

    def run(self, command: str) -> str:
        status, output = self.attempt(command)
        if status != 0:
            raise GuestError(f"{command} exited with status {status}:\n{output}")
        return output

    def spoil_block(self, file: str, block: int) -> None:
        """Tells the kernel of a media error in a file on /pmem. It is forgotten at a reboot."""
        listing = self.run(f"filefrag -e -b{BLOCK} {file}")
        extents = re.findall(r"^ *\d+: *(\d+)\.\. *(\d+): *(\d+)\.\.", listing, re.MULTILINE)
        [physical] = [
            int(start) + block - int(first)
            for first, last, start in extents
            if int(first) <= block <= int(last)
        ]
        sectors = BLOCK // _SECTOR
        self.run(f"echo {physical * sectors} {sectors} >/sys/block/pmem0/badblocks")

    def write_block(self, file: str, block: int, source: str = "/dev/zero") -> None:
        """Overwrites one whole block, which is what clears a media error."""
        self.run(f"dd if={source} of={file} bs={BLOCK} seek={block} count=1 conv=notrunc,fsync")

    def bad_blocks(self) -> list[str]:
        return self.run("cat /sys/block/pmem0/badblocks").splitlines()
