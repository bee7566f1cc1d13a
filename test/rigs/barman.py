"""Barman, backing up one server by streaming."""

from contextlib import ExitStack
from pathlib import Path

from rigs import tools
from rigs.daemon import Daemon
from walspeed_harness.cluster import SUPERUSER, Cluster, make_server_dir

_CONFIGURATION = """\
[barman]
barman_user = {user}
barman_home = {home}
log_file = {home}/barman.log
path_prefix = {server.bindir}

[main]
description = main
conninfo = host={server.host} port={server.port} user={superuser} dbname=postgres
backup_method = postgres
immediate_checkpoint = true
streaming_archiver = on
slot_name = barman
create_slot = auto
check_timeout = 300
"""


class Barman:
    """Receives the server's WAL until `held` is closed."""

    def __init__(self, server: Cluster, home: Path, held: ExitStack) -> None:
        self._server = server
        file = make_server_dir(home) / "barman.conf"
        values = {"user": home.owner(), "home": home, "server": server, "superuser": SUPERUSER}
        file.write_text(_CONFIGURATION.format(**values))
        file.chmod(0o644)
        self._command = [str(tools.python_program("barman")), "--config", str(file)]
        receiver = Daemon(
            *self._command,
            "receive-wal",
            "main",
            log=home / "server.log",
            environment=server.environment(),
        )
        held.callback(receiver.kill)

    def run(self, command: str, *arguments: object) -> str:
        """Runs a subcommand for the server, and returns its output."""
        return self._server.tool(*self._command, command, "main", *arguments)
