"""A one-member etcd on loopback."""

import base64
import json
from contextlib import ExitStack, closing
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any

from rigs import tools
from rigs.daemon import LOOPBACK, Daemon, bare_environment, reserve_port
from walspeed_harness.cluster import TIMEOUT_S, ServerError, make_server_dir


class Etcd:
    """Runs until `held` is closed."""

    def __init__(self, work: Path, held: ExitStack) -> None:
        self.address = f"{LOOPBACK}:{reserve_port(held)}"
        peer = f"http://{LOOPBACK}:{reserve_port(held)}"
        daemon = Daemon(
            tools.etcd(),
            f"--data-dir={make_server_dir(work) / 'data'}",
            f"--listen-client-urls=http://{self.address}",
            f"--advertise-client-urls=http://{self.address}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            "--unsafe-no-fsync",  # or a busy disk makes requests time out
            log=work / "server.log",
            environment=bare_environment(work),
        )
        held.callback(daemon.kill)

    def _call(self, method: str, request: dict[str, str]) -> Any:
        with closing(HTTPConnection(self.address, timeout=TIMEOUT_S)) as connection:
            connection.request("POST", f"/v3/{method}", json.dumps(request))
            response = connection.getresponse()
            if response.status != 200:
                raise ServerError(f"etcd refused {method}: {response.read()!r}")
            return json.load(response)

    def _entry(self, key: str) -> dict[str, str]:
        found = self._call("kv/range", {"key": base64.b64encode(key.encode()).decode()})
        return dict(found.get("kvs", [{}])[0])

    def get(self, key: str) -> str:
        """A key's value: empty if there is none, or if etcd does not answer just now."""
        try:
            return base64.b64decode(self._entry(key).get("value", "")).decode()
        except (OSError, HTTPException, ServerError):
            return ""

    def expire(self, key: str) -> bool:
        """Ends the key's lease as if its time had run out. Returns whether the key is gone."""
        try:
            if lease := self._entry(key).get("lease"):
                self._call("kv/lease/revoke", {"ID": lease})
        except (OSError, HTTPException, ServerError):
            return False
        return True
