"""A network with a set round trip, between two Unix sockets on this machine."""

import multiprocessing
import select
import socket
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from walspeed_harness.cluster import give_to_server_user

_READ_BYTES = 1 << 18


@contextmanager
def delayed(listen: Path, target: Path, round_trip_us: int) -> Iterator[None]:
    """Whoever connects to `listen` reaches `target`, half the round trip later each way."""
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(listen))
        give_to_server_user(listen)
        listener.listen()
        arguments = listener, target, round_trip_us / 2e6
        relay = multiprocessing.get_context("fork").Process(target=_relay, args=arguments)
        relay.start()
        try:
            yield
        finally:
            relay.kill()
            relay.join()
            listen.unlink()


def _relay(listener: socket.socket, target: Path, delay_s: float) -> None:
    while True:
        with listener.accept()[0] as near, socket.socket(socket.AF_UNIX) as far, suppress(OSError):
            far.connect(str(target))
            _carry(near, far, delay_s)


def _carry(near: socket.socket, far: socket.socket, delay_s: float) -> None:
    under_way: deque[tuple[float, socket.socket, bytes]] = deque()
    while True:
        timeout_s = max(under_way[0][0] - time.monotonic(), 0) if under_way else None
        # select() takes microseconds, where poll() would round to milliseconds.
        for source in select.select([near, far], [], [], timeout_s)[0]:
            if not (data := source.recv(_READ_BYTES)):
                return
            under_way.append((time.monotonic() + delay_s, far if source is near else near, data))
        while under_way and under_way[0][0] <= time.monotonic():
            _, destination, data = under_way.popleft()
            destination.sendall(data)
