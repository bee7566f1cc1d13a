"""The errors that the command line reports without a traceback."""

import subprocess

import psycopg

from walspeed_harness.cluster import ServerError
from walspeed_harness.simdisk import SimDiskError


class BenchError(RuntimeError):
    """A benchmark cannot run, or did not measure what it claims to."""


FAILURES = (
    BenchError,
    ServerError,
    SimDiskError,
    OSError,
    subprocess.CalledProcessError,
    psycopg.Error,
)
