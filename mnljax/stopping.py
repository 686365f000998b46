"""Ctrl-C, and the signal that a scheduler sends. This imports nothing slow."""

import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_SIGNALS = signal.SIGINT, signal.SIGTERM
_exiting = threading.Lock()


def exit_on_signals() -> None:
    """From now on they end the process at once, with status 130, unless they are `deferred`."""
    for number in _SIGNALS:
        signal.signal(number, _exit_now)

    # Handlers wait for the main thread, which may be compiling or waiting for other hosts.
    arrived, announce = socket.socketpair()
    announce.setblocking(False)
    signal.set_wakeup_fd(announce.detach())
    threading.Thread(target=_watch, args=[arrived], daemon=True).start()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_restore_defaults)


@contextmanager
def deferred() -> Iterator[list[int]]:
    """Signals that would stop the program are put in a list, and act when the block ends.

    A handler of the user's own is left as it is.
    """
    received: list[int] = []
    in_main = threading.current_thread() is threading.main_thread()
    handlers = {number: signal.getsignal(number) for number in _SIGNALS if in_main}
    held = {n: x for n, x in handlers.items() if x in (_exit_now, signal.default_int_handler)}
    for number in held:
        signal.signal(number, lambda number, _: received.append(number))
    try:
        yield received
    finally:
        for number, handler in held.items():
            signal.signal(number, handler)
    if received:
        held[received[0]](received[0], None)  # type: ignore[index, operator, misc]


def _exit_now(*_: object) -> None:
    """It raises nothing, since imports and JAX's garbage collection hook swallow exceptions."""
    if _exiting.acquire(blocking=False):
        try:
            os.write(2, b"Stopped.\n")
        finally:
            os._exit(130)


def _watch(arrived: socket.socket) -> None:
    while number := arrived.recv(1):
        if signal.getsignal(number[0]) is _exit_now:
            _exit_now(number[0], None)


def _restore_defaults() -> None:
    """Or a signal to a worker that the user's code forked would stop this process too."""
    signal.set_wakeup_fd(-1)
    for number in _SIGNALS:
        signal.signal(number, signal.SIG_DFL)
