"""The error that the command line reports without a traceback."""


class BenchError(RuntimeError):
    """A benchmark cannot run, or did not measure what it claims to."""
