"""The cluster of examples/patroni: failover, rewind, switchover and reinit."""

import json
import secrets
from contextlib import contextmanager

import psycopg
import pytest

from operations.early import EARLY, commit_left_in_tail, commit_until_early, position, replayed
from operations.steps import (
    LOAD,
    assert_commits_under,
    assert_engine,
    audit,
    contents,
    crash_under_load,
    each_engine,
    start_workload,
    transfer,
)
from rigs.etcd import Etcd
from rigs.ledger import Violation
from rigs.patroni import KEYS, PATIENT, Member
from support.engines import EMULATION
from support.processes import stop_if_idle, worker_stopped
from support.ring.steps import fenced_ring, is_fenced
from support.servers import INSERT, committing, row_count, wait_for_replay, wait_until
from walspeed_harness import builds

LOCAL = "SET synchronous_commit = local"


def answer(member, query):
    """The rows, or none while the server is not there to give them."""
    try:
        return member.sql(query)
    except psycopg.OperationalError:
        return []


def wait_for_leader(member):
    def leads():
        member.relaunch_if_timed_out()
        elected = member.etcd.get(f"{KEYS}/leader") == member.name
        return elected and answer(member, "SELECT 1 WHERE NOT pg_is_in_recovery()")

    wait_until(leads, f"{member.name} leads")


def wait_for_standby(leader, standby, state="sync"):
    """Until it streams, and Patroni would let it take over."""

    def published(key):
        return json.loads(leader.etcd.get(f"{KEYS}/{key}") or "{}")

    streams = f"""
        SELECT 1 FROM pg_stat_replication
        WHERE application_name = '{standby.name}' AND state = 'streaming' AND sync_state = '{state}'
    """
    wait_until(
        lambda: published(f"members/{standby.name}").get("state") == "running"
        and (state == "async" or standby.name in (published("sync").get("sync_standby") or ""))
        and answer(leader, streams)
        and answer(standby, "SELECT 1 FROM pg_stat_wal_receiver"),
        f"{standby.name} is the {state} standby",
    )


def install(member, name, memory, dcs=PATIENT, more=None):
    """Configures the member for one of ENGINES, or for "stock"."""
    kind, _, medium = name.partition("-")
    device = memory / member.name if medium == "emulated" else member.data.parent / "device"
    parameters = (EMULATION if medium == "emulated" else {}) | (more or {})
    if kind == "ring":
        parameters = parameters | {"walspeed.ring_directory": device, "walspeed.ring_size": "64MB"}
    member.bindir = builds.bindir("stock" if name == "stock" else "check")
    member.wal_dir = device if kind == "mapped" else None
    member.install([kind] if medium else [], parameters, dcs)


@pytest.fixture
def make_pair(work, memory, held):
    """make_pair(name, dcs): a leader, its standby and their workload."""

    def make(name, dcs=PATIENT):
        etcd, password = Etcd(work / "etcd", held), secrets.token_hex()
        leader, standby = (Member(work / title, etcd, password, held) for title in "ab")
        for member in [leader, standby]:
            install(member, name, memory, dcs)
        leader.launch()
        wait_for_leader(leader)
        standby.launch()
        wait_for_standby(leader, standby, "sync" if dcs.get("synchronous_mode", True) else "async")
        workload = start_workload(leader)
        if name != "stock":
            assert_commits_under(leader, name)
        return leader, standby, workload

    return make


@contextmanager
def cut_off(leader):
    """The standby gets no more WAL, and a ring is not drained. The block must kill the leader."""
    leader.adopt()
    sender = leader.scalar("SELECT pid FROM pg_stat_replication")
    with worker_stopped(leader):
        wait_until(lambda: stop_if_idle(sender), "the WAL sender is idle")
        yield


def end_lease(leader):
    wait_until(lambda: leader.etcd.expire(f"{KEYS}/leader"), "the lease has ended")


def switch_over(old, new):
    old.patronictl("switchover", "--force", "--leader", old.name, "--candidate", new.name)
    wait_for_leader(new)
    wait_for_standby(new, old)
    # Patroni has found out with pg_waldump that nothing follows the shutdown checkpoint.
    assert "running pg_rewind" not in old.log_since_launch()


def reinitialize(leader, member):
    leader.patronictl("reinit", "--force", "walspeed", member.name)
    wait_until(lambda: "bootstrapped from leader" in member.log_since_launch(), "it is copied")
    wait_for_standby(leader, member)


def fail_over(old, new, workload, name, *, expire=True):
    with workload.running(LOAD):
        workload.wait_for_commits(300)
        with cut_off(old):
            old.sql(f"{LOCAL}; CREATE TABLE diverged AS SELECT generate_series(1, 10000)")
            old.kill()
    assert is_fenced(old) == name.startswith("ring")
    if expire:
        end_lease(old)
    wait_for_leader(new)
    audit(workload, new)

    rows = row_count(new)
    with committing(new, f"\\sleep 20 ms\n{LOCAL}; {INSERT}", clients=1):
        wait_until(lambda: row_count(new) > rows, "the source of the rewind is busy")
        old.launch()
        wait_for_standby(new, old)
    assert "rewinding from last common checkpoint" in old.log_since_launch()
    assert "pg_rewind exit code=0" in old.log_since_launch()
    assert_follows(new, old, workload, name)
    assert old.scalar("SELECT to_regclass('diverged')") is None


def assert_follows(leader, standby, workload, name):
    transfer(workload)
    wait_for_replay(leader, standby)
    assert contents(standby) == contents(leader)
    assert_engine(leader, name)
    assert_engine(standby, name)
    assert (standby.data / "pg_wal").is_symlink() == name.startswith("mapped")


def test_killed_leader_loses_nothing_and_is_rewound(make_pair):
    first, second, workload = make_pair("ring-block")
    fail_over(first, second, workload, "ring-block")


@each_engine()
def test_rewound_member_leads_again(make_pair, name):
    first, second, workload = make_pair(name)
    fail_over(first, second, workload, name)
    fail_over(second, first, workload, name)


@pytest.mark.long
def test_failover_with_the_timing_of_the_example(make_pair):
    first, second, workload = make_pair("disk", {})
    fail_over(first, second, workload, "disk", expire=False)


@pytest.mark.long
def test_audit_notices_what_an_asynchronous_standby_loses(make_pair):
    old, new, workload = make_pair("ring-block", PATIENT | {"synchronous_mode": False})
    wait_for_replay(old, new)
    with workload.running(LOAD), cut_off(old):
        workload.wait_for_commits(50)
        old.kill()
    end_lease(old)
    wait_for_leader(new)
    with pytest.raises(Violation, match="acknowledged commits were lost"):
        audit(workload, new)


@each_engine()
def test_standby_is_killed_then_reinitialized_then_switched_to(make_pair, name):
    first, second, workload = make_pair(name)
    transfer(workload)
    second.kill()
    second.launch()
    wait_for_standby(first, second)
    assert_follows(first, second, workload, name)

    reinitialize(first, second)
    assert_follows(first, second, workload, name)
    assert ("set aside an undrained ring" in second.log_since_launch()) == name.startswith("ring")

    switch_over(first, second)
    audit(workload, second)
    assert_follows(second, first, workload, name)


@pytest.mark.long
def test_member_that_has_lost_its_ring_stays_down_until_it_is_reinitialized(make_pair):
    old, new, workload = make_pair("ring-emulated")
    crash_under_load(workload)
    fenced_ring(old).path.unlink()
    end_lease(old)
    wait_for_leader(new)
    audit(workload, new)

    old.launch()
    wait_until(lambda: old.log_since_launch().count("may hold commits") > 3, "it keeps refusing")
    assert "database system is ready" not in old.log_since_launch()
    assert is_fenced(old)  # pg_rewind would have removed it
    reinitialize(new, old)
    assert_follows(new, old, workload, "ring-emulated")


@pytest.mark.long
def test_rolling_switch_from_stock_and_back(make_pair, memory):
    def swap(leader, standby, name):
        standby.shut_down()
        install(standby, name, memory)
        standby.launch()
        wait_for_standby(leader, standby)
        transfer(workload)

    first, second, workload = make_pair("stock")
    swap(first, second, "ring-block")
    switch_over(first, second)
    audit(workload, second)
    assert_commits_under(second, "ring-block")
    swap(second, first, "ring-block")
    assert_follows(second, first, workload, "ring-block")

    swap(second, first, "stock")
    switch_over(second, first)
    audit(workload, first)
    swap(first, second, "stock")
    wait_for_replay(first, second)
    assert contents(second) == contents(first)
    assert "walspeed: engine" not in first.log_since_launch() + second.log_since_launch()


@pytest.fixture
def make_early_members(work, memory, make_simdisk, held):
    """make_early_members(mode): a workload, its leader, and standbys, the first on `disk`."""

    def make(mode):
        disk = make_simdisk(size="512M")
        etcd, password = Etcd(work / "etcd", held), secrets.token_hex()
        titles = "abc" if mode == "quorum" else "ab"
        leader, *standbys = (Member(work / title, etcd, password, held) for title in titles)
        standbys[0].data = disk.path / "data"
        dcs = PATIENT | {"synchronous_mode": mode}
        for member in [leader, *standbys]:
            install(member, "ring-block", memory, dcs, EARLY | {"shared_buffers": "16MB"})
        leader.launch()
        wait_for_leader(leader)
        for standby in standbys:
            standby.launch()
        for standby in standbys:
            wait_for_standby(leader, standby, STATES[mode])
            standby.adopt()
        workload = start_workload(leader)
        leader.sql("CREATE EXTENSION walspeed")
        wait_for_replay(leader, standbys[0])
        return workload, disk, leader, *standbys

    return make


STATES = {True: "sync", "quorum": "quorum"}
both_modes = pytest.mark.parametrize("mode", STATES, ids=STATES.values())


def assert_all_follow(leader, members, workload, mode):
    for member in members:
        wait_for_standby(leader, member, STATES[mode])
    audit(workload, leader)
    commit_until_early(workload, members[0])
    for member in members:
        wait_for_replay(leader, member)
        assert contents(member) == contents(leader)


@pytest.mark.long
@both_modes
def test_failover_under_load_with_early_wal(make_early_members, mode):
    workload, _, old, *standbys = make_early_members(mode)
    commit_until_early(workload, standbys[0])
    crash_under_load(workload)
    end_lease(old)
    name = wait_until(lambda: old.etcd.get(f"{KEYS}/leader"), "there is a leader")
    [new] = (member for member in standbys if member.name == name)
    wait_for_leader(new)
    old.launch()
    assert_all_follow(new, [old, *(each for each in standbys if each is not new)], workload, mode)


@pytest.mark.long
@both_modes
def test_standby_that_crashed_with_the_last_commit_in_its_tail_leads(make_early_members, mode):
    workload, disk, old, crashed, *others = make_early_members(mode)
    with commit_left_in_tail(workload, crashed, *others):
        old.kill()  # first, or it would take away the vote of the standby that has crashed
        disk.cut()
        crashed.kill()
    disk.restore()
    crashed.launch()
    wait_until(lambda: answer(crashed, "SELECT 1"), "the standby is back")
    for other in others:
        assert replayed(crashed) <= position(other) < position(crashed)

    end_lease(old)
    wait_for_leader(crashed)
    assert "walspeed: adopted the tail" in crashed.log_since_launch()
    old.launch()
    assert_all_follow(crashed, [old, *others], workload, mode)
    assert "pg_rewind exit code=0" in old.log_since_launch()


@pytest.mark.long
def test_standby_that_crashed_with_a_tail_follows_a_leader_elected_without_it(make_early_members):
    workload, disk, old, crashed, new = make_early_members("quorum")
    with commit_left_in_tail(workload, crashed):
        disk.cut()
        crashed.kill()
    disk.restore()
    wait_until(lambda: voters(old) == new.name, "the standby has lost its vote")
    crash_under_load(workload)
    end_lease(old)
    wait_for_leader(new)
    crashed.launch()
    assert_all_follow(new, [crashed], workload, "quorum")
    assert "walspeed: dropped the tail" in crashed.log_since_launch()


def voters(member):
    return json.loads(member.etcd.get(f"{KEYS}/sync") or "{}").get("sync_standby")
