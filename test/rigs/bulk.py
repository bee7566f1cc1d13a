"""Transactions whose relations skip WAL, and the rows that each must leave."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import psycopg
from psycopg.sql import SQL, Literal

from rigs.ledger import Violation
from rigs.workload import Connection
from walspeed_harness.cluster import Cluster, make_server_dir

ROWS = 2000

# Every hundredth payload is too large for its page, and goes to the TOAST table.
_PAYLOAD = "repeat(md5(id::text), CASE WHEN id % 100 = 0 THEN 400 ELSE 4 END)"
_CREATE = "CREATE TABLE bulk (id int, payload text STORAGE EXTERNAL)"
_INDEX = "CREATE INDEX bulk_index ON bulk (id)"


def _rows(first: int = 1, last: int = ROWS) -> str:
    return f"SELECT id, {_PAYLOAD} AS payload FROM generate_series({first}, {last}) id"


def _insert(first: int = 1, last: int = ROWS) -> str:
    return f"INSERT INTO bulk {_rows(first, last)}"


def _copy(connection: Connection) -> None:
    rows = connection.execute(_rows()).fetchall()
    with connection.cursor().copy("COPY bulk FROM STDIN") as copy:
        for row in rows:
            copy.write_row(row)


@dataclass(frozen=True)
class Operation:
    """Once `steps` have run in a transaction, `bulk` has the rows 1 to ROWS and no others."""

    before: tuple[str, ...]
    steps: tuple[str | Callable[[Connection], None], ...]
    end: str = "COMMIT"


_OTHER_ROWS = _insert(ROWS + 1, 4 * ROWS)
OPERATIONS = {
    "copy": Operation((), (_CREATE, _INDEX, _copy)),
    "create_table_as": Operation((), (f"CREATE TABLE bulk AS {_rows()}",)),
    "create_index": Operation((_CREATE, _insert()), (_INDEX,)),
    "cluster": Operation((_CREATE, _insert(), _INDEX), ("CLUSTER bulk USING bulk_index",)),
    "truncate": Operation((_CREATE, _OTHER_ROWS, _INDEX), ("TRUNCATE bulk", _insert())),
    # This cuts short a file that the checkpoint has made durable.
    "truncate_in_place": Operation(
        (), (_CREATE, _OTHER_ROWS, "CHECKPOINT", "TRUNCATE bulk", _insert())
    ),
    "set_tablespace": Operation(
        (f"{_CREATE} TABLESPACE pg_default", _insert()),
        ("ALTER TABLE bulk SET TABLESPACE space", "UPDATE bulk SET id = id WHERE id % 7 = 0"),
    ),
    "subtransactions": Operation(
        (),
        (
            *("SAVEPOINT s", _CREATE, _OTHER_ROWS, "TRUNCATE bulk", "ROLLBACK TO s"),
            *(_CREATE, _INDEX, _insert(1, ROWS // 2), "RELEASE s"),
            *("SAVEPOINT s", "TRUNCATE bulk", _OTHER_ROWS, "ROLLBACK TO s"),
            *(_OTHER_ROWS, "ROLLBACK TO s", _insert(ROWS // 2 + 1)),
        ),
    ),
    "prepared": Operation((), (_CREATE, _INDEX, _insert()), "PREPARE TRANSACTION 'bulk'"),
}


def create_tablespace(cluster: Cluster, parent: Path) -> None:
    """Makes the tablespace `space`, which new sessions put their relations in."""
    location = Literal(str(make_server_dir(parent / "space")))
    cluster.sql(SQL("CREATE TABLESPACE space LOCATION {}").format(location))
    cluster.sql("ALTER DATABASE postgres SET default_tablespace = space")


def prepare(cluster: Cluster, operation: Operation) -> None:
    """Leaves nothing at risk but what the operation itself will do."""
    for statement in ("DROP TABLE IF EXISTS bulk", *operation.before, "CHECKPOINT"):
        cluster.sql(statement)


def perform(cluster: Cluster, operation: Operation, threshold: str | None) -> None:
    """`threshold` is wal_skip_threshold, or None to leave it unset."""
    with cluster.connect() as connection:
        if threshold is not None:
            connection.execute(f"SET wal_skip_threshold = '{threshold}'")
        for step in ("BEGIN", *operation.steps, operation.end):
            if callable(step):
                step(connection)
            else:
                connection.execute(step)


def audit(cluster: Cluster, operation: Operation) -> None:
    """Commits a prepared operation, and checks the table and its index. Needs amcheck."""
    try:
        if operation.end != "COMMIT":
            cluster.sql("COMMIT PREPARED 'bulk'")
        if (surplus := cluster.scalar("SELECT count(*) FROM bulk") - ROWS) > 0:
            raise Violation(f"{surplus} removed rows came back")
        if missing := cluster.scalar(f"SELECT count(*) FROM ({_rows()} EXCEPT TABLE bulk)"):
            raise Violation(f"{missing} acknowledged rows were lost")
        if _INDEX in (*operation.before, *operation.steps):
            cluster.sql("SELECT bt_index_parent_check('bulk_index', heapallindexed => true)")
    except psycopg.InternalError as error:
        raise Violation(f"acknowledged pages were lost: {error}") from error
