"""A primary with a workload, which crashes and opens again with its pages pending."""

from rigs.workload import CONTENTS, SCHEMA, Client, Workload
from support.injection import InjectionPoints
from support.servers import KEEP_WAL
from support.views import replay_view

SETTINGS = KEEP_WAL | {
    "autovacuum": False,
    "shared_buffers": "16MB",
    "max_wal_size": "128MB",  # with less room than this, the relations are synced before opening
    "max_prepared_transactions": 10,
    "wal_retrieve_retry_interval": "50ms",
}
LOAD = [Client.tiny, Client.transfer, Client.transfer]


class Primary:
    """Its catch-up is held until somebody waits for a checkpoint."""

    def __init__(self, cluster, settings=None):
        self.cluster = cluster
        self.points = InjectionPoints(cluster.work, "catch-up-held")
        self.workload = Workload(cluster, seed=0)
        cluster.configure(SETTINGS | (settings or {}))
        self.start()
        cluster.sql(SCHEMA)
        cluster.sql("CHECKPOINT")

    def start(self, settings=None, *, wait=True):
        self.cluster.start(self.points.settings | (settings or {}), wait=wait)

    def commit(self, count=20):
        with self.cluster.connect() as connection:
            client = self.workload.client(connection)
            for _ in range(count):
                client.tiny()
                client.transfer()

    def crash(self):
        """Under load, and with a change to a page that no later client reads."""
        self.cluster.sql(
            "CREATE TABLE IF NOT EXISTS unread (id int); INSERT INTO unread VALUES (0)"
        )
        with self.workload.running(LOAD):
            self.workload.wait_for_commits(60)

    def crash_and_open(self):
        self.crash()
        self.start()
        self.assert_pending()

    def assert_pending(self):
        view = replay_view(self.cluster)
        assert view["restart"] == "instant" and view["pages_pending"] > 0, view

    def contents(self):
        return self.cluster.sql(CONTENTS)

    def audit(self, server=None):
        """The server, by default this one, has every acknowledged commit in sound tables."""
        self.workload.cluster = server or self.cluster
        self.workload.audit(discards_for_good=False)
        self.workload.amcheck()
        self.workload.cluster = self.cluster
