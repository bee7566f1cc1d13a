"""Bringing a standby that takes early WAL into the states that matter for a failover."""

import os
import signal
from contextlib import contextmanager, suppress

from operations.steps import transfer
from support.processes import pid_of, stop_if_idle
from support.ring.steps import fenced_ring
from support.servers import engine, wait_for_replay, wait_until
from support.wal import flush_position, parse_lsn

EARLY = {"walspeed.early_wal": True}


def commit_until_early(workload, standby):
    before = engine(standby)["early_bytes"]
    wait_until(
        lambda: transfer(workload, 5) or engine(standby)["early_bytes"] > before, "WAL comes early"
    )


def position(standby):
    """What Patroni ranks a candidate by."""
    query = "SELECT greatest(pg_last_wal_receive_lsn(), pg_last_wal_replay_lsn())"
    return parse_lsn(standby.scalar(query))


def replayed(standby):
    return parse_lsn(standby.scalar("SELECT pg_last_wal_replay_lsn()"))


@contextmanager
def commit_left_in_tail(workload, standby, other=None):
    """Only `standby` has the latest commit, and does not have on record that it was confirmed.

    `other` has all that came before. The block must cut the standby's power and kill the primary.
    """
    primary = workload.cluster
    receiver = pid_of(standby, "walreceiver")
    stopped = [receiver]
    if other:
        # Its sender, or the commit would wait for it in the socket.
        query = "SELECT pid FROM pg_stat_replication WHERE application_name = %s"
        stopped.append(primary.scalar(query, [other.work.name]))

    def resume():
        for pid in stopped:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)

    def attempt():
        resume()
        commit_until_early(workload, standby)
        if other:
            wait_for_replay(primary, other)
            wait_until(lambda: stop_if_idle(stopped[1]), "the other sender is idle")
        before = flush_position(primary)
        with primary.connect() as connection:
            workload.client(connection).tiny()
            os.kill(receiver, signal.SIGSTOP)
        frames = list(fenced_ring(standby).frames())
        is_level = other is None or position(other) == before
        return is_level and frames and before == frames[-1].confirmed < frames[-1].end_lsn

    try:
        wait_until(attempt, "a commit is left unconfirmed in the ring")
        yield
    finally:
        resume()
