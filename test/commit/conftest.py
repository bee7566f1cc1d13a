"""A test in this folder fails instead of hanging."""

from support.deadline import fail_instead_of_hanging  # noqa: F401
