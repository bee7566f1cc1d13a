"""The files of examples/monitoring agree with the server, postgres_exporter and Prometheus."""

import json
import re
import subprocess
from contextlib import closing, suppress
from http.client import HTTPConnection

import pytest
import yaml

from rigs import tools
from rigs.daemon import LOOPBACK, Daemon, bare_environment, reserve_port
from support.servers import NO_WORKER, commit, engine, restart, wait_until
from walspeed_harness.builds import CHECKOUT
from walspeed_harness.cluster import TIMEOUT_S

EXAMPLES = CHECKOUT / "examples/monitoring"
QUERIES = yaml.safe_load((EXAMPLES / "queries.yml").read_text("utf-8"))
[RULES] = (
    group["rules"] for group in yaml.safe_load((EXAMPLES / "alerts.yml").read_bytes())["groups"]
)
DASHBOARD = (EXAMPLES / "dashboard.json").read_text("utf-8")
PANELS = [
    target["expr"] for panel in json.loads(DASHBOARD)["panels"] for target in panel["targets"]
]

# Prometheus is shown one sample a minute, and asked about the last.
MINUTES = 30
TARGET = 'job="postgres",instance="db1"'


def columns(query):
    """The usage of each column that the exporter reads from that query's result."""
    found = {}
    for entry in QUERIES[query]["metrics"]:
        [(column, mapping)] = entry.items()
        suffixes = ["", "_bucket", "_sum", "_count"] if mapping["usage"] == "HISTOGRAM" else [""]
        found |= {column + suffix: mapping["usage"] for suffix in suffixes}
    return found


def declared_metrics():
    return {
        f"{query}_{column}"
        for query in QUERIES
        for column, usage in columns(query).items()
        if usage != "LABEL" and f"{column}_bucket" not in columns(query)
    }


@pytest.fixture
def server(make_engine_server):
    """Under the ring engine every query has a row."""
    server = make_engine_server("ring-block")
    server.sql("CREATE ROLE exporter LOGIN IN ROLE pg_monitor")
    commit(server, clients=1, each=20)
    return server


def test_the_rules_and_the_dashboard_name_only_metrics_that_the_queries_produce(server):
    with server.connect() as connection:
        connection.execute("SET ROLE exporter")
        for name, query in QUERIES.items():
            cursor = connection.execute(query["query"])
            assert {column.name for column in cursor.description} == set(columns(name))
            assert None not in cursor.fetchone()
    for text in [DASHBOARD, *(rule["expr"] for rule in RULES)]:
        named = set(re.findall(r"\bwalspeed_\w+", text))
        assert named and named - declared_metrics() == set()


@pytest.fixture
def scrape(server, work, held):
    """scrape(): the value of each series that postgres_exporter now shows."""

    def get():
        with (
            closing(HTTPConnection(address, timeout=TIMEOUT_S)) as connection,
            suppress(ConnectionError),
        ):
            connection.request("GET", "/metrics")
            page = connection.getresponse().read().decode()
            samples = re.findall(r"^((?:walspeed|pg)_.*) (\S+)$", page, re.MULTILINE)
            # The first scrape after a restart finds its connection broken.
            return ("pg_up", "1") in samples and {name: float(value) for name, value in samples}

    address = f"{LOOPBACK}:{reserve_port(held)}"
    queries = work / "queries.yml"  # the server's user may be unable to read ours
    queries.write_bytes((EXAMPLES / "queries.yml").read_bytes())
    queries.chmod(0o644)
    source = f"host={server.host} port={server.port} user=exporter dbname=postgres sslmode=disable"
    exporter = Daemon(
        tools.prometheus_program("prometheus-postgres-exporter"),
        f"--web.listen-address={address}",
        f"--extend.query-path={queries}",
        "--disable-default-metrics",
        "--disable-settings-metrics",
        "--no-collector.bgwriter",
        log=work / "server.log",
        environment=bare_environment(work) | {"DATA_SOURCE_NAME": source},
    )
    held.callback(exporter.kill)
    return lambda: wait_until(get, "the exporter has reached the server")


def name_of(series):
    return series.partition("{")[0]


def steady(samples, **changed):
    """Each scraped series in promtool's notation: constant, or as `changed` says for its metric.

    A change is that notation, or a function of the series that gives it.
    """
    assert set(changed) <= set(map(name_of, samples))
    history = {}
    for series, value in samples.items():
        values = changed.get(name_of(series), f"{value:f}x{MINUTES}")
        history[series] = values(series) if callable(values) else values
    return history


def level(value):
    return f"{value}x{MINUTES}"


def rising(each_minute):
    return f"0+{each_minute}x{MINUTES}"


def all_waits_of(seconds):
    """The buckets of a histogram whose values are all that long."""
    return lambda series: rising(600 * (float(re.search(r'le="(.*?)"', series)[1]) >= seconds))


def case(history, expression, *labels):
    """For promtool: in the end, the expression gives a 1 with each of these labels, and no more."""
    inputs = [
        {"series": f"{name}{{{TARGET},{rest or '}'}", "values": values}
        for (name, _, rest), values in ((each.partition("{"), v) for each, v in history.items())
    ]
    expected = [{"labels": each, "value": 1} for each in labels]
    check = {"expr": expression, "eval_time": f"{MINUTES}m", "exp_samples": expected}
    return {"interval": "1m", "input_series": inputs, "promql_expr_test": [check]}


def firing(history, *alerts):
    expression = 'count by (alertname) (ALERTS{alertstate="firing"})'
    return case(history, expression, *(f'{{alertname="{alert}"}}' for alert in alerts))


def promtool(*arguments, given=None):
    command = [tools.prometheus_program("promtool"), *arguments]
    done = subprocess.run(command, input=given, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def assert_prometheus_agrees(work, cases):
    path = work / "cases.yml"
    path.write_text(yaml.safe_dump({"rule_files": [str(EXAMPLES / "alerts.yml")], "tests": cases}))
    promtool("test", "rules", path)


@pytest.mark.long
def test_the_exporter_shows_the_views(server, scrape):
    samples = scrape()
    assert {name_of(each) for each in samples if each.startswith("walspeed")} == declared_metrics()
    value = {name_of(series): value for series, value in samples.items()}
    row = engine(server)
    assert value["pg_exporter_last_scrape_error"] == 0
    assert value["walspeed_commits_total"] == row["commits"] > 0
    assert value["walspeed_ring_size_bytes"] == row["ring_bytes"]
    assert value["walspeed_commit_wait_seconds_count"] == row["timed_commits"]
    assert value["walspeed_commit_wait_seconds_sum"] == row["commit_wait_time_us"] / 1e6
    buckets = [count for each, count in samples.items() if "commit_wait_seconds_bucket" in each]
    assert buckets == [sum(row["commit_wait_us"][: n + 1]) for n in range(24)]


@pytest.mark.long
def test_each_alert_fires_when_due_and_not_before(server, scrape, work):
    healthy = scrape()
    size = engine(server)["ring_bytes"]
    restart(server, NO_WORKER | {"fsync": False})
    unsafe = scrape()
    restart(server, {"walspeed.engine": "stock"})
    stock = scrape()
    server.sql("DROP EXTENSION walspeed")
    without = scrape()
    gone = {each: f"{value:f}x10 stale" for each, value in healthy.items()} | steady(without)
    down = gone | {"pg_up": f"1x10 0x{MINUTES}"}

    def changed(**metrics):
        return steady(healthy, **{f"walspeed_{name}": value for name, value in metrics.items()})

    def standby_waits_of(seconds):
        return changed(
            standby_waits_total=rising(600), standby_wait_seconds_total=rising(600 * seconds)
        )

    # For each alert, a history that raises it, and the nearest ones that must not.
    alerts = {
        "NotDurable": [changed(engine_durable=level(0))],
        "EngineNotInUse": [steady(stock)],
        "MetricsGone": [gone, down, steady(without)],
        "WorkerDown": [changed(worker_running=level(0)), changed(worker_running="1x27 0x2")],
        "BackgroundError": [changed(errors_total="0x25 1x4"), changed(errors_total="0x5 1x24")],
        "RingFilling": [
            changed(ring_used_bytes=level(0.6 * size)),
            changed(ring_used_bytes=level(0.4 * size)),
            changed(ring_used_bytes=level(0.9 * size), engine_in_recovery=level(1)),
        ],
        "Stalls": [changed(stall_seconds_total=rising(4)), changed(stall_seconds_total=rising(2))],
        "SlowCommits": [
            changed(commit_wait_seconds_bucket=all_waits_of(0.12)),
            changed(commit_wait_seconds_bucket=all_waits_of(0.06)),
        ],
        "VolumeAtCap": [
            changed(tuning_at_cap=level(1), writes_total=rising(60 * 500)),
            changed(tuning_at_cap=level(0), writes_total=rising(60 * 500)),
            changed(tuning_at_cap=level(1)),
        ],
        "SlowStandby": [standby_waits_of(0.12), standby_waits_of(0.08)],
        "ReplayWithoutHelpers": [
            changed(replay_active=level(1)),
            changed(replay_active=level(1), replay_helpers=level(1)),
        ],
        "ReplayError": [
            changed(replay_errors_total="0x25 1x4"),
            changed(replay_errors_total=level(3)),
        ],
    }
    assert {f"Walspeed{name}" for name in alerts} == {rule["alert"] for rule in RULES}
    cases = [
        firing(steady(healthy)),
        firing(steady(unsafe), "WalspeedNotDurable", "WalspeedWorkerDown"),
    ]
    for name, (due, *not_due) in alerts.items():
        cases += [firing(due, f"Walspeed{name}"), *map(firing, not_due)]
    promtool("check", "rules", "--lint-fatal", EXAMPLES / "alerts.yml")
    assert_prometheus_agrees(work, cases)


@pytest.mark.long
def test_every_panel_has_data(server, scrape, work):
    restart(server, {"fsync": False})  # for a topic that holds the server back
    history = steady(scrape())
    filled = (each.replace("$instance", "db1").replace("$__rate_interval", "5m") for each in PANELS)
    assert_prometheus_agrees(work, [case(history, f"group({each})", "{}") for each in filled])
