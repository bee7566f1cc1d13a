"""The script of a history whose tables reach 1 GB, where PostgreSQL begins a second file.

Their files are nearly all holes, which read as unused pages. A sequential scan would read those.
"""

import os
from contextlib import contextmanager

from rigs.datadir import PAGE
from support.views import install_views

SECOND_MAP_PAGE = 32_672  # the first block that it covers
SECOND_FILE = 131_072
AROUND = 4  # the rows on each side of those two blocks

# The first two have frozen rows around both. The last ends just short of its second file.
NAMED, UNNAMED, GROWN = ALL = ["named", "unnamed", "grown"]


@contextmanager
def without_scans(cluster):
    with cluster.connect() as connection:
        connection.execute("SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off")
        yield connection


def around(block):
    """Each row has a page, and its id is that page's number."""
    return range(block - AROUND, block + AROUND)


def file_of(cluster, connection, table, suffix=""):
    [(path,)] = connection.execute("SELECT pg_relation_filepath(%s)", [table])
    return cluster.data / f"{path}{suffix}"


def create(cluster, table, *runs):
    """COPY FREEZE fills the visibility map, for which VACUUM would read the whole table."""
    with cluster.connect() as connection, connection.transaction():
        connection.execute(
            f"CREATE TABLE {table} (id int PRIMARY KEY, word char(500)) WITH (fillfactor = 10)"
        )
        for blocks in runs:
            # COPY begins in the file's last page.
            os.truncate(file_of(cluster, connection, table), (blocks[0] + 1) * PAGE)
            with connection.cursor().copy(f"COPY {table} FROM STDIN (FREEZE)") as copy:
                copy.write("".join(f"{block}\told\n" for block in blocks))


def prepare(cluster):
    install_views(cluster)
    cluster.sql("CREATE EXTENSION pg_visibility")
    for table in [NAMED, UNNAMED]:
        create(cluster, table, around(SECOND_MAP_PAGE), around(SECOND_FILE))
    create(cluster, GROWN, around(SECOND_FILE)[:2])


def script(cluster, notes):
    with without_scans(cluster) as connection:
        # As in tables.change_with_unnamed_maps().
        file_of(cluster, connection, UNNAMED, "_vm").unlink()
        for table in [NAMED, UNNAMED]:
            connection.execute(f"UPDATE {table} SET word = 'new' WHERE id > 0 AND id % 4 = 3")
            # Last, since a later scan would mark the rows as dead in the index.
            connection.execute(f"DELETE FROM {table} WHERE id > 0 AND id % 4 = 0")
        for block in around(SECOND_FILE)[2:]:
            connection.execute(f"INSERT INTO {GROWN} VALUES ({block}, 'new')")
