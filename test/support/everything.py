"""The script of a history with nearly every kind of WAL record in it."""

ACCOUNTS = 20_000  # on about 700 pages
DOCUMENTS = 3000

ACCOUNT_TABLE = f"""
    CREATE TABLE account (id int PRIMARY KEY, balance int, filler char(180)) WITH (fillfactor = 80);
    INSERT INTO account SELECT i, 0, '' FROM generate_series(0, {ACCOUNTS - 1}) i"""

INDEXES = {
    "btree": "(number)",
    "hash": "(number)",
    "gist": "(spot)",
    "spgist": "(word)",
    "gin": "(tags) WITH (gin_pending_list_limit = 64)",
    "brin": "(id, word) WITH (pages_per_range = 1)",
    "bloom": "(number)",
}


def add_documents(first, last):
    return f"""
        INSERT INTO document
        SELECT i, i % 97, point(i * 37 % 1009, i), repeat('w', i % 5) || md5(i::text),
               ARRAY[i % 3, i % 101, i], repeat('.', 40)
        FROM generate_series({first}, {last}) i"""


def scatter(step):
    """Changes a row on most pages, in no order."""
    return f"""
        DO $$ BEGIN FOR i IN 1..1200 LOOP
            UPDATE account SET balance = balance + 1 WHERE id = (i * 7919 + {step}) % {ACCOUNTS};
        END LOOP; END $$"""


def prepare(cluster):
    cluster.sql(f"""
        CREATE EXTENSION amcheck;
        CREATE EXTENSION bloom;
        CREATE EXTENSION pg_visibility;
        {ACCOUNT_TABLE};
        CREATE TABLE document (id int PRIMARY KEY, number int, spot point, word text, tags int[],
                               body text STORAGE EXTERNAL);
        CREATE TABLE shrinking AS SELECT i id, repeat('s', 200) FROM generate_series(1, 5000) i;
        CREATE TABLE doomed AS TABLE shrinking;
        CREATE TABLE emptied AS TABLE shrinking;
        {add_documents(1, DOCUMENTS)}""")
    for method, definition in INDEXES.items():
        cluster.sql(f"CREATE INDEX document_{method} ON document USING {method} {definition}")
    cluster.sql("VACUUM (FREEZE, ANALYZE)")


def indexes(cluster):
    cluster.sql(add_documents(DOCUMENTS + 1, 2 * DOCUMENTS))
    cluster.sql("UPDATE document SET body = repeat(md5(id::text), 400) WHERE id % 200 = 0")
    cluster.sql("UPDATE document SET number = number + 1 WHERE id % 10 = 0")
    cluster.sql(
        "INSERT INTO account VALUES (1, 0), (-1, 0) ON CONFLICT (id) DO UPDATE SET balance = 7"
    )
    cluster.sql("SELECT brin_summarize_new_values('document_brin')")
    cluster.sql("SELECT brin_desummarize_range('document_brin', 3)")


def vacuum(cluster):
    cluster.sql("DELETE FROM document WHERE id BETWEEN 500 AND 4000 OR id % 7 = 0")
    cluster.sql("VACUUM (FREEZE) document, account")
    cluster.sql(add_documents(1000, 2000))


def truncation(cluster):
    """Pages are changed just before they go, and come back just after."""
    cluster.sql("DELETE FROM shrinking WHERE id > 700")
    cluster.sql("VACUUM shrinking")
    cluster.sql(
        "INSERT INTO shrinking SELECT i, repeat('t', 200) FROM generate_series(701, 3000) i"
    )
    for table, end in [("emptied", "TRUNCATE"), ("doomed", "DROP TABLE")]:
        cluster.sql(f"UPDATE {table} SET id = -id WHERE id % 9 = 0; {end} {table}")
    cluster.sql("INSERT INTO emptied TABLE shrinking")
    cluster.sql("BEGIN; CREATE TABLE aborted AS TABLE shrinking; ROLLBACK")


def prepared_transactions(cluster):
    cluster.sql("""
        DO $$ BEGIN FOR i IN 1..150 LOOP BEGIN
            UPDATE account SET balance = balance + 1 WHERE id = i * 131;
            IF i % 4 = 0 THEN RAISE division_by_zero; END IF;
        EXCEPTION WHEN division_by_zero THEN END; END LOOP; END $$""")
    with cluster.connect() as other, other.transaction():
        other.execute("SELECT FROM account WHERE id % 50 = 0 FOR KEY SHARE")
        cluster.sql("SELECT FROM account WHERE id % 100 = 0 FOR SHARE")
        cluster.sql("UPDATE account SET balance = balance + 1 WHERE id % 150 = 0")
    for name, statement in [
        ("committed", "UPDATE shrinking SET id = -id WHERE id < 100; DROP TABLE emptied"),
        ("aborted", "CREATE TABLE aborted AS TABLE shrinking"),
        ("left", "INSERT INTO account VALUES (-2, 0)"),
    ]:
        cluster.sql(f"BEGIN; {statement}; PREPARE TRANSACTION '{name}'")
    cluster.sql("ROLLBACK PREPARED 'aborted'")


def transactions(cluster):
    prepared_transactions(cluster)
    cluster.sql("CHECKPOINT")
    cluster.sql("COMMIT PREPARED 'committed'")


def definitions(cluster):
    cluster.sql("CREATE UNLOGGED TABLE unlogged (id serial PRIMARY KEY)")
    cluster.sql("CREATE TABLE loaded (id serial, word text)")
    with cluster.connect() as other, other.cursor().copy("COPY loaded (word) FROM STDIN") as copy:
        copy.write(f"{'c' * 100}\n" * 12_000)
    cluster.sql("CREATE INDEX loaded_id ON loaded (id)")
    cluster.sql("CREATE INDEX shrinking_id ON shrinking (id); CLUSTER shrinking USING shrinking_id")
    cluster.sql("VACUUM FULL pg_class")
    cluster.sql("CREATE TABLESPACE space LOCATION ''")
    cluster.sql("ALTER TABLE shrinking SET TABLESPACE space")
    cluster.sql("UPDATE shrinking SET id = id + 1 WHERE id % 20 = 0")
    cluster.sql("CREATE TABLESPACE brief LOCATION ''")
    cluster.sql("DROP TABLESPACE brief")


def databases(cluster):
    """The second has the first one's directory and file names."""
    for strategy in ["wal_log", "file_copy"]:
        cluster.sql("DROP DATABASE IF EXISTS other")
        cluster.sql(f"CREATE DATABASE other TEMPLATE template0 OID 50000 STRATEGY {strategy}")
        with cluster.connect("other") as other:
            other.execute(
                "UPDATE pg_description SET description = %s WHERE objoid::int %% 9 = 0", [strategy]
            )
            other.execute("CREATE TABLE t AS SELECT generate_series(1, 2000) id")


def restart(cluster):
    """No reader may look past a shutdown checkpoint, which can change the timeline."""
    cluster.stop()
    cluster.start({"max_connections": 9})


def churn(cluster):
    """Index pages are emptied and used again. One record is larger than two segments."""
    cluster.sql("DELETE FROM document WHERE id > 1500")
    cluster.sql("VACUUM document")
    cluster.sql("SELECT pg_switch_wal()")
    cluster.sql("SELECT pg_logical_emit_message(false, '', repeat('12345678', 300000))")
    cluster.sql(add_documents(7000, 8000))


CHAPTERS = [indexes, vacuum, truncation, transactions, definitions, databases, restart, churn]


def contents(cluster):
    """A digest of the rows of each table, and what is left prepared."""
    found = {"prepared": cluster.sql("SELECT gid FROM pg_prepared_xacts")}
    tables = "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"
    for database in ["postgres", "other"]:
        with cluster.connect(database) as connection:
            for (table,) in [*connection.execute(tables), ("pg_description",)]:
                digest = f"SELECT count(*), sum(hashtextextended(r::text, 0)) FROM {table} r"
                found[database, table] = connection.execute(digest).fetchone()
    return found


def script(cluster, notes):
    for step, chapter in enumerate(CHAPTERS):
        cluster.sql("CHECKPOINT")
        cluster.sql(scatter(step))
        chapter(cluster)
        notes[chapter.__name__] = {
            "name": chapter.__name__,
            "lsn": cluster.scalar("SELECT pg_create_restore_point(%s)", [chapter.__name__]),
            "time": cluster.scalar("SELECT now()::text"),
            "xid": cluster.scalar("SELECT pg_current_xact_id()::text"),
        }
    cluster.sql(scatter(len(CHAPTERS)))
    notes["contents"] = contents(cluster)


def assert_intact(cluster, history):
    """A server that has recovered all of the history has its rows, in sound structures."""
    assert contents(cluster) == history.notes["contents"]
    cluster.sql("COMMIT PREPARED 'left'")
    cluster.tool("pg_amcheck", "--schema=public", "--heapallindexed", "--parent-check")
    cluster.sql("SELECT gin_index_check('document_gin')")
    for table in ["account", "document"]:
        assert cluster.sql(f"SELECT pg_check_visible('{table}'), pg_check_frozen('{table}')") == []
    cluster.stop()
    cluster.tool("pg_checksums", "--check")
