"""Reading ahead raises no alarm over a torn page, and hides none."""

import re

import pytest

from rigs.datadir import PAGE
from rigs.replayer import redo_messages, totals
from support import accounts
from support.modes import ASYNC, DIRECT, HINT, URING, long, with_fault

# These would let a read that is not speculative accept the page, or zero it.
LENIENT = {"zero_damaged_pages": True, "ignore_checksum_failure": True}


def tear(replayer, blocks):
    """The second half of each page is from the end of the history."""
    name = replayer.history.notes["file"]
    later = (replayer.history.path / "after" / name).read_bytes()
    with (replayer.cluster.data / name).open("r+b") as file:
        for half in (block * PAGE + PAGE // 2 for block in blocks):
            file.seek(half)
            assert file.read(PAGE // 2) != later[half : half + PAGE // 2]
            file.seek(half)
            file.write(later[half : half + PAGE // 2])


@pytest.mark.parametrize(
    ("fault", "settings"),
    [
        ("none", ASYNC),
        ("read_overwritten", ASYNC),
        ("read_overwritten", ASYNC | URING),
        long("read_overwritten", ASYNC | DIRECT | LENIENT),
    ],
)
def test_a_page_that_an_image_repairs(make_replayer, fault, settings):
    replayer = make_replayer("accounts", "crash")
    tear(replayer, range(0, 600, 3))
    cluster = replayer.cluster
    cluster.start(settings | with_fault(fault))

    assert re.findall(".*(?:WARNING|ERROR|invalid page|checksum|zeroing).*", replayer.log()) == []
    assert cluster.scalar("SELECT sum(checksum_failures) FROM pg_stat_database") == 0
    assert accounts.total(cluster) == replayer.history.notes["total"]
    assert (totals(replayer.log())["async_read_failures"] > 0) == (fault != "none")


@pytest.mark.parametrize("settings", [ASYNC, ASYNC | URING, long(HINT), long(ASYNC | DIRECT)])
def test_a_page_that_nothing_repairs(make_replayer, settings):
    said = []
    for build in ["stock", "check"]:
        replayer = make_replayer("accounts-no-images", "crash", build=build)
        tear(replayer, [333])
        replayer.launch(settings if build == "check" else {})
        assert not replayer.wait_for_end()
        said.append(redo_messages(replayer.log()))
    theirs, ours = said
    assert any(message.startswith("FATAL:  invalid page in block 333") for message in theirs)
    assert ours == theirs
