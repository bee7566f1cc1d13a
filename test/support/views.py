"""Reading a server's views of replay."""

from psycopg.rows import dict_row

from walspeed_harness import builds


def install_views(cluster):
    """Stock has no such extension, so the check build stands in for a moment."""
    own = cluster.bindir
    for bindir in [builds.bindir("check"), own]:
        cluster.stop()
        cluster.bindir = bindir
        cluster.start({"walspeed.engine": "stock"})
        cluster.sql("CREATE EXTENSION IF NOT EXISTS walspeed")


def row(connection, view="pg_stat_walspeed_replay"):
    [found] = connection.cursor(row_factory=dict_row).execute(f"TABLE {view}")
    return found


def replay_view(cluster, view="pg_stat_walspeed_replay"):
    with cluster.connect() as connection:
        return row(connection, view)
