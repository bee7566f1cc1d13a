"""systemd as the first process of namespaces within a root, and in a control group of its own."""

import os
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from install.session import run
from support.servers import wait_until

# It starts no service unasked, and sees none of this machine's devices or writable kernel settings.
BOOT = """
rm -rf /{etc,usr/lib}/systemd/system/{sysinit,basic,sockets,timers,local-fs}.target.wants
ln -s ../lib/systemd/systemd /usr/sbin/init
mkdir /tmp/dev
mount -t tmpfs -o mode=755 tmpfs /tmp/dev
cp -a /dev/{null,zero,random,urandom,fd,stdin,stdout,stderr} /tmp/dev
umount --lazy /dev /sys
mount --move /tmp/dev /dev
mount -t tmpfs tmpfs /run
install --directory --owner=postgres --group=postgres /run/postgresql
mount -t sysfs -o ro sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount --bind -o ro /proc/sys /proc/sys
export container=test
exec setpriv --bounding-set=-sys_time,-sys_module,-sys_boot,-sys_rawio,-mknod \
    /usr/lib/systemd/systemd --unit=basic.target
"""
UNSHARE = ["unshare", "--mount", "--uts", "--cgroup", "--pid", "--kill-child", "--mount-proc"]


def child_of(pid):
    return int(run("pgrep", f"--parent={pid}"))


@contextmanager
def control_group():
    mounts = subprocess.getoutput("findmnt --noheadings --types=cgroup2 --output=TARGET").split()
    if not mounts or not os.access(mounts[0], os.W_OK):
        pytest.skip("systemd needs a writable hierarchy of control groups, version 2")
    own = Path("/proc/self/cgroup").read_text().partition("0::/")[2].strip()
    group = Path(mounts[0], own, f"walspeed-test-{os.getpid()}")
    group.mkdir()
    try:
        yield group
    finally:
        wait_until(lambda: "populated 0" in (group / "cgroup.events").read_text(), "it is empty")
        run("find", group, "-type", "d", "-delete")


@contextmanager
def boot(root):
    """Yields the process whose namespaces a Root must enter to be under systemd."""
    with control_group() as group:
        join = ["sh", "-ec", 'echo $$ >"$0"; exec "$@"', group / "cgroup.procs"]
        command = [*join, *root.command(*UNSHARE, "bash", "-euc", BOOT)]
        with subprocess.Popen(command, stdin=subprocess.DEVNULL) as entered:

            def listens():
                assert entered.poll() is None
                return (group / "init.scope").exists() and Path(
                    f"/proc/{child_of(entered.pid)}/root/run/systemd/private"
                ).exists()

            try:
                wait_until(listens, "systemd listens")
                yield child_of(entered.pid)
            finally:
                if entered.poll() is None:
                    os.kill(child_of(entered.pid), signal.SIGKILL)
