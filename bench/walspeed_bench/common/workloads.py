"""What the clients do, and the tables that they need."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from psycopg import sql

from walspeed_harness.cluster import Cluster

from . import sysbench

TPCB_SCALE = 20
COPY_ROWS = 1_000_000
WIDE_ROW_BYTES = 8000
BATCH_ROWS = 128


@dataclass(frozen=True)
class Workload:
    name: str
    prepare: Callable[[Cluster], None]
    script: str | None  # None is pgbench's TPC-B
    warm_up_transactions: int  # for each client
    # A generous guess at the WAL written, to size the pool of spare segments. None for no pool.
    wal_mb_per_s: int | None
    # Makes a run a fixed amount of work, not of time: transactions in all, given --seconds.
    transactions: Callable[[int], int] | None = None
    warm_up_sql: tuple[str, ...] = ()
    sysbench_test: str | None = None  # runs instead of pgbench


def _prepare_inserts(cluster: Cluster) -> None:
    cluster.sql("CREATE TABLE narrow (client int, number int)")


def _prepare_tpcb(cluster: Cluster) -> None:
    cluster.tool("pgbench", "--initialize", "--quiet", f"--scale={TPCB_SCALE}")


def _prepare_growth(cluster: Cluster) -> None:
    # Plain storage keeps a row whole, so that it makes one record.
    cluster.sql("CREATE TABLE wide (payload bytea STORAGE PLAIN)")
    cluster.sql("CREATE TABLE noise (LIKE wide INCLUDING STORAGE)")
    cluster.sql(
        "INSERT INTO noise SELECT string_agg(sha256(int4send(n)), '')"
        " FROM generate_series(1, %s::int) n",
        [WIDE_ROW_BYTES // 32],
    )


def _prepare_copy(cluster: Cluster) -> None:
    cluster.sql("CREATE TABLE bulk (number int, filler text)")
    rows = "COPY (SELECT n, repeat('x', 80) FROM generate_series(1, {}) n) TO {}"
    cluster.sql(sql.SQL(rows).format(COPY_ROWS, str(cluster.data / "rows.copy")))


def _rows(name: str, row_bytes: int, wal_mb_per_s: int) -> Workload:
    """Inserts of one value of that length, which plain storage keeps whole and uncompressed."""

    def prepare(cluster: Cluster) -> None:
        cluster.sql("CREATE TABLE sized (payload text STORAGE PLAIN)")

    insert = f"INSERT INTO sized SELECT repeat('x', {row_bytes})"
    warm_up = (f"{insert} FROM generate_series(1, 1000)", "VACUUM sized")  # as for INSERTS
    return Workload(name, prepare, insert, 50, wal_mb_per_s, warm_up_sql=warm_up)


def _prepare_batches(cluster: Cluster) -> None:
    cluster.sql("CREATE TABLE sized (payload text STORAGE PLAIN)")
    # Otherwise a reader of the first segment would fetch what was written before the run.
    cluster.sql("SELECT pg_switch_wal()")


def _oltp(test: str) -> Workload:
    # The first change to a page after a checkpoint logs its image. A short run would be little
    # else, so this changes every page of the tables and of their indexes beforehand.
    touch = "UPDATE sbtest{} SET k = k + 1 WHERE id % 25 = 0"
    warm_up = tuple(touch.format(number + 1) for number in range(sysbench.TABLES))
    # The tests have one name, and so share one template.
    return Workload("oltp", sysbench.prepare, None, 50, 16, None, warm_up, test)


INSERTS = Workload(
    "inserts",
    _prepare_inserts,
    "INSERT INTO narrow VALUES (:client_id, 1)",
    warm_up_transactions=50,
    wal_mb_per_s=16,
    # The first change to each page of the free space map logs its image. Left to chance, those
    # few images would add up to a tenth to the WAL of a short run.
    warm_up_sql=("INSERT INTO narrow SELECT 0, generate_series(1, 1000)", "VACUUM narrow"),
)
TPCB = Workload("tpcb", _prepare_tpcb, None, warm_up_transactions=50, wal_mb_per_s=64)
GROWTH = Workload(
    "growth",
    _prepare_growth,
    "INSERT INTO wide SELECT payload FROM noise",
    warm_up_transactions=50,
    wal_mb_per_s=None,
    transactions=lambda seconds: 2048 * max(4, 2 * seconds),  # 2048 fill a segment
)
ROWS_24 = _rows("rows24", 24, wal_mb_per_s=16)
ROWS_328 = _rows("rows328", 328, wal_mb_per_s=48)
ROWS_2K = _rows("rows2k", 2000, wal_mb_per_s=32)
ROWS_8K = _rows("rows8k", WIDE_ROW_BYTES, wal_mb_per_s=384)
LONG_GROWTH = replace(GROWTH, transactions=lambda seconds: 2048 * 8 * seconds)
OLTP_WRITE_ONLY = _oltp("oltp_write_only")
OLTP_INSERT = _oltp("oltp_insert")
BATCHES = Workload(
    "batches",
    _prepare_batches,
    f"INSERT INTO sized SELECT repeat('x', 1000) FROM generate_series(1, {BATCH_ROWS})",
    warm_up_transactions=0,
    wal_mb_per_s=32,
    transactions=lambda seconds: 232 * seconds,  # 232 make 30 MB of WAL, or almost two segments
)
# Messages need no warm-up, since they change no page.
FIRST_COMMITS = Workload(
    "messages",
    lambda _: None,
    "SELECT pg_logical_emit_message(true, '', 'x')",
    warm_up_transactions=0,
    wal_mb_per_s=0,
    transactions=lambda _: 200,
)
COPY = Workload(
    "copy",
    _prepare_copy,
    "COPY bulk FROM 'rows.copy'",
    warm_up_transactions=0,
    wal_mb_per_s=112,
    transactions=lambda seconds: seconds,
)
