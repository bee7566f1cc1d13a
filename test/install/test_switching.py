"""The commands of docs/switching.md, between two builds from source."""

from install.session import run
from rigs import manual
from walspeed_harness import builds
from walspeed_harness.cluster import SUPERUSER, as_server_user


def test_the_manual_takes_a_cluster_to_walspeed_and_back(make_cluster):
    cluster = make_cluster(builds.bindir("stock"))
    cluster.configure({"listen_addresses": "", "unix_socket_directories": cluster.host})
    variables = {
        "STOCK": builds.bindir("stock"),
        "WALSPEED": builds.bindir("check"),
        "PGDATA": cluster.data,
        "PGUSER": SUPERUSER,
        "LOGFILE": cluster.log,
    }

    def shell(script):
        settings = (f"{name}={value}" for name, value in variables.items())
        run(*as_server_user("env", *settings, "sh", "-ec", script))

    def serves_walspeed():
        return cluster.scalar("SELECT current_setting('walspeed.version', true) IS NOT NULL")

    shell('"$STOCK/pg_ctl" start -l "$LOGFILE"')
    try:
        assert not serves_walspeed()
        shell(manual.example("switching", "Switching on"))
        assert serves_walspeed()
        cluster.sql("CREATE TABLE kept AS SELECT 42")

        shell(manual.example("switching", "Going back"))
        assert (serves_walspeed(), cluster.scalar("TABLE kept")) == (False, 42)
    finally:
        shell('"$STOCK/pg_ctl" stop --mode=immediate || true')
