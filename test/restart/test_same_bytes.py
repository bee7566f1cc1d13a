"""Recovered page by page, our files are stock's, byte for byte but for the free space maps."""

import re

import pytest

from restart.comparison import files
from restart.held import CAUGHT_UP, HELD, INSTANT, OPENED, workers
from rigs import upstream
from rigs.datadir import differences, snapshot
from rigs.replayer import children, totals
from support import everything
from support.deadline import fail_instead_of_hanging  # noqa: F401
from support.injection import InjectionPoints
from support.modes import DIRECT, cases, long, with_fault

SMALL_INDEX = {"walspeed.restart_memory": "128kB"}
SETUPS = {
    "alone": workers(0),
    "workers": workers(3),
    "roomy": workers(1) | {"shared_buffers": "128MB"},
    "rounds-alone": workers(0) | SMALL_INDEX,
    "rounds": workers(2) | SMALL_INDEX,
    "tiny": workers(2) | {"shared_buffers": "128kB"},
    "tiny-rounds": workers(1) | SMALL_INDEX | {"shared_buffers": "128kB"},
    "direct": workers(2) | DIRECT,
}

# No rebuild can meet these.
NEVER_CHAINED = {
    "Heap/TRUNCATE": "names no page",
    "Heap2/NEW_CID": "names no page",
    "Heap2/REWRITE": "names no page",
    "Btree/REUSE_PAGE": "names no page",
    "Gist/PAGE_REUSE": "names no page",
    "Gist/ASSIGN_LSN": "names no page",
    "Heap/HOT_UPDATE+INIT": "is never written, since the page also has the old row",
}
DESCRIBED_IN = {
    "heap": "Heap",
    "heap2": "Heap2",
    "btree": "Btree",
    "hash": "Hash",
    "gin": "Gin",
    "gist": "Gist",
    "spg": "SPGist",
    "brin": "BRIN",
    "seq": "Sequence",
}


def recover(replayer, settings, build="check", *, opens_early=True):
    """Goes on to the first checkpoint. No client connects, since that would set hint bits."""
    cluster = replayer.cluster
    if build == "check":  # the workers could otherwise come too late for everything
        points = InjectionPoints(cluster.work, "analysis-ends")
        replayer.launch(settings | points.settings)
        count = settings["walspeed.restart_workers"]
        assert replayer.wait(lambda: len(children(cluster, "walspeed rebuilder")) == count)
        assert replayer.wait(lambda: points.reached("analysis-ends"))
        if opens_early:  # or they could be done before it does
            points.attach(HELD)
        points.detach("analysis-ends")
        assert replayer.wait_for_end()
        if opens_early:
            points.detach(HELD)
    else:
        replayer.launch(settings)
        assert replayer.wait_for_end()
    assert replayer.wait(lambda: "checkpoint complete" in replayer.log())
    cluster.stop("immediate")

    log = replayer.log()
    assert "restart serial" not in log
    assert not re.search("WARNING|ERROR|PANIC", log)
    opened = OPENED.search(log)
    if opens_early:
        assert CAUGHT_UP in log and (int(opened[1]) > 0 or build == "release")
    else:
        assert not opened and totals(log)["pages_rebuilt"] > 500


UNBROKEN = ["unbroken", "unbroken-no-images"]
CHECKPOINTED = ["images", "no-images"]
BOTH = ["parallel", "instant"]
FEW = ["workers", "tiny-rounds"]


def every(names, starts, modes, setups, build="check"):
    return [
        (name, start, mode, setup, build)
        for name in names
        for start in starts
        for mode in modes
        for setup in setups
    ]


@pytest.mark.parametrize(
    ("name", "start", "mode", "setup", "build"),
    cases(
        [
            ("unbroken", "crash", "instant", "workers", "check"),
            ("unbroken", "crash", "parallel", "tiny-rounds", "check"),
            ("unbroken-no-images", "crash", "instant", "rounds", "check"),
            ("unbroken-no-images", "rerun", "instant", "tiny", "check"),
            ("no-images", "crash", "parallel", "workers", "check"),
        ],
        [
            *every(UNBROKEN, ["crash"], BOTH, SETUPS),
            *every(UNBROKEN, ["rerun"], ["instant"], FEW),
            *every(CHECKPOINTED, ["crash"], BOTH, ["alone", *FEW]),
            *every(CHECKPOINTED, ["rerun"], ["instant"], ["workers"]),
            *every(["unbroken-checked", "unbroken-no-checksums"], ["crash"], ["instant"], FEW),
            *every(["checked", "no-checksums"], ["crash"], BOTH, ["workers"]),
            *every(["accounts", "accounts-no-images"], ["crash"], BOTH, ["rounds"]),
            *every([*UNBROKEN, *CHECKPOINTED], ["crash"], BOTH, ["workers"], "release"),
        ],
    ),
)
def test_at_the_end_of_wal(make_replayer, expected, tally, name, start, mode, setup, build):
    replayer = make_replayer(name, start, build=build)
    opens_early = mode == "instant" and name.startswith("unbroken")
    recover(replayer, SETUPS[setup] | {"walspeed.restart": mode}, build, opens_early=opens_early)
    assert differences(expected(name, start, build), files(replayer)) == []

    counters = totals(replayer.log())
    if "rounds" in setup:
        assert counters["rounds"] > 10
    elif name == "unbroken":
        assert counters["records_superseded"] > 1000
    tally("recovery by page equal to stock's", {"ends of WAL": 1, "rounds": counters["rounds"]})


def built_in_kinds():
    """Read from PostgreSQL's source, so that a release with a new kind fails the test."""
    descriptions = upstream.source_dir() / "src/backend/access/rmgrdesc"
    source = "".join(file.read_text() for file in descriptions.glob("*desc.c"))
    kinds = {"XLOG/FPI", "XLOG/FPI_FOR_HINT", "Generic/Generic"}
    for prefix, manager in DESCRIBED_IN.items():
        [body] = re.findall(rf"^{prefix}_identify\(.*?^}}", source, re.MULTILINE | re.DOTALL)
        kinds |= {f"{manager}/{kind}" for kind in re.findall(r'id = "(\S+)"', body)}
    return kinds


def test_every_kind_of_record_is_applied_by_page(make_replayer, expected, tally):
    """Without images, no record but a hint's can be left out for a later one."""
    applied = set()
    for name in UNBROKEN:
        replayer = make_replayer(name, "crash")
        recover(replayer, INSTANT | workers(0) | {"log_min_messages": "debug1"})
        assert differences(expected(name), files(replayer)) == []
        found = set(re.findall(r"walspeed: first rebuild with (\S+)", replayer.log()))
        applied |= found if "no-images" in name else found & {"XLOG/FPI_FOR_HINT"}
    assert sorted(built_in_kinds() - applied) == sorted(NEVER_CHAINED)
    tally("recovery by page equal to stock's", {"kinds of record": len(applied)})


@pytest.mark.parametrize("name", ["unbroken-no-images", long("unbroken"), long("unbroken-checked")])
def test_pages_that_clients_rebuild(make_held, expected, name):
    """A backend reads WAL in its own way. It sets hint bits in the catalogs, so those differ."""
    held = make_held(name=name)
    own = "relnamespace IN ('public'::regnamespace, 'pg_toast'::regnamespace) AND oid >= 16384"
    paths = held.sql(f"SELECT pg_relation_filepath(oid) FROM pg_class WHERE {own} AND relam <> 0")
    with held.meeting_pending_pages(1000):
        held.rebuild(own)
    held.sql("CHECKPOINT")
    held.cluster.stop("immediate")

    def of_the_tables(snapshot):
        return {path + fork: snapshot.get(path + fork) for (path,) in paths for fork in ["", "_vm"]}

    assert differences(of_the_tables(expected(name)), of_the_tables(snapshot(held.cluster))) == []


@pytest.mark.long
@pytest.mark.parametrize("name", UNBROKEN)
def test_the_cluster_is_sound_while_it_catches_up(make_held, recorded, name):
    held = make_held(name=name)
    with held.meeting_pending_pages(1000):
        assert everything.contents(held.cluster) == held.notes["contents"]
    held.release()
    everything.assert_intact(held.cluster, recorded(name))


def test_without_cancelling_dropped_files_come_back(make_replayer, expected):
    replayer = make_replayer("unbroken", "crash")
    recover(replayer, INSTANT | workers(0) | with_fault("no_cancelling"))
    reports = differences(expected("unbroken"), files(replayer))
    assert any(report.endswith("is extra") for report in reports)
