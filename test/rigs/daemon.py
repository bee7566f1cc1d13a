"""Programs that run in the background as the server's user, and loopback ports for them."""

import os
import signal
import socket
import subprocess
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from walspeed_harness.cluster import TIMEOUT_S, as_server_user

LOOPBACK = "127.0.0.1"


def reserve_port(held: ExitStack) -> int:
    """A free port that stays free, through restarts of its user, until `held` is closed.

    The kernel hands out no port that is bound, yet lets a server that sets SO_REUSEADDR have one
    on which nobody listens.
    """
    holder = held.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind((LOOPBACK, 0))
    return int(holder.getsockname()[1])


def bare_environment(home: Path) -> dict[str, str]:
    """Nothing is inherited that could name a proxy, or another etcd or server."""
    return {"PATH": os.defpath, "HOME": str(home), "LC_ALL": "C.UTF-8"}


class Daemon:
    """A program and its children, with their output appended to a log."""

    def __init__(self, *command: object, log: Path, environment: Mapping[str, str]) -> None:
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                as_server_user(*command),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=log.parent,
                env=environment,
                start_new_session=True,
            )

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    def stop(self) -> None:
        self._process.terminate()
        self._process.wait(TIMEOUT_S)

    def kill(self) -> None:
        """Spares any child that has left the process group."""
        if self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
