"""The script of a plain history: rows changed all over one table.

With no VACUUM in it, a build with assertions replays it to the same bytes as stock.
"""

from support.everything import ACCOUNT_TABLE, scatter
from support.views import install_views

ROUNDS = 60


def prepare(cluster):
    cluster.sql(ACCOUNT_TABLE)
    install_views(cluster)
    cluster.sql("CREATE TABLE journal (id int, note text)")
    cluster.sql("VACUUM FREEZE")


def total(cluster):
    return cluster.scalar("SELECT sum(balance) FROM account")


def script(cluster, notes):
    notes["file"] = cluster.scalar("SELECT pg_relation_filepath('account')")
    for step in range(ROUNDS):
        cluster.sql(scatter(step))
        cluster.sql("INSERT INTO journal SELECT generate_series(1, 100), repeat('j', 1000)")
    notes["total"] = total(cluster)
    cluster.sql("CHECKPOINT")
