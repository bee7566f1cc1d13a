"""Every run starts from the same bytes."""

import pytest

from walspeed_harness import snapshot

CURRENT = "0000000100000000000000FE"
SPARES = ["0000000100000000000000FF", "000000010000000100000000"]


@pytest.fixture
def places(tmp_path):
    template = tmp_path / "template"
    (template / "pg_wal").mkdir(parents=True)
    (template / "pg_wal" / CURRENT).write_text("records")
    (template / "base").mkdir()
    (template / "base" / "table").write_text("old")
    (template / "base" / "index").write_text("index")
    return template, tmp_path / "data", tmp_path / "wal"


def contents(root):
    return {p.relative_to(root): p.read_bytes() for p in root.rglob("*") if p.is_file()}


def test_restore_undoes_whatever_a_run_did(places):
    _, data, wal = places
    snapshot.restore(*places, spare_segments=2)
    assert snapshot.segments(data / "pg_wal") == [CURRENT, *SPARES]
    fresh = contents(data), contents(wal)

    (data / "base" / "table").write_text("new")
    (data / "base" / "index").unlink()
    (data / "salvage").mkdir()
    (data / "salvage" / "file").write_text("left over")
    (wal / CURRENT).write_text("RECORDS")
    with (wal / SPARES[0]).open("r+") as segment:
        segment.write("records of the last run")
    (wal / "000000010000000100000001").write_text("made ahead")

    snapshot.restore(*places, spare_segments=2)
    assert (contents(data), contents(wal)) == fresh


def test_a_run_with_no_pool_inherits_no_segments(places):
    snapshot.restore(*places, spare_segments=2)
    snapshot.restore(*places, spare_segments=0)
    assert snapshot.segments(places[2]) == [CURRENT]
