"""Where the builds of PostgreSQL are."""

import os
import subprocess
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]


def build_dir() -> Path:
    """The directory that holds everything built."""
    if named := os.environ.get("WALSPEED_BUILD_DIR"):
        return Path(named).resolve()
    printed = subprocess.check_output([CHECKOUT / "scripts" / "build-dir"], text=True)
    return Path(printed.removesuffix("\n"))


def resolve(variant: str) -> str:
    """WALSPEED_CHECK_BUILD names a build, such as "sanitize", that stands in for "check"."""
    return os.environ.get("WALSPEED_CHECK_BUILD", variant) if variant == "check" else variant


def bindir(variant: str) -> Path:
    """The programs of "stock", "release" or "check", whether or not they are built yet."""
    return build_dir() / "install" / resolve(variant) / "bin"
