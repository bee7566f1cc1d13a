"""The WAL that is replayed: how stock writes it, and what must be there afterwards."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from random import Random

from psycopg import sql

from walspeed_harness.cluster import Cluster, Settings

from ..common import readers
from ..common.readers import Reader

Step = Callable[[Cluster, int], None]  # given the percentage of the full size


@dataclass(frozen=True)
class Transaction:
    """What clients commit after the restart. It is like the load, and changes the same pages."""

    text: Callable[[int, Random, int], str]  # given a unique number from 1, and the percentage
    count: str  # a query for how many have been committed
    session: str = ""  # what a client runs first


@dataclass(frozen=True)
class Workload:
    name: str
    set_up: Step  # before the checkpoint
    load: Step | None  # between the checkpoint and the crash; None for a clean stop
    digest: tuple[str, ...]  # queries that depend on all that the load did, and on no client
    transaction: Transaction
    settings: Settings = field(default_factory=dict)  # while the WAL is written


def share(count: int, percent: int) -> int:
    return max(1, count * percent // 100)


def _statements(*templates: str, count: int = 0) -> Step:
    """Runs each in a session of its own, with the scaled count in place of {count}."""

    def step(cluster: Cluster, percent: int) -> None:
        for template in templates:
            cluster.sql(sql.SQL(template).format(count=share(count, percent)))

    return step


# A loop in the server writes the records that a client would, several times as fast.
_TRANSFER = """
CREATE PROCEDURE transfer(transactions int) LANGUAGE plpgsql AS $$
DECLARE
    branches int := count(*) FROM pgbench_branches;
    account int;
    teller int;
    amount int;
BEGIN
    FOR n IN 1..transactions LOOP
        account := random(1, 100000 * branches);
        teller := random(1, 10 * branches);
        amount := random(-5000, 5000);
        UPDATE pgbench_accounts SET abalance = abalance + amount WHERE aid = account;
        UPDATE pgbench_tellers SET tbalance = tbalance + amount WHERE tid = teller;
        INSERT INTO pgbench_history VALUES (teller, 1, account, amount, localtimestamp);
        COMMIT;
    END LOOP;
END $$
"""
# A client's transfer has the branch 0 in its history row, which tells it from the procedure's.
_PREPARE_TRANSFER = """
PREPARE account(int, int) AS UPDATE pgbench_accounts SET abalance = abalance + $2 WHERE aid = $1;
PREPARE teller(int, int) AS UPDATE pgbench_tellers SET tbalance = tbalance + $2 WHERE tid = $1;
PREPARE history(int, int, int) AS INSERT INTO pgbench_history VALUES ($1, 0, $2, $3, localtimestamp)
"""
_CLIENTS_TRANSFERS = "SELECT count(*) FROM pgbench_history WHERE bid = 0"
_BY_INDEX = """
SELECT count(*),
       sum(abalance)
       - (SELECT coalesce(sum(delta), 0) FROM pgbench_history WHERE bid = 0 AND aid <= 20000)
FROM pgbench_accounts WHERE aid <= 20000
"""
# The number of the procedure's transfers, and whether the balances agree with everybody's.
TRANSFERS_MADE = """
SELECT count(*) FILTER (WHERE bid = 1),
       sum(aid::bigint * delta) = (SELECT sum(aid::bigint * abalance) FROM pgbench_accounts)
       AND sum(tid::bigint * delta) = (SELECT sum(tid::bigint * tbalance) FROM pgbench_tellers)
FROM pgbench_history
"""


def _transfers(name: str, scale: int, count: int | None, settings: Settings) -> Workload:
    def set_up(cluster: Cluster, percent: int) -> None:
        cluster.tool("pgbench", "--initialize", "--quiet", f"--scale={share(scale, percent)}")
        cluster.sql(_TRANSFER)

    def load(cluster: Cluster, percent: int) -> None:
        with cluster.connect() as connection:
            connection.execute("SELECT setseed(0)")
            connection.execute("CALL transfer(%s)", [share(count or 0, percent)])

    def transfer(_number: int, random: Random, percent: int) -> str:
        branches = share(scale, percent)
        account, teller = random.randint(1, 100_000 * branches), random.randint(1, 10 * branches)
        amount = random.randint(-5000, 5000)
        # Statements that are sent together are one transaction.
        return (
            f"EXECUTE account({account}, {amount}); EXECUTE teller({teller}, {amount}); "
            f"EXECUTE history({teller}, {account}, {amount})"
        )

    transaction = Transaction(transfer, _CLIENTS_TRANSFERS, _PREPARE_TRANSFER)
    digest = TRANSFERS_MADE, _BY_INDEX
    return Workload(name, set_up, load if count else None, digest, transaction, settings)


def _with_readers(transfers: Workload) -> Workload:
    """The same, with no segment archived, and a slot from which the last few are yet to be sent."""

    def load(cluster: Cluster, percent: int) -> None:
        assert transfers.load
        cluster.sql("CHECKPOINT")  # so that the change of wal_level is not replayed
        cluster.sql("SELECT pg_switch_wal()")  # so that even a small load leaves a backlog
        transfers.load(cluster, percent)
        readers.publish(cluster)
        cluster.sql("CALL transfer(%s)", [share(UNSENT_TRANSFERS, percent)])

    settings = {**readers.settings(WAL_READERS), "archive_command": ""}
    return replace(transfers, load=load, settings=settings)


def _numbered(template: str, count: str) -> Transaction:
    """One that has its number in place of {n}."""
    return Transaction(lambda number, _random, _percent: template.format(n=number), count)


def _load_bulk(cluster: Cluster, percent: int) -> None:
    rows = sql.SQL("SELECT n, repeat('x', 80) FROM generate_series(1, {}) n").format(
        share(1_000_000, percent)
    )
    file = str(cluster.work / "rows.copy")
    cluster.sql(sql.SQL("COPY ({}) TO {}").format(rows, file))
    cluster.sql(sql.SQL("COPY bulk FROM {}").format(file))
    cluster.sql(sql.SQL("INSERT INTO bulk {}").format(rows))


def _change_small_table(_number: int, random: Random, percent: int) -> str:
    changed = random.randrange(1, share(_SMALL_TABLES, percent) + 1, 25)
    return f"INSERT INTO t{changed} VALUES (-1)"


def _of_changed_tables(total: str, condition: str) -> str:
    """A query for that total over the text, named rows, of each table that FILES changes."""
    return f"""
        SELECT {total}
        FROM (SELECT query_to_xml('SELECT * FROM ' || relname || ' WHERE {condition}',
                                  true, true, '')::text AS rows
              FROM pg_class
              WHERE CASE WHEN relname ~ '^t[0-9]+$' THEN substr(relname, 2)::int % 25 = 1 END) t"""


_SMALL_TABLES = 50_000
_NO_IMAGES = {"full_page_writes": False}
WAL_READERS = Reader.ARCHIVER, Reader.LOGICAL
UNSENT_TRANSFERS = 2000

TRANSFERS = _transfers("transfers", 20, 600_000, {})
COLD_TRANSFERS = _transfers("cold", 50, 100_000, {**_NO_IMAGES, "shared_buffers": "256MB"})
COLD_IMAGES = _transfers("cold-images", 50, 100_000, {"shared_buffers": "256MB"})
# With page images, a tenth of the WAL takes a tenth of the pages too.
TENTH_OF_TRANSFERS = _transfers("tenth", 2, 60_000, {})
# Without page images, WAL is in proportion to the transactions.
ONEFOLD = _transfers("onefold", 5, 40_000, _NO_IMAGES)
TENFOLD = _transfers("tenfold", 5, 400_000, _NO_IMAGES)
PRODUCTION = _with_readers(_transfers("production", 7, 200_000, {}))
LARGE_BANK = _transfers("large-bank", 50, None, {})
SMALL_BANK = _transfers("small-bank", 1, None, {})

BULK = Workload(
    "bulk",
    _statements("CREATE TABLE bulk (number int, filler text)"),
    _load_bulk,
    ("SELECT count(*), sum(number), sum(length(filler)) FROM bulk WHERE number > 0",),
    _numbered(
        "INSERT INTO bulk VALUES (-{n}, repeat('x', 80))",
        "SELECT count(*) FROM bulk WHERE number < 0",
    ),
)

INDEXES = Workload(
    "indexes",
    _statements(
        """CREATE TABLE indexed
               (id int PRIMARY KEY, name text, bucket int, tags int[], place point);
           CREATE INDEX ON indexed (name);
           CREATE INDEX ON indexed (bucket, name);
           CREATE INDEX ON indexed USING hash (name);
           CREATE INDEX ON indexed USING gin (tags);
           CREATE INDEX ON indexed USING gist (place);
           CREATE INDEX ON indexed USING spgist (name);
           CREATE INDEX ON indexed USING brin (id)"""
    ),
    _statements(
        """INSERT INTO indexed
           SELECT n, md5(n::text), n % 1000, ARRAY[n % 97, n % 1009], point(n % 997, n % 991)
           FROM generate_series(1, {count}) n""",
        "UPDATE indexed SET bucket = bucket + 1 WHERE id % 5 = 0",
        "VACUUM indexed",
        count=120_000,
    ),
    tuple(
        # No index serves sign(), so each condition chooses its own.
        f"SELECT count(*), sum(id), sum(bucket) FROM indexed WHERE {condition} AND sign(id) > 0"
        for condition in (
            "true",
            "id < 500",
            "name < '01'",
            "name = md5('5')",
            "name ^@ 'ab'",
            "bucket = 6",
            "tags @> ARRAY[7]",
            "place <@ box '(0,0),(50,50)'",
        )
    ),
    _numbered(
        """INSERT INTO indexed VALUES (-{n}, md5('{n}'), {n} % 1000,
                                       ARRAY[{n} % 97, {n} % 1009], point({n} % 997, {n} % 991))""",
        "SELECT count(*) FROM indexed WHERE id < 0",
    ),
)

DDL = Workload(
    "ddl",
    _statements(),
    _statements(
        """DO $$ BEGIN
               FOR n IN 1..{count} LOOP
                   EXECUTE format('CREATE TABLE t%s (id int PRIMARY KEY, note text)', n);
                   EXECUTE format('INSERT INTO t%s SELECT generate_series(1, 20)', n);
                   COMMIT;
                   EXECUTE format('ALTER TABLE t%s ADD extra int DEFAULT 1', n);
                   EXECUTE format('TRUNCATE t%1$s; INSERT INTO t%1$s VALUES (%1$s)', n);
                   COMMIT;
                   IF n % 4 <> 1 THEN
                       EXECUTE format('DROP TABLE t%s', n);
                       COMMIT;
                   END IF;
               END LOOP;
           END $$""",
        count=1000,
    ),
    (
        """SELECT count(*), sum(relnatts),
                  sum(hashtext(query_to_xml('TABLE ' || relname, true, true, '')::text))
           FROM pg_class WHERE relname ~ '^t[0-9]+$'""",
    ),
    _numbered(
        """CREATE TABLE n{n} (id int PRIMARY KEY, note text);
           INSERT INTO n{n} SELECT generate_series(1, 20)""",
        "SELECT count(*) FROM pg_class WHERE relname ~ '^n[0-9]+$'",
    ),
)

FILES = Workload(
    "files",
    _statements(
        """DO $$ BEGIN
               FOR n IN 1..{count} LOOP
                   EXECUTE format('CREATE TABLE t%s AS SELECT 0 AS number', n);
                   COMMIT;
               END LOOP;
           END $$""",
        count=_SMALL_TABLES,
    ),
    _statements(
        """DO $$ BEGIN
               FOR n IN 1..{count} BY 25 LOOP
                   EXECUTE format('UPDATE t%1$s SET number = %1$s', n);
                   COMMIT;
               END LOOP;
           END $$""",
        count=_SMALL_TABLES,
    ),
    (_of_changed_tables("count(*), sum(hashtext(rows))", "number >= 0"),),
    Transaction(
        _change_small_table, _of_changed_tables("sum(regexp_count(rows, '<row'))", "number < 0")
    ),
)
