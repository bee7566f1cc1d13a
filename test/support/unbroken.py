"""The script of a history with every kind of record that changes a page.

No checkpoint completes in it, so a server that recovers it may open before it has rebuilt a page.
"""

import psycopg
import pytest

from support import everything, tables
from support.views import install_views

INDEX_SCANS = "SET enable_seqscan = off; SET enable_bitmapscan = off"


def prepare(cluster):
    install_views(cluster)
    everything.prepare(cluster)
    cluster.sql("CREATE EXTENSION pg_prewarm")
    cluster.sql("CREATE TABLE posting (key int[], id int)")
    cluster.sql(fill("posting", "'{1}', i", 24_000))
    cluster.sql("CREATE INDEX ON posting USING gin (key) WITH (fastupdate = off)")
    tables.create(cluster, tables.UNMAPPED)
    cluster.sql(f"VACUUM FREEZE {tables.UNMAPPED}")


def begin_checkpoint(cluster):
    """It fails once it has its redo point, from which every page gets a new image."""
    snapshots = cluster.data / "pg_logical/snapshots"
    away = snapshots.rename(snapshots.with_name("away"))
    with pytest.raises(psycopg.Error, match="checkpoint request failed"):
        cluster.sql("CHECKPOINT")
    away.rename(snapshots)


def transactions(cluster):
    everything.prepared_transactions(cluster)
    cluster.sql("COMMIT PREPARED 'committed'")
    with cluster.connect() as other, other.transaction():
        other.execute("UPDATE account SET balance = balance + 1 WHERE id = 7")
        cluster.sql("SELECT FROM account WHERE id = 7 FOR KEY SHARE")


def database(cluster):
    cluster.sql("CREATE DATABASE other TEMPLATE template0")
    with cluster.connect("other") as other:
        other.execute("CREATE TABLE t AS SELECT generate_series(1, 2000) id")


def fill(table, value, count):
    return f"INSERT INTO {table} SELECT {value} FROM generate_series(1, {count}) i"


def refill_over_dead_entries(cluster, table, condition, insert):
    """A scan marks the entries of deleted rows, and an insertion then removes them."""
    cluster.sql(f"DELETE FROM {table} WHERE {condition}")
    cluster.sql(f"{INDEX_SCANS}; SELECT count(*) FROM {table} WHERE {condition}")
    cluster.sql(insert)


def btree(cluster):
    """The tree shrinks to one leaf, which then splits below the true root."""
    cluster.sql("CREATE TABLE tree (key int); CREATE INDEX ON tree (key)")
    cluster.sql(insert := fill("tree", "i", 2000))
    cluster.sql("DELETE FROM tree")
    cluster.sql("VACUUM tree")
    cluster.sql(insert)
    refill_over_dead_entries(cluster, "tree", "key < 1000", fill("tree", "i", 999))


def hash_index(cluster):
    """One bucket has many overflow pages, whose entries VACUUM moves forward."""
    cluster.sql("CREATE TABLE bucket (key int, id int); CREATE INDEX ON bucket USING hash (key)")
    cluster.sql(fill("bucket", "1, i", 600))
    refill_over_dead_entries(cluster, "bucket", "key = 1", fill("bucket", "1, i", 3000))
    cluster.sql("DELETE FROM bucket WHERE id % 3 = 0")
    cluster.sql("VACUUM bucket")


def gin(cluster):
    """One key gets a tree of its own, that of another loses a leaf, and new keys split a page."""
    cluster.sql(fill("posting", "'{2}', 0", 3000))
    cluster.sql("DELETE FROM posting WHERE id BETWEEN 5000 AND 17000")
    cluster.sql("VACUUM posting")
    cluster.sql(fill("posting", "ARRAY[-i], 0", 600))


def gist(cluster):
    """Redo of the removal of dead entries sets a flag that the removal itself does not.

    Stock's own check of consistency fails on that, unless VACUUM has set the flag already.
    """
    cluster.sql("CREATE TABLE plane (key point); CREATE INDEX ON plane USING gist (key)")
    cluster.sql(fill("plane", "point(i, i)", 1000))
    cluster.sql("DELETE FROM plane WHERE key[0]::int % 10 = 0")
    cluster.sql("VACUUM plane")
    insert = fill("plane", "point(i * 2 / 3, i * 2 / 3)", 750)
    refill_over_dead_entries(cluster, "plane", "key <@ box '(0,0),(500,500)'", insert)


def spgist(cluster):
    """One root is vacuumed while it is a leaf. In another, a word differs within a prefix."""
    for table in ["twig", "trie"]:
        cluster.sql(f"CREATE TABLE {table} (key text); CREATE INDEX ON {table} USING spgist (key)")
    cluster.sql(f"{fill('twig', 'i', 10)}; DELETE FROM twig")
    cluster.sql("VACUUM twig")
    cluster.sql(fill("trie", "'prefix' || i", 1000))
    cluster.sql("INSERT INTO trie VALUES ('pretext')")


def brin(cluster):
    """Summaries grow until they must move to other pages."""
    cluster.sql("CREATE TABLE span (key text STORAGE PLAIN) WITH (fillfactor = 10)")
    cluster.sql(fill("span", "'a'", 1000))
    cluster.sql("CREATE INDEX ON span USING brin (key) WITH (pages_per_range = 1)")
    cluster.sql("UPDATE span SET key = repeat('z', 400) WHERE ctid::text LIKE '%,1)'")


CHAPTERS = [
    tables.change_with_unnamed_maps,
    everything.indexes,
    everything.vacuum,
    everything.truncation,
    begin_checkpoint,
    *(btree, hash_index, gin, gist, spgist, brin),
    everything.churn,
    # From here on, a prepared transaction keeps VACUUM from removing rows.
    transactions,
    everything.definitions,
    database,
]


def script(cluster, notes):
    for step, chapter in enumerate(CHAPTERS):
        chapter(cluster)
        if step % 3 == 0:
            cluster.sql(everything.scatter(step))
    notes["contents"] = everything.contents(cluster)
