"""The comparison with stock has no noise, misses no byte, and is made on WAL of every kind."""

import pytest

from rigs.datadir import PAGE, differences
from support.modes import OFF

KINDS = {
    "Heap": "INSERT DELETE UPDATE HOT_UPDATE LOCK INPLACE HEAP_CONFIRM",
    "Heap2": "MULTI_INSERT VISIBLE PRUNE_ON_ACCESS PRUNE_VACUUM_SCAN PRUNE_VACUUM_CLEANUP",
    "Btree": "INSERT_LEAF INSERT_POST SPLIT_L SPLIT_R NEWROOT DEDUP VACUUM UNLINK_PAGE",
    "Hash": "INSERT ADD_OVFL_PAGE SPLIT_PAGE DELETE SQUEEZE_PAGE",
    "Gin": "INSERT SPLIT INSERT_LISTPAGE DELETE_LISTPAGE VACUUM_PAGE",
    "Gist": "PAGE_UPDATE PAGE_SPLIT PAGE_DELETE",
    "SPGist": "ADD_LEAF ADD_NODE MOVE_LEAFS PICKSPLIT VACUUM_LEAF",
    "BRIN": "INSERT SAMEPAGE_UPDATE DESUMMARIZE",
    "Generic": "Generic",
    "Sequence": "LOG",
    "Storage": "CREATE TRUNCATE",
    "Database": "CREATE_WAL_LOG CREATE_FILE_COPY DROP",
    "Tablespace": "CREATE DROP",
    "RelMap": "UPDATE",
    "MultiXact": "CREATE_ID",
    "Transaction": "COMMIT ABORT ASSIGNMENT PREPARE COMMIT_PREPARED ABORT_PREPARED",
    "XLOG": "FPI FPI_FOR_HINT SWITCH CHECKPOINT_ONLINE CHECKPOINT_SHUTDOWN PARAMETER_CHANGE",
}

both_histories = pytest.mark.parametrize("name", ["images", "no-images"])


@both_histories
def test_the_history_has_every_kind_of_record(recorded, name):
    wanted = {f"{rmgr}/{kind}" for rmgr, kinds in KINDS.items() for kind in kinds.split()}
    assert wanted - {record.kind for record in recorded(name).records()} == set()


@both_histories
def test_stock_equals_itself_whatever_it_evicts(make_replayer, name):
    roomy, tiny = (make_replayer(name, "crash", build="stock") for _ in range(2))
    roomy.to_end({"shared_buffers": "128MB"})
    tiny.to_end({"shared_buffers": "128kB"})
    assert differences(roomy.snapshot(), tiny.snapshot()) == []


def test_any_change_is_noticed(make_replayer):
    replayer = make_replayer("images", "crash", build="stock")
    replayer.to_end()
    expected, data = replayer.snapshot(), replayer.cluster.data

    def largest(pattern):
        return max(data.glob(pattern), key=lambda file: file.stat().st_size)

    # A page's LSN, checksum, flags and hole, which masks would hide, and files of other kinds.
    heap = largest("base/5/*[0-9]")
    flips = [(heap, 5 * PAGE + at) for at in (4, 8, 10, 600)]
    others = ["base/5/*_vm", "base/5/*_fsm", "pg_xact/*", "pg_multixact/members/*", "pg_twophase/*"]
    for file, offset in [*flips, *((largest(pattern), 40) for pattern in others)]:
        content = bytearray(original := file.read_bytes())
        content[offset] ^= 1
        file.write_bytes(content)
        report = f"{file.relative_to(data)} differs in 1 pages, from block {offset // PAGE}"
        assert differences(expected, replayer.snapshot()) == [report]
        file.write_bytes(original)

    name, pages = heap.relative_to(data), heap.stat().st_size // PAGE
    heap.write_bytes(heap.read_bytes() + bytes(PAGE))
    (data / "base/5/PG_VERSION").rename(data / "base/5/1")
    assert set(differences(expected, replayer.snapshot())) == {
        f"{name} has {pages + 1} pages, not {pages}",
        "base/5/1 is extra",
        "base/5/PG_VERSION is missing",
    }


@both_histories
def test_the_check_build_with_replay_off_stands_in_for_stock(make_replayer, name):
    """Assertions make VACUUM fill freed line pointers with 0x7F, where stock leaves zeros."""
    stock, check = (make_replayer(name, "crash", build=build) for build in ["stock", "check"])
    stock.to_end()
    check.to_end(OFF)
    check.cluster.start(OFF)
    check.cluster.stop()
    check.cluster.tool("pg_checksums", "--check")
    stock.cluster.start()
    stock.cluster.stop()

    for report in differences(stock.snapshot(), check.snapshot()):
        file, problem = report.split()[:2]
        assert problem == "differs", report
        theirs, ours = ((each.cluster.data / file).read_bytes() for each in (stock, check))
        pairs = enumerate(zip(theirs, ours, strict=True))
        unequal = {pair for at, pair in pairs if pair[0] != pair[1] and at % PAGE not in (8, 9)}
        assert unequal == {(0, 0x7F)}, report
