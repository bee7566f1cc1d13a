"""A malformed offer or early message ends its stream with a clear error, and loses nothing."""

import os
import random
import socket
import struct
import threading
from contextlib import suppress

import pytest
from psycopg.conninfo import make_conninfo

from support.engines import engine_settings
from support.replication import streaming, wait_until_asleep
from support.servers import (
    INSERT,
    MB,
    alter_system,
    engine,
    promote,
    row_count,
    wait_for_log,
    wait_until,
)
from walspeed_harness.cluster import SUPERUSER, make_server_dir

SEED = f"early {os.environ.get('WALSPEED_SEED', '')}"
HEADER = struct.Struct(">cQQqB")
OFFER = b"WSPDERLY" + struct.pack(">I", 1)


class Relay:
    """Stands between a standby and its primary, and can spoil one message of unconfirmed WAL."""

    def __init__(self, primary, directory):
        self.spoil = None  # takes a message, and returns those to pass on instead
        self.conninfo = make_conninfo(host=str(directory), user=SUPERUSER)
        self._primary = f"{primary.host}/.s.PGSQL.{primary.port}"
        path = make_server_dir(directory) / ".s.PGSQL.5432"
        self._listener = socket.create_server(str(path), family=socket.AF_UNIX)
        path.chmod(0o777)
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                standby, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[standby], daemon=True).start()

    def _serve(self, standby):
        with suppress(OSError), standby, socket.socket(socket.AF_UNIX) as primary:
            primary.connect(self._primary)
            threading.Thread(target=self._pass_up, args=[standby, primary], daemon=True).start()
            with primary.makefile("rb") as source:
                while len(head := source.read(5)) == 5:
                    body = source.read(int.from_bytes(head[1:]) - 4)
                    for each in self._replace(body) if head[:1] == b"d" else [body]:
                        standby.sendall(head[:1] + struct.pack(">I", len(each) + 4) + each)
            standby.shutdown(socket.SHUT_RDWR)

    def _pass_up(self, standby, primary):
        with suppress(OSError):
            while data := standby.recv(65536):
                primary.sendall(data)
        with suppress(OSError):
            primary.shutdown(socket.SHUT_RDWR)

    def _replace(self, message):
        if self.spoil and message[:1] == b"E":
            _, start, confirmed, *_ = HEADER.unpack_from(message)
            if start + len(message) - HEADER.size > confirmed:
                spoil, self.spoil = self.spoil, None
                return spoil(message)
        return [message]


def changed(message, field, change):
    fields = list(HEADER.unpack_from(message))
    fields[field] = change(fields[field])
    return [HEADER.pack(*fields) + message[HEADER.size :]]


SPOILT = {
    "it is too short": lambda message: [message[:20]],
    "neither 0 nor 1": lambda message: changed(message, 4, lambda _: 2),
    "does not follow what was received": lambda message: [message, message],
    "confirms less than": lambda message: changed(message, 2, lambda _: 8),
    "reaches too far": lambda message: [message + bytes(MB)],
    "the end of a segment": lambda message: [message.ljust(MB - 4000, b"\0")],
    "does not begin with a fork point": lambda message: changed(message, 2, lambda at: at + 64),
    "while early WAL was unconfirmed": lambda message: [message, b"w" + message[1:25]],
}


def spoil_at_random(rng, message):
    """The WAL itself is left alone: that has checksums, and any message may garble it."""
    if rng.random() < 0.3:
        return [message[: rng.randrange(1, len(message))]]
    spoilt = bytearray(message)
    for _ in range(rng.randint(1, 3)):
        spoilt[rng.randrange(1, HEADER.size)] ^= 1 << rng.randrange(8)
    return [bytes(spoilt)]


@pytest.mark.parametrize("rounds", [8, pytest.param(100, marks=pytest.mark.long)])
def test_spoilt_messages(make_pair, work, rounds):
    primary, standby, _ = make_pair()
    relay = Relay(primary, work / "relay")
    rng = random.Random(SEED)
    commits = 0

    def commit_through(spoil):
        nonlocal commits
        relay.spoil = spoil
        while relay.spoil:
            primary.sql(INSERT)
            commits += 1

    try:
        alter_system(standby, "primary_conninfo", relay.conninfo)
        # Well inside a segment, so that a message can reach its end and stay within the window.
        primary.sql("SELECT pg_switch_wal()")
        primary.sql("SELECT pg_logical_emit_message(true, '', repeat('x', 10000))")
        for cause, spoil in SPOILT.items():
            commit_through(spoil)
            wait_for_log(standby, cause)
        for _ in range(rounds):
            commit_through(lambda message: spoil_at_random(rng, message))
        primary.kill()
    finally:
        relay.close()
    promote(standby)
    assert row_count(standby) == commits
    assert "terminated by signal" not in standby.log_text()


def answer_to(server, trailer):
    """The types of the messages that follow a status reply with that trailer, or the error."""
    wait_until(lambda: not server.sql("TABLE pg_stat_replication"), "the last sender has gone")
    position = server.scalar("SELECT pg_current_wal_flush_lsn()::text")
    with streaming(server, position) as connection:
        connection.nonblocking = 0
        # The second keepalive is asked for once the sender has dealt with the first reply.
        types = []
        for _ in range(2):
            connection.put_copy_data(b"r" + bytes(32) + b"\1" + trailer)
            connection.flush()
            while (kind := bytes(connection.get_copy_data(0)[1][:1])) != b"k":
                if not kind:
                    return connection.get_result().error_message.decode()
                types.append(kind)
            wait_until_asleep(server, "pg_stat_replication")
        return types


def test_only_a_whole_offer_is_answered(make_server, memory):
    settings = {"walspeed.early_wal": True, "synchronous_standby_names": "silent"}
    server = make_server(
        settings | engine_settings("ring-block", memory) | {"synchronous_commit": "local"}
    )
    rng = random.Random(SEED)

    assert b"E" in answer_to(server, OFFER)
    for trailer in (b"", OFFER[:7], b"x" + OFFER, OFFER[:8] + struct.pack(">I", 2) + b"more"):
        assert b"E" not in answer_to(server, trailer)
    assert "another version of the protocol" in server.log_text()
    for trailer in (OFFER[:8], OFFER[:11], OFFER + b"\0"):
        assert "invalid request for early WAL" in answer_to(server, trailer)

    for _ in range(40):
        trailer = OFFER[: rng.randrange(13)] + rng.randbytes(rng.randrange(6))
        answer = answer_to(server, trailer)
        if isinstance(answer, str):
            assert "invalid request for early WAL" in answer
        else:
            assert (b"E" in answer) == (trailer == OFFER)
    wait_until(lambda: not engine(server)["early_wal"], "the last sender has gone")
    assert "terminated by signal" not in server.log_text()
