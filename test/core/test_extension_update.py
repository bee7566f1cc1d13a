"""Version 1.0 of the extension works on this library, and its update takes nothing away."""

import hashlib

import psycopg
import pytest

from support.servers import commit, engine
from walspeed_harness.builds import CHECKOUT

RELEASED = {"walspeed--1.0.sql": "6e6a82bc67c07a1b46c26e57263720b96f76b1082383f6ce0dcda92ec92cf417"}
OLD_VIEWS = ["pg_stat_walspeed", "pg_stat_walspeed_histogram", "pg_stat_walspeed_replay"]

# What an operator may have built on version 1.0, in a schema that "reader" may not use.
BUILT_ON = """
    DROP EXTENSION walspeed;
    CREATE SCHEMA "Odd schema";
    CREATE EXTENSION walspeed VERSION '1.0' SCHEMA "Odd schema";
    ALTER DATABASE postgres SET search_path = public, "Odd schema";
    SET search_path = public, "Odd schema";
    CREATE VIEW on_view AS TABLE pg_stat_walspeed;
    CREATE VIEW on_histogram AS TABLE pg_stat_walspeed_histogram;
    CREATE VIEW on_function AS SELECT * FROM pg_stat_get_walspeed();
    CREATE TABLE samples (sample pg_stat_walspeed);
    INSERT INTO samples SELECT s FROM pg_stat_walspeed s;
    CREATE ROLE reader;
    CREATE ROLE exporter;
    GRANT USAGE ON SCHEMA "Odd schema" TO exporter;
    GRANT SELECT ON on_view, on_histogram, on_function TO reader;
    GRANT SELECT ON pg_stat_walspeed, pg_stat_walspeed_histogram TO exporter;
    GRANT EXECUTE ON FUNCTION pg_stat_get_walspeed() TO reader, exporter
"""


def read_as(server, role, source):
    with server.connect() as connection:
        connection.execute(f"SET ROLE {role}")
        return connection.execute(f"SELECT * FROM {source}").fetchall()


def assert_grants_hold(server):
    for source in ["on_view", "on_histogram", "on_function"]:
        assert read_as(server, "reader", source)
    for source in ["pg_stat_walspeed", "pg_stat_walspeed_histogram"]:
        assert read_as(server, "exporter", source)
    assert server.scalar("SELECT (sample).engine FROM samples") == "disk"


def test_released_scripts_are_unchanged():
    """A database that has run one would never see the change."""
    for name, digest in RELEASED.items():
        script = CHECKOUT / "src/extension" / name
        assert hashlib.sha256(script.read_bytes()).hexdigest() == digest


def test_the_update_keeps_columns_grants_and_dependent_views(make_server):
    server = make_server()
    server.sql(BUILT_ON)
    commits = commit(server, clients=1, each=5)
    old = engine(server)
    assert old["commits"] >= commits and "timed_commits" not in old
    assert all(server.sql(f"TABLE {view}") for view in OLD_VIEWS)
    assert_grants_hold(server)

    server.sql("ALTER EXTENSION walspeed UPDATE")
    new = engine(server)
    assert list(new)[: len(old)] == list(old)
    assert new["timed_commits"] >= commits
    assert_grants_hold(server)

    server.sql("REVOKE EXECUTE ON FUNCTION pg_stat_get_walspeed() FROM exporter")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        read_as(server, "exporter", "pg_stat_get_walspeed_1_1()")


def test_grants_made_before_the_update_survive_a_dump(make_server):
    server = make_server()
    server.sql(BUILT_ON)
    server.sql("ALTER EXTENSION walspeed UPDATE")
    dump = server.work / "dump"
    server.tool("pg_dump", "--format=custom", f"--file={dump}", "--exclude-table=samples")
    server.sql("CREATE DATABASE restored")
    server.tool("pg_restore", "--exit-on-error", "--dbname=restored", dump)
    with server.connect("restored") as connection:
        connection.execute("SET ROLE exporter")
        assert connection.execute(
            'SELECT timed_commits FROM "Odd schema".pg_stat_walspeed'
        ).rowcount
