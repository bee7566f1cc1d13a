"""A pytest plugin that records the long tests that have passed, and leaves them out next time."""

from collections import Counter
from pathlib import Path
from typing import Any

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--record", type=Path, help="the file of tests that have passed on this code")
    parser.addoption("--resume", choices=["auto", "always", "never"], default="auto")
    parser.addoption("--part", default="", help="the only folder of test/ to run")
    parser.addoption("--length", choices=["long", "short"], default="long", help="which tests")
    parser.addoption("--title", default="long tests", help="what the summary calls them")


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(Record(config))


def read_names(path: Path) -> set[str]:
    return set(path.read_text().splitlines()) if path.exists() else set()


def open_record(path: Path, resume: str) -> set[str]:
    """Returns the tests that count as passed. Each version of the code has a file of its own."""
    path.parent.mkdir(parents=True, exist_ok=True)
    used = [file for file in path.parent.glob(f"*{path.suffix}") if file.stat().st_size]
    latest = max(used, key=lambda file: file.stat().st_mtime_ns, default=path)
    if resume == "never":
        path.write_text("")
    elif resume == "always" and latest != path:
        path.write_text("".join(f"{name}\n" for name in read_names(latest) | read_names(path)))
    return read_names(path)


def part_of(name: str) -> str:
    return Path(name.partition("::")[0]).parts[1]


class Record:
    """Under xdist the workers select the tests, and the controller alone records results."""

    def __init__(self, config: pytest.Config) -> None:
        self.path: Path = config.getoption("record")
        self.all_tests = self.path.with_suffix(".all")
        self.part: str = config.getoption("part")
        self.long: bool = config.getoption("length") == "long"
        self.title: str = config.getoption("title")
        self.worker: dict[str, Any] | None = getattr(config, "workerinput", None)
        self.awaiting_teardown: set[str] = set()
        if self.worker:
            self.passed_before = set(self.worker["passed_before"])
        else:
            self.passed_before = open_record(self.path, config.getoption("resume"))

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        # A worker that replaces a crashed one must select what the others did.
        node.workerinput["passed_before"] = list(self.passed_before)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        due = [item for item in items if bool(item.get_closest_marker("long")) == self.long]
        if not self.worker or self.worker["workerid"] == "gw0":
            self.all_tests.write_text("".join(f"{item.nodeid}\n" for item in due))
        items[:] = [
            item
            for item in due
            if item.nodeid not in self.passed_before and self.part in ("", part_of(item.nodeid))
        ]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self.worker or not report.passed:
            return
        if report.when == "call":
            self.awaiting_teardown.add(report.nodeid)
        elif report.when == "teardown" and report.nodeid in self.awaiting_teardown:
            with self.path.open("a") as record:
                record.write(f"{report.nodeid}\n")

    def left(self) -> Counter[str]:
        return Counter(map(part_of, read_names(self.all_tests) - read_names(self.path)))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self.worker or session.exitstatus != pytest.ExitCode.NO_TESTS_COLLECTED:
            return
        left = self.left()
        if not (left[self.part] if self.part else left.total()):
            session.exitstatus = pytest.ExitCode.OK

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        left, total = self.left(), len(read_names(self.all_tests))
        parts = ", ".join(f"{count} in {part}" for part, count in sorted(left.items()))
        terminalreporter.section(self.title)
        terminalreporter.line(
            f"{left.total()} of {total} are left" + (f": {parts}" if left else "")
        )
        if not left:
            terminalreporter.line("To run them all again: make test-long RESUME=never")
