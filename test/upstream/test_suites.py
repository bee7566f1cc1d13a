"""PostgreSQL's own suites pass with fsync on, and the engine's counters show that it ran."""

import os
import re
import shutil
from pathlib import Path

import pytest
from rigs import upstream


@pytest.mark.parametrize(
    ("suite", "engine"), [("regress", "auto"), ("isolation", "auto"), ("regress", "stock")]
)
def test_schedule(cluster, tally, suite, engine):
    cluster.start({"walspeed.engine": engine, "max_prepared_transactions": 10})
    assert cluster.scalar("SHOW fsync") == "on"
    passed = upstream.run_schedule(suite, cluster, f"{suite}-{engine}")
    cluster.stop()

    writes = sum(upstream.durable_writes([cluster.log]))
    assert passed > 0
    if engine == "stock":
        assert "walspeed: engine stock" in cluster.log_text()
        assert writes == 0
    else:
        assert writes > passed
    tally(f"upstream {suite}, engine {engine}", {"tests": passed, "durable writes": writes})


def test_tap_nodes_run_the_engine_with_fsync_on(work):
    # A copy, because the server user may be unable to read the checkout.
    script = Path(shutil.copy(Path(__file__).with_name("node_settings.pl"), work))
    script.chmod(0o644)
    assert "Tests=2," in upstream.Prover(work).prove("node-settings", work, [script])


@pytest.mark.parametrize(
    "path",
    [
        "src/test/recovery",
        pytest.param("src/test/subscription", marks=pytest.mark.long),
        pytest.param("src/bin/pg_rewind", marks=pytest.mark.long),
        pytest.param("src/bin/pg_basebackup", marks=pytest.mark.long),
    ],
    ids=os.path.basename,
)
def test_tap(work, tally, path):
    directory = upstream.source_dir() / path
    patterns = os.environ.get("PROVE_TESTS", "t/*.pl").split()
    files = sorted({file for pattern in patterns for file in directory.glob(pattern)})
    assert files, f"nothing in {directory} matches {patterns}: check PROVE_TESTS"

    prover = upstream.Prover(work)
    output = prover.prove(directory.name, directory, files)

    writes = upstream.durable_writes(prover.logs.glob("*.log"))
    assert sum(writes) > 0
    totals = re.search(r"^Files=(\d+), Tests=(\d+),", output, re.MULTILINE)
    counts = {
        "files": int(totals[1]),
        "of them skipped": output.count(" skipped: "),
        "tests": int(totals[2]),
        "server runs with the engine": len(writes),
        "durable writes": sum(writes),
    }
    tally(f"upstream {directory.name}", counts)
