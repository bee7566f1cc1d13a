"""Attaches the injection points of src/core/injection.h, before or after the server starts."""

import tempfile
from pathlib import Path

from support.servers import wait_until


class InjectionPoints:
    """A server that is started with `settings` obeys these points."""

    def __init__(self, work, *attached):
        self._directory = Path(tempfile.mkdtemp(prefix="points", dir=work))
        self._directory.chmod(0o755)  # the server may run as another user
        self.settings = {"walspeed.debug_injection_directory": str(self._directory)}
        for name in attached:
            self.attach(name)

    def attach(self, name):
        staged = self._directory / f"{name}.new"
        staged.touch()
        staged.chmod(0o666)
        staged.rename(self._directory / name)

    def detach(self, name):
        """Any process that waits there goes on."""
        (self._directory / name).unlink()

    def reached(self, name):
        """Whether a process has come to the point since it was attached."""
        return (self._directory / name).stat().st_size > 0

    def wait_until_reached(self, name):
        wait_until(lambda: self.reached(name), f"a process reaches {name}")
