"""What `pg_walspeed check` learns through a connection."""

import shutil
import subprocess

from psycopg.sql import SQL, Identifier, Literal

from cli.check.checking import CONNECT, check, compile_library, findings, module, refusal, run, the
from walspeed_harness import builds
from walspeed_harness.cluster import make_server_dir

ODD_NAME = 'dbname=it\'s "café"\x1b[2J'


def create_database(server, name):
    server.sql(SQL("CREATE DATABASE {} STRATEGY file_copy").format(Identifier(name)))


def execute(server, database, *queries):
    with server.connect(database) as connection:
        for query in queries:
            connection.execute(query)


def test_extensions_and_functions_in_every_database(stopped, work):
    # Stock is moved to a place where it has an extension that walspeed lacks.
    prefix = work / "stock"
    subprocess.run(["cp", "-rs", builds.bindir("stock").parent.resolve(), prefix], check=True)
    (prefix / "bin/postgres").unlink()
    shutil.copy(builds.bindir("stock") / "postgres", prefix / "bin")
    libdir = next(prefix.rglob("plpgsql.so")).parent
    extensions = next(prefix.rglob("plpgsql.control")).parent
    module(libdir / "oracle.so")
    (extensions / "oracle.control").write_text("default_version = '1'\n")
    (extensions / "oracle--1.sql").write_text(
        "CREATE FUNCTION answer() RETURNS int LANGUAGE c AS '$libdir/oracle'"
    )
    stopped.bindir = prefix / "bin"
    stopped.start()
    create_database(stopped, ODD_NAME)
    for database in ["template1", ODD_NAME]:
        execute(stopped, database, "CREATE EXTENSION oracle", "CREATE EXTENSION hstore")

    assert check(stopped)["ok"]
    report = check(stopped, *CONNECT)
    library, extension = findings(report, "blocker")
    assert extension["where"] == [f'database "{ODD_NAME}"', 'database "template1"']
    assert library["where"] == [f"functions in {place}" for place in extension["where"]]
    assert f'add "{libdir}" to "dynamic_library_path"' in library["remedy"]
    assert "\\x1b[2J" in run(stopped, *CONNECT).stdout

    stopped.configure({"dynamic_library_path": f"$libdir:{libdir}"})
    stopped.configure({"extension_control_path": f"$system:{extensions.parent}"})
    assert check(stopped, *CONNECT)["ok"]

    (extensions / "oracle.control").unlink()
    assert the(check(stopped, *CONNECT), "note", "running server lacks its files too")

    stopped.stop()
    stopped.bindir = builds.bindir("check")
    stopped.start()
    execute(stopped, ODD_NAME, "SELECT answer()")


def test_a_library_that_lacks_a_function(stock, work):
    library = module(work / "old.so")
    create = SQL("CREATE FUNCTION answer() RETURNS int LANGUAGE c AS {}")
    stock.sql(create.format(Literal(str(library))))
    compile_library("module.c", work / "new.so", "-D_GNU_SOURCE", "-DINIT=", "-Danswer=reply")
    (work / "new.so").rename(library)
    assert the(check(stock, *CONNECT), "blocker", 'could not find function "answer"')


def test_the_preloads_of_roles_and_databases(stock):
    stock.sql("CREATE ROLE app")
    stock.sql("ALTER ROLE app SET session_preload_libraries = auto_explain, 'one, really'")
    stock.sql("ALTER ROLE app IN DATABASE template1 SET local_preload_libraries = two")
    stock.sql("ALTER DATABASE template1 SET session_preload_libraries = three")
    report = check(stock, *CONNECT)
    assert report["complete"]
    assert [each["where"] for each in findings(report, "blocker")] == [
        ['session_preload_libraries, for every role in database "template1"'],
        ['session_preload_libraries, for role "app"'],
        ['local_preload_libraries, for role "app" in database "template1"'],
    ]
    assert the(report, "blocker", '"one, really"')


def test_collations_and_time_zones_that_differ(stopped, work, monkeypatch):
    locales = make_server_dir(work / "locales")
    shutil.copytree("/usr/lib/locale/C.utf8", locales / "xx_XX.utf8")
    monkeypatch.setenv("LOCPATH", str(locales))
    with monkeypatch.context() as patch:
        patch.setenv("LD_PRELOAD", str(compile_library("other_system.c", work / "other.so")))
        stopped.start()

    # Nothing uses what differs.
    report = check(stopped, *CONNECT)
    assert report["ok"]
    zones = [place.split(",")[0] for place in the(report, "note", "give other times")["where"]]
    assert zones == ["America/Havana", "America/Winnipeg"]

    stopped.sql("ALTER DATABASE template1 SET timezone = 'america/havana'")
    stopped.configure({"timezone": "America/Winnipeg"})
    stopped.sql("CREATE DATABASE icu TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'de'")
    stopped.sql("CREATE COLLATION own (locale = 'xx_XX.utf8')")
    stopped.sql("CREATE TABLE t (a text, b text COLLATE pg_c_utf8 CHECK (b COLLATE own > ''))")
    stopped.sql("CREATE INDEX ON t (a COLLATE unicode)")
    report = check(stopped, *CONNECT)
    assert {each["where"][0].split(", at line")[0] for each in findings(report, "blocker")} == {
        'the default of database "icu"',
        'collation "own" in database "postgres"',
        'collation "unicode" in database "postgres"',
        'TimeZone, for every role in database "template1"',
        "TimeZone",
    }
    assert the(report, "blocker", 'icu locale "de" has version 9.9 in the running server')
    assert the(report, "blocker", 'libc locale "xx_XX.utf8" has version 1.99 in the running')

    monkeypatch.delenv("LOCPATH")
    assert the(check(stopped, *CONNECT), "blocker", '"xx_XX.utf8" is not available')


def test_it_runs_no_code_of_a_databases_owner(stock):
    fail = "LANGUAGE plpgsql AS 'BEGIN RAISE ''ran''; END'"
    execute(
        stock,
        "template1",
        f"CREATE FUNCTION public.format(text, name) RETURNS text {fail}",
        f"CREATE FUNCTION trap() RETURNS event_trigger {fail}",
        "CREATE EVENT TRIGGER trap ON login EXECUTE FUNCTION trap()",
    )
    assert check(stock, *CONNECT)["findings"] == []


def test_a_database_that_cannot_be_read_is_named(stock):
    stock.sql("ALTER DATABASE template1 ALLOW_CONNECTIONS false")
    report = check(stock, *CONNECT)
    assert the(report, "note", "allows no connections")["where"] == ['database "template1"']

    stock.sql("ALTER DATABASE template1 ALLOW_CONNECTIONS true")
    (stock.data / "pg_hba.conf").write_text("local postgres all trust\n")
    stock.stop()
    stock.start()
    report = check(stock, *CONNECT)
    assert the(report, "blocker", "no pg_hba.conf entry")["where"] == ['database "template1"']
    assert not report["complete"]


def test_it_connects_to_that_directorys_server_alone(stock, make_standby):
    standby = make_standby(stock, build="stock")
    assert check(stock, "-D", standby.data, *CONNECT)["ok"]
    assert "another server" in refusal(stock, "-d", f"host={standby.host}")

    stock.sql("CREATE ROLE app LOGIN")
    assert "as a superuser" in refusal(stock, "-d", "user=app dbname=postgres")
    standby.stop()
    assert "no server is running" in refusal(standby, *CONNECT)
    (standby.data / "postmaster.pid").touch()
    assert "no server is running" in refusal(standby, *CONNECT)
