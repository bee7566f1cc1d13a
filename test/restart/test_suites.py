"""PostgreSQL's own suites pass in a cluster that crashed after their first tests."""

import pytest

from restart.held import Held
from rigs import upstream
from support.modes import with_fault

SETTINGS = {"max_prepared_transactions": 10, "max_wal_size": "8GB", "checkpoint_timeout": "1d"}

# The suites ask for checkpoints, each of which would end the catch-up. With this they do not, and
# pages stay pending to the last test. That is harmless if the WAL stays, and no crash follows.
PENDING_THROUGHOUT = with_fault("no_checkpoint_wait") | {"wal_keep_size": "8GB"}


@pytest.mark.long
@pytest.mark.parametrize(
    ("suite", "last_before_crash"),
    [("regress", "sanity_check"), ("isolation", "read-only-anomaly")],
)
def test_schedule(cluster, tally, suite, last_before_crash):
    crash = upstream.schedule(suite).index(f"test: {last_before_crash}") + 1
    cluster.configure(SETTINGS)
    cluster.start()
    cluster.sql("CREATE EXTENSION walspeed")
    upstream.run_schedule(suite, cluster, f"{suite}-before-crash", slice(crash))
    # No test reads this, so the index of WAL is in use to the end.
    cluster.sql("CREATE TABLE unread AS SELECT generate_series(1, 10000) id")
    cluster.stop("immediate")

    # Autovacuum would get to many pages before the tests do.
    held = Held(cluster, PENDING_THROUGHOUT | {"autovacuum_naptime": "1h"})
    with held.meeting_pending_pages(200):
        passed = upstream.run_schedule(suite, cluster, f"{suite}-pending", slice(crash, None))
    on_demand = held.view()["pages_rebuilt_on_demand"]
    held.catch_up()
    held.assert_no_crash()
    assert passed > 100
    assert cluster.scalar("SELECT count(*) FROM unread") == 10_000
    tally(f"upstream {suite}, pages pending", {"tests": passed, "pages on demand": on_demand})
