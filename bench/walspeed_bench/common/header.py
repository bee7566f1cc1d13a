"""What every report begins with. The fields of the class are part of the JSON schema."""

from dataclasses import dataclass
from datetime import UTC, datetime

from . import machine
from .options import Options
from .testbed import SIMULATED_LATENCY_US

SCHEMA_VERSION = 1
STOCK = "stock"
WALSPEED = "walspeed"


@dataclass(frozen=True)
class Header:
    schema_version: int
    benchmark: str
    started: str
    hardware: machine.Hardware
    versions: dict[str, str]
    rounds: int
    seconds: int
    simulated_latency_us: int
    walspeed_settings: dict[str, str]


def begin(benchmark: str, options: Options) -> Header:
    """Fails unless both builds can be run."""
    bindirs = {STOCK: options.stock_bindir, WALSPEED: options.walspeed_bindir}
    return Header(
        schema_version=SCHEMA_VERSION,
        benchmark=benchmark,
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        versions={name: machine.server_version(bindir) for name, bindir in bindirs.items()},
        hardware=machine.describe(options.directory),
        rounds=options.rounds,
        seconds=options.seconds,
        simulated_latency_us=SIMULATED_LATENCY_US,
        walspeed_settings=options.walspeed_settings,
    )
