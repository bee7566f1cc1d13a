"""Turns Ctrl-C and its kin into an exception, so that servers and mounts are cleaned up."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import TypeVar

T = TypeVar("T")

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_RETRY_S = 0.05


class Interrupted(BaseException):
    def __init__(self, number: int) -> None:
        self.number = number


def _raise(number: int, _frame: object) -> None:
    # A second Ctrl-C must not break off the clean-up.
    for each in _SIGNALS:
        signal.signal(each, signal.SIG_IGN)
    raise Interrupted(number)


@contextmanager
def raising() -> Iterator[None]:
    """Within this, a signal that would end the program raises Interrupted."""
    previous = {number: signal.getsignal(number) for number in _SIGNALS}
    report = sys.unraisablehook

    def arm() -> None:
        for number, handler in previous.items():
            if handler != signal.SIG_IGN:  # as SIGHUP is under nohup
                signal.signal(number, _raise)

    def retry(lost: "sys.UnraisableHookArgs") -> None:
        """Python discards an exception that is raised in a finalizer."""
        if isinstance(lost.exc_value, Interrupted):
            arm()
            again = [threading.get_ident(), lost.exc_value.number]
            threading.Timer(_RETRY_S, signal.pthread_kill, again).start()
        else:
            report(lost)

    sys.unraisablehook = retry
    arm()
    try:
        yield
    finally:
        sys.unraisablehook = report
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextmanager
def deferred() -> Iterator[None]:
    """Holds the signals back. Threads and programs started meanwhile never receive them."""
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)


def enter_whole(stack: ExitStack, manager: AbstractContextManager[T]) -> T:
    """Like stack.enter_context, but neither entering nor leaving can be cut short."""
    inner = ExitStack()

    def leave() -> None:
        with deferred():
            inner.close()

    stack.callback(leave)
    with deferred():
        return inner.enter_context(manager)
