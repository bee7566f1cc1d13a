"""Crashed standbys whose rings are given a tail by hand, so that a test decides what it holds."""

import re
import struct
from contextlib import nullcontext

import pytest
from psycopg.conninfo import make_conninfo

from support.injection import InjectionPoints
from support.ring import ringfile, steps
from support.servers import MB, engine, wait_for_replay, wait_until
from support.wal import PAGE, Wal, emit, flush_position, parse_lsn, round_up
from walspeed_harness import builds
from walspeed_harness.cluster import SUPERUSER, ServerError

FORK_POINT_BYTES = 64
_FRAME_BYTES = 3000


def with_faults(*faults):
    """Parametrizes `fault` over none, and for the long run over these."""
    more = [pytest.param(fault, marks=pytest.mark.long) for fault in faults]
    return pytest.mark.parametrize("fault", ["none", *more])


def harm(fault, **harms):
    """With a fault, the block must fail, and say what `harms` has for that fault."""
    if fault == "none":
        return nullcontext()
    return pytest.raises((AssertionError, ServerError), match=harms[fault])


def rows(server):
    return [
        text for (text,) in server.sql("SELECT DISTINCT filler FROM t WHERE id = 1 ORDER BY filler")
    ]


def following(server):
    return {"primary_conninfo": make_conninfo(host=server.host, user=SUPERUSER)}


def position(server, function):
    return parse_lsn(server.scalar(f"SELECT pg_last_wal_{function}_lsn()") or "0/0")


def holds_tail(cluster):
    return (cluster.data / ringfile.TAIL_FENCE).exists()


def forks(cluster):
    """Where each earlier timeline ends, in the history of the one that the cluster writes."""
    timeline = int(cluster.scalar("SELECT pg_walfile_name(pg_current_wal_lsn())")[:8], 16)
    text = (cluster.data / f"pg_wal/{timeline:08X}.history").read_text()
    return {int(tli): parse_lsn(at) for tli, at in re.findall(r"^(\d+)\t(\S+)", text, re.MULTILINE)}


def wait_until_promoted(server):
    wait_until(lambda: not server.scalar("SELECT pg_is_in_recovery()"), "recovery has ended")


def wait_until_idle(standby):
    """Until recovery has replayed all that it can find."""
    query = """SELECT 1 FROM pg_stat_activity
               WHERE backend_type = 'startup' AND wait_event = 'RecoveryRetrieveRetryInterval'"""
    wait_until(lambda: standby.sql(query), "recovery waits for WAL")


def make_standby_of(cluster, leader):
    steps.shell(cluster, "touch", cluster.data / "standby.signal")
    cluster.start(following(leader))
    wait_for_replay(leader, cluster)


def give_history(source, timeline, target):
    """As an archive would."""
    steps.shell(
        target, "cp", source.data / f"pg_wal/{timeline:08X}.history", target.data / "pg_wal"
    )


def fork_point(after):
    """The bytes of one whose previous record begins there."""
    header = struct.pack("=IIQBBxx", 58, 0, after, 0x20, 0)
    body = bytes([255, 32]) + bytes(32)
    record = header + struct.pack("=I", ringfile.crc32c(body + header)) + body
    return record.ljust(FORK_POINT_BYTES, b"\0")


def ask_for_fork_point(primary):
    """The next frame of a primary that sends early then begins with one, if nobody else writes."""
    while not FORK_POINT_BYTES < emit(primary, 1) % PAGE < PAGE - FORK_POINT_BYTES:
        pass


def set_min_recovery_point(cluster, lsn, timeline=1):
    """As pg_rewind does."""
    path = cluster.data / "global" / "pg_control"
    control = bytearray(path.read_bytes())

    def checksum(size):
        return struct.pack("=I", ringfile.crc32c(bytes(control[:size])))

    size = next(at for at in range(200, 512, 4) if control[at : at + 4] == checksum(at))
    struct.pack_into("=QI", control, 136, lsn, timeline)
    control[size : size + 4] = checksum(size)
    path.write_bytes(control)


def rewind(target, source):
    """With stock's program. Returns what it said."""
    source.sql("CHECKPOINT")
    conninfo = following(source)["primary_conninfo"]
    command = ["-D", target.data, "--source-server", conninfo, "--no-sync"]
    return steps.run(target, builds.bindir("stock") / "pg_rewind", *command).stderr


class Scene:
    """A primary, and a standby that crashed with its ring armed when it had the row "before".

    The standby has received WAL up to `received`, which is early in a segment. Each statement's WAL
    begins with a fork point, as if it were a frame that was sent early.
    """

    def __init__(self, primary, standby):
        self.primary, self.standby = primary, standby
        self.wal = Wal(primary)
        self.points = InjectionPoints(standby.work)
        self.received = self.end = self._logged = 0

    def arm(self):
        self.primary.sql("SELECT pg_switch_wal()")
        self.commit("before")

        def in_ring():
            self.primary.sql("INSERT INTO t VALUES (0)")
            wait_for_replay(self.primary, self.standby)
            return engine(self.standby)["ring_used_bytes"] > 0

        wait_until(in_ring, "the standby's ring holds WAL")

    def crash(self):
        self.standby.kill()
        self.received = [*steps.fenced_ring(self.standby).frames()][-1].end_lsn

    def commit(self, text):
        self.primary.sql("INSERT INTO t VALUES (1, %s)", [text])
        return flush_position(self.primary)

    def give_tail(self, confirmed=None, end=None):
        """Makes the ring hold the primary's WAL up to `end`, and cuts pg_wal back to the ring."""
        confirmed, self.end = confirmed or self.received, end or flush_position(self.primary)
        ring = steps.fenced_ring(self.standby)
        header = ring.header()._replace(flags=ringfile.STANDBY | ringfile.EARLY)
        ring.write_header(header)
        at, start = header.drained_position, header.drained_lsn
        for lsn in range(start, self.end, _FRAME_BYTES):
            payload = self.wal.read(lsn, min(lsn + _FRAME_BYTES, self.end))
            known = min(confirmed, lsn + len(payload))
            ring.write_frame(
                header, header.offset(at), ringfile.Frame(at, lsn, lsn, payload, known)
            )
            at = header.after(at, len(payload))
        Wal(self.standby).write(start, bytes(round_up(start, MB) - start))

    def fill_to(self, end):
        self.wal.fill_to(end, lead=FORK_POINT_BYTES)

    def lose_tail_on_primary(self, kept=None):
        """It restarts as if no flush past `kept` had ended."""
        kept = kept or self.received
        self.primary.kill()
        self.wal.write(kept, bytes(round_up(self.end, PAGE) - kept))
        self.primary.start()

    def start(self, fault="none", settings=None, *, alone=True, wait=True):
        self._logged = len(self.standby.log_text())
        own = self.points.settings | {"walspeed.debug_fault": fault}
        self.standby.start(
            own | ({"primary_conninfo": ""} if alone else {}) | (settings or {}), wait=wait
        )

    def latest_log(self):
        return self.standby.log_text()[self._logged :]

    def interrupt_promotion(self, point, fault="none", settings=None):
        self.start(fault, settings)
        self.points.attach(point)
        self.standby.sql("SELECT pg_promote(wait => false)")
        self.points.wait_until_reached(point)
        self.standby.kill()
        self.points.detach(point)
