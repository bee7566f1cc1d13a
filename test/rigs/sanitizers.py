"""A pytest plugin that puts the sanitize build in the place of the check build.

Tests crash servers on purpose and expect programs to fail, so a sanitizer's exit status could go
unnoticed. Its reports therefore go to files, and a test that leaves one fails.
"""

import os
from collections.abc import Generator
from contextlib import ExitStack
from pathlib import Path

import pytest

from walspeed_harness.cluster import scratch_dir

_REPORTS = pytest.StashKey[Path]()


def pytest_configure(config: pytest.Config) -> None:
    """Each of xdist's workers gets a directory of its own, as it runs one test at a time."""
    cleanup = ExitStack()
    config.add_cleanup(cleanup.close)
    reports = config.stash[_REPORTS] = cleanup.enter_context(scratch_dir())
    both = f"log_path={reports}/report:abort_on_error=1"
    address = [
        both,
        "detect_leaks=0",  # PostgreSQL frees nothing at exit
        "detect_stack_use_after_return=0",  # it measures the stack by the addresses of variables
        "verify_asan_link_order=0",  # some tests preload a library of their own
        "handle_abort=1",  # see is_finding()
    ]
    os.environ["ASAN_OPTIONS"] = ":".join(address)
    os.environ["UBSAN_OPTIONS"] = both
    os.environ["WALSPEED_CHECK_BUILD"] = "sanitize"


def is_finding(report: str) -> bool:
    """Beside AddressSanitizer, GCC's UndefinedBehaviorSanitizer writes only to standard error.

    It then aborts, which AddressSanitizer reports with the stack. Other aborts are PANICs and
    the like, which are for the test to judge.
    """
    return "AddressSanitizer: ABRT" not in report or "__ubsan_handle" in report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item: pytest.Item) -> Generator[None, None, None]:
    """Looks once the test's servers have stopped."""
    try:
        yield
    finally:
        findings = []
        for file in sorted(item.config.stash[_REPORTS].iterdir()):
            if is_finding(report := file.read_text("utf-8", "replace")):
                findings.append(report)
            file.unlink()
        if findings:
            pytest.fail("\n".join(["a sanitizer reported:", *findings]), pytrace=False)
