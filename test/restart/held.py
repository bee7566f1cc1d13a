"""A server whose catch-up is held, so that a page stays pending until somebody needs it."""

import re
from contextlib import contextmanager

from support import tables
from support.injection import InjectionPoints
from support.servers import wait_for_log, wait_until
from support.views import replay_view
from walspeed_harness import builds

INSTANT = {"walspeed.restart": "instant"}
HELD = "catch-up-held"
OPENED = re.compile(r"walspeed: restart open after [\d.]+ s, with (\d+) pages to rebuild")
CAUGHT_UP = "walspeed: restart caught up"

_PREWARM = """
    SELECT sum(pg_prewarm(oid, 'buffer', fork))
    FROM pg_class, unnest('{{main,vm,fsm}}'::text[]) fork
    WHERE pg_relation_size(oid, fork) > 0 AND {}"""


def workers(count):
    return {"walspeed.restart_workers": count}


def recover_with_stock(cluster):
    cluster.stop("immediate")
    cluster.bindir = builds.bindir("stock")
    cluster.start()


class Held:
    """Starts a crashed cluster. `notes` are those of its history."""

    def __init__(self, cluster, settings=None, notes=None, points=()):
        self.cluster, self.notes = cluster, notes
        self.sql, self.scalar = cluster.sql, cluster.scalar
        self.points = InjectionPoints(cluster.work, HELD, *points)
        cluster.start(INSTANT | workers(1) | self.points.settings | (settings or {}))
        view = self.view()
        assert view["restart"] == "instant", view["restart_reason"]
        assert view["pages_pending"] > 0

    def view(self):
        return replay_view(self.cluster)

    def pending(self):
        return self.view()["pages_pending"]

    def file(self, relation, fork=""):
        path = self.scalar("SELECT pg_relation_filepath(%s)", [relation])
        return self.cluster.data / f"{path}{fork}"

    def rebuild(self, condition, database="postgres"):
        """Reads all of the relations whose rows of pg_class meet the condition."""
        with self.cluster.connect(database) as connection:
            connection.execute(_PREWARM.format(condition))

    def rebuild_catalogs(self):
        """After this, any page that is rebuilt is one of the test's own."""
        self.rebuild("oid < 16384")

    @contextmanager
    def meeting_pending_pages(self, at_least=1):
        """The block must rebuild or cancel so many pages, and leave others pending."""
        before = self.pending()
        yield
        assert 0 < self.pending() <= before - at_least

    def release(self):
        self.points.detach(HELD)

    def catch_up(self):
        self.release()
        wait_for_log(self.cluster, CAUGHT_UP)

    def wait_for_event(self, event, backend_type="client backend"):
        query = "SELECT 1 FROM pg_stat_activity WHERE wait_event = %s AND backend_type = %s"
        wait_until(lambda: self.sql(query, [event, backend_type]), f"somebody waits for {event}")

    def expected(self, names=tables.ALL):
        return {table: self.notes["contents"][table] for table in names}

    def assert_contents(self, names=tables.ALL):
        assert tables.contents(self.cluster, names) == self.expected(names)

    def assert_no_crash(self):
        log = self.cluster.log_text()
        assert not re.search("PANIC|TRAP|terminated by signal|reinitializing", log)
