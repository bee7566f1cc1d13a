"""A prepared transaction survives a crash between a checkpoint's two-phase files and pg_control."""

import pytest


@pytest.mark.quick
def test_prepared_transaction_survives(cluster):
    cluster.configure({"max_prepared_transactions": 5})
    cluster.start()
    cluster.sql("CREATE TABLE t (i int)")
    cluster.sql("CHECKPOINT")
    cluster.sql("INSERT INTO t VALUES (0)")
    cluster.sql("BEGIN; INSERT INTO t VALUES (1); PREPARE TRANSACTION 'kept'")

    control = cluster.data / "global" / "pg_control"
    before = control.read_bytes()
    cluster.sql("CHECKPOINT")
    cluster.kill()
    control.write_bytes(before)

    cluster.start()
    assert "removing future two-phase state file" in cluster.log_text()
    cluster.sql("COMMIT PREPARED 'kept'")
    assert cluster.sql("SELECT i FROM t ORDER BY i") == [(0,), (1,)]
