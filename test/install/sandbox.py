"""This machine in namespaces of its own, where packages come and go without a trace."""

import os
import subprocess
from contextlib import contextmanager

from install.session import run

# Changes go to memory. The machine's own clusters, sockets and service manager are out of sight.
SET_UP = """
mount -t tmpfs tmpfs "$1"
for directory in /etc /usr /var/cache /var/lib /var/log; do
    mkdir -p "$1$directory/upper" "$1$directory/work"
    mount -t overlay overlay "$directory" \
        -o "lowerdir=$directory,upperdir=$1$directory/upper,workdir=$1$directory/work"
done
for directory in /run /dev/shm /etc/postgresql /var/lib/postgresql; do
    [ ! -d "$directory" ] || mount -t tmpfs tmpfs "$directory"
done
rm -f /usr/sbin/policy-rc.d
printf '#!/bin/sh\\nexit 101\\n' >/usr/sbin/policy-rc.d
chmod 755 /usr/sbin/policy-rc.d
echo ready
read -r _
"""
KINDS = ["--mount", "--ipc", "--net"]
UNSHARE = ["unshare", *KINDS, "--pid", "--kill-child", "--mount-proc"]


def unavailable_reason():
    if os.geteuid() != 0:
        return "installing packages needs root"
    if subprocess.run([*UNSHARE, "true"], capture_output=True).returncode != 0:
        return "namespaces cannot be created here"
    return None


@contextmanager
def sandbox(mount_point):
    """Yields a function that runs a command inside. Every process there ends with the block."""
    mount_point.mkdir()
    # Unlike some shells, bash reaps the servers that it inherits while it waits in "read".
    command = [*UNSHARE, "bash", "-euc", SET_UP, "bash", mount_point]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"ready\n"
        pids = f"--pid=/proc/{holder.pid}/ns/pid_for_children"
        enter = ["nsenter", f"--target={holder.pid}", *KINDS, pids]
        clean = [
            "env",
            "-i",
            "PATH=/usr/sbin:/usr/bin:/sbin:/bin",
            "DEBIAN_FRONTEND=noninteractive",
        ]
        yield lambda *command: run(*enter, *clean, *command)
