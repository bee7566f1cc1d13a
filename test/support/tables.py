"""The script of a small history with no checkpoint: many tables alike, each changed in parts.

A page is rebuilt only once, so whatever is to find pages pending needs a table of its own.
"""

from support.views import install_views

ROWS = 1500  # on about 50 pages

# Each has a primary key and this index, and is named after the method.
INDEXES = {
    "btree": "(number)",
    "hash": "(number)",
    "gist": "(spot)",
    "spgist": "(word)",
    "gin": "(tags)",
    "brin": "(number) WITH (pages_per_range = 2)",
    "bloom": "(number)",
}
PLAIN = [f"plain{number}" for number in range(14)]
UNMAPPED = "unmapped"
ALL = [*PLAIN, *INDEXES, UNMAPPED]

EXTENSIONS = "amcheck bloom pg_buffercache pg_freespacemap pg_prewarm pg_visibility"


def rows(first, last):
    return f"""
        SELECT i, i % 97, point(i * 37 % 1009, i), md5(i::text), ARRAY[i % 3, i], repeat('.', 130)
        FROM generate_series({first}, {last}) i"""


def create(cluster, table, database="postgres"):
    with cluster.connect(database) as connection:
        connection.execute(f"""
            CREATE TABLE {table} (id int PRIMARY KEY, number int, spot point, word text,
                                  tags int[], body text STORAGE EXTERNAL) WITH (fillfactor = 90);
            INSERT INTO {table} {rows(1, ROWS)}""")


def prepare(cluster):
    install_views(cluster)
    for extension in EXTENSIONS.split():
        cluster.sql(f"CREATE EXTENSION {extension}")
    for table in ALL:
        create(cluster, table)
    for method, definition in INDEXES.items():
        cluster.sql(f"CREATE INDEX ON {method} USING {method} {definition}")
    cluster.sql("CREATE SEQUENCE counter")
    cluster.sql("CREATE TABLESPACE space LOCATION ''")
    cluster.sql("CREATE DATABASE other TEMPLATE template0")
    create(cluster, "t", "other")
    with cluster.connect("other") as connection:
        connection.execute("CREATE EXTENSION pg_prewarm")
    cluster.sql("VACUUM (FREEZE, ANALYZE)")


def change(connection, table):
    """Runs of changed pages alternate with untouched ones, and the table grows."""
    connection.execute(f"DELETE FROM {table} WHERE id / 100 % 4 = 0 AND id % 2 = 0")
    connection.execute(f"VACUUM (INDEX_CLEANUP on) {table}")
    connection.execute(f"DELETE FROM {table} WHERE id / 100 % 4 = 2 AND id % 5 = 0")
    connection.execute(f"UPDATE {table} SET number = number + 100 WHERE id % 400 = 1")
    connection.execute(f"INSERT INTO {table} {rows(ROWS + 1, ROWS + 600)}")
    connection.execute(f"UPDATE {table} SET body = repeat(word, 500) WHERE id = {ROWS + 7}")
    with connection.transaction(force_rollback=True):
        connection.execute(f"DELETE FROM {table} WHERE id % 450 = 3")


def change_with_unnamed_maps(cluster):
    """Writes records that clear bits of the visibility map without naming its page.

    Earlier minor releases wrote all of them so. This one does where it finds the bits clear, so
    the server loses its map here, while the copy that is to be recovered still has it.
    """
    file = cluster.scalar("SELECT pg_relation_filepath(%s)", [UNMAPPED])
    (cluster.data / f"{file}_vm").unlink()
    with cluster.connect() as connection:
        connection.execute(f"INSERT INTO {UNMAPPED} (id) VALUES (-1)")
        connection.execute(f"DELETE FROM {UNMAPPED} WHERE id % 200 = 0")
        connection.execute(f"UPDATE {UNMAPPED} SET id = -id WHERE id % 200 = 100")
        connection.execute(f"UPDATE {UNMAPPED} SET body = repeat('.', 1500) WHERE id = 50")
        with connection.cursor().copy(f"COPY {UNMAPPED} (id) FROM STDIN") as copy:
            copy.write("".join(f"{-10_000 - each}\n" for each in range(300)))


def digest(table):
    return f"SELECT count(*), sum(hashtextextended(r::text, 0)) FROM {table} r"


def contents(cluster, names=ALL):
    with cluster.connect() as connection:
        return {table: connection.execute(digest(table)).fetchone() for table in names}


def other_contents(cluster, database="other"):
    with cluster.connect(database) as connection:
        return connection.execute(digest("t")).fetchone()


def script(cluster, notes):
    change_with_unnamed_maps(cluster)
    with cluster.connect() as connection:
        for table in [*PLAIN, *INDEXES]:
            change(connection, table)
    cluster.sql("DELETE FROM btree WHERE id BETWEEN 301 AND 399")
    cluster.sql("VACUUM btree")
    with cluster.connect("other") as connection:
        change(connection, "t")
    notes["counter"] = cluster.scalar("SELECT max(nextval('counter')) FROM generate_series(1, 100)")
    # These two are true of each of the plain tables.
    notes["pages"] = cluster.scalar("SELECT pg_relation_size(%s) / 8192", PLAIN[:1])
    notes["total"] = cluster.scalar(f"SELECT sum(number) FROM {PLAIN[0]}")
    notes["contents"] = contents(cluster)
    notes["other"] = other_contents(cluster)
    cluster.sql(f"BEGIN; DELETE FROM {PLAIN[-1]} WHERE id > {ROWS}; PREPARE TRANSACTION 'left'")
