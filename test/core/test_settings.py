"""The walspeed.* settings, and what happens to bad ones."""

import psycopg
import pytest

from support.servers import INSERT, alter_system, engine, reload, row_count, wait_for_log
from walspeed_harness.cluster import ServerError

BAD_SETTINGS = [
    ("walspeed.enginee", "disk"),
    ("WalSpeed.Nonsense", "café 'au' lait"),
    ("walspeed.engine", "turbo"),
    ("WALSPEED.ENGINE", "turbo"),
    ("walspeed.engine", ""),
    ("walspeed.padding", "maybe"),
    ("walspeed.preallocate", "-2"),
    ("walspeed.preallocate", "64 bananas"),
]


@pytest.mark.parametrize("source", ["file", "command line"])
def test_bad_setting_stops_startup_with_its_name_and_value(cluster, source):
    conf = cluster.data / "postgresql.conf"
    original = conf.read_bytes()
    for name, value in BAD_SETTINGS:
        conf.write_bytes(original)
        if source == "file":
            cluster.configure({name: value})
        with pytest.raises(ServerError) as refusal:
            cluster.start({name: value} if source == "command line" else {})
        [fatal] = (line for line in str(refusal.value).splitlines() if "FATAL" in line)
        assert f'"{name.lower()}"' in fatal.lower()
        assert f'"{value}"' in fatal
        assert "HINT" in str(refusal.value)


def test_bad_setting_is_only_logged_on_reload(make_server):
    server = make_server({"walspeed.padding": False})
    conf = server.data / "postgresql.conf"
    original = conf.read_bytes()
    for name, value in [("walspeed.paddding", "on"), ("walspeed.padding", "maybe")]:
        conf.write_bytes(original)
        server.configure({name: value})
        server.sql("SELECT pg_reload_conf()")
        wait_for_log(server, f'"{name}"')
        server.sql(INSERT)
        assert server.scalar("SHOW walspeed.padding") == "off"
    assert row_count(server) == 2
    assert "FATAL" not in server.log_text()


@pytest.mark.quick
def test_alter_system_refuses_what_would_stop_the_next_start(make_server):
    server = make_server()
    for name, value in [("walspeed.enginee", "disk"), ("walspeed.engine", "turbo")]:
        with pytest.raises(psycopg.Error, match=name):
            alter_system(server, name, value)


def test_names_and_values_are_accepted_in_any_case(make_server):
    server = make_server({"WalSpeed.Engine": "STOCK", "WALSPEED.PREALLOCATE": "1GB"})
    assert engine(server)["engine"] == "stock"
    assert server.scalar("SHOW walspeed.preallocate") == "1GB"


def test_reload_changes_padding_and_preallocation_but_not_the_engine(make_server):
    server = make_server()
    server.configure(
        {"walspeed.engine": "stock", "walspeed.padding": False, "walspeed.preallocate": 3}
    )
    reload(server)
    assert server.scalar("SHOW walspeed.padding") == "off"
    assert server.scalar("SHOW walspeed.preallocate") == "3MB"
    assert engine(server)["engine"] == "disk"
    assert '"walspeed.engine" cannot be changed without restarting' in server.log_text()


def test_stock_accepts_the_settings(make_server):
    settings = {"walspeed.engine": "disk", "walspeed.padding": "off", "walspeed.preallocate": "8MB"}
    server = make_server(settings, build="stock")
    assert {name: server.scalar(f"SHOW {name}") for name in settings} == settings
