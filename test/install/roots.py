"""Fresh Debian systems, made by mmdebstrap from this machine's mirror and entered in namespaces."""

import fcntl
import hashlib
import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from install import sandbox
from install.session import ROOT, run
from walspeed_harness import builds

SUITE_WITH_18 = "forky"

# Changes go to an overlay. The arguments after the second are pairs of a source and a mount point.
SET_UP = """
cd "$2"
mkdir upper work root
mount -t overlay overlay -o "lowerdir=$1,upperdir=upper,workdir=work" root
shift 2
mount -t proc proc root/proc
mount --rbind /sys root/sys
mount --rbind /dev root/dev
mount -t tmpfs tmpfs root/dev/shm
while (($#)); do
    mkdir -p "root$2"
    mount --bind "$1" "root$2"
    shift 2
done
cp --remove-destination /etc/resolv.conf /etc/hosts root/etc
printf '#!/bin/sh\\nexit 101\\n' >root/usr/sbin/policy-rc.d
chmod 755 root/usr/sbin/policy-rc.d
ip link set lo up
cd root
pivot_root . mnt
hash -r
umount --lazy /mnt
echo ready
read -r _
"""
ENVIRONMENT = {
    "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
    "DEBIAN_FRONTEND": "noninteractive",
    "LANG": "C.UTF-8",
    "HOME": "/root",
    "CCACHE_DIR": "/ccache",
    "CCACHE_UMASK": "000",
}


def kept(name):
    """A directory that outlasts the tests, and that any user in a root may write."""
    directory = builds.build_dir() / "roots" / name
    directory.mkdir(parents=True, exist_ok=True)
    directory.chmod(0o777)
    return directory.resolve()


def compiler_cache():
    """For the roots and the images, which compile the same server in different locales."""
    directory = kept("ccache")
    (directory / "ccache.conf").write_text("sloppiness = locale\n")
    return directory


@contextmanager
def alone(name):
    with (kept("locks") / name).open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def mirror():
    return run("apt-get", "indextargets", "--format=$(REPO_URI)", "Label: Debian").split()[0]


def bootstrap(suite, *packages):
    """The directory of a minimal system with those packages. It is made once."""
    if reason := sandbox.unavailable_reason():
        pytest.skip(reason)
    if not shutil.which("mmdebstrap"):
        pytest.skip("mmdebstrap is not installed")
    name = f"{suite}-{hashlib.sha256(repr(packages).encode()).hexdigest()[:8]}"
    system, unfinished = kept("systems") / name, kept("systems") / f"{name}.new"
    with alone(name):
        if not system.exists():
            shutil.rmtree(unfinished, ignore_errors=True)
            # The system reaches the mirror as this machine does, through a proxy for instance.
            settings = run("apt-config", "dump", "--no-empty", "Acquire").splitlines()
            options = [f"--aptopt={line}" for line in settings if "IndexTargets" not in line]
            options += ["--variant=apt", "--dpkgopt=force-unsafe-io"]
            options += [f"--include={package}" for package in ("mount", *packages)]
            run("unshare", "--mount", "mmdebstrap", *options, suite, unfinished, mirror())
            unfinished.rename(system)
    return system


class Root:
    """Calling it runs a command as root, with no network but a loopback of its own."""

    def __init__(self, pid):
        self.pid = pid

    def command(self, *words, online=False):
        kinds = [kind for kind in sandbox.KINDS if not (online and kind == "--net")]
        pids = f"--pid=/proc/{self.pid}/ns/pid_for_children"
        variables = (f"{name}={value}" for name, value in ENVIRONMENT.items())
        return ["nsenter", f"--target={self.pid}", *kinds, pids, "env", "-i", *variables, *words]

    def __call__(self, *words, **options):
        return run(*self.command(*words), **options)

    def online(self, *words):
        return run(*self.command(*words, online=True))

    def refusal(self, *words):
        """All that a command says, which must fail."""
        done = subprocess.run(
            self.command(*words), stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        assert done.returncode != 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    def shell(self, script):
        return self("bash", "-euo", "pipefail", "-c", script)

    def write(self, path, text):
        self("tee", path, stdin=None, input=text)

    def receive_checkout(self, path):
        """Copies the checkout as it is now, with nothing built."""
        listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
        files = [name for name in run(*listing, cwd=ROOT).split("\0") if (ROOT / name).is_file()]
        packed = subprocess.check_output(["tar", "-c", "-C", ROOT, *files])
        self("mkdir", "-p", path)
        subprocess.run(self.command("tar", "-xm", "-C", path), input=packed, check=True)


@contextmanager
def enter(system, scratch, mounts=()):
    """Yields a Root. Its changes, processes and mounts end with the block, except in `mounts`."""
    scratch.mkdir()
    pairs = [os.fspath(path) for pair in [(compiler_cache(), "/ccache"), *mounts] for path in pair]
    command = [*sandbox.UNSHARE, "bash", "-euc", SET_UP, "bash", system, scratch, *pairs]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"ready\n"
        yield Root(holder.pid)
